"""A controller from a log, with no model in its design."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from adpkit._arrays import Array, as_positive
from adpkit._control.controller import Controller
from adpkit._design.loop import Tuning, deploy
from adpkit._design.off_policy import Task, designs
from adpkit._errors import InputError
from adpkit._identify.identify import identify
from adpkit._identify.plant import IdentifiedPlant
from adpkit._identify.refusals import proposing_experiment
from adpkit._identify.survey import Survey
from adpkit._logs.log import Log, as_logs
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.problem import Problem
from adpkit._model.target import nearest_holdable, resolve_target
from adpkit._native.function import Function
from adpkit._progress import progress
from adpkit._threads import meanwhile, one_blas_thread
from adpkit._workflows.fallbacks import first_that_passes
from adpkit._workflows.pipeline import problem_for, tuning_for, wants_integral

_TARGETS = 32
_NO_INPUT = 1e-3  # Of an input's scale.


def off_policy(
    log: Log | Sequence[Log],
    problem: Problem,
    *,
    value_basis: Any = None,
    policy_basis: Any = None,
    initial: Any = None,
    window: float | None = None,
    seed: int = 0,
) -> Controller:
    """A near-optimal controller by off-policy ADP, which fits the value and the policy straight to a log.

    An unstable plant needs no first policy. A model is fitted too, but only to check the controller, to find
    the steady input and any delay, and to build the loop if that needs a delay made up for or integral action.

    Parameters
    ----------
    log : Log or list of Log
        With every state measured, and an exploration signal in every input.
    problem : Problem
    value_basis, policy_basis : Basis or callable, optional
        The terms of ``V``, and of ``g' grad V = -2 R mu``, as functions of ``e`` or ``(e, xd)``. By default
        polynomials up to degrees 4 and 3, as far as they help on held-out data.
    initial : Controller or callable, optional
        The policy to improve on, ``u(x)`` or ``u(x, xd)``.
    window : float, optional
        The time over which each equation is averaged. By default it is chosen on held-out data.
    seed : int
        Fixes the points of the design and of the checks.

    Returns
    -------
    Controller
        One that passed the checks; ``.report`` has the evidence.

    Raises
    ------
    InputError
        If the log and the problem do not fit together, or the log has positions alone.
    LearningError
        For too little data or excitation, no convergence, a value that is not positive, or a failed check.

    Examples
    --------
    >>> from adpkit import Plant, record
    >>> log = record(Plant(lambda x: [x[0]], lambda x: [[1]], states=1, inputs=1), lambda x: -3 * x)
    >>> off_policy(log, Problem(Q=1, R=1, region=[(-1, 1)])).K.round(1)
    array([[2.4]])
    """
    logs = as_logs(log)
    if logs[0].positions_only:
        raise InputError(
            "off_policy needs every state in the log, and this one has positions alone. "
            "Call learn(log, problem), which estimates the speeds."
        )
    problem = problem_for(logs, problem)
    width = None if window is None else max(2, round(as_positive(window, "window") / logs[0].dt))
    plant = identify(logs, problem=problem, seed=seed)
    with proposing_experiment(logs, problem, seed), progress("Learning from the log"), one_blas_thread():
        resolved, notes = resolve_target(plant, problem, fitted=True, near=plant.visited.mean(0))
        steady = Function.of(ErrorDynamics.of(plant, resolved).free_input, plant.n, plant.n)
        # A target that had to move, or takes an input, rests on the fit's constants. Integral action does not.
        push = steady.once(resolved.target, 0 * resolved.target) / resolved.input_scale(plant.m)
        rests_on_fit = bool(notes) or (resolved.is_fixed and np.abs(push).max() > _NO_INPUT)
        resolved = resolved.replace(integral=wants_integral(problem, rests_on_fit))
        if initial is not None and not isinstance(initial, Controller):
            initial = Controller.from_function(initial, resolved, inputs=plant.inputs)
        if initial is not None and (initial.problem.n, len(initial.inputs)) != (plant.n, plant.m):
            raise InputError(f"initial must have the log's {plant.n} states and {plant.m} inputs, but is {initial}.")
        task = Task(resolved, logs, Survey.of(logs).sample, steady, plant.delay, seed, _holdable(plant, resolved, seed))
        found = designs(task, value_basis=value_basis, policy_basis=policy_basis, initial=initial, width=width)
        noted = (replace(design, plant=plant, notes=(*notes, *design.notes)) for design in found)
        return first_that_passes(lambda _: _loops(noted, plant, tuning_for(plant, problem)), plant, seed)


def _holdable(plant: IdentifiedPlant, problem: Problem, seed: int) -> Array | None:
    """Most of a box of targets is out of reach, and there an undiscounted value would be infinite."""
    if problem.targets is None or problem.reference or problem.discount:
        return None
    return nearest_holdable(plant, problem, problem.sample_targets(_TARGETS, seed))


def _loops(found: Iterator[Controller], plant: IdentifiedPlant, tuning: Tuning) -> Iterator[tuple[Controller, str]]:
    """Each design in its loop. That loop uses the model only where the policy alone will not do."""
    # The checks will need the other models. No function of the user's is in them, so another thread may fit them.
    with meanwhile(lambda: plant.alternatives, sum(len(row) ** 3 for row in plant.coefficients.values())):
        best = next(found)
    needs_model = plant.delay or best.problem.integral
    for design in chain([best], found):
        yield deploy(design, plant, tuning) if needs_model else design, "a more cautious policy"
    if not needs_model:
        yield deploy(best, plant, tuning), "a loop that uses the fitted model to filter the state and offset friction"
