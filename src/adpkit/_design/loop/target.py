"""The target that the policy is given: a delay ahead, and moved to where the plant can stand."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.loop.flow import constant
from adpkit._design.loop.local import Local
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._model.reference import runge_kutta

_WEAKEST_HOLD = 0.02  # Of the region for a whole input: an offset that takes more to remove is left.
_ROUNDING = 1e-9
_RELAXATION = 0.5  # With it, the search converges where the model is up to four times as steep as at the target.
_FARTHEST = 10.0  # Regions.


def speeds_of(model: Plant) -> Array:
    """The matrix whose row ``i`` picks the state that is the rate of state ``i``, and is zero if none is."""
    x, u = ca.SX.sym("x", model.n), ca.SX.sym("u", model.m)
    rate, picks = model.rate(x, u), np.zeros((model.n, model.n))
    for i, j in zip(*ca.jacobian_sparsity(rate, x).get_triplet(), strict=True):
        picks[i, j] = i != j and ca.is_equal(rate[i], x[j])
    return picks


def ahead(model: Plant, problem: Problem, xd: ca.SX, xd_dot: ca.SX, time: float) -> tuple[ca.SX, ca.SX]:
    """The target and its rate after ``time``, also where the caller's are not on the problem's reference."""
    if not time:
        return xd, xd_dot
    reference = problem.reference
    speeds, slope = constant(speeds_of(model)), reference.h.jacobian() if reference else None

    def rate(both: ca.SX) -> ca.SX:
        place, speed = ca.vertsplit(both, model.n)
        return ca.vertcat(speed, (slope(place) if slope else speeds) @ speed)

    turn = time * reference.rates.max(initial=0) if reference else 0
    place, speed = ca.vertsplit(runge_kutta(rate, ca.vertcat(xd, xd_dot), time, min(1 + int(2 * turn), 8)), model.n)
    return place, speed


class Equilibrium:
    """Finds the shift of a target that no input can hold, by one damped Newton step each period.

    The states in ``named`` move least, then those that the cost weights, then the rest.
    """

    def __init__(self, model: Plant, problem: Problem, local: Local, named: tuple[int, ...]) -> None:
        self.model, self.dynamics, self.speeds = model, ErrorDynamics.of(model, problem), speeds_of(model)
        width = 0 if problem.targets is None else np.ptp(problem.targets, axis=1)
        self.farthest = _FARTHEST * (problem.scale + width)
        limits = np.ptp(problem.limits(model.m), axis=1)
        whole_input = np.where(np.isfinite(limits), limits, np.maximum(problem.input_scale(model.m), local.effort))
        self.shift_per_rate = _least_shift(local.A, local.B * whole_input / local.effort, _priorities(problem, named))
        self._gain = constant(_RELAXATION * local.in_units(self.shift_per_rate) * local.dt)

    def improve(self, shift: ca.SX, xd: ca.SX, xd_dot: ca.SX, load: ca.SX) -> ca.SX:
        # The caller's speeds stand even if xd_dot, which is optional, contradicts them.
        wanted = xd_dot + constant(self.speeds) @ xd - ca.DM(self.speeds.sum(1)) * xd_dot - load
        left = self.model.rate(xd + shift, self.dynamics.steady_input(xd + shift, wanted)) - wanted
        shift = shift + self._gain @ left
        return shift / ca.fmax(1, ca.norm_inf(shift / self.farthest))


def _priorities(problem: Problem, named: tuple[int, ...]) -> list[tuple[Array, float]]:
    """Rows of errors to keep small, most important first, each with the least response that is worth using."""
    every, Q = np.eye(problem.n), problem.Q * np.outer(problem.scale, problem.scale)
    weights, directions = np.linalg.eigh(Q)
    weighted = weights > _ROUNDING * weights.max()
    rows = directions.T[weighted] * np.sqrt(weights[weighted] / weights.max())[:, None]
    return [(every[list(named)], _WEAKEST_HOLD**2), (rows, _WEAKEST_HOLD), (every, _WEAKEST_HOLD)]


def _least_shift(A: Array, B: Array, priorities: list[tuple[Array, float]]) -> Array:
    """The map from a rate ``r`` to the ``e`` of a solution of ``A e + B mu + r = 0``."""
    from scipy.linalg import null_space, orth

    n, both = len(A), np.hstack([A, B])
    sizes = np.linalg.norm(both, axis=1, keepdims=True) + 1e-300
    solution, free = -np.linalg.pinv(both / sizes, _ROUNDING) / sizes.T, null_space(both / sizes, _ROUNDING)
    for rows, weakest in priorities:
        if not rows.size or not free.size:
            continue
        _, responses, directions = np.linalg.svd(orth(rows.T).T @ free[:n])
        used, free = np.hsplit(free @ directions.T, [np.count_nonzero(responses > weakest)])
        solution = solution - used @ np.linalg.pinv(rows @ used[:n]) @ rows @ solution[:n]
    return np.where(np.abs(solution[:n] * sizes.T) > _ROUNDING, solution[:n], 0.0)
