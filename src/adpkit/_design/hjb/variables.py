"""The variables in which the value and the policy are polynomials.

Beside the errors and the target, they hold what the model itself says is nonlinear, so that a few products of them
do the work of a high degree.
"""

from collections.abc import Iterator
from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.task import Task, evaluate
from adpkit._model import sampling
from adpkit._model.bases import error_names

MARGIN = 1.25  # Beyond the farthest that the runs go, each variable is clipped.
_NARROW = 0.3  # Of the region: the width of the variables that resolve what happens near the target.
_MOST = 24  # The errors are always kept.
_NEW = 1e-3  # The share of a variable that the earlier ones must leave unexplained.


class Variable(NamedTuple):
    """``order`` is the power of the error with which it vanishes."""

    meaning: str
    value: ca.SX
    order: int


class Coordinates:
    """Each is about one at the edge of the region that ``points`` cover. The errors come first."""

    def __init__(self, task: Task, points: Array, errors_only: bool = False) -> None:
        self.n, candidates = task.n, list(_errors(task))
        if not errors_only:
            candidates += [*_targets(task, points), *_nonlinearities(task), *_bends(task)]
        values = evaluate(ca.vertcat(*(variable.value for variable in candidates)), task.point, points)
        kept = _independent(values, task.n)
        self.sizes = np.r_[task.problem.scale, np.abs(values[:, kept[task.n :]]).max(0)]
        self.meanings, self.orders = [candidates[i].meaning for i in kept], [candidates[i].order for i in kept]
        self.unclipped = ca.vertcat(*(candidates[i].value for i in kept)) * ca.DM(1 / self.sizes)
        self.count = len(kept)

    def clipped(self, bounds: ca.SX | ca.DM) -> ca.SX:
        return ca.fmin(ca.fmax(self.unclipped, -bounds), bounds)

    def fade(self, bounds: ca.SX | ca.DM) -> ca.SX:
        """One while the errors are within their bounds, falling smoothly to zero at twice as far."""
        room = ca.fmin(ca.fmax(2 - ca.mmax(ca.fabs(self.unclipped[: self.n]) * (1 / bounds[: self.n])), 0), 1)
        return room * room * (3 - 2 * room)


def _errors(task: Task) -> Iterator[Variable]:
    return (Variable(name, task.e[i], 1) for i, name in enumerate(error_names(task.plant.states)[: task.n]))


def _targets(task: Task, points: Array) -> Iterator[Variable]:
    if task.problem.is_fixed:
        return
    low, high = points[:, task.n :].min(0), points[:, task.n :].max(0)
    for i in np.flatnonzero(high - low > 1e-6 * task.problem.scale).tolist():
        middle = (low[i] + high[i]) / 2
        yield Variable(f"({error_names(task.plant.states)[task.n + i]} {0 - middle:+.4g})", task.xd[i] - middle, 0)


def _nonlinearities(task: Task) -> Iterator[Variable]:
    """What is left of each part of the model, once its linearisation is taken away."""
    plant, problem, linear, e, x = task.plant, task.problem, task.linear, task.e, task.e + task.xd
    if task.untraced:
        return
    fixed, zero = int(problem.is_fixed), ca.SX.zeros(task.n)
    g, R, slope = plant.g(x), problem.input_weight(x, task.m), ca.DM(task.regulator.P) @ e
    rate = task.error_rate(task.steady)
    drift, pull = rate - ca.substitute(rate, e, zero), ca.solve(R, g.T @ slope)
    linear_pull = ca.solve(linear.R, linear.B.T) @ slope
    entries = [f"{state} and {name}" for name in plant.inputs for state in plant.states]
    parts = [  # The meaning, the rows' names, the whole, its linearisation, and the order of what is left.
        ("the nonlinear part of {}'", plant.states, drift, ca.DM(linear.A) @ e, 1 + fixed),
        ("the nonlinear part of R^-1 g' P e for {}", plant.inputs, pull, linear_pull, 1 + fixed),
        ("the change in the steady {}", plant.inputs, task.steady, ca.SX(linear.ud), 0),
        ("the change in g for {}", entries, ca.vec(g), ca.SX(ca.vec(linear.B)), fixed),
        ("the change in R for {}", plant.inputs, ca.diag(R), ca.SX(linear.R.diagonal()), fixed),
    ]
    probes = task.states_at(problem.region.T, problem.sample_targets(2))
    for meaning, names, whole, first_order, order in parts:
        for i, name in enumerate(names):
            if ca.depends_on(whole[i], task.point):
                size = np.abs(evaluate(first_order[i], task.state, probes)).max()
                yield Variable(
                    f"({meaning.format(name)})", _unless_rounding(task, whole[i] - first_order[i], size), order
                )


def _unless_rounding(task: Task, remainder: ca.SX, size: float) -> ca.SX:
    problem = task.problem
    spread = sampling.inside(problem.region, 16)
    values = evaluate(remainder, task.state, task.states_at(spread, problem.sample_targets(16)))
    return remainder if np.abs(values).max() > 1e-9 * size else ca.SX(0)


def _bends(task: Task) -> Iterator[Variable]:
    """Soft signs of LQR's input where it meets its limits, and of the errors."""
    pushes = ca.DM(task.regulator.K) @ task.e
    for i, room in enumerate(np.abs(task.limits - task.linear.ud[:, None]).T.min(0).tolist()):
        if task.limit_tolerance[i] < room < np.inf:
            yield Variable(f"soft((K e)[{i}] / {2 * room:.4g})", _soft(pushes[i] / (2 * room)), 1)
    if task.regulator.refusal:  # Without LQR the best policy is seldom smooth at the target.
        yield from (Variable(f"|{error.meaning}|", ca.fabs(error.value), 1) for error in _errors(task))
    for variable, width in zip(_errors(task), (_NARROW * task.problem.scale).tolist(), strict=True):
        yield Variable(f"soft({variable.meaning} / {width:.4g})", _soft(variable.value / width), 1)


def _soft(value: ca.SX) -> ca.SX:
    return value / ca.sqrt(1 + value * value)


def _independent(values: Array, always: int) -> list[int]:
    """The first ``always`` columns, and the later ones that those before them do not explain."""
    kept: list[int] = []
    axes = np.empty((len(values), 0))
    for i, column in enumerate(values.T):
        left = column - axes @ (axes.T @ column)
        is_new = bool(np.linalg.norm(left) > _NEW * np.linalg.norm(column))
        if i < always or (is_new and len(kept) < _MOST):
            kept.append(i)
            axes = np.c_[axes, left / np.linalg.norm(left)] if is_new else axes
    return kept
