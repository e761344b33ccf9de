"""Recognising the controller under which a log was recorded."""

from collections.abc import Sequence

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.regression import Fit
from adpkit._logs.log import Log

CLOSE_FIT = 0.02  # The share of the input's roughness that the law may leave unexplained.


def logged_gain(logs: Sequence[Log]) -> Array | None:
    """``K`` of a logged loop ``u = -K x + excitation``, shape (m, n), or None if the log does not show it.

    A regression of the input on the state would find the plant's inverse as much as the controller. The
    sensors' noise, though, reaches the input through the controller alone, and third differences isolate it.
    """
    log, gains = max(logs, key=len), []
    for j in range(len(log.inputs)):
        table, u, free = _law_table(log, j)
        rows = np.flatnonzero(free[:-3] & free[1:-2] & free[2:-1] & free[3:])
        if len(rows) < 10 * table.shape[1]:
            return None
        rough = np.diff(u, 3)[rows]
        fit = Fit.of(np.diff(table, 3, axis=0)[rows], rough)
        if rough[1:] @ rough[:-1] >= 0 or fit.loss > CLOSE_FIT * (rough @ rough):
            return None
        gains.append(_gain(fit.coefficients, log))
    return np.array(gains)


def is_filtered_feedback(logs: Sequence[Log], j: int) -> bool:
    """Whether an input is exactly a PD law on positions, whose filter's lag would pass for excitation."""
    log = max(logs, key=len)
    table, u, free = _law_table(log, j)
    if not log.positions_only or free.sum() < 10 * table.shape[1]:
        return False
    table = np.column_stack([table, np.ones(len(u))])[free]
    return Fit.of(table, u[free]).loss < 1e-8 * Fit.of(table[:, -2:], u[free]).loss


def _law_table(log: Log, j: int) -> tuple[Array, Array, np.ndarray]:
    """What a simple controller's output is linear in, that output, and where it was not saturated."""
    run = max(log.runs, key=lambda run: run.stop - run.start, default=slice(0, 2))
    x, u = log.x[run], log.u[run, j]
    free = (u > u.min()) & (u < u.max())
    table = np.column_stack([x[1:], np.diff(x, axis=0), u[:-1]]) if log.positions_only else x[1:]
    return table, u[1:], free[1:] & free[:-1]


def _gain(coefficients: Array, log: Log) -> Array:
    if not log.positions_only:
        return -coefficients
    (on_positions, on_steps), memory = np.split(coefficients[:-1], 2), coefficients[-1]
    proportional = on_positions / (1 - memory)
    return -np.r_[proportional, log.dt * (on_steps - memory * proportional) / (1 - memory)]
