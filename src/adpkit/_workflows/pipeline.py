"""From a model to a checked controller: the steps that ``solve`` and ``learn`` share."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._design import hjb
from adpkit._design.loop import Tuning, deploy, design_model
from adpkit._design.lqr import default_period, lqr_controller
from adpkit._errors import InputError, LearningError, Reason
from adpkit._identify.plant import IdentifiedPlant
from adpkit._model.greedy import clip
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._model.target import resolve_target
from adpkit._native.function import Function
from adpkit._progress import progress
from adpkit._verify.verdict import certified

_CURABLE = (Reason.DOES_NOT_SETTLE, Reason.THIN_MARGIN, Reason.UNCERTAIN_MODEL, Reason.CRITIC_NOT_POSITIVE)
_DELAY_PERIODS = 50  # At most, where the period is ours to choose.


def check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a Problem(Q=, R=, region=), not {type(problem).__name__}.")


def checked_controller(plant: Plant, problem: Problem, value_basis: Any, initial: Any, seed: int) -> Controller:
    """Resolve the target, design the policy, build the loop and judge it."""
    fit, model = plant if isinstance(plant, IdentifiedPlant) else None, design_model(plant)
    resolved, notes = resolve_target(plant, problem, fitted=bool(fit), near=fit.visited.mean(0) if fit else None)
    resolved = resolved.replace(integral=_wants_integral(problem, bool(fit)), dt=_period(model, resolved))
    tuning = Tuning(model_error=_misfit(fit) if fit else 0.0, named=_named_states(plant, problem))
    with progress("Designing the controller"):
        designed = hjb.design(model, resolved, value_basis=value_basis, initial=initial, seed=seed)
    designed = replace(designed, notes=(*notes, *designed.notes))
    refusals: list[LearningError] = []
    with progress("Checking the loop"):
        for candidate, settings, change in _ever_more_cautious(designed, model, tuning, problem.integral, notes):
            if refusals:
                note = f"The first design was refused ({refusals[0].reason}), so this one has {change}."
                candidate = replace(candidate, notes=(note, *candidate.notes))
            try:
                return certified(deploy(_with_idle_inputs(candidate, fit), plant, settings), plant, seed=seed)
            except LearningError as refusal:
                refusals.append(refusal)
            if refusals[0].reason not in _CURABLE:
                break
    raise refusals[0]


def _ever_more_cautious(
    designed: Controller, model: Plant, tuning: Tuning, integral: bool | None, notes: list[str]
) -> Iterator[tuple[Controller, Tuning, str]]:
    """Each design to try, with its loop's tuning and what sets it apart from the first."""
    yield designed, tuning, ""
    problem = designed.problem
    # A quicker observer lets more noise through, and wins back the margins of the policy itself.
    tuning = replace(tuning, integral_speed=0.25, noise_budget=10 * tuning.noise_budget)
    calmer = ["slower integral action"] * bool(problem.integral)
    observer = ["lighter filtering"] * bool(np.any(model.sensor.noise) or np.any(model.sensor.quantum))
    if calmer or observer:
        yield designed, tuning, " and ".join(calmer + observer)
    policy = []
    with suppress(LearningError):  # Not every problem has an LQR.
        if designed.method != "LQR":
            designed, policy = (
                replace(lqr_controller(model, problem, designed.dt), notes=tuple(notes)),
                ["LQR's policy"],
            )
    if policy:
        yield designed, tuning, " and ".join(policy + calmer + observer)
    if problem.integral and integral is None:
        change = " and ".join([*policy, *observer, "no integral action, so a constant load leaves an offset"])
        yield replace(designed, problem=problem.replace(integral=False)), tuning, change


def _wants_integral(problem: Problem, fitted: bool) -> bool:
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


def _misfit(fit: IdentifiedPlant) -> Array:
    """The share of each fitted rate that is unexplained, and is not the sensors' noise."""
    return np.sqrt(np.maximum(fit.held_out.error**2 - fit.held_out.noise**2, 0))


def _named_states(plant: Plant, problem: Problem) -> tuple[int, ...]:
    keys = problem.setpoint if problem.is_partial else ()
    return tuple(i for i, name in enumerate(plant.states) if name in keys or i in keys)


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
