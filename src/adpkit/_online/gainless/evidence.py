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
_LASTING = 4  # One bad sample or one knock spoils three windows in a row at most.
_SETTLED_WINDOWS = 8
_GLITCH, _SMALL_JUMP = 5.0**2, 3e-3**2


@inner
def gather(m: Any) -> None:
    m.age += 1
    if m.streak > 3:
        _measure_noise(m)
    levels, row = matrix(m.levels), vector(m.row)
    for scale in range(len(levels)):
        width = WIDTHS[scale]
        if min(m.streak - 1, m.age) >= width and m.age % (width // 2) == 0:
            window_mean(m, levels[scale, :width], row)
            _take(m, scale, row)


@inner
def _measure_noise(m: Any) -> None:
    """From third differences of the state, which leave little of a smooth motion."""
    recent, noise, scale = matrix(m.recent), vector(m.noise), vector(m.scale)
    m.noise_count = min(m.noise_count + 1, NOISE_MEMORY)
    for i in range(len(noise)):
        variance = (recent[0, i] - recent[3, i] + 3 * (recent[2, i] - recent[1, i])) ** 2 / 20
        if m.noise_count > _SETTLED_WINDOWS:
            variance = min(variance, _GLITCH * noise[i] + _SMALL_JUMP * scale[i] ** 2)
        noise[i] += (variance - noise[i]) / m.noise_count


@inner
def window_noise(m: Any, scale: int, i: int) -> float:
    """The variance that the sensor gives a window's rate; generously, while it rests on few samples."""
    return vector(m.noise)[i] * vector(m.noise_gains)[scale] * (1 + 20 / max(m.noise_count, 1.0))


@inner
def _take(m: Any, scale: int, row: Array) -> None:
    size, counts, alarms = len(row), vector(m.counts), vector(m.alarms)
    gram = matrix(m.grams)[scale * size : (scale + 1) * size]
    surprising, strained = _judge(m, scale, gram, row)
    if surprising:
        alarms[scale] += 1
        if alarms[scale] >= _LASTING:
            _start_afresh(m)
        return
    alarms[scale] = max(alarms[scale] - 0.5, 0.0)
    keep = max(1 - WIDTHS[scale] / 2 / m.memory, 0.5) if strained else 1.0
    for i in range(size):
        if strained:
            put(gram[i], keep, gram[i])
        add(gram[i], row[i], row)
    counts[scale] = keep * counts[scale] + 1


@inner
def _judge(m: Any, scale: int, gram: Array, row: Array) -> tuple[bool, bool]:
    """Whether the window is far from all that the model allows, and whether it is off by more than noise."""
    weights, roots, count = matrix(m.weights), matrix(m.roots), vector(m.counts)[scale]
    terms, surprising, strained = weights.shape[1], False, False
    for i in range(len(weights) if count >= _SETTLED_WINDOWS else 0):
        error = (row[terms + i] - dot(weights[i], row, terms)) ** 2
        noise, material = window_noise(m, scale, i), _MATERIAL * gram[terms + i, terms + i] / count
        strained |= error > _STRAIN * noise + material
        expected = noise + matrix(m.misfits)[scale, i]
        if error > _SURPRISE * expected + material:
            surprising |= error > _SURPRISE * (expected + variance(roots[i * terms : (i + 1) * terms], row))
    return surprising, strained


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
    m.changes, m.age, m.rest = m.changes + 1, 0.0, 0.0
