"""The safeguard: the optimal linear feedback for the model between the present state and its target.

It asks nothing of the model far from the plant, and its value is positive whatever the model is. The Riccati
equation is solved afresh by doubling the horizon, which stops early where a doubtful model asks for a bold gain.
All is in units of the region.
"""

from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._online.dense import add, dot, is_tame, put, solve, trace
from adpkit._online.memory import inner, matrix, out_of_line, vector

_MOST_DOUBLINGS = 24
_SETTLED, _ENDLESS = 1e-8, 1e12


@inner
def solve_riccati(m: Any, discount: float, boldest: float) -> bool:
    """Set ``safeguard``. ``boldest`` bounds the gain, in units of the one that costs as much as the error."""
    n, room = m.scale.columns, matrix(m.doubling)
    inverse, first, flow, reach, value = (
        room[:n],
        room[n : 2 * n],
        room[2 * n : 3 * n],
        room[3 * n : 4 * n],
        room[4 * n : 5 * n],
    )
    rise, work = room[5 * n : 6 * n], room[6 * n :]
    local, system = matrix(m.linearised), matrix(m.doubling_system)
    slopes, push, cost = local[:n], local[n : 2 * n], local[2 * n :]
    # One period, by the bilinear rule.
    for i in range(n):
        put(system[i, :n], -m.dt / 2, slopes[i])
        system[i, i] += 1 + m.dt * discount / 4
        for j in range(n):
            system[i, n + j], system[i, 2 * n + j] = i == j, 0.0
    solve(system)
    for i in range(n):
        put(inverse[i], 1.0, system[i, n:])
        put(first[i], 2.0, inverse[i])
        first[i, i] -= 1
        put(flow[i], 1.0, first[i])
        put(value[i], m.dt, cost[i])
    _product(work, m.dt, inverse, False, push, False)
    _product(reach, 1.0, work, False, inverse, True)
    gain = _gain(value, push, cost, work)
    boldest += 2 * gain
    for _ in range(_MOST_DOUBLINGS):
        _double(flow, reach, value, rise, work, system)
        _add(value, 1.0, rise)
        last, gain = gain, _gain(value, push, cost, work)
        if gain > boldest:
            _add(value, (boldest - gain) / (gain - last), rise)
        if not (gain <= boldest and _SETTLED * trace(value) < trace(rise) < _ENDLESS * m.dt * trace(cost)):
            break
    if not is_tame(vector(m.doubling)[4 * n * n : 5 * n * n]):
        return False
    safeguard = matrix(m.safeguard)
    _product(work, 1.0, inverse, True, value, False)
    _product(safeguard[:n], 1.0, work, False, first, False)
    _product(safeguard[n:], 1.0, work, False, inverse, False)
    return True


@inner
def _double(flow: Array, reach: Array, value: Array, rise: Array, work: Array, system: Array) -> None:
    """Take ``flow`` and ``reach`` to twice their horizon, and find by how much ``value`` rises."""
    n = len(flow)
    _product(work, 1.0, reach, False, value, False)
    for i in range(n):
        for j in range(n):
            system[i, j], system[i, n + j], system[i, 2 * n + j] = work[i, j] + (i == j), flow[i, j], reach[i, j]
    solve(system)
    _take(rise, system, 2 * n)
    _product(work, 1.0, flow, False, rise, False)
    _product(rise, 1.0, work, False, flow, True)
    _add(reach, 1.0, rise)
    _take(rise, system, n)
    _product(work, 1.0, flow, True, value, False)
    _product(system, 1.0, flow, False, rise, False)
    _take(flow, system, 0)
    _product(system, 1.0, work, False, rise, False)
    _take(rise, system, 0)


@inner
def _gain(value: Array, push: Array, cost: Array, work: Array) -> float:
    _product(work, 1.0, value, False, push, False)
    effort = 0.0
    for i in range(len(work)):
        effort += dot(work[i], value[i], len(work))
    return np.sqrt(abs(effort) / trace(cost))


@inner
def _product(out: Array, factor: float, a: Array, turn_a: bool, b: Array, turn_b: bool) -> None:
    out_of_line()
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for k in range(len(a)):
                total += (a[k, i] if turn_a else a[i, k]) * (b[j, k] if turn_b else b[k, j])
            out[i, j] = factor * total


@inner
def _add(out: Array, factor: float, source: Array) -> None:
    for i in range(len(out)):
        add(out[i], factor, source[i])


@inner
def _take(out: Array, system: Array, first: int) -> None:
    for i in range(len(out)):
        put(out[i], 1.0, system[i, first:])
