"""From a model to a checked controller: the steps that ``solve`` and ``learn`` share."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import casadi as ca

from adpkit._control.controller import Controller
from adpkit._control.report import Report
from adpkit._design import hjb
from adpkit._design.loop import Tuning, deploy, design_model
from adpkit._design.lqr import default_period
from adpkit._errors import LearningError
from adpkit._identify.experiment import check_problem_for
from adpkit._identify.plant import IdentifiedPlant
from adpkit._logs.log import Log
from adpkit._model.greedy import clip
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._model.sampling import check_seed
from adpkit._model.target import resolve_target
from adpkit._native.function import Function
from adpkit._progress import progress
from adpkit._threads import one_blas_thread
from adpkit._workflows.fallbacks import ever_more_cautious, first_that_passes

_DELAY_PERIODS = 50  # At most, where the period is ours to choose.
_SEEDS_APART = 1000  # A design also draws on the few seeds after its own.


def problem_for(logs: Sequence[Log], problem: Problem) -> Problem:
    """The problem, checked against the logs, with their period if it has none."""
    check_problem_for(logs, problem)
    return problem.replace(dt=problem.dt or float(f"{logs[0].dt:.9g}"))  # Less the time stamps' rounding.


@one_blas_thread()
def checked_controller(plant: Plant, problem: Problem, value_basis: Any, initial: Any, seed: int) -> Controller:
    """Resolve the target, design the policy, build the loop and judge it."""
    check_seed(seed)
    fit, model = plant if isinstance(plant, IdentifiedPlant) else None, design_model(plant)
    resolved, notes = resolve_target(plant, problem, fitted=bool(fit), near=fit.visited.mean(0) if fit else None)
    resolved = resolved.replace(integral=wants_integral(problem, bool(fit)), dt=_period(model, resolved))

    def design(model: Plant, attempt: int) -> Controller:
        return hjb.design(model, resolved, value_basis=value_basis, initial=initial, seed=seed + _SEEDS_APART * attempt)

    def loops(reports: Sequence[Report]) -> Iterator[tuple[Controller, str]]:
        designs = ever_more_cautious(design, plant, tuning_for(plant, problem), problem.integral, reports)
        for policy, tuning, change in designs:
            yield deploy(_with_idle_inputs(replace(policy, notes=(*notes, *policy.notes)), fit), plant, tuning), change

    with progress("Designing and checking the controller"):
        return first_that_passes(loops, plant, seed)


def tuning_for(plant: Plant, problem: Problem) -> Tuning:
    """From the problem as the user gave it, which still knows the states that its set-point names."""
    keys = problem.setpoint if problem.is_partial else ()
    return Tuning(named=tuple(i for i, name in enumerate(plant.states) if name in keys or i in keys))


def wants_integral(problem: Problem, fitted: bool) -> bool:
    if problem.integral is not None:
        return bool(problem.integral)
    # A discounted optimum keeps an error on purpose.
    return not problem.discount and (fitted or problem.setpoint is not None or problem.targets is not None)


def _period(model: Plant, problem: Problem) -> float | None:
    """The problem's own, unless it has none and the design's would cut the delay into needlessly many."""
    if problem.dt is None and model.delay:
        with suppress(LearningError):
            if model.delay > _DELAY_PERIODS * default_period(model, problem):
                return model.delay / _DELAY_PERIODS
    return problem.dt


def _with_idle_inputs(controller: Controller, fit: IdentifiedPlant | None) -> Controller:
    """Holding each input whose effect the log does not show where the log had it: the model holds only there."""
    if fit is None or not fit.excitation.idle:
        return controller

    def policy(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        u = controller.policy(x, xd, xd_dot)
        for j in fit.excitation.idle:
            if fit.g(x)[:, j].is_zero():
                u[j] = fit.excitation.level[j]
        return clip(u, controller.problem.limits(fit.m))

    return replace(controller, policy=Function.of(policy, fit.n, fit.n, fit.n))
