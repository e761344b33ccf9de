"""The compiled loops that run a policy forwards and sweep its adjoint back.

The last axis of each array is the run. ``work`` holds the kernels' arguments: the state, the polynomial's outputs,
then their slopes. The last row of the state is the cost.
"""

from typing import NamedTuple

import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.polynomial import Table, add_up
from adpkit._native.jit import call, driver, jit

RUNNING, SETTLED, FAILED = 0, 1, 2
_ESCAPE = 1e3  # Times the region.
_FLOOR = 0.03  # Of the first error: below it, a run has little cost left to get wrong.

# Rodas3 (Sandu and others, 1997): where each stage is taken, and how it draws on the stages before it.
_PLACES = np.array([[0.0, 0, 0, 0], [0, 0, 0, 0], [2, 0, 0, 0], [2, 0, 1, 0], [2, 0, 1, 1]])
_COUPLINGS = np.array([[0.0, 0, 0], [4, 0, 0], [1, -1, 0], [1, -1, -8 / 3]])


class Block(NamedTuple):
    """Runs side by side. Each has settled when its error is below ``rest``, and failed above the cost ``ceiling``."""

    variables: int
    rates: int
    jacobian: int
    bounds: Array
    table: Table
    monomials: Array
    work: Array
    inverse_scale: Array
    tolerance: float
    horizon: float
    longest_step: float
    rest: Array
    ceiling: Array
    status: Array


@jit
def _prepare(block: Block, state: Array, with_slopes: bool) -> None:
    work, count = block.work, state.shape[1]
    for i in range(len(work)):
        for j in range(count):
            work[i, j] = state[i, j] if i < len(state) else 0.0
    call(block.variables, block.bounds, work, block.monomials[1:], count)
    add_up(block.table, block.monomials, work[len(state) :], with_slopes)


@jit
def _size(block: Block, state: Array, j: int) -> float:
    size = 0.0
    for i in range(len(block.inverse_scale)):
        size += (state[i, j] * block.inverse_scale[i]) ** 2
    return np.sqrt(size)


@jit
def _judge(block: Block, state: Array, time: Array) -> bool:
    """Update each run's status, and say whether any is still running."""
    running = False
    for j in range(len(time)):
        if block.status[j] == RUNNING:
            size = _size(block, state, j)
            if not (size < _ESCAPE and state[-1, j] < block.ceiling[j] and time[j] < 1e100):
                block.status[j] = FAILED
            elif time[j] >= block.horizon * (1 - 1e-9):
                block.status[j] = SETTLED if size < 1 else FAILED
            elif size < block.rest[j]:
                block.status[j] = SETTLED
            else:
                running = True
    return running


@jit
def _subtract(target: Array, left: Array, right: Array) -> None:
    for j in range(len(target)):
        target[j] -= left[j] * right[j]


@jit
def _factor(matrix: Array) -> None:
    """LU in place, with the pivots inverted. The matrices are near a multiple of the identity or stable."""
    for k in range(len(matrix)):
        for j in range(matrix.shape[2]):
            matrix[k, k, j] = 1 / matrix[k, k, j]
        for i in range(k + 1, len(matrix)):
            for j in range(matrix.shape[2]):
                matrix[i, k, j] *= matrix[k, k, j]
            for c in range(k + 1, len(matrix)):
                _subtract(matrix[i, c], matrix[i, k], matrix[k, c])


@jit
def _solve(factors: Array, vector: Array) -> None:
    for i in range(len(vector)):
        for k in range(i):
            _subtract(vector[i], factors[i, k], vector[k])
    for i in range(len(vector) - 1, -1, -1):
        for k in range(i + 1, len(vector)):
            _subtract(vector[i], factors[i, k], vector[k])
        for j in range(vector.shape[1]):
            vector[i, j] *= factors[i, i, j]


@jit
def _try_step(block: Block, state: Array, linear: Array, h: Array, factors: Array, stages: Array, trial: Array) -> None:
    """A Rosenbrock step into ``trial``; ``linear`` is the Jacobian, then the rate. The last stage is its error."""
    size, count = state.shape
    for i in range(size):
        for c in range(size):
            for j in range(count):
                factors[i, c, j] = (i == c) - 0.5 * h[j] * linear[i, c, j]
    _factor(factors)
    for stage in range(4):
        now = stages[stage]
        if stage >= 2:
            _prepare(block, trial, False)
            call(block.rates, block.bounds, block.work, now, count)
        for i in range(size):
            for j in range(count):
                now[i, j] = 0.5 * h[j] * (now[i, j] if stage >= 2 else linear[size, i, j])
                trial[i, j] = state[i, j]
            for before in range(stage):
                for j in range(count):
                    now[i, j] += 0.5 * _COUPLINGS[stage, before] * stages[before, i, j]
        _solve(factors, now)
        for before in range(stage + 1):
            for i in range(size):
                for j in range(count):
                    trial[i, j] += _PLACES[stage + 1, before] * stages[before, i, j]


