"""The checks, for any controller against a plant or a new log."""

import dataclasses
from collections.abc import Sequence

from adpkit._control.controller import Controller
from adpkit._control.report import Check, Report
from adpkit._errors import InputError, LearningError
from adpkit._identify.identify import identify
from adpkit._identify.prediction import predict
from adpkit._logs.log import Log, as_logs
from adpkit._model.plant import Plant
from adpkit._model.sampling import check_seed
from adpkit._model.signals import check_signals
from adpkit._progress import progress
from adpkit._verify.data import fit_check
from adpkit._verify.verdict import judge


def verify(controller: Controller, plant_or_log: Plant | Log | Sequence[Log], *, seed: int = 0) -> Report:
    """Check the loop that would be deployed. A controller that fails gets a failing report, not an error.

    Parameters
    ----------
    controller : Controller
    plant_or_log : Plant, Log or list of Log
        A log is fitted afresh, and the loop must work on every model that it allows.
    seed : int
        Fixes the starts and the noise.

    Examples
    --------
    >>> from adpkit import Problem
    >>> problem = Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01)
    >>> controller = Controller.from_function(lambda x: -2 * x, problem, inputs=1)
    >>> [verify(controller, Plant(lambda x: a * x, lambda x: 1, states=1, inputs=1)).passed for a in (1, 3)]
    [True, False]
    """
    if not isinstance(controller, Controller):
        raise InputError(f"verify takes a Controller, not {type(controller).__name__}; a learner's is .controller().")
    check_seed(seed)
    with progress("Checking the loop"):
        if isinstance(plant_or_log, Plant):
            check_signals("controller", controller, plant_or_log)
            return judge(controller, plant_or_log, seed=seed)
        return _against_logs(controller, as_logs(plant_or_log), seed)


def _against_logs(controller: Controller, logs: Sequence[Log], seed: int) -> Report:
    check_signals("controller", controller, logs[0])
    try:
        plant = identify(logs, problem=controller.problem, seed=seed)
    except LearningError as error:
        return Report([Check("Data", False, f"This log cannot vouch for the controller. {error}", error.reason)])
    report = judge(controller, plant, seed=seed)
    if controller.plant is None:
        return report
    remedy = "The rig has changed, or this log goes where the first did not: learn again from both."
    change = fit_check("Design model", predict(controller.plant, logs), remedy)
    return dataclasses.replace(report, checks=[*report.checks, change])
