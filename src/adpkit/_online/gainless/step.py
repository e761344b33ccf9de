"""One period of the law with no gains, compiled.

Learning is a cycle of jobs: fit each state's equation, solve for the safeguard, sum each block of points, and step the
critic. A period does as many as its allowance of work pays for, so that none is long.
"""

from typing import Any

import numba
import numpy as np

from adpkit._native.jit import call
from adpkit._online import sensing
from adpkit._online.dense import least_eigenvalue, put
from adpkit._online.gainless import critic
from adpkit._online.gainless.evidence import WIDTHS, gather
from adpkit._online.gainless.identifier import fit
from adpkit._online.gainless.riccati import solve_riccati
from adpkit._online.memory import inner, matrix, record_type, vector
from adpkit._online.sensing import fail, sense

_SHARED = "critic doubt trust safeguard probing history_rank points_rank ready target reach known gain_doubts clock "
_OF_EVIDENCE = "recent anchor stalled least_moves noise noise_gains scale levels row grams counts alarms misfits "
_OF_FIT = "weights prior spreads first_spreads units grade_ends roots factor fit_steps directions variances squares "
_OF_CRITIC = "points point_rows terms sums costs system trial hessians curvature linearised doubling doubling_system "
_OF_RANKS = "sizes ranked ranked_work normalised normalised_work"
_COUNTERS = "age dwell noise_count changes job cycles rest pondering stride residual doubt_afar earned "
_CONSTANTS = "dt discount pace memory longest_dwell least_misfit adaptive blocks signal_count "
RECORD = record_type(
    arrays=sensing.ARRAYS + _SHARED + _OF_EVIDENCE + _OF_FIT + _OF_CRITIC + _OF_RANKS,
    numbers=sensing.NUMBERS + _COUNTERS + _CONSTANTS + "fit_work riccati_work block_work",
    kernels="sense survey linearise bellman",
)
ALLOWANCE = 100_000  # Multiplications in a period, roughly.
_NEAREST = 0.2  # Of the region: how far the points reach once the error is small.
_TRUST_GAINED, _TRUST_LOST = 0.125, 0.25
_POINTS_REMEMBERED = 16
_DOUBT_AS_DISCOUNT = 0.4
_BOLDEST = 5.0
_AMPLE, _WIDENING = 0.25, 1.02  # The points spread out while errors and doubts are this share of what is allowed.
_LONGEST_PROBE = 100.0  # In the plant's own time, of an input whose effect is known at all.
_SOUND = 0.1  # The Bellman error beside the running cost.
_LONGEST_REST = 20
_RANK_EVERY = 64
_KNOWN, _WELL_KNOWN, _ROUGHLY_KNOWN = 0.25, 0.01, 0.1  # Deviations beside the estimate.


def step(table: Any, records: Any, points: Any, out: Any, count: int) -> None:
    m = numba.carray(records, 1)[0]
    inputs, signals = int(m.inputs), int(m.signal_count)
    results = numba.carray(out, inputs + 1 + signals)
    periods = int(m.pondering)  # After a history, the work of many periods is done with no measurement.
    if not periods and sense(m, numba.carray(points, 1), results):
        _note(m)
        gather(m)
        periods = 1
    for period in range(periods):
        if (m.steps + period) % _RANK_EVERY == 1:
            _measure_ranks(m)
        else:
            _work(m)
    put(results[inputs + 1 :], 1.0, vector(m.flat))


@inner
def _note(m: Any) -> None:
    recent = matrix(m.recent)
    for k in range(len(recent) - 1, 0, -1):
        put(recent[k], 1.0, recent[k - 1])
    put(recent[0], 1.0, vector(m.carried))
    vector(m.clock)[0] = m.steps


@inner
def _work(m: Any) -> None:
    if m.rest > 0:
        m.rest -= 1
        return
    n, blocks, spent = m.scale.columns, int(m.blocks), 0.0
    if m.age == WIDTHS[0] + 1 and n * m.fit_work < ALLOWANCE:
        m.job = 0.0  # The first window is in, and each period with no model is dear: fit at once, if that is quick.
    while spent < ALLOWANCE:
        job = int(m.job) % (n + blocks + 2)
        m.job = (job + 1) % (n + blocks + 2)
        if job == 0:
            _survey(m)
        if job < n:
            spent += m.fit_work
            if not fit(m, job):
                fail(m)
        elif job == n:
            spent += m.riccati_work
            _publish(m)
            _renew_safeguard(m)
        elif job <= n + blocks:
            spent += m.block_work
            critic.accumulate(m, job - n - 1)
        else:
            critic.advance(m)
            _close_cycle(m)
            return


