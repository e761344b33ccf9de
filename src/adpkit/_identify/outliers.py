"""Setting aside short stretches that no model explains: a hand on the rig, a knock, a sensor's glitch."""

import copy
from dataclasses import replace
from itertools import compress

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.candidate import Candidate
from adpkit._logs.log import Log

FAR = 6.0  # In units of the residual that only one window in ten exceeds.
MOST_DROPPED = 0.04


def outlier_limits(candidate: Candidate) -> Array:
    """For each row, the residual past which a window is not believed."""
    floors = [0.01 * np.std(rate) for _, rate in candidate.problems]
    return FAR * np.maximum(np.quantile(np.abs(candidate.residuals()), 0.9, axis=0), floors)


def without_outliers(candidate: Candidate) -> tuple[Candidate, tuple[str, ...]]:
    """The candidate on a sample split around its outliers, with a note of them."""
    excess = np.max(np.abs(candidate.residuals()) / (outlier_limits(candidate) + 1e-300), axis=1)
    marked = np.convolve(excess > 1, np.ones(3), "same") > 0
    if not 0 < marked.mean() <= MOST_DROPPED:
        return candidate, ()
    equations = candidate.equations
    windows = [(block.log, block.rows.start + start) for block, _ in equations.blocks for start in block.starts]
    windows = list(compress(windows, candidate.used))
    dropped = {id(log): np.zeros(len(log), bool) for log in equations.logs}
    for index in np.flatnonzero(marked):
        log, start = windows[index]
        dropped[id(log)][start : start + equations.width] = True
    sample = [_without(log, dropped[id(log)]) for log in equations.logs]
    log, start = windows[int(excess.argmax())]
    count = sum(int(rows.sum()) for rows in dropped.values())
    note = f"Left out {count} samples that fit far worse than the rest, the worst near t = {log.t[start]:g}."
    trimmed = replace(equations, survey=replace(equations.survey, sample=sample), logs=sample)
    return Candidate(trimmed, candidate.rows, candidate.delay), (note,)


def _without(log: Log, dropped: np.ndarray) -> Log:
    part = copy.copy(log)
    edges = [run.start + np.flatnonzero(np.diff(np.r_[True, dropped[run], True])) for run in log.runs]
    part.runs = tuple(slice(int(a), int(b)) for a, b in np.concatenate(edges).reshape(-1, 2))
    return part
