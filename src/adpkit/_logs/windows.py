"""Means over smooth windows of a log: equations in derivatives, with no derivative of the data taken.

Each time step obeys ``x[k + 1] - x[k] = integral of x'`` exactly, whatever its length and however the
input jumps. A window sums those identities under ``sin^2`` weights, which averages the sensor noise out.
The one approximation is the trapezoid rule inside a step, where a held input is constant: its relative
error is ``(rate * step)^2 / 12`` in the plant's own rates, however fast the input is.
"""

import copy
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from adpkit._arrays import Array
from adpkit._logs.log import Log

BLOCK_ROWS = 1 << 14
_COLUMNS_AT_ONCE = 16


def bump(phase: Array) -> Array:
    """The window's shape, for a phase from 0 to 1."""
    return np.sin(np.pi * phase) ** 2


def step_means(values: Array) -> Array:
    """Values at samples, ``(k, ...)``, as means over the steps between them, ``(k - 1, ...)``."""
    return 0.5 * (values[1:] + values[:-1])


class Windows:
    """A block of windows over some rows of one log. Each has unit area, so it gives a weighted mean.

    ``t`` and ``x`` are those rows. Methods take values at them, ``(k, ...)``, and give ``(windows, ...)``.
    The windows of ``x' = f(x) + g u`` are ``derivative(x) = mean(f(x)) + over_steps(inputs()) @ g.T``.
    """

    def __init__(self, log: Log, starts: NDArray[np.intp], width: int) -> None:
        self.log, self.width = log, width
        self.rows = slice(int(starts[0]), int(starts[-1]) + width + 1)
        self.t, self.x = log.t[self.rows], log.x[self.rows]
        self.starts = starts - starts[0]
        self._samples = self.starts[:, None] + np.arange(width + 1)
        times = self.t[self._samples]
        self._steps = np.diff(times)
        height = bump((times - times[:, :1]) / (times[:, -1:] - times[:, :1]))
        level = 0.5 * (height[:, 1:] + height[:, :-1])
        area = (level * self._steps).sum(axis=1, keepdims=True)
        self._height, self._level = height / area, level / area

    def __len__(self) -> int:
        return len(self.starts)

    def on(self, log: Log) -> "Windows":
        """The same windows over another log with the same time stamps."""
        twin = copy.copy(self)
        twin.log, twin.x = log, log.x[self.rows]
        return twin

    def mean(self, values: Array) -> Array:
        """The mean of values given at the samples."""
        return _apply(self.mean_matrix, values)

    def over_steps(self, values: Array) -> Array:
        """The mean of values given for each step, ``(k - 1, ...)``, such as `inputs`."""
        return _apply(self.over_steps_matrix, values)

    def derivative(self, values: Array) -> Array:
        """The mean of the time derivative of values given at the samples."""
        return _apply(self.derivative_matrix, values)

    def second_derivative(self, values: Array) -> Array:
        """The mean of the second time derivative of values given at the samples."""
        return _apply(self.second_derivative_matrix, values)

    def inputs(self, delay: float = 0.0) -> Array:
        """`step_inputs` for these rows."""
        return step_inputs(self.log, self.rows, delay)

    @cached_property
    def over_steps_matrix(self) -> csr_array:
        return self._matrix(self._level * self._steps, len(self.t) - 1)

    @cached_property
    def mean_matrix(self) -> csr_array:
        half = 0.5 * self._level * self._steps
        return self._on_samples(half, half)

    @cached_property
    def derivative_matrix(self) -> csr_array:
        return self._on_samples(-self._level, self._level)

    @cached_property
    def second_derivative_matrix(self) -> csr_array:
        slope = np.diff(self._height) / self._steps
        return self._on_samples(slope, -slope)

    def _on_samples(self, at_start: Array, at_end: Array) -> csr_array:
        """The operator that weights each step's first and last sample so."""
        weights = np.zeros(self._samples.shape)
        weights[:, :-1] = at_start
        weights[:, 1:] += at_end
        return self._matrix(weights, len(self.t))

    def _matrix(self, weights: Array, columns: int) -> csr_array:
        count, size = weights.shape
        entries = weights.ravel(), self._samples[:, :size].ravel(), size * np.arange(count + 1)
        return csr_array(entries, shape=(count, columns))