@driver
def run_continuous(block: Block, h: Array, costs: Array, states: Array, spans: Array, linears: Array) -> int:
    """From ``states[0]``, with first steps ``h`` and costs of about ``costs``. Returns how many states it filled.

    Each run has its own step length, and a span of zero where it retried a step or had finished.
    """
    size, count = states.shape[1:]
    factors, stages, time = np.empty((size, size, count)), np.empty((4, size, count)), np.zeros(count)
    k = 0
    while True:
        state = states[k]
        _prepare(block, state, True)
        call(block.jacobian, block.bounds, block.work, linears[k], count)
        if not _judge(block, state, time) or k == len(states) - 1:
            return k + 1
        trial = states[k + 1]
        _try_step(block, state, linears[k], h, factors, stages, trial)
        for j in range(count):
            error = _size(block, stages[3], j) / (_size(block, state, j) + _FLOOR * _size(block, states[0], j))
            error = (error + abs(stages[3, -1, j]) / (costs[j] + abs(state[-1, j]))) / block.tolerance
            spans[k, j] = h[j] if error <= 1 and block.status[j] == RUNNING else 0.0
            for i in range(0 if spans[k, j] else size):
                trial[i, j] = state[i, j]
            time[j] += spans[k, j]
            growth = min(0.8 / (error + 1e-9) ** (1 / 3), 3.0) if error < 100 else 0.2
            room = min(block.longest_step, block.horizon - time[j])
            h[j] = min(h[j] * growth, room) if block.status[j] == RUNNING else 0.0
        k += 1


@driver
def sweep_continuous(spans: Array, linears: Array, adjoints: Array) -> None:
    """Fill ``adjoints`` back from its last row, by Lobatto IIIC steps, which damp stiff modes."""
    size, count = adjoints.shape[1:]
    factors, product = np.empty((size, size, count)), np.empty(count)
    for k in range(len(adjoints) - 2, -1, -1):
        early, late, h = linears[k], linears[k + 1], spans[k]
        for i in range(size):
            for c in range(size):
                for j in range(count):
                    product[j] = 0.0
                for middle in range(size):
                    _subtract(product, late[middle, i], early[c, middle])
                for j in range(count):
                    factors[i, c, j] = (i == c) - 0.5 * h[j] * (early[c, i, j] + late[c, i, j] + h[j] * product[j])
            for j in range(count):
                adjoints[k, i, j] = adjoints[k + 1, i, j]
        _factor(factors)
        _solve(factors, adjoints[k])


class Hold(NamedTuple):
    """``step`` maps ``[state, u]`` over a part of the period, and ``step_back`` maps their adjoints back."""

    step: int
    step_back: int
    period: float
    parts: Array  # Room for the state at the start of each part, with u and then the adjoints below it.


@jit
def _copy(source: Array, target: Array, rows: int) -> None:
    for i in range(rows):
        for j in range(source.shape[1]):
            target[i, j] = source[i, j]


@jit
def _hold(block: Block, hold: Hold, state: Array, with_slopes: bool) -> None:
    """One period, from ``state`` to the last of ``hold.parts``. Here ``block.rates`` gives ``[state, u]``."""
    _prepare(block, state, with_slopes)
    call(block.rates, block.bounds, block.work, hold.parts[0], state.shape[1])
    for part in range(len(hold.parts) - 1):
        call(hold.step, block.bounds, hold.parts[part], hold.parts[part + 1], state.shape[1])


@driver
def run_held(block: Block, hold: Hold, states: Array, spans: Array) -> int:
    """As ``run_continuous``, with a state for each period."""
    size, count = states.shape[1:]
    time, k = np.zeros(count), 0
    while _judge(block, states[k], time) and k < len(states) - 1:
        _hold(block, hold, states[k], False)
        for j in range(count):
            spans[k, j] = hold.period if block.status[j] == RUNNING else 0.0
            time[j] += spans[k, j]
            for i in range(size):
                states[k + 1, i, j] = hold.parts[-1, i, j] if spans[k, j] else states[k, i, j]
        k += 1
    return k + 1


@driver
def sweep_held(block: Block, hold: Hold, states: Array, spans: Array, pulls: Array) -> None:
    """Fill ``pulls`` with the slope of the cost in each period's input. ``block.jacobian`` is the policy's."""
    (size, count), m = states.shape[1:], pulls.shape[1]
    adjoint, gains = np.zeros((size + m, count)), np.empty((m, size, count))
    for k in range(len(pulls) - 1, -1, -1):
        for i in range(size + m):
            for j in range(count):
                if i >= size or not spans[k, j] or not spans[k + 1, j]:
                    adjoint[i, j] = i == size - 1
        _hold(block, hold, states[k], True)
        for part in range(len(hold.parts) - 2, -1, -1):
            _copy(adjoint, hold.parts[part, size + m :], size + m)
            call(hold.step_back, block.bounds, hold.parts[part], adjoint, count)
        _copy(adjoint[size:], pulls[k], m)
        call(block.jacobian, block.bounds, block.work, gains, count)
        for i in range(size):
            for c in range(m):
                for j in range(count):
                    adjoint[i, j] += gains[c, i, j] * pulls[k, c, j]