@inner
def _survey(m: Any) -> None:
    """Move the points to where the plant is, and find the directions in which doubt matters there."""
    target, x, scale = vector(m.target), vector(m.carried), vector(m.scale)
    if m.steps:
        put(target, 1.0, vector(m.extras))
    distance = max(_NEAREST, m.earned)
    for i in range(len(target)):
        distance = max(distance, abs(x[i] - target[i]) / scale[i])
    vector(m.reach)[0] = min(distance, 1.0) if m.adaptive else 1.0
    m.cycles += 1
    rows = matrix(m.point_rows)
    call(m.survey, vector(m.flat), rows[int(m.cycles) % len(rows)], vector(m.directions), 1)


@inner
def _total(rows: Any) -> float:
    total = 0.0
    for k in range(len(rows)):
        for i in range(rows.shape[1]):
            total += rows[k, i]
    return total


@inner
def _publish(m: Any) -> None:
    """Hand the new model to the kernels, with its doubts. The directions are those of `Equations.directions`."""
    weights, variances, squares, n = matrix(m.weights), matrix(m.variances), matrix(m.squares), m.scale.columns
    model = vector(m.flat)  # It starts with the drift's weights, and then those of g.
    for j in range(weights.shape[1]):
        for i in range(n):
            model[j * n + i] = weights[i, j]
    m.doubt_afar += (np.sqrt(_total(variances[1:2])) - m.doubt_afar) / _POINTS_REMEMBERED
    vector(m.doubt)[0] = np.sqrt(_total(variances[2 : n + 2]) / n + _total(variances[n + 2 :]))
    for j in range(len(variances) - n - 2):
        doubt = vector(m.gain_doubts)[j] = np.sqrt(_total(variances[n + 2 + j :][:1]))
        effect = np.sqrt(_total(squares[n + 2 + j :][:1])) + 1e-300
        share = doubt / effect
        if share < _KNOWN:
            vector(m.known)[j] = 1.0
        wanted = np.sqrt(min(max((share - _WELL_KNOWN) / (_KNOWN - _WELL_KNOWN), 0.0), 1.0)) * min(m.pace / effect, 1.0)
        vector(m.probing)[j] = wanted * max(1 - vector(m.known)[j] * m.age * m.dt * m.pace / _LONGEST_PROBE, 0.0)


@inner
def _speed(m: Any) -> float:
    """The rate beside which a doubt is large or small."""
    return np.sqrt(_total(matrix(m.squares)[2:]) / m.scale.columns + m.pace**2)


@inner
def _doubt_here(m: Any) -> float:
    """Along the present error, each state's equation counting by how much the value depends on that state."""
    x, target, scale, variances = vector(m.carried), vector(m.target), vector(m.scale), matrix(m.variances)
    weighted = total = 0.0
    for i in range(len(scale)):
        slope = 0.0
        for j in range(len(scale)):
            slope += matrix(m.safeguard)[len(scale) + i, j] * (x[j] - target[j]) / scale[j]
        weighted, total = weighted + (slope**2 + 1e-100) * variances[0, i], total + slope**2 + 1e-100
    return np.sqrt(weighted / total)


@inner
def _renew_safeguard(m: Any) -> None:
    call(m.linearise, vector(m.flat), vector(m.flat), vector(m.linearised), 1)
    boldest = _speed(m) * (_BOLDEST / m.pace + 1 / (vector(m.doubt)[0] + 1e-300))
    if not solve_riccati(m, m.discount + _DOUBT_AS_DISCOUNT * _doubt_here(m), boldest):
        fail(m)


@inner
def _close_cycle(m: Any) -> None:
    """Trust the critic as far as it solves its equation on a model that is known at its points."""
    m.rest = min(m.age // 200, _LONGEST_REST)
    trust, allowed = vector(m.trust), _ROUGHLY_KNOWN * _speed(m)
    sound = m.residual < _SOUND and m.doubt_afar < allowed
    trust[0] = min(max(trust[0] + (_TRUST_GAINED if sound else -_TRUST_LOST), 0.0), 1.0)
    ample = m.residual < _AMPLE * _SOUND and m.doubt_afar < _AMPLE * allowed
    m.earned = min(max(m.earned * _WIDENING if ample else m.earned / _WIDENING, _NEAREST), 1.0)
    if vector(m.doubt)[0] < allowed and _total(matrix(m.known)) > 0:
        vector(m.ready)[0] = 1.0


@inner
def _measure_ranks(m: Any) -> None:
    ranked, sizes, gram = matrix(m.ranked), vector(m.sizes), matrix(m.grams)
    for i in range(len(ranked)):
        for j in range(i + 1):
            ranked[i, j] = gram[i, j] / (sizes[i] * sizes[j])
    vector(m.history_rank)[0] = least_eigenvalue(ranked, matrix(m.ranked_work))
    normalised, sums = matrix(m.normalised), matrix(m.sums)
    for i in range(len(normalised)):
        for j in range(i + 1):
            normalised[i, j] = sums[i, j] / np.sqrt(sums[i, i] * sums[j, j] + 1e-300)
    vector(m.points_rank)[0] = least_eigenvalue(normalised, matrix(m.normalised_work))
