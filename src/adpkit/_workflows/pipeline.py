"""From a model to a checked controller: the steps that ``solve`` and ``learn`` share."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._control.controller import Controller
from adpkit._design import hjb
from adpkit._design.loop import Tuning, deploy, design_model
from adpkit._design.lqr import default_period, lqr_controller
from adpkit._errors import LearningError, Reason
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
from adpkit._verify.verdict import certified

_CURABLE = (Reason.DOES_NOT_SETTLE, Reason.THIN_MARGIN, Reason.UNCERTAIN_MODEL, Reason.CRITIC_NOT_POSITIVE)
# Between these errors, as shares of the region, LQR may take over: by the largest, or by their RMS.
_OUTSIDE, _EDGE = (0.9, 1.2), (0.5, 0.8)
_DELAY_PERIODS = 50  # At most, where the period is ours to choose.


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
    with progress("Designing the controller"):
        designed = hjb.design(model, resolved, value_basis=value_basis, initial=initial, seed=seed)
    loops = (
        (deploy(_with_idle_inputs(replace(policy, notes=(*notes, *policy.notes)), fit), plant, tuning), change)
        for policy, tuning, change in _ever_more_cautious(designed, model, tuning_for(plant, problem), problem.integral)
    )
    with progress("Checking the loop"):
        return first_that_passes(loops, plant, seed)


def first_that_passes(candidates: Iterable[tuple[Controller, str]], plant: Plant, seed: int) -> Controller:
    """Each candidate comes with what it has that the first has not. If all fail, the first one's refusal stands."""
    refusals: list[LearningError] = []
    for candidate, change in candidates:
        why = [f"The first design was refused ({first.reason}), so this one has {change}." for first in refusals[:1]]
        try:
            return certified(replace(candidate, notes=(*why, *candidate.notes)), plant, seed=seed)
        except LearningError as refusal:
            refusals.append(refusal)
        if refusals[0].reason not in _CURABLE or refusals[0].partial["report"].failures[0].name == "Reach":
            break
    raise refusals[0]


def _ever_more_cautious(
    designed: Controller, model: Plant, tuning: Tuning, asked_integral: bool | None
) -> Iterator[tuple[Controller, Tuning, str]]:
    """Each design to try, with its loop's tuning and what sets it apart from the first."""
    yield designed, tuning, ""
    problem = designed.problem
    # A quicker observer lets more noise through, and wins back the margins of the policy itself.
    tuning = replace(tuning, integral_speed=0.25, noise_budget=10 * tuning.noise_budget)
    calmer = ["slower integral action"] * bool(problem.integral)
    observer = ["lighter filtering"] * bool(np.any(model.sensor.noise) or np.any(model.sensor.quantum))
    loop = [" and ".join(calmer + observer)] * bool(calmer or observer)
    if loop:
        yield designed, tuning, loop[0]
    with suppress(LearningError):  # Not every problem has an LQR.
        if designed.method != "LQR":
            linear = lqr_controller(model, problem, designed.dt)
            policies = {
                " outside the region": _turning_linear(designed, linear, ca.mmax, _OUTSIDE),
                " near the region's edge": _turning_linear(designed, linear, lambda v: ca.sum1(v) / v.numel(), _EDGE),
                "": linear,
            }
            for name, policy in policies.items():
                yield policy, tuning, ", with ".join([f"LQR's policy{name}", *loop])
    if problem.integral and asked_integral is None:
        change = " and ".join([*observer, "no integral action: a constant load leaves an offset"])
        yield replace(designed, problem=problem.replace(integral=False)), tuning, change


def _turning_linear(
    designed: Controller, linear: Controller, combined: Callable[[ca.SX], ca.SX], band: tuple[float, float]
) -> Controller:
    """Far out, an optimal policy leans on the part of the model that is least known."""
    problem, (inner, outer) = designed.problem, band

    def policy(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        reach = combined(((x - xd) / problem.scale) ** 2)
        share = ca.fmin(ca.fmax((reach - inner**2) / (outer**2 - inner**2), 0), 1)
        return (1 - share) * designed.policy(x, xd, xd_dot) + share * linear.policy(x, xd, xd_dot)

    return replace(designed, policy=Function.of(policy, *designed.policy.sizes))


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
