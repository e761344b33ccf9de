"""A controller from a log."""

from collections.abc import Sequence
from typing import Any

from adpkit._control.controller import Controller
from adpkit._errors import InputError
from adpkit._identify.identify import identify
from adpkit._identify.refusals import proposing_experiment
from adpkit._logs.log import Log, as_logs
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._workflows.pipeline import checked_controller, problem_for


def learn(
    log: Log | Sequence[Log],
    problem: Problem,
    *,
    terms: Any = None,
    drift_basis: Any = None,
    g: Any = None,
    delay: float | None = None,
    value_basis: Any = None,
    initial: Any = None,
    seed: int = 0,
) -> Controller:
    """A near-optimal controller from a log, checked on every model that the log allows.

    This is ``identify`` and then ``solve``. The loop takes what the log measured, at the log's period unless the
    problem has a ``dt``. It has integral action, unless the problem has ``integral=False`` or a discount.

    Parameters
    ----------
    log : Log or list of Log
    problem : Problem
    terms : Basis or callable, optional
        Terms of ``f`` to offer beside the built-in ones.
    drift_basis : Basis or callable, optional
        All the terms of ``f``. By default they are chosen.
    g : callable or array, optional
        A known ``g(x)``, or a constant one, of shape (n, m).
    delay : float, optional
        A known input delay, in the log's unit of time.
    value_basis : Basis or callable, optional
        The terms of the value function. By default they are chosen.
    initial : Controller or callable, optional
        The policy to improve on. By default LQR.
    seed : int
        Fixes the models and the starts that are tried.

    Returns
    -------
    Controller
        One that passed the checks; ``.report`` has the evidence, and ``.plant`` the fitted model.

    Raises
    ------
    InputError
        If the log and the problem do not fit together.
    LearningError
        If no trustworthy controller comes of the log. Where a better log would help,
        ``.partial["experiment"]`` is the signal to record.

    Examples
    --------
    >>> from adpkit import benchmarks
    >>> case = benchmarks.pendulum()
    >>> controller = learn(case.log(noise=0.01), case.problem)
    >>> controller.dt, controller.report.passed
    (0.01, True)
    """
    if isinstance(log, Plant):
        raise InputError("log must be a Log, not a Plant. For a model, call solve.")
    logs = as_logs(log)
    problem = problem_for(logs, problem)
    plant = identify(logs, terms=terms, drift_basis=drift_basis, g=g, delay=delay, problem=problem, seed=seed)
    with proposing_experiment(logs, problem, seed):
        return checked_controller(plant, problem, value_basis, initial, seed)
