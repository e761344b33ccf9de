"""The near-optimal controller for a known model."""

from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._control.controller import Controller
from adpkit._design.hjb.critic import describe, fit_critic
from adpkit._design.hjb.descent import Trial
from adpkit._design.hjb.rollout import steps_in_a_period
from adpkit._design.hjb.task import Task
from adpkit._design.hjb.training import train
from adpkit._design.lqr import default_period, lqr_controller, period_for, round_period
from adpkit._errors import InputError
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function
from adpkit._native.trace import arity, trace

_HOLD_LOSS = 4e-4  # The share of a run's cost that the default period may add.
_COARSE = 0.15  # Radians of the fastest mode in a period, beyond which the design is for the held input.
_COARSE_LOSS = 2e-3  # Or the share of a run's cost that holding the continuous design would add.
_FEW_PERIODS = 150  # In a time constant: runs with the input held are then as quick as continuous ones.
# Steps in a period. A stiffer plant is held only if the continuous design is seen to lose, and the stiffest never.
_FEW_STEPS, _MOST_STEPS = 8, 64


def design(
    plant: Plant, problem: Problem, *, value_basis: Any = None, initial: Any = None, seed: int = 0
) -> Controller:
    """An unchecked controller for a problem whose target is resolved, with ideal state feedback."""
    first, task = _as_function(initial, plant), Task(plant, problem)
    if value_basis is None and task.is_linear_quadratic:
        return lqr_controller(plant, problem)
    if _is_worth_holding(task):
        task = Task(plant, problem, held=True)
    trial, held_out = train(task, value_basis, first, seed)
    loses = problem.dt and not task.period and _hold_loss(held_out) * problem.dt**2 > _COARSE_LOSS
    if loses and steps_in_a_period(task) <= _MOST_STEPS:
        held = train(Task(plant, problem, held=True), value_basis, _continuous_law(trial), seed)
        trial, held_out = held if held[1].starts.shortfall <= held_out.starts.shortfall else (trial, held_out)
    if task.regulator.refusal and np.isinf(held_out.rollout.costs[held_out.starts.required]).mean() > 0.5:
        raise task.regulator.refusal  # It names the mode, where the checks would blame the period or the gain.
    if not len(held_out.rollout.runs):
        return lqr_controller(plant, problem)  # The checks will say why it does not settle.
    controller = _controller(trial, held_out, seed)
    if value_basis is not None and task.regulator.refusal is None and _loses_to_lqr(held_out):
        note = "No policy in value_basis did as well as LQR, so this one is LQR. Give more terms, or leave it out."
        return replace(lqr_controller(plant, problem, controller.dt), notes=(note,))
    return controller


def _is_worth_holding(task: Task) -> bool:
    dt = task.problem.dt
    if dt is None:
        return False
    is_cheap = task.problem.reference is None and task.time_constant < _FEW_PERIODS * dt and not task.untraced
    return (is_cheap or dt * np.abs(task.poles).max() > _COARSE) and steps_in_a_period(task) <= _FEW_STEPS


def _continuous_law(trial: Trial) -> Function:
    """``(x, xd) -> u``, before the limits."""
    task = trial.simulator.task
    law = task.of_signals(trial.policy.law.linear_input + trial.policy.correction())
    return Function.of(law, task.n, task.n)


def _as_function(initial: Any, plant: Plant) -> Function | None:
    """``(x, xd) -> u``."""
    if initial is None:
        return None
    n = plant.n
    if isinstance(initial, Controller):
        if (initial.problem.n, len(initial.inputs)) != (n, plant.m):
            raise InputError(f"initial must be a controller for {n} states and {plant.m} inputs.")
        return Function.of(lambda x, xd: initial.policy(x, xd, initial.problem.target_rate(xd)), n, n)
    count = min(arity(initial), 2)
    law = trace(initial, [n] * count, (plant.m,), "initial")
    return Function.of(lambda *signals: law(*signals[:count]), n, n)


def _controller(trial: Trial, held_out: Trial, seed: int) -> Controller:
    policy, task = trial.policy, trial.simulator.task
    plant, problem = task.plant, task.problem
    # A short period is a small change to the continuous design, which the sampled gain makes at the target.
    gain = task.regulator.K if task.period or not problem.dt else task.regulator_for(problem.dt).K
    steady = ca.SX.sym("steady", task.m)
    law = task.of_signals(task.within_limits(steady - ca.DM(gain) @ task.e + policy.correction()), steady)
    value, polynomial = fit_critic(trial, seed)

    def whole_input(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return law(x, xd, task.dynamics.steady_input(xd, xd_dot))

    gaps = held_out.gaps[held_out.starts.required]
    is_lqr = not policy.polynomial.terms
    return Controller(
        problem=problem,
        dt=problem.dt or _period(held_out),
        states=plant.states,
        inputs=plant.inputs,
        policy=Function.of(whole_input, task.n, task.n, task.n),
        critic=Function.of(task.of_signals(value), task.n, task.n, shape=()),
        plant=plant,
        method="LQR" if is_lqr else "HJB",
        equations=describe(trial, polynomial, gain),
        notes=(
            f"The policy has {len(policy.polynomial.terms)} fitted terms. On held-out starts it is an estimated "
            f"{np.median(gaps):.2%} above the model's optimum (median).",
        ),
    )


def _hold_loss(trial: Trial) -> float:
    """The share of a run's cost that holding the input adds, over the square of the period."""
    task, rollout = trial.simulator.task, trial.rollout
    inside = np.flatnonzero(np.diff(rollout.runs) == 0)
    moves = (np.diff(trial.advice.u, axis=1)[:, inside].T / task.problem.input_scale(task.m)) ** 2
    spans = (rollout.spans[inside] + rollout.spans[inside + 1]) / 2
    losses = task.problem.typical_cost * moves.sum(1) / spans * task.weight_at(rollout.states[inside]) / 3
    shares = np.bincount(rollout.runs[inside], losses, len(rollout.costs)) / rollout.costs
    return float(np.quantile(shares, 0.9))


def _period(trial: Trial) -> float:
    task = trial.simulator.task
    is_lqr = task.regulator.refusal is None
    linear = default_period(task.plant, task.problem) if is_lqr else period_for(task.natural_rate)
    return min(linear, round_period(np.sqrt(_HOLD_LOSS / (_hold_loss(trial) + 1e-300))))


def _loses_to_lqr(trial: Trial) -> bool:
    """Bounds of almost nothing fade the whole correction away."""
    linear = replace(trial.policy, bounds=1e-12 * trial.policy.bounds)
    costs = trial.simulator.run(linear, trial.starts.full).costs[trial.starts.required]
    if trial.starts.shortfall:
        return bool(np.isfinite(costs).all())
    return bool(trial.rollout.costs[trial.starts.required].sum() > 1.001 * costs.sum())
