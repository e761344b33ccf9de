"""The compiled loop of a simulation: measure, step the controller, integrate the plant over the period.

Each array has a row for each scalar and a column for each run. The rows of ``state`` are ``x``, the cost, the
discount's weight, ``xd``, ``xd_dot`` and the held ``u``. As many of the first are integrated as have ``rates``.
"""

from functools import partial
from typing import NamedTuple

import numba
import numpy as np

from adpkit._arrays import Array
from adpkit._native.jit import call, driver, lean

# Sliding on dry friction never meets a fine tolerance, so steps this short are held to a coarse one.
_CHATTER_STEP, _CHATTER_TOLERANCE = 1 / 64, 1e-3
_SHORTEST_STEP = 1e-6

_inlined = numba.njit(inline="always")  # A call would copy a hundred words of arguments.


class Setup(NamedTuple):
    plant: int
    controller: int
    dt: float
    lag: float  # The part of the delay that is less than a period.
    tolerance: float
    escape: float
    kept_targets: int  # The rows of xd that are recorded: all, or none.
    scale: Array
    quantum: Array
    limits: Array
    shared: Array


class Memory(NamedTuple):
    state: Array
    alive: Array
    sent: Array  # A ring of the inputs on their way to the plant.
    loop_in: Array
    loop_out: Array
    step: Array  # The integrator's next step length.
    trial: Array  # The state after a step that may yet be refused.
    rates: Array  # Of the integrated rows, at the step's five stages.
    work: Array  # Two spare rows.


@_inlined
def _try_step(plant: int, h: float, count: int, now: Array, then: Array, k: Array) -> None:
    """A classical Runge-Kutta step into ``then``, given the first rate; the fifth, at its end, measures its error."""
    for stage in range(3):
        part = h if stage == 2 else h / 2
        for i in range(k.shape[1]):
            then[i] = now[i] + part * k[stage, i]
        call(plant, now, then, k[stage + 1], count)
    for i in range(k.shape[1]):
        then[i] = now[i] + h / 6 * (k[0, i] + 2 * (k[1, i] + k[2, i]) + k[3, i])
    call(plant, now, then, k[4], count)


@_inlined
def _worst_error(setup: Setup, memory: Memory, h: float, chatters: bool) -> float:
    """Of the step just tried, over what is allowed. Runs that have diverged are ended, and do not count."""
    state, alive, rates, error, size = memory.state, memory.alive, memory.rates, memory.work[0], memory.work[1]
    n, count = len(setup.scale), len(alive)
    for j in range(count):
        error[j], size[j] = 0.0, 1e-3
    for i in range(n):
        weight, x, xd = 1 / setup.scale[i], state[i], state[n + 2 + i]
        for j in range(count):
            size[j] += weight * (abs(x[j] - xd[j]) + 1e-3 * abs(xd[j]))
        for row in range(i, rates.shape[1], n + 2):  # Of x, and of xd if it moves.
            for j in range(count):
                error[j] += weight * abs(rates[3, row, j] - rates[4, row, j])
    tolerance, slack = (_CHATTER_TOLERANCE, 1.0) if chatters else (setup.tolerance, 0.0)
    is_shortest, escape = h < _SHORTEST_STEP * setup.dt, setup.escape
    for j in range(count):  # With no branches, so that it is vectorised.
        ratio = h / 6 * error[j] / (tolerance * (size[j] + slack))
        # A run that is far out, and needs ever shorter steps there, would only hold the others up.
        is_lost = is_shortest | (chatters & (size[j] ** 2 > escape))
        goes_on = (alive[j] > 0) & (size[j] < escape) & ((ratio <= 1) | ~is_lost)
        alive[j], error[j] = goes_on, (ratio if ratio < 1e6 else 1e6) * goes_on
    worst = 1e-12
    for j in range(count):
        worst = max(worst, error[j])
    return worst


@_inlined
def _integrate(setup: Setup, memory: Memory, span: float, now: Array, then: Array, k: Array) -> None:
    """``now``, ``then`` and ``k`` are ``state``, ``trial`` and each stage's ``rates``, flattened."""
    count, held, trial_held = len(memory.alive), now[k.shape[1] :], then[k.shape[1] :]
    for i in range(len(held)):
        trial_held[i] = held[i]
    call(setup.plant, now, now, k[0], count)
    while span > 0:
        h = span if memory.step[0] >= span else span / np.ceil(span / memory.step[0])
        _try_step(setup.plant, h, count, now, then, k)
        # Rounding can leave h just over the step that was asked for, which would then be refused for ever.
        chatters = min(h, memory.step[0]) <= _CHATTER_STEP * setup.dt
        worst = _worst_error(setup, memory, h, chatters)
        if worst <= 1:
            span = span - h if h < span else 0.0
            for i in range(k.shape[1]):
                now[i] = then[i]
            for i in range(k.shape[1] if span else 0):
                k[0, i] = k[4, i]
        proposed = h * min(0.9 / np.sqrt(np.sqrt(worst)), 2.0 if chatters else 5.0)
        memory.step[0] = proposed if chatters else max(proposed, _CHATTER_STEP * setup.dt)


