"""Linear algebra on small matrices, in place: a call to LAPACK would cost more than the work."""

import numpy as np

from adpkit._arrays import Array
from adpkit._online.memory import inner, out_of_line

ROUNDING = 1e-13  # Beside the trace, a smaller eigenvalue is zero.
_SETTLED, _MOST_RISES = 1e-9, 100  # A few steps are usual; repeated eigenvalues take more.


@inner
def _short_dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@inner
def dot(a: Array, b: Array, count: int) -> float:
    out_of_line()
    return _short_dot(a, b, count)


@inner
def add_dots(target: Array, rows: Array, values: Array, weights: Array, count: int) -> None:
    """Add to each entry its row's weighted product with ``values``. Four rows share a pass, which saves loads."""
    out_of_line()
    last = len(target) - 1
    for i in range(0, len(target), 4):
        a, b, c, d = rows[i], rows[min(i + 1, last)], rows[min(i + 2, last)], rows[min(i + 3, last)]
        p = q = r = s = 0.0
        for k in range(count):
            value = values[k] * weights[k]
            p, q, r, s = p + a[k] * value, q + b[k] * value, r + c[k] * value, s + d[k] * value
        for k in range(min(4, len(target) - i)):
            target[i + k] += (p, q, r, s)[k]


@inner
def add(target: Array, factor: float, source: Array) -> None:
    out_of_line()
    for i in range(len(target)):
        target[i] += factor * source[i]


@inner
def put(target: Array, factor: float, source: Array) -> None:
    out_of_line()
    for i in range(len(target)):
        target[i] = factor * source[i]


@inner
def clear(target: Array) -> None:
    out_of_line()
    for i in range(len(target)):
        target[i] = 0.0


@inner
def is_tame(values: Array) -> bool:
    """Whether all are finite, with room to be multiplied."""
    return dot(values, values, len(values)) < 1e200


@inner
def trace(square: Array) -> float:
    total = 0.0
    for i in range(len(square)):
        total += square[i, i]
    return total


@inner
def cholesky(square: Array, shift: float, lower: Array) -> bool:
    """Factor ``square + shift I`` from its lower triangle, or say that it is not positive definite."""
    out_of_line()
    for j in range(len(square)):
        pivot = square[j, j] + shift - _short_dot(lower[j], lower[j], j)
        if not pivot > 0:
            return False
        lower[j, j] = np.sqrt(pivot)
        inverse = 1 / lower[j, j]
        for i in range(j + 1, len(square)):
            lower[i, j] = (square[i, j] - _short_dot(lower[i], lower[j], j)) * inverse
    return True


@inner
def whiten(lower: Array, values: Array, out: Array) -> float:
    """``out = lower^-1 values``; returns its squared length."""
    out_of_line()
    for i in range(len(lower)):
        out[i] = (values[i] - dot(lower[i], out, i)) / lower[i, i]
    return dot(out, out, len(lower))


@inner
def least_eigenvalue(square: Array, work: Array) -> float:
    """Of a positive semidefinite matrix, from its lower triangle."""
    out_of_line()
    total = trace(square)
    for i in range(len(square)):
        for j in range(i + 1):
            work[i, j] = work[j, i] = square[i, j] / total
    _tridiagonalise(work)
    level = ROUNDING
    for _ in range(_MOST_RISES):
        rise = _rise(work, level)
        level += rise
        if rise < _SETTLED * level:
            break
    return level * total if level > ROUNDING else 0.0


@inner
def _tridiagonalise(square: Array) -> None:
    """By Householder's reflections, into the diagonal and the entries just below it."""
    for i in range(len(square) - 1, 1, -1):
        normal, image = square[i], square[:, i]
        length = np.copysign(np.sqrt(_short_dot(normal, normal, i)), normal[i - 1])
        if abs(length) > ROUNDING**2:
            normal[i - 1] += length
            scale = 1 / (length * normal[i - 1])
            for j in range(i):
                image[j] = scale * _short_dot(square[j], normal, i)
            excess = scale * _short_dot(normal, image, i) / 2
            for j in range(i):
                image[j] -= excess * normal[j]
            for j in range(i):
                for k in range(i):
                    square[j, k] -= normal[j] * image[k] + image[j] * normal[k]
        normal[i - 1] = -length


@inner
def _rise(tridiagonal: Array, level: float) -> float:
    """Laguerre's step from ``level`` towards the least eigenvalue, which it never passes. Zero unless it is below."""
    size = len(tridiagonal)
    inverse = slope = bend = inverses = squares = 0.0  # The last two sum 1 / (eigenvalue - level), and its square.
    for i in range(size):
        coupling = tridiagonal[i, max(i - 1, 0)] ** 2 * inverse
        pivot = tridiagonal[i, i] - level - coupling
        if not pivot > 0:
            return 0.0
        inverse = 1 / pivot
        slope, bend = (coupling * slope - 1) * inverse, coupling * (bend - 2 * slope**2) * inverse  # Over the pivot.
        inverses, squares = inverses - slope, squares + slope**2 - bend
    return size / (inverses + np.sqrt((size - 1) * max(size * squares - inverses**2, 0.0)))


@inner
def solve(system: Array) -> None:
    """Turn the right sides of ``[matrix, right sides]`` into the solutions, by elimination with pivoting."""
    out_of_line()
    size, width = system.shape
    for k in range(size):
        best = k
        for i in range(k, size):
            if abs(system[i, k]) > abs(system[best, k]):
                best = i
        inverse = 1 / system[best, k]
        for j in range(width):
            pivot_row = system[best, j] * inverse
            system[best, j] = system[k, j]
            system[k, j] = pivot_row
        for i in range(size):
            if i != k:
                add(system[i, k:], -system[i, k], system[k, k:])
