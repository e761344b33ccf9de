"""A Bayesian fit of one state's equation, with a prior that is itself learned from the data.

A weight's prior deviation is its ``unit`` times the root of its ``spread``. Spreads follow MacKay's
re-estimation, drawn towards that of their grade, so terms that the data do not ask for fade away.
"""

from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._online.dense import add, cholesky, clear, dot, is_tame, put, whiten
from adpkit._online.gainless.evidence import variance, window_noise
from adpkit._online.memory import inner, matrix, vector

_OVERLAP = 2.0  # Each sample is in two windows of a width.
_MISFIT_WINDOWS = 100.0  # A misfit is smooth, so however many windows show it, it averages out like this many.
_MOST_INFORMATION = 1e12  # Beside the prior's; more could not be factored.
_GRADE_PULL, _TERM_PULL = 0.05, 0.3
_MOST_PROMOTION = 10.0


@inner
def fit(m: Any, i: int) -> bool:
    """Fit state ``i``'s equation, and measure the doubt about it in the surveyed directions."""
    terms, work, steps = m.weights.columns, matrix(m.factor), matrix(m.fit_steps)
    deviations, right, solved = steps[0], steps[1], steps[2]
    for j in range(terms):
        deviations[j] = matrix(m.units)[i, j] * np.sqrt(matrix(m.spreads)[i, j])
    _normal_equations(m, i, deviations, work, right)
    if not (cholesky(work, 1.0, work) and whiten(work, right, right) < np.inf):
        return False
    root, unexplained = matrix(m.roots)[i * terms : (i + 1) * terms], steps[3]
    clear(solved)
    clear(unexplained)
    for j in range(terms):
        inverse = root[j, : j + 1]
        clear(inverse)
        inverse[j] = 1.0
        for k in range(j):
            add(inverse[: k + 1], -work[j, k], root[k])
        put(inverse, 1 / work[j, j], inverse)
        add(solved[: j + 1], right[j], inverse)
    for j in range(terms):
        for k in range(j + 1):
            unexplained[k] += root[j, k] ** 2
            root[j, k] *= deviations[k]
    if not is_tame(solved):
        return False
    for j in range(terms):
        matrix(m.weights)[i, j] = matrix(m.prior)[i, j] + deviations[j] * solved[j]
    _respread(m, i, solved, unexplained)
    directions, scale = matrix(m.directions), vector(m.scale)[i]
    for k in range(len(directions)):
        matrix(m.variances)[k, i] = variance(root, directions[k]) / scale**2
        matrix(m.squares)[k, i] = (dot(matrix(m.weights)[i], directions[k], terms) / scale) ** 2
    return True


@inner
def _normal_equations(m: Any, i: int, deviations: Array, information: Array, right: Array) -> None:
    """For the weights' distance from the prior's mean, in prior deviations."""
    terms, size = len(right), m.grams.columns
    clear(vector(m.factor))
    clear(right)
    for scale in range(m.counts.columns):
        if vector(m.counts)[scale] > 0:
            gram = matrix(m.grams)[scale * size : (scale + 1) * size]
            weight = 1 / _error_variance(m, i, scale, gram, deviations)
            for j in range(terms):
                add(information[j, : j + 1], weight, gram[j])
                right[j] += weight * (gram[j, terms + i] - dot(gram[j], matrix(m.prior)[i], terms))
    for j in range(terms):
        right[j] *= deviations[j]
        for k in range(j + 1):
            information[j, k] *= deviations[j] * deviations[k]


@inner
def _error_variance(m: Any, i: int, scale: int, gram: Array, deviations: Array) -> float:
    """Of one window: the sensor's noise, and the misfit that the last weights leave beyond it."""
    weights, misfits, count = matrix(m.weights)[i], matrix(m.misfits), vector(m.counts)[scale]
    terms, noise = len(weights), window_noise(m, scale, i)
    residual = square = gram[terms + i, terms + i]
    prior_square = 0.0
    for j in range(terms):
        residual += weights[j] * (dot(gram[j], weights, terms) - 2 * gram[j, terms + i])
        prior_square += gram[j, j] * deviations[j] ** 2
    excess = max(residual - noise * (1.2 * count + 4 * np.sqrt(count)), 0.0)
    misfits[scale, i] = (excess + (misfits[scale - 1, i] if scale else 0.0)) / (count + 1)
    spread = noise + m.least_misfit**2 * square / count + misfits[scale, i] * max(1.0, count / _MISFIT_WINDOWS)
    return _OVERLAP * spread + prior_square / _MOST_INFORMATION + 1e-300


@inner
def _respread(m: Any, i: int, solved: Array, unexplained: Array) -> None:
    """A higher grade is measured against the plain terms before it, and capped: its terms extrapolate badly."""
    spreads, first, ends = matrix(m.spreads)[i], vector(m.first_spreads), vector(m.grade_ends)
    plain = 1.0
    for grade in range(len(ends)):
        start, stop = int(ends[grade - 1]) if grade else 0, int(ends[grade])
        is_plain = first[start] == 1
        square, known = _GRADE_PULL * (1.0 if is_plain else first[start] * plain), _GRADE_PULL
        for j in range(start, stop):
            square += spreads[j] * solved[j] ** 2
            known += max(1 - unexplained[j], 0.0)
        most = np.inf if is_plain else _MOST_PROMOTION * first[start] * max(1.0, plain)
        for j in range(start, stop):
            own = spreads[j] * solved[j] ** 2 + _TERM_PULL * square / known
            spreads[j] = min(own / (max(1 - unexplained[j], 0.0) + _TERM_PULL), most)
        if is_plain:
            plain = square / known
