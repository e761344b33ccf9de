"""One implicit step of the Hamilton-Jacobi-Bellman equation in a time of its own, projected on the value's terms.

A short step is value iteration, which needs no stabilising policy, and a long one is policy iteration.
A step that would spoil the value is dropped and tried again shorter.
"""

from typing import Any

import numpy as np

from adpkit._native.jit import call
from adpkit._online.dense import add, cholesky, clear, dot, is_tame, put, solve, trace
from adpkit._online.memory import inner, matrix, vector

_RIDGE = 1e-9
_MOST_GROWTH = 4.0
_SLACK = 1e-6  # Of its trace: how far the value's curvature may be from positive.
_SHORTEST, _FIRST, _LONGEST = 1e-3, 0.1, 100.0  # In the plant's own time.


@inner
def accumulate(m: Any, block: int) -> None:
    """Add a block of points to ``sums``: each term against the terms, their rates and the running cost."""
    terms, sums, size = matrix(m.terms), matrix(m.sums), m.critic.columns
    width, rows = terms.shape[1], m.points.rows // int(m.blocks)
    if block == 0:
        clear(vector(m.sums))
        clear(vector(m.costs))
    call(m.bellman, vector(m.flat), matrix(m.points)[block * rows], vector(m.terms), width)
    for i in range(size):
        for j in range(i + 1):
            sums[i, j] += dot(terms[i], terms[j], width)
            sums[j, i] = sums[i, j]
        for j in range(size, 2 * size + 1):
            sums[i, j] += dot(terms[i], terms[j], width)
    for k in range(2):
        vector(m.costs)[k] += dot(terms[2 * size + k], terms[2 * size + k], width)


@inner
def advance(m: Any) -> None:
    """Take the step if it is sound, and set the next one's length. Where none is sound, start again from zero."""
    sums, system, critic, trial = matrix(m.sums), matrix(m.system), vector(m.critic), vector(m.trial)
    size, inertia = len(critic), m.pace / m.stride
    if not is_tame(vector(m.sums)):
        clear(vector(m.sums))
        _start_again(m)
        return
    m.residual = np.sqrt(vector(m.costs)[1] / (vector(m.costs)[0] + 1e-300))
    for i in range(size):
        put(system[i, :size], -inertia, sums[i])
        add(system[i, :size], 1.0, sums[i, size:])
        system[i, size] = -sums[i, 2 * size] - inertia * dot(sums[i], critic, size)
        system[i, i] -= _RIDGE * m.pace * sums[i, i] + 1e-300
        put(system[i], 1 / np.sqrt(sums[i, i] + 1e-300), system[i])
    solve(system)
    for i in range(size):
        trial[i] = system[i, size]
    before, after = _mean_square(m, critic), _mean_square(m, trial)
    if is_tame(trial) and _is_convex(m) and (after <= _MOST_GROWTH**2 * before or m.stride <= _FIRST):
        put(critic, 1.0, trial)
        m.stride = min(2 * m.stride, _LONGEST)
    elif m.stride > _SHORTEST:
        m.stride /= 4
    else:
        _start_again(m)


@inner
def _start_again(m: Any) -> None:
    clear(vector(m.critic))
    m.stride, m.residual, vector(m.trust)[0] = _FIRST, 1.0, 0.0


@inner
def _mean_square(m: Any, weights: Any) -> float:
    total = 0.0
    for i in range(len(weights)):
        total += weights[i] * dot(matrix(m.sums)[i], weights, len(weights))
    return total


@inner
def _is_convex(m: Any) -> bool:
    """Whether the trial value curves upwards at zero error, for each of a few targets."""
    hessians, curvature, n = matrix(m.hessians), vector(m.curvature), m.curvature.columns
    for first in range(0, len(hessians), n * n):
        for k in range(n * n):
            curvature[k] = dot(hessians[first + k], vector(m.trial), m.trial.columns)
        square = matrix(m.curvature)
        if not cholesky(square, _SLACK * trace(square) + 1e-300, square):
            return False
    return True