def window_blocks(
    logs: Sequence[Log], width: int, *, overlap: int = 2, lead: float = 0.0, rows: int = BLOCK_ROWS
) -> Iterator[Windows]:
    """Windows of ``width`` steps (2 or more) in time order, in blocks of about ``rows`` samples.

    ``overlap`` windows cover each sample. None spans a gap, or starts within the time ``lead`` of a
    run's start, where a delayed input is unknown. Runs that are too short give none.
    """
    stride = max(1, width // overlap)
    for log in logs:
        waiting: list[NDArray[np.intp]] = []
        for run in log.runs:
            first = run.start + int(np.searchsorted(log.t[run], log.t[run.start] + lead - 1e-6 * log.dt))
            span = stride * max(1, rows // stride)
            for start in range(first, run.stop - width, span):
                if waiting and start >= waiting[0][0] + rows - stride:
                    yield Windows(log, np.concatenate(waiting), width)
                    waiting = []
                waiting.append(np.arange(start, min(start + span, run.stop - width), stride))
        if waiting:
            yield Windows(log, np.concatenate(waiting), width)


def runs_within(log: Log, rows: slice) -> tuple[slice, ...]:
    """The runs that share a sample with ``rows``."""
    first = bisect_right(log.runs, rows.start, key=lambda run: run.stop)
    return log.runs[first : bisect_left(log.runs, rows.stop, key=lambda run: run.start)]


def step_inputs(log: Log, rows: slice, delay: float = 0.0) -> Array:
    """The mean of ``u(t - delay)`` over each step of ``rows``, ``(k - 1, m)``. Steps across a gap hold no meaning."""
    if delay == 0:
        return log.u[rows][:-1] if log.hold == "zoh" else step_means(log.u[rows])
    result = np.zeros((rows.stop - rows.start - 1, log.u.shape[1]))
    for run in runs_within(log, rows):
        start, stop = max(run.start, rows.start), min(run.stop, rows.stop)
        result[start - rows.start : stop - 1 - rows.start] = delayed_inputs(log, run, slice(start, stop), delay)
    return result


def delayed_inputs(log: Log, run: slice, rows: slice, delay: float) -> Array:
    """The mean of ``u(t - delay)`` over each step of ``rows``; before ``run``, its first input is assumed."""
    earlier = int(np.searchsorted(log.t[run], log.t[rows.start] - delay, side="right")) - 1
    known = slice(run.start + max(earlier, 0), rows.stop)
    origin, first = log.t[known.start], log.u[known.start]
    t = log.t[known] - origin
    area = np.zeros((len(t), len(first)))
    np.cumsum((step_inputs(log, known) - first) * np.diff(t)[:, None], axis=0, out=area[1:])
    edges = log.t[rows] - origin - delay
    at_edges = np.column_stack([np.interp(edges, t, column) for column in area.T])
    return first + np.diff(at_edges, axis=0) / np.diff(edges)[:, None]


def _apply(operator: csr_array, values: Array) -> Array:
    table = values.reshape(len(values), -1)
    if table.flags.c_contiguous or table.shape[1] <= _COLUMNS_AT_ONCE:
        return (operator @ table).reshape(operator.shape[0], *values.shape[1:])
    # SciPy copies the table into rows, which is quick only while it fits in the cache.
    means = np.empty((operator.shape[0], table.shape[1]), order="F")
    for first in range(0, table.shape[1], _COLUMNS_AT_ONCE):
        means[:, first : first + _COLUMNS_AT_ONCE] = operator @ table[:, first : first + _COLUMNS_AT_ONCE]
    return means.reshape(len(means), *values.shape[1:])
