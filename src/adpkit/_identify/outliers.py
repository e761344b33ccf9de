"""Setting aside short stretches that no model explains: a hand on the rig, a knock, a sensor's glitch."""

from dataclasses import replace
from itertools import compress

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.candidate import Candidate
from adpkit._identify.survey import without_rows

FAR = 6.0  # In units of the residual that only one window in ten exceeds.
MOST_DROPPED = 0.03


def outlier_limits(candidate: Candidate) -> Array:
    """For each row, the residual past which a window is not believed."""
    floors = [0.01 * np.std(rate) for _, rate in candidate.problems]
    return FAR * np.maximum(np.quantile(np.abs(candidate.residuals()), 0.9, axis=0), floors)


def without_outliers(candidate: Candidate) -> Candidate:
    """The candidate on a sample split around its outliers."""
    excess = np.max(np.abs(candidate.residuals()) / (outlier_limits(candidate) + 1e-300), axis=1)
    marked = np.convolve(excess > 1, np.ones(3), "same") > 0
    if not 0 < np.sum(excess > 1) <= MOST_DROPPED * len(excess):
        return candidate
    equations = candidate.equations
    windows = [(block.log, block.rows.start + start) for block, _ in equations.blocks for start in block.starts]
    windows = list(compress(windows, candidate.used))
    dropped = {id(log): np.zeros(len(log), bool) for log in equations.logs}
    for index in np.flatnonzero(marked):
        log, start = windows[index]
        dropped[id(log)][start : start + equations.width] = True
    sample = [without_rows(log, dropped[id(log)]) for log in equations.logs]
    log, start = windows[int(excess.argmax())]
    count = sum(int(rows.sum()) for rows in dropped.values())
    note = f"Left out {count} samples that fit far worse than the rest, the worst near t = {log.t[start]:g}."
    survey = replace(equations.survey, sample=sample, notes=(*equations.survey.notes, note))
    return Candidate(equations.of(survey), candidate.rows, candidate.delay)
