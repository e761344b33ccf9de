"""One implicit step of the Hamilton-Jacobi-Bellman equation in a time of its own, projected on the value's terms.

A short step is value iteration, which needs no stabilising policy, and a long one is policy iteration.
A step that would spoil the value is dropped and tried again shorter. Doubt about the model is a discount.
"""

from typing import Any

import numpy as np

from adpkit._native.jit import call
from adpkit._online.dense import add, cholesky, clear, dot, eliminate, is_tame, put, substitute, trace
from adpkit._online.memory import inner, matrix, vector

_RIDGE = 1e-9
_MOST_GROWTH = 4.0
_SLACK = 1e-6  # Of its trace: how far the value's curvature may be from positive.
_SHORTEST, _LONGEST = 1e-4, 100.0  # In the plant's own time.
_BOLD = 5.0**2  # An input's cost beside the error's, above which doubt in any direction counts.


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
    for k in range(width):
        vector(m.costs)[0] += terms[2 * size + 1, k]
        vector(m.costs)[1] += terms[2 * size + 2, k]


@inner
def advance(m: Any) -> bool:
    """Take the step if it is sound, and set the next one's length. False means that the sums are not finite."""
    sums, system, critic, trial = matrix(m.sums), matrix(m.system), vector(m.critic), vector(m.trial)
    size, (of_error, of_input) = len(critic), (vector(m.costs)[0], vector(m.costs)[1])
    if not is_tame(vector(m.sums)):
        return False
    vector(m.discount)[0] = m.doubt_here + vector(m.doubt)[0] * of_input / (of_input + _BOLD * of_error + 1e-300)
    inertia = m.pace / m.stride
    for i in range(size):
        put(system[i, :size], -(vector(m.discount)[0] + inertia), sums[i])
        add(system[i, :size], 1.0, sums[i, size:])
        system[i, size] = -sums[i, 2 * size] - inertia * dot(sums[i], critic, size)
        system[i, i] -= _RIDGE * m.pace * sums[i, i] + 1e-300
        put(system[i], 1 / np.sqrt(sums[i, i] + 1e-300), system[i])
    eliminate(system)
    substitute(system, trial)
    before, after = _mean_square(m, critic), _mean_square(m, trial)
    if is_tame(trial) and _is_convex(m) and (after <= _MOST_GROWTH**2 * before or m.stride <= 0.1):
        add(critic, -1.0, trial)
        m.movement = np.sqrt(abs(_mean_square(m, critic)) / (after + 1e-300)) * max(1.0, 1 / m.stride)
        put(critic, 1.0, trial)
        m.stride = min(2 * m.stride, _LONGEST)
    else:
        m.movement = 1.0
        if m.stride <= _SHORTEST:
            _retreat(m)
        m.stride = max(m.stride / 4, _SHORTEST)
    return True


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


@inner
def _retreat(m: Any) -> None:
    """Even the shortest step fails, so draw the value towards the plainest one of its size."""
    critic, plain = vector(m.critic), vector(m.plain)
    size = np.sqrt(_mean_square(m, critic) / (_mean_square(m, plain) + 1e-300))
    put(critic, 0.9, critic)
    add(critic, 0.05 * size, plain)
    m.retreats += 1
