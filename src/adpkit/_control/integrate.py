"""The compiled loop of a simulation: measure, step the controller, integrate the plant over the period.

Each array has a row for each scalar and a column for each run. The rows of ``state`` are ``x``, ``xd``,
the cost and the discount's weight, which are integrated, and then the held ``u`` and ``xd_dot``.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from adpkit._arrays import Array
from adpkit._native.jit import call, driver, lean

# Sliding on dry friction never meets a fine tolerance, so steps this short are held to a coarse one.
_CHATTER_STEP, _CHATTER_TOLERANCE = 1 / 64, 1e-3
_SHORTEST_STEP = 1e-6


class Setup(NamedTuple):
    plant: int
    controller: int
    dt: float
    lag: float  # The part of the delay that is less than a period.
    tolerance: float
    escape: float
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


@lean
def _try_step(plant: int, h: float, state: Array, trial: Array, rates: Array) -> None:
    """A classical Runge-Kutta step into ``trial``, given the first rate; the fifth, at its end, measures its error."""
    count, now, then, k = state.shape[1], state.reshape(-1), trial.reshape(-1), rates.reshape(5, -1)
    for stage in range(3):
        part = h if stage == 2 else h / 2
        for i in range(k.shape[1]):
            then[i] = now[i] + part * k[stage, i]
        call(plant, now, trial, k[stage + 1], count)
    for i in range(k.shape[1]):
        then[i] = now[i] + h / 6 * (k[0, i] + 2 * (k[1, i] + k[2, i]) + k[3, i])
    call(plant, now, trial, k[4], count)


@lean
def _integrate(setup: Setup, memory: Memory, span: float) -> None:
    state, alive, trial, rates = memory.state, memory.alive, memory.trial, memory.rates
    error, size, k = memory.work[0], memory.work[1], rates.reshape(5, -1)
    n, count, now, then = len(setup.scale), len(alive), state.reshape(-1), trial.reshape(-1)
    for i in range(rates[0].size, len(now)):
        then[i] = now[i]
    call(setup.plant, now, state, k[0], count)
    while span > 0:
        h = span / np.ceil(span / memory.step[0])
        _try_step(setup.plant, h, state, trial, rates)
        for j in range(count):
            error[j], size[j] = 0.0, 1e-3
        for i in range(n):
            weight = 1 / setup.scale[i]
            for j in range(count):
                miss = abs(rates[3, i, j] - rates[4, i, j]) + abs(rates[3, n + i, j] - rates[4, n + i, j])
                error[j] += weight * miss
                size[j] += weight * (abs(state[i, j] - state[n + i, j]) + 1e-3 * abs(state[n + i, j]))
        # Rounding can leave h just over the step that was asked for, which would then be refused for ever.
        chatters, worst = min(h, memory.step[0]) <= _CHATTER_STEP * setup.dt, 1e-12
        for j in range(count):
            allowed = _CHATTER_TOLERANCE * (size[j] + 1) if chatters else setup.tolerance * size[j]
            ratio = h / 6 * error[j] / allowed
            # A run that is far out, and needs ever shorter steps there, would only hold the others up.
            is_lost = h < _SHORTEST_STEP * setup.dt or (chatters and size[j] ** 2 > setup.escape)
            if not size[j] < setup.escape or (not ratio <= 1 and is_lost):
                alive[j] = 0
            if alive[j]:
                worst = max(worst, ratio) if ratio < 1e6 else 1e6
        if worst <= 1:
            span = span - h if h < span else 0.0
            for i in range(k.shape[1]):
                now[i], k[0, i] = then[i], k[4, i]
        proposed = h * min(0.9 / np.sqrt(np.sqrt(worst)), 2.0 if chatters else 5.0)
        memory.step[0] = proposed if chatters else max(proposed, _CHATTER_STEP * setup.dt)


@lean
def _control(setup: Setup, memory: Memory, noise: Array, added: Array, k: int, sent: Array) -> None:
    state, loop_in, loop_out = memory.state, memory.loop_in, memory.loop_out
    n, m, measured, count = len(setup.scale), len(sent), len(setup.quantum), len(memory.alive)
    own = len(loop_in) - measured - 2 * n - 2
    for i in range(measured):
        for j in range(count):
            y = state[i, j] + noise[k, i, j] if len(noise) else state[i, j]
            loop_in[own + i, j] = setup.quantum[i] * np.rint(y / setup.quantum[i]) if setup.quantum[i] else y
    for i in range(n):
        for j in range(count):
            loop_in[own + measured + i, j] = state[n + i, j]
            loop_in[own + measured + n + i, j] = state[2 * n + 2 + m + i, j]
    call(setup.controller, setup.shared, loop_in, loop_out, count)
    for i in range(own):
        for j in range(count):
            loop_in[i, j] = loop_out[i, j]
    for i in range(m):
        extra = added[k, i] if len(added) else 0.0
        for j in range(count):
            sent[i, j] = min(max(loop_out[own + i, j] + extra, setup.limits[i, 0]), setup.limits[i, 1])


@lean
def _record(memory: Memory, sent: Array, record: Array) -> None:
    n, width = (len(memory.state) - len(sent) - 2) // 3, record.shape[1]
    for i in range(width):
        if i <= 2 * n:
            row = memory.state[i]
        elif i <= 2 * n + len(sent):
            row = sent[i - 2 * n - 1]
        else:
            row = memory.loop_out[len(memory.loop_out) - width + i]
        for j in range(len(record)):
            record[j, i] = row[j] if memory.alive[j] else np.nan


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

    The first ``runs`` runs go to the columns of ``records`` from ``column`` on.
    """
    state, sent = memory.state, memory.sent
    n, m, count = len(setup.scale), sent.shape[1], len(memory.alive)
    for k in range(steps):
        for i in range(n if len(targets) else 0):
            for j in range(count):
                state[n + i, j], state[2 * n + 2 + m + i, j] = targets[k, i], targets[k, n + i]
        newest = (first + k) % len(sent)
        _control(setup, memory, noise, added, k, sent[newest])
        if k % every == 0:
            _record(memory, sent[newest], records[k // every, column : column + runs])
        for part in range(0 if setup.lag else 1, 2):
            arriving = (newest + 1 + part) % len(sent)
            for i in range(m):
                for j in range(count):
                    state[2 * n + 2 + i, j] = sent[arriving, i, j]
            _integrate(setup, memory, setup.dt - setup.lag if part else setup.lag)
