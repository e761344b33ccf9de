"""From a first policy to the best one: add terms and descend, while starts that were held out still gain."""

from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.descent import Trial, descend
from adpkit._design.hjb.law import Law, Policy
from adpkit._design.hjb.regression import Fit, Growth, solve
from adpkit._design.hjb.rollout import Simulator
from adpkit._design.hjb.starts import Starts
from adpkit._design.hjb.task import Task, evaluate
from adpkit._design.lqr import lqr
from adpkit._errors import LearningError
from adpkit._native.function import Function
from adpkit._progress import progress

_ROUNDS, _ROUNDS_WHILE_SHORT, _STEPS = 7, 12, 10
_GENTLE_ROUNDS = 3  # After them, a start that is still drawn in moves out as far as it settles at all.
_MOST_TERMS = 160  # For each input.
_MEAN_GAP, _WORST_GAP = 1e-3, 5e-3  # Below both, there is nothing left worth a term.
_WORTHWHILE, _WORTH_A_TERM = 2e-4, 6e-6  # Shares of the cost.
_OPTIONAL_CHANGE = 0.01  # The most that an optional run counts for, when two policies are compared.
_VALUE_SIZES = 0.01, 0.1, 1.0, 10.0, 100.0  # Without LQR, the size of its stand-in's value is a guess.


@np.errstate(over="ignore")  # A run on the brink of failing may ask for an endless change, which is clipped.
def train(task: Task, value_basis: Any, initial: Function | None, seed: int) -> tuple[Trial, Trial]:
    """The runs of the best policy: those that it was tuned on, and those that were held out."""
    count = 32 if task.untraced else int(np.clip(32 * task.n, 64, 256)) if task.problem.is_fixed else 192
    starts, others = Starts.draw(task, count, seed), Starts.draw(task, count, seed + 1)
    points = np.vstack([starts.full, others.full, Starts.draw(task, 256, seed + 2).full])
    law = Law(task, points[:, : task.point.numel()], value_basis)
    growth = Growth(law.variables.orders, 0 if task.keeps_error else 1 + task.is_pinned)
    trial = _first_trial(Simulator(law), starts, growth, initial)
    best = trial, Trial.settled(trial.simulator, trial.policy, others, trial.ceiling)
    held_out, idle = best[1], 0
    with progress("Improving the policy") as tick:
        for turn in range(_ROUNDS_WHILE_SHORT):
            is_short = _shortfall(*best) > 0
            if not len(trial.rollout.runs) or (not is_short and (turn >= _ROUNDS or _is_optimal(best[1]))):
                break
            trial.simulator.is_careful |= is_short
            trial = _improved(trial.widened(np.inf) if turn >= _GENTLE_ROUNDS else trial, held_out, growth)
            held_out = Trial.settled(trial.simulator, trial.policy, others, trial.ceiling)
            best, idle = ((trial, held_out), 0) if _is_better(trial, held_out, *best) else (best, idle + 1)
            tick()
            is_far = best[1].gaps[others.required].mean() > _WORST_GAP / 2
            trial.simulator.is_careful |= bool(idle and (is_far or is_short))
            if idle > 2 * (is_short or is_far):
                break
    return best


def _shortfall(trial: Trial, held_out: Trial) -> float:
    """Counting once the held-out starts that have joined the others."""
    own = slice(len(held_out.starts.reach))
    return held_out.starts.shortfall + float((1 - trial.starts.reach[own]) @ trial.starts.required[own])


def _is_optimal(trial: Trial) -> bool:
    required = trial.gaps[trial.starts.required]
    return bool(max(required.mean(), np.median(trial.gaps)) < _MEAN_GAP and required.max() < _WORST_GAP)


def _is_better(trial: Trial, held_out: Trial, old: Trial, old_held_out: Trial) -> bool:
    shortfall, before = _shortfall(trial, held_out), _shortfall(old, old_held_out)
    if shortfall != before:
        return shortfall < before
    costs, counted = held_out.rollout.costs, np.isfinite(old_held_out.rollout.costs)
    changes = np.log(costs[counted] / old_held_out.rollout.costs[counted])
    moved = np.sign(old_held_out.starts.reach - held_out.starts.reach)[counted]
    changes = np.where(moved, moved * _OPTIONAL_CHANGE, changes)
    changes = np.where(held_out.starts.required[counted], changes, changes.clip(-_OPTIONAL_CHANGE, _OPTIONAL_CHANGE))
    added = len(trial.policy.polynomial.terms) - len(old.policy.polynomial.terms)
    return bool(held_out.starts.shares[counted] @ changes < -_WORTHWHILE - _WORTH_A_TERM * added)


