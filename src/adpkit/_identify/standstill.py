"""Leaving out the stretches in which a rig is stuck: friction then balances any input, and no model holds."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from adpkit._arrays import Array
from adpkit._identify.survey import Survey, without_rows

STILL = 0.005  # Of a speed's spread.
CROSSINGS = 8  # A standstill lasts this many times as long as a speed takes to pass through zero.
PUSHED = 0.1  # The share of the input's spread by which it must move meanwhile.
LEAST_SHARE, MOST_SHARE = 0.01, 0.8


def without_standstill(survey: Survey) -> Survey:
    runs = [(k, run) for k, log in enumerate(survey.sample) for run in log.runs if run.stop - run.start > 1]
    stuck = np.any([_stuck(survey, state) for state in survey.fitted], axis=0)
    if not LEAST_SHARE < stuck.mean() < MOST_SHARE:
        return survey
    dropped = [np.zeros(len(log), bool) for log in survey.sample]
    for (k, run), steps in zip(runs, np.split(stuck, np.cumsum([r.stop - r.start - 1 for _, r in runs])), strict=False):
        dropped[k][run.start : run.stop - 1] = steps
    note = f"Left out the {stuck.mean():.0%} of the log in which the rig stood still while the input moved."
    return replace(survey, sample=list(map(without_rows, survey.sample, dropped)), notes=(*survey.notes, note))


def _stuck(survey: Survey, state: int) -> NDArray[np.bool_]:
    """For each step, whether this state rests at zero for longer than its motion explains."""
    speed, spread, noise = survey.x[:, state], survey.spread[state], survey.state_noise[state]
    stuck, lag = np.zeros(len(speed), bool), max([3, *survey.smoothing])
    if noise > 4 * STILL * spread or len(speed) <= lag or not speed.min() < 0 < speed.max():
        return stuck
    limit = max(STILL * spread, 3 * noise)
    crossing = 2 * limit * lag / np.sqrt(np.mean((speed[lag:] - speed[:-lag]) ** 2) + 1e-300)
    edges = np.flatnonzero(np.diff(np.r_[False, np.abs(speed) < limit, False])).reshape(-1, 2)
    spells = edges[edges[:, 1] - edges[:, 0] > max(5, CROSSINGS * crossing)]
    if _is_pushed(survey.u, spells):
        for start, stop in spells:
            stuck[start:stop] = True
    return stuck


def _is_pushed(u: Array, spells: NDArray[np.intp]) -> bool:
    """A regulated state rests at zero too, but so does the input then."""
    swings = [np.ptp(u[start:stop], axis=0) for start, stop in spells]
    return len(spells) > 2 and bool(np.any(np.median(swings, axis=0) > PUSHED * u.std(axis=0)))
