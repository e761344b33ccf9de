"""One period of the published law, compiled. The equations themselves are kernels, made in ``law.py``.

Each law takes an Euler step, as in the paper's simulation, wherever that is stable. Otherwise the
identifier takes several shorter ones, and the critic an implicit one.
"""

from typing import Any

import numba
import numpy as np

from adpkit._arrays import Array
from adpkit._native.jit import call
from adpkit._online import sensing
from adpkit._online.dense import add, add_dots, cholesky, clear, dot, is_tame, least_eigenvalue, put, solve, trace
from adpkit._online.memory import inner, matrix, record_type, vector
from adpkit._online.published.stack import offer
from adpkit._online.sensing import fail, sense, window_mean

RECORD = record_type(
    arrays=sensing.ARRAYS + "drift estimate critic actor gamma history_rank points_rank ready stack stack_gram "
    "stack_moment stack_work whitened levels row features spare terms omega shares inverse_rho sums curvature "
    "trial identified system gram work",
    numbers=sensing.NUMBERS + "stored drawn redraws count dt gamma_max stack_threshold points_threshold signal_count",
    kernels="sense bellman normalise move identify adapt",
)
_WATCH_EVERY = 50  # Periods between looks at the points' rank.
_LOST_RANK = 1e-9  # Of the trace.
_REDRAWN_SHARE = 8
_MOST_OVERSHOOT = 1.5  # An Euler step that goes twice as far as the least squared error diverges.
_MOST_SUBSTEPS = 1000


def step(table: Any, records: Any, points: Any, out: Any, count: int) -> None:
    m = numba.carray(records, 1)[0]
    inputs, signals = int(m.inputs), int(m.signal_count)
    results = numba.carray(out, inputs + 1 + signals)
    if sense(m, numba.carray(points, 1), results):
        _learn(m)
    put(results[inputs + 1 :], 1.0, vector(m.flat))


@inner
def _learn(m: Any) -> None:
    now, features = vector(m.extras), matrix(m.features)
    count = int(m.count)
    if m.streak == 1:
        put(vector(m.estimate), 1.0, vector(m.carried))
    if m.streak > m.levels.columns:
        window_mean(matrix(m.ring), m.steps, vector(m.levels), vector(m.row))
        offer(m, vector(m.row))
    for i in range(1, len(features)):
        features[i, count] = now[i]
    _extrapolate(m)
    if m.steps % _WATCH_EVERY == 1:
        _watch_points(m)
    if not (_adapt(m) and _identify(m, now[0])):
        fail(m)
        return
    trial, terms = vector(m.trial), m.critic.columns
    if not _is_frozen(m):
        put(vector(m.gamma), 1.0, trial[2 * terms :])
    for i in range(terms):
        vector(m.critic)[i] += trial[i]
        vector(m.actor)[i] += trial[terms + i]
    put(vector(m.drift), 1.0, vector(m.identified))
    put(vector(m.estimate), 1.0, vector(m.identified)[len(vector(m.drift)) :])


@inner
def _extrapolate(m: Any) -> None:
    call(m.bellman, vector(m.flat), vector(m.features), vector(m.terms), m.omega.columns)
    call(m.normalise, vector(m.flat), vector(m.terms), vector(m.shares), m.omega.columns)


@inner
def _adapt(m: Any) -> bool:
    """Fill ``trial`` with the critic's and the actor's changes, and the next gain matrix."""
    omega, sums, trial = matrix(m.omega), vector(m.sums), vector(m.trial)
    count, size = int(m.count), len(omega)
    for i in range(size):
        sums[len(sums) - size + i] = omega[i, count] * vector(m.inverse_rho)[count]
    call(m.adapt, vector(m.flat), sums, trial, 1)
    call(m.move, trial, omega, vector(m.curvature), m.omega.columns)
    if vector(m.curvature)[0] > -_MOST_OVERSHOOT * dot(trial, sums, size):
        _step_implicitly(m, trial[:size])
    return is_tame(trial)


@inner
def _step_implicitly(m: Any, change: Array) -> None:
    size, system, gamma = len(change), matrix(m.system), matrix(m.gamma)
    _fill_gram(m, vector(m.shares), m.omega.columns)
    for i in range(size):
        for j in range(size):
            system[i, j] = m.dt * dot(gamma[i], matrix(m.gram)[j], size)
        system[i, i] += 1.0
        system[i, size] = change[i]
    solve(system)
    for i in range(size):
        change[i] = system[i, size]


@inner
def _identify(m: Any, rate: float) -> bool:
    """Fill ``identified`` with the next drift weights and state estimate, for laws as fast as ``rate``."""
    if not rate * m.dt <= _MOST_SUBSTEPS:
        return False
    substeps, weights = max(1, int(np.ceil(rate * m.dt))), len(vector(m.drift))
    current, n = vector(m.identified), m.estimate.columns
    size = weights + n
    put(current[:weights], 1.0, vector(m.drift))
    put(current[weights:size], 1.0, vector(m.estimate))
    for _ in range(substeps):
        call(m.identify, vector(m.flat), current, current[size:], 1)
        add(current[:size], m.dt / substeps, current[size:])
    return is_tame(current)


@inner
def _is_frozen(m: Any) -> bool:
    gamma, work = matrix(m.gamma), matrix(m.work)
    if trace(gamma) <= m.gamma_max:
        return False
    put(vector(m.work), -1.0, vector(m.gamma))
    return not cholesky(work, m.gamma_max * (1 + 1e-12), work)


@inner
def _fill_gram(m: Any, weights: Array, count: int) -> None:
    """The weighted sum of ``omega omega'`` over the first ``count`` columns."""
    omega, gram = matrix(m.omega), matrix(m.gram)
    clear(vector(m.gram))
    for i in range(len(gram)):
        add_dots(gram[i, : i + 1], omega, omega[i], weights, count)
        for j in range(i):
            gram[j, i] = gram[i, j]


@inner
def _points_rank(m: Any) -> float:
    _fill_gram(m, vector(m.inverse_rho), int(m.count))
    return least_eigenvalue(matrix(m.gram), matrix(m.work)) / m.count


@inner
def _watch_points(m: Any) -> None:
    """Measure the points' rank. If it is low, try new ones, and keep them unless it falls."""
    rank = _points_rank(m)
    if rank < (m.points_threshold if m.points_threshold >= 0 else _LOST_RANK * trace(matrix(m.gram)) / m.count):
        batch = int(m.count) // _REDRAWN_SHARE + 1
        _swap_points(m, batch)
        new_rank = _points_rank(m)
        if new_rank >= rank:
            rank, m.redraws = new_rank, m.redraws + 1
        else:
            _swap_points(m, batch)
        m.drawn += batch
    vector(m.points_rank)[0] = rank


@inner
def _swap_points(m: Any, batch: int) -> None:
    features, spare = matrix(m.features), matrix(m.spare)
    for k in range(int(m.drawn), int(m.drawn) + batch):
        used, unused = k % int(m.count), k % spare.shape[1]
        for i in range(len(spare)):
            features[i + 1, used], spare[i, unused] = spare[i, unused], features[i + 1, used]
    _extrapolate(m)