def _improved(trial: Trial, held_out: Trial, growth: Growth) -> Trial:
    """One round, in which the held-out starts that did worst join the others."""
    policy, others = trial.policy, held_out.starts
    need = np.where(others.reach < 1, np.inf, held_out.gaps)
    need[~others.required | (others.full[:, None] == trial.starts.full).all(2).any(1)] = 0
    worst = np.argsort(-need)[:8]
    starts = trial.starts.joined(others, worst[need[worst] > max(_WORST_GAP, np.quantile(trial.gaps, 0.9))])
    policy = policy.covering(trial.rollout.states[trial.starts.required[trial.rollout.runs]])
    trial = Trial.settled(trial.simulator, policy, starts, trial.ceiling)
    terms, m = len(policy.polynomial.terms), policy.law.task.m
    if policy.law.basis is None and terms < _MOST_TERMS * m:
        trial = trial.grown(growth, min(max(12 * m, 2 * terms // 3), _MOST_TERMS * m - terms))
    return descend(trial, _STEPS)


def _first_trial(simulator: Simulator, starts: Starts, growth: Growth, initial: Function | None) -> Trial:
    """The best of LQR and the user's policy and, where they fail, of scheduled LQR and greed for LQR's value."""
    law, task = simulator.law, simulator.task
    blank, states = law.blank(), np.vstack([starts.at(np.full(len(starts.full), k)).states for k in (1, 0.6, 0.3)])
    states[:, task.n :] = np.tile(starts.full[:, task.n :], (3, 1))
    linear = evaluate(law.linear_input, task.state, states)
    policies = [blank if law.basis is None else _imitating(blank, growth, states, linear)]
    if initial is not None:
        given = evaluate(initial(task.e + task.xd, task.xd), task.state, states)
        policies.append(_imitating(blank, growth, states, given))
    trials = [Trial.settled(simulator, policy, starts) for policy in policies]
    if not task.problem.is_fixed and min(trial.starts.shortfall for trial in trials) > 0:
        scheduled = linear + _rescheduled(task, states, len(starts.full))
        trials.append(Trial.settled(simulator, _imitating(blank, growth, states, scheduled), starts))
    for value in _guessed_values(task, starts) if task.regulator.refusal or not len(trials[0].rollout.runs) else ():
        greedy = task.dynamics.greedy(task.e, task.xd, ca.gradient(value, task.e))
        policy = _imitating(blank, growth, states, evaluate(greedy, task.state, states))
        trials.append(Trial.settled(simulator, policy, starts))
    return min(trials, key=lambda trial: (trial.starts.shortfall, np.log(trial.rollout.costs).mean()))


def _guessed_values(task: Task, starts: Starts) -> list[ca.SX]:
    """Multiples of LQR's value, and cones: where ``g`` vanishes at the target, the value can come to a point."""
    cone = ca.sqrt(task.quadratic / task.quadratic_at(starts.full).mean())
    cone *= task.problem.typical_cost / task.natural_rate
    return [size * task.quadratic for size in _VALUE_SIZES] + [size * cone for size in (0.3, 1.0, 3.0)]


def _rescheduled(task: Task, states: Array, count: int) -> Array:
    """What LQR's input gains when each target has its own linearisation. The targets repeat after ``count``."""
    changes = np.zeros((count, task.m, task.n))
    for change, target in zip(changes, states[:count, task.n : 2 * task.n], strict=True):
        try:
            gain = lqr(task.linear_at(target), task.problem.scale, task.problem.discount, task.period)[1]
        except LearningError:
            continue
        change[:] = task.regulator.K - gain
    return np.einsum("kij,kj->ki", np.resize(changes, (len(states), task.m, task.n)), states[:, : task.n])


def _imitating(blank: Policy, growth: Growth, states: Array, inputs: Array) -> Policy:
    law, task, polynomial = blank.law, blank.law.task, blank.polynomial
    zero, size = ca.SX.zeros(law.outputs.numel()), task.problem.input_scale(task.m)
    own = ca.substitute(ca.jacobian(law.correction(law.outputs), law.outputs), law.outputs, zero)
    slopes = evaluate(own, task.state, states).reshape(len(states), -1, task.m).transpose(1, 2, 0)
    wishes = np.nan_to_num(inputs - evaluate(law.linear_input + law.correction(zero), task.state, states))
    fit = Fit(slopes / size[:, None], (wishes / size).T, blank.variables_at(states))
    for _ in range(2 if law.basis is None else 1):
        if law.basis is None:
            polynomial = growth.grow(fit.less(polynomial), polynomial, 12 * task.m, 1e-4 * np.sum(fit.wishes**2))
        polynomial = polynomial.moved(solve(*fit.less(polynomial).normal(polynomial.terms)))
    return replace(blank, polynomial=polynomial)
