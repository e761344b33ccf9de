"""The value of the final policy, fitted to the costs to go along its runs."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.descent import Trial
from adpkit._design.hjb.polynomial import Sparse
from adpkit._design.hjb.regression import Fit, Growth, solve
from adpkit._design.hjb.rollout import places_in_run
from adpkit._design.hjb.starts import Starts
from adpkit._design.hjb.task import Task, evaluate
from adpkit._design.lqr import linear_equations
from adpkit._model.bases import as_text

_TERMS_BY_ROUND, _SAMPLES = (50, 100, 125, 125), 4000
_ACCURATE = 4e-3  # Root mean square, relative. Each further round of terms must be needed that much more.
_LEAST = 0.01  # Of e' P e: the floor that keeps the value positive where no run has been.


def fit_critic(trial: Trial, seed: int) -> tuple[ca.SX, Sparse]:
    """The value as an expression of the task's point, and its polynomial: the part beyond ``e' P e``.

    With the user's basis the polynomial's outputs are its weights.
    """
    law, task = trial.policy.law, trial.simulator.task
    rollout = trial.simulator.run(trial.policy, _spread(task, seed), trial.ceiling)
    rollout = rollout if len(rollout.runs) else trial.rollout
    place = places_in_run(rollout.runs)
    quadratic, weight = task.quadratic_at(rollout.states), task.weight_at(rollout.states)
    beyond = (rollout.ends[rollout.runs, -1] - rollout.states[:, -1]) / weight
    # The first samples cover the region best, and the last ones know too little of what follows.
    kept = np.flatnonzero((weight > 0.3) & (quadratic + beyond > 1e-3 * rollout.costs[rollout.runs]))
    kept = kept[np.argsort(place[kept] * np.where(place[kept] % 5, 30, 1), kind="stable")[:_SAMPLES]]
    states, ends = rollout.states[kept], rollout.ends[rollout.runs[kept]]
    quadratic, beyond, faded = quadratic[kept], beyond[kept], task.weight_at(ends) / weight[kept]
    trust = np.where(place[kept], 1, 2) / (quadratic + beyond + 0.003 * rollout.costs[rollout.runs[kept]])
    trust /= np.sqrt(len(kept))
    variables = trial.policy.variables_at(states)
    if law.basis is not None:
        slopes = evaluate(law.basis.values, task.state, states).T * trust
        fit, polynomial = Fit(slopes[:, None], ((quadratic + beyond) * trust)[None], variables), law.blank().polynomial
        polynomial = polynomial.moved(solve(*fit.normal(polynomial.terms)))
        return ca.dot(law.basis.values, ca.DM(polynomial.weights)), polynomial

    polynomial, final = Sparse(1, law.variables.count), trial.policy.variables_at(ends)
    growth = Growth(law.variables.orders, 0 if task.keeps_error and task.problem.discount else 2)
    for turn, most in enumerate(_TERMS_BY_ROUND):
        # A discounted run is cut short, so the value at its end is part of its cost.
        wishes = (beyond + task.keeps_error * faded * polynomial.at(final)) * trust
        fit = Fit(trust[None, None], wishes, variables).less(polynomial)
        if np.linalg.norm(fit.wishes) < _ACCURATE * max(turn, 1):
            break
        polynomial = growth.grow(fit, polynomial, most, (_ACCURATE / 20) ** 2)
        polynomial = polynomial.moved(solve(*fit.normal(polynomial.terms)))
    value = task.quadratic + polynomial.expression(law.variables.clipped(ca.DM(trial.policy.bounds)))
    return ca.fmax(value, _LEAST * task.quadratic), polynomial


def _spread(task: Task, seed: int) -> Array:
    """Starts at every distance from the target. Runs soon crowd on to slow modes, so only starts cover the rest."""
    count = 128 * min(task.n, 6) if task.problem.is_fixed else max(768, 4096 // task.n // 2 * 2)
    count = 32 if task.untraced else count
    states = Starts.draw(task, count, seed + 3).full
    states[::2, : task.n] *= np.random.default_rng(seed).uniform(0.2, 1, (count // 2, 1))
    return states


def describe(trial: Trial, critic: Sparse, gain: Array) -> tuple[str, ...]:
    """The value and the policy as text."""
    policy, law, task = trial.policy, trial.policy.law, trial.simulator.task
    if law.basis is not None:
        greedy = f"the best input for the value {as_text(policy.polynomial.weights, law.basis.names)}"
        return f"V = {as_text(critic.weights, law.basis.names)}", f"{', '.join(task.plant.inputs)} = {greedy}"
    variables, names = law.variables, [f"s{i + 1}" for i in range(law.variables.count)]
    value, *inputs = linear_equations(task.plant, task.regulator.P, gain)
    lines = [value + f" + ({critic.text(0, names)})" * bool(critic.terms)]
    for i, (line, size) in enumerate(zip(inputs, task.problem.input_scale(task.m), strict=True)):
        correction = policy.polynomial.text(i, names)
        lines.append(line + f" + {size:.4g} ({correction})" * (correction != "0"))
    for i in sorted({*critic.used, *policy.polynomial.used}):
        lines.append(
            f"{names[i]} = {variables.meanings[i]} / {variables.sizes[i]:.4g}, clipped to ±{policy.bounds[i]:.3g}"
        )
    return (*lines, *["soft(v) = v / sqrt(1 + v^2)"] * any("soft(" in line for line in lines))
