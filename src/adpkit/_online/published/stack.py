"""The history stack: the samples that best pin the drift down."""

from typing import Any

from adpkit._arrays import Array
from adpkit._native.jit import driver
from adpkit._online.dense import ROUNDING, add, cholesky, clear, least_eigenvalue, put, trace
from adpkit._online.memory import inner, matrix, vector

_LEAST_GAIN = 1.001  # A swap that gains less is not worth its time.


@inner
def offer(m: Any, row: Array) -> None:
    """Store ``[s(x), x' - g u]`` in a free place, or in place of a sample if that raises the rank."""
    stack = matrix(m.stack)
    place = int(m.stored) if 0 <= m.stored < len(stack) else _least_useful(m, row)
    if place < 0:
        return
    put(stack[place], 1.0, row)
    m.stored = min(m.stored + 1, len(stack))
    gram, moment = matrix(m.stack_gram), matrix(m.stack_moment)
    size = len(gram)
    for i in range(size):
        for j in range(len(row)):
            total = 0.0
            for k in range(len(stack)):
                total += stack[k, i] * stack[k, j]
            if j < size:
                gram[i, j] = total
            else:
                moment[i, j - size] = total
    rank = vector(m.history_rank)[0] = least_eigenvalue(gram, matrix(m.stack_work))
    if rank > m.stack_threshold:
        vector(m.ready)[0] = 1.0


@inner
def _least_useful(m: Any, row: Array) -> int:
    """The sample to give up for ``row``, or -1.

    With ``row`` added and the rank to beat subtracted, the Gram matrix stays definite without a sample exactly
    if that sample's leverage is below one. While the rank is zero, a swap must raise the determinant.
    """
    stack, gram, work = matrix(m.stack), matrix(m.stack_gram), matrix(m.stack_work)
    rank, whitened = vector(m.history_rank)[0], matrix(m.whitened)
    for i in range(len(gram)):
        for j in range(i + 1):
            work[i, j] = gram[i, j] + row[i] * row[j]
    if not cholesky(work, -_LEAST_GAIN * rank if rank else ROUNDING * trace(work), work):
        return -1
    leverages = whitened[len(gram)]
    _fill_leverages(leverages, stack, row, work, whitened)
    place, least = -1, 1.0 if rank else leverages[len(stack)] / _LEAST_GAIN
    for j in range(len(stack)):
        if leverages[j] < least:
            place, least = j, leverages[j]
    return place


@inner
def _fill_leverages(totals: Array, stack: Array, row: Array, lower: Array, whitened: Array) -> None:
    """Of each sample and then of ``row``, under ``lower lower'``. They are whitened side by side, a column each."""
    count = len(stack)
    clear(totals)
    for i in range(len(lower)):
        values, inverse = whitened[i], 1 / lower[i, i]
        for j in range(count):
            values[j] = stack[j, i]
        values[count] = row[i]
        for k in range(i):
            add(values, -lower[i, k], whitened[k])
        for j in range(count + 1):
            values[j] *= inverse
            totals[j] += values[j] ** 2


@driver
def offer_all(records: Any, rows: Array) -> None:
    for k in range(len(rows)):
        offer(records[0], rows[k])