@_inlined
def _copy_rows(target: Array, first: int, source: Array, start: int, rows: int) -> None:
    for i in range(rows):
        into, row = target[first + i], source[start + i]
        for j in range(len(row)):
            into[j] = row[j]


@_inlined
def _control(setup: Setup, memory: Memory, noise: Array, added: Array, k: int, sent: Array) -> None:
    loop_in, loop_out = memory.loop_in, memory.loop_out
    n, measured, count = len(setup.scale), len(setup.quantum), len(memory.alive)
    own = len(loop_in) - measured - 2 * n - 2
    _copy_rows(loop_in, own, memory.state, 0, measured)
    for i in range(measured):
        y, quantum = loop_in[own + i], setup.quantum[i]
        for j in range(count if len(noise) else 0):
            y[j] += noise[k, i, j]
        for j in range(count if quantum else 0):
            y[j] = quantum * np.rint(y[j] / quantum)
    _copy_rows(loop_in, own + measured, memory.state, n + 2, 2 * n)
    call(setup.controller, setup.shared, loop_in, loop_out, count)
    _copy_rows(loop_in, 0, loop_out, 0, own)
    for i in range(len(sent)):
        extra, low, high = added[k, i] if len(added) else 0.0, setup.limits[i, 0], setup.limits[i, 1]
        u, wanted = sent[i], loop_out[own + i]
        for j in range(count):
            u[j] = min(max(wanted[j] + extra, low), high)


@_inlined
def _keep_rows(record: Array, first: int, source: Array, start: int, rows: int, column: int, alive: Array) -> None:
    for i in range(rows):
        kept, row = record[first + i, column:], source[start + i]
        for j in range(len(alive)):
            value = row[j]  # Read whatever the case, so that the loop is vectorised.
            kept[j] = value if alive[j] else np.nan


@_inlined
def _record(setup: Setup, memory: Memory, sent: Array, record: Array, column: int, alive: Array) -> None:
    state, loop_out, n, m = memory.state, memory.loop_out, len(setup.scale), len(sent)
    cost = n + setup.kept_targets
    signals = len(record) - (cost + 1 + m)
    _keep_rows(record, 0, state, 0, n, column, alive)
    _keep_rows(record, n, state, n + 2, setup.kept_targets, column, alive)
    _keep_rows(record, cost, state, n, 1, column, alive)
    _keep_rows(record, cost + 1, sent, 0, m, column, alive)
    _keep_rows(record, cost + 1 + m, loop_out, len(loop_out) - signals, signals, column, alive)


@partial(driver, compiler=lean)
def advance(
    setup: Setup,
    memory: Memory,
    first: int,
    steps: int,
    every: int,
    noise: Array,
    added: Array,
    targets: Array,
    records: Array,
    column: int,
    runs: int,
) -> None:
    """Run ``steps`` periods from sample ``first``, recording ``[x, xd, cost, u, signals]`` at ``every``-th.

    The first ``runs`` runs go to the last axis of ``records``, from ``column`` on.
    """
    state, sent = memory.state, memory.sent
    n, m, count = len(setup.scale), sent.shape[1], len(memory.alive)
    now, then, rates = state.reshape(-1), memory.trial.reshape(-1), memory.rates.reshape(5, -1)
    for k in range(steps):
        for i in range(2 * n if len(targets) else 0):
            for j in range(count):
                state[n + 2 + i, j] = targets[k, i]
        newest = (first + k) % len(sent)
        _control(setup, memory, noise, added, k, sent[newest])
        if k % every == 0:
            _record(setup, memory, sent[newest], records[k // every], column, memory.alive[:runs])
        for part in range(0 if setup.lag else 1, 2):
            _copy_rows(state, 3 * n + 2, sent[(newest + 1 + part) % len(sent)], 0, m)
            _integrate(setup, memory, setup.dt - setup.lag if part else setup.lag, now, then, rates)
