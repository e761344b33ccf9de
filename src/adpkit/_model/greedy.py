"""The input that minimises ``slope' u + (u - centre)' R (u - centre)`` within hard limits."""

import itertools

import casadi as ca
import numpy as np

from adpkit._arrays import Array

_MOST_FACES = 81  # Every face of the box for four inputs.
_SWEEPS = 60


def clip(u: ca.SX, limits: Array) -> ca.SX:
    def clipped(value: ca.SX, low: float, high: float) -> ca.SX:
        value = ca.fmax(value, low) if np.isfinite(low) else value
        return ca.fmin(value, high) if np.isfinite(high) else value

    return ca.vertcat(*(clipped(u[i], *limits[i]) for i in range(len(limits))))


def solve_definite(matrix: ca.SX, right: ca.SX) -> ca.SX:
    """``matrix^-1 right`` by LDL', which needs no pivots and is indifferent to the rows' units."""
    return ca.ldl_solve(ca.densify(right), *ca.ldl((matrix + matrix.T) / 2, False))


def minimise(slope: ca.SX, centre: ca.SX, R: ca.SX, limits: Array) -> ca.SX:
    free = centre - 0.5 * solve_definite(R, slope)
    if R.sparsity().is_diag() or not np.isfinite(limits).any():
        return clip(free, limits)
    choices = [[None, *pair[np.isfinite(pair)]] for pair in limits]
    if np.prod([float(len(choice)) for choice in choices]) > _MOST_FACES:
        return _by_sweeps(free, R, limits)
    # The answer is the free optimum of one of the box's faces, so the cheapest of them is exact.
    best, least = None, None
    for face in itertools.product(*choices):
        candidate = clip(_on_face(free, R, face), limits)
        cost = ca.bilin(R, candidate - free, candidate - free)
        best = candidate if best is None else ca.if_else(cost < least, candidate, best)
        least = cost if least is None else ca.fmin(cost, least)
    return best


def _on_face(free: ca.SX, R: ca.SX, face: tuple[float | None, ...]) -> ca.SX:
    loose = [i for i, bound in enumerate(face) if bound is None]
    u = ca.vertcat(*(free[i] if bound is None else ca.SX(bound) for i, bound in enumerate(face)))
    if 0 < len(loose) < len(face):
        held = [i for i in range(len(face)) if i not in loose]
        u[loose] -= solve_definite(R[loose, loose], R[loose, held] @ (u - free)[held])
    return u


def _by_sweeps(free: ca.SX, R: ca.SX, limits: Array) -> ca.SX:
    u = clip(free, limits)
    for _, i in itertools.product(range(_SWEEPS), range(len(limits))):
        u[i] = clip(u[i] - R[i, :] @ (u - free) / R[i, i], limits[i : i + 1])
    return u
