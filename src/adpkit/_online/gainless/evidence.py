"""What the windows of the run say: their sums, the sensor's noise, and whether the plant has changed.

Windows of several widths run at once. Short ones speak first, and long ones see through noise. Each
width has its own Gram matrix of ``[regressors, rate]``, so the fit can weigh it by its own errors.
"""

from typing import Any

from adpkit._arrays import Array
from adpkit._online.dense import add, clear, dot, put
from adpkit._online.memory import inner, matrix, vector
from adpkit._online.sensing import window_mean

WIDTHS = (4, 16, 64, 256)
NOISE_MEMORY = 2000
_SURPRISE = 6.0**2
_STRAIN = 3.0**2
_MATERIAL = 0.02**2  # Of the rates' mean square: a smaller error is no reason to forget.
_EXPECTED, _BEYOND_NOISE, _STRAINED, _SURPRISING = range(4)
_LASTING = 4  # One bad sample or one knock spoils three windows in a row at most.
_SETTLED_WINDOWS = 8
_COARSEST, _STILL = 0.05, 0.02**2  # Of the region.
_GLITCH, _SMALL_JUMP = 5.0**2, 3e-3**2


@inner
def gather(m: Any) -> None:
    m.age += 1
    if m.streak > 3:
        _measure_noise(m)
    _measure_dwell(m)
    levels, row = matrix(m.levels), vector(m.row)
    for scale in range(len(levels)):
        width = WIDTHS[scale]
        if min(m.streak - 1, m.age) >= width and (m.age - 1) % (width // 2) == 0:
            window_mean(matrix(m.ring), m.steps, levels[scale, :width], row)
            _take(m, scale, row)


@inner
def _measure_noise(m: Any) -> None:
    """From third differences, which leave little of a smooth motion. Readings that repeat show a quantum."""
    recent, noise, scale, least_moves = matrix(m.recent), vector(m.noise), vector(m.scale), vector(m.least_moves)
    m.noise_count = min(m.noise_count + 1, NOISE_MEMORY)
    for i in range(len(noise)):
        variance = (recent[0, i] - recent[3, i] + 3 * (recent[2, i] - recent[1, i])) ** 2 / 20
        if m.noise_count > _SETTLED_WINDOWS:
            variance = min(variance, _GLITCH * noise[i] + _SMALL_JUMP * scale[i] ** 2)
        noise[i] += (variance - noise[i]) / m.noise_count
        move = abs(recent[0, i] - recent[1, i])
        if move == 0:
            vector(m.stalled)[i] = 1.0
        elif move < (least_moves[i] or _COARSEST * scale[i]):
            least_moves[i] = move


@inner
def _measure_dwell(m: Any) -> None:
    """Count the periods for which the state has stayed in one place."""
    x, anchor = vector(m.carried), vector(m.anchor)
    m.dwell += 1
    for i in range(len(anchor)):
        if (x[i] - anchor[i]) ** 2 > _STILL * vector(m.scale)[i] ** 2 + 2 * _SURPRISE * vector(m.noise)[i]:
            m.dwell = 0.0
        if m.dwell == 0:
            put(anchor, 1.0, x)


@inner
def window_noise(m: Any, scale: int, i: int) -> float:
    """The variance that the sensor gives a window's rate; generously, while it rests on few samples."""
    return vector(m.noise)[i] * vector(m.noise_gains)[scale] * (1 + 20 / max(m.noise_count, 1.0))


@inner
def _take(m: Any, scale: int, row: Array) -> None:
    size, counts, alarms = len(row), vector(m.counts), vector(m.alarms)
    gram = matrix(m.grams)[scale * size : (scale + 1) * size]
    level = _judge(m, scale, gram, row)
    if level == _SURPRISING:
        alarms[scale] += 1
        if alarms[scale] >= _LASTING:
            _start_afresh(m)
        return
    alarms[scale] = max(alarms[scale] - 0.5, 0.0)
    if level == _EXPECTED and m.dwell > m.longest_dwell:
        return  # A plant at rest shows only its sensor's faults, which would in time outweigh what was learned.
    keep = max(1 - WIDTHS[scale] / 2 / m.memory, 0.5) if level == _STRAINED else 1.0
    for i in range(size):
        if keep < 1:
            put(gram[i], keep, gram[i])
        add(gram[i], row[i], row)
    counts[scale] = keep * counts[scale] + 1


@inner
def _judge(m: Any, scale: int, gram: Array, row: Array) -> int:
    """How far the window is from the model: within the noise, just beyond, materially so, or past all doubt."""
    weights, roots, count = matrix(m.weights), matrix(m.roots), vector(m.counts)[scale]
    terms, level = weights.shape[1], _EXPECTED if count >= _SETTLED_WINDOWS else _BEYOND_NOISE
    for i in range(len(weights) if count >= _SETTLED_WINDOWS else 0):
        error = (row[terms + i] - dot(weights[i], row, terms)) ** 2
        one_quantum = vector(m.stalled)[i] * vector(m.least_moves)[i] / (WIDTHS[scale] * m.dt)
        noise, material = window_noise(m, scale, i) + one_quantum**2, _MATERIAL * gram[terms + i, terms + i] / count
        if error > _STRAIN * noise + _MATERIAL * material:
            level = max(level, _STRAINED if error > _STRAIN * noise + material else _BEYOND_NOISE)
        expected = noise + matrix(m.misfits)[scale, i]
        if error > _SURPRISE * expected + material:
            doubt = variance(roots[i * terms : (i + 1) * terms], row)
            level = _SURPRISING if error > _SURPRISE * (expected + doubt) else level
    return level


@inner
def variance(root: Array, regressors: Array) -> float:
    """Of ``weights' regressors``, where the weights' covariance is ``root' root`` and ``root`` is lower triangular."""
    total = 0.0
    for j in range(len(root)):
        total += dot(root[j], regressors, j + 1) ** 2
    return total


@inner
def _start_afresh(m: Any) -> None:
    """The plant has changed. The old model becomes the first guess, and all that was seen of it is dropped."""
    put(vector(m.prior), 1.0, vector(m.weights))
    weights, units, first = matrix(m.weights), matrix(m.units), vector(m.first_spreads)
    for i in range(len(weights)):
        for j in range(len(first)):
            matrix(m.spreads)[i, j] = first[j] + (weights[i, j] / units[i, j]) ** 2
    clear(vector(m.grams))
    clear(vector(m.counts))
    clear(vector(m.alarms))
    m.changes, m.age, m.rest, m.dwell = m.changes + 1, 0.0, 0.0, 0.0
