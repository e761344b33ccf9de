"""The near-optimal controller for a known model."""

from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._control.controller import Controller
from adpkit._design.hjb.critic import describe, fit_critic
from adpkit._design.hjb.descent import Trial
from adpkit._design.hjb.starts import Starts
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
_COARSE_LOSS = 5e-3


def design(
    plant: Plant, problem: Problem, *, value_basis: Any = None, initial: Any = None, seed: int = 0
) -> Controller:
    """An unchecked controller for a problem whose target is resolved, with ideal state feedback."""
    first, task = _as_function(initial, plant), Task(plant, problem)
    if value_basis is None and task.is_linear_quadratic:
        return lqr_controller(plant, problem)
    if problem.dt and problem.dt * np.abs(task.poles).max() > _COARSE:
        task = Task(plant, problem, held=True)
    trial, held_out = train(task, value_basis, first, seed)
    if problem.dt and not task.period and _hold_loss(held_out) * problem.dt**2 > _COARSE_LOSS:
        trial, held_out = train(Task(plant, problem, held=True), value_basis, first, seed)
    if not len(held_out.rollout.runs):
        return lqr_controller(plant, problem)  # The checks will say why it does not settle.
    controller = _controller(trial, held_out, seed)
    if value_basis is not None and task.regulator.refusal is None and _loses_to_lqr(held_out):
        note = "No policy in value_basis did as well as LQR, so this one is LQR. Give more terms, or leave it out."
        return replace(lqr_controller(plant, problem, controller.dt), notes=(note,))
    return controller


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
    policy, law, task = trial.policy, trial.policy.law, trial.simulator.task
    plant, problem, bounds = task.plant, task.problem, ca.DM(policy.bounds)
    outputs = policy.polynomial.expression(law.variables.clipped(bounds))
    correction = law.variables.fade(bounds) * law.correction(outputs)
    # A short period is a small change to the continuous design, which the sampled gain makes at the target.
    gain = task.regulator.K if task.period or not problem.dt else task.regulator_for(problem.dt).K
    feedback = ca.Function("feedback", [task.point], [correction - ca.DM(gain) @ task.e])
    many = Starts.draw(task, 32 if task.untraced else 96 * min(task.point.numel(), 8), seed + 3)
    rollout = trial.simulator.run(policy, many.states, trial.ceilings[np.isfinite(trial.ceilings)].max())
    value, polynomial = fit_critic(Trial(trial.simulator, policy, many, rollout) if len(rollout.runs) else trial)
    critic = ca.Function("critic", [task.point], [value])

    def point(x: ca.SX, xd: ca.SX) -> ca.SX:
        return x - xd if problem.is_fixed else ca.vertcat(x - xd, xd)

    def whole_input(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        wanted = ca.SX.sym("wanted", task.m)
        bounded = ca.Function("bounded", [task.point, wanted], [task.within_limits(wanted)])
        return bounded(point(x, xd), task.dynamics.steady_input(xd, xd_dot) + feedback(point(x, xd)))

    gaps = held_out.gaps[held_out.starts.required]
    is_lqr = not policy.polynomial.terms
    return Controller(
        problem=problem,
        dt=problem.dt or _period(held_out),
        states=plant.states,
        inputs=plant.inputs,
        policy=Function.of(whole_input, task.n, task.n, task.n),
        critic=Function.of(lambda x, xd: critic(point(x, xd)), task.n, task.n, shape=()),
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
