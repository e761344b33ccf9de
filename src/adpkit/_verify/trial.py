"""Runs of the deployed loop on one model, continued until it is clear whether they settle."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._control.runs import Record, Runs, World

TOLERANCE = 1e-4  # Of the integrator: far finer than the band, and far quicker than a simulation's.
ESCAPE = 1e3
_SAMPLES = 48  # Kept from each stretch of a run.
_PATIENCE = 30  # Time constants, before a run that has stopped gaining is given up.
_GAIN = 0.997  # Near one: with no linear gain, a small error starts to fall only very slowly.
MOST_STEPS = 2_000_000
_LONG_STRETCH = 2000  # Periods. A loop with a slower mode than this is watched for a linear tail.
_LINEAR = 0.02  # Of a run's movement, left unexplained by a linear map.


class Starts(NamedTuple):
    """Run ``i`` starts with the error ``errors[i]`` from the target ``targets[which[i]]``."""

    errors: Array
    targets: Array
    which: Array

    def only(self, rows: Array) -> "Starts":
        used, which = np.unique(self.which[rows], return_inverse=True)
        return Starts(self.errors[rows], self.targets[used], which)

    def scaled(self, share: float) -> "Starts":
        return self._replace(errors=share * self.errors)

    def with_companions(self) -> tuple[Array, Array]:
        """``x0`` and ``xd0`` of the runs, and then of one that starts on each target."""
        xd0 = np.vstack([self.targets[self.which], self.targets])
        return xd0 + np.vstack([self.errors, 0 * self.targets]), xd0


@dataclass(frozen=True)
class Trial:
    """``offset`` is the error that remains after starting on the target, for each state."""

    starts: Starts
    settled: Array
    diverged: Array
    offset: Array
    runs: Runs
    record: Record
    durations: Array  # The time that each sample of the record stands for.
    last_stretch: tuple[int, int]  # Its periods, and how many of them there are to a sample.


def begin(controller: Controller, world: World, starts: Starts) -> Runs:
    return Runs(world, controller, *starts.with_companions(), tolerance=TOLERANCE, escape=ESCAPE)


def run_trial(
    controller: Controller, runs: Runs, starts: Starts, band: Array, time_constant: float, thorough: bool
) -> Trial:
    """A run has settled once it stays within ``band`` of its companion, which started on the target.

    That tells a loop which converges to a steady offset or orbit from one which oscillates or drifts.
    Unless it is ``thorough``, the trial ends as soon as one run has failed.
    """
    n, m, count = runs.world.plant.n, runs.world.plant.m, len(starts.errors)
    slowest = int(np.clip(time_constant / controller.dt, 8, MOST_STEPS / _PATIENCE))
    tables, durations, peaks, earlier = [], [], [], _whole_state(runs)
    while True:
        steps = max(min(slowest, _LONG_STRETCH), runs.steps // 3)
        every = -(-steps // _SAMPLES)
        tables.append(runs.advance(steps, every))
        durations += [steps * controller.dt / len(tables[-1])] * len(tables[-1])
        stretch = Record.split(tables[-1], n, m)
        apart = np.abs(stretch.x[:, :count] - stretch.x[:, count + starts.which])
        distance = np.nan_to_num((apart / band).max((0, 2)), nan=np.inf)
        offset = np.nan_to_num(np.abs(stretch.x - stretch.xd)[:, count:].max((0, 1)), nan=np.inf)
        peaks.append((distance, stretch))
        if slowest > _LONG_STRETCH and controller.problem.is_fixed:
            remaining = _linear_tail(earlier, earlier := _whole_state(runs))
            if remaining is not None:
                distance, offset = 0 * distance, np.abs(runs.now[-1, :n] + remaining[:n] - controller.problem.target)
                break
        is_late, is_open = runs.steps > _PATIENCE * slowest, distance > 1
        failed = np.isinf(distance)
        if is_late:
            failed |= is_open & ~_is_gaining(controller, *peaks[-3], *peaks[-1])
        if failed.any() and (is_late or not thorough or (failed == is_open).all()):
            distance[~failed] = 0  # The verdict is in, and these were still on their way.
            break
        at_rest = runs.steps >= 3 * slowest and _is_steady(peaks[-2][1], stretch, count, band)
        if (not is_open.any() and (at_rest or is_late)) or runs.steps > MOST_STEPS:
            break
    record = Record.split(np.concatenate(tables), n, m)
    return Trial(starts, distance <= 1, np.isinf(distance), offset, runs, record, np.array(durations), (steps, every))


def _whole_state(runs: Runs) -> Array:
    """A row of the plant's state and the loop's memory for each run."""
    memory = [runs.loop_arguments(run)[: len(runs.stepper.memory)] for run in range(runs.count)]
    return np.c_[runs.now[:, : runs.world.plant.n], memory]


def _linear_tail(before: Array, after: Array) -> Array | None:
    """How far the companion (the last row) has still to move, if every run now follows one stable linear map.

    Runs of many sizes that do so will go on to settle, which spares the long tail of a very slow mode.
    """
    if not np.isfinite(after).all():
        return None
    size = np.abs(before[:-1] - before[-1]).max(0) + 1e-12 * np.abs(before).max(0) + 1e-300
    then, now = (before[:-1] - before[-1]) / size, (after[:-1] - after[-1]) / size
    _, strengths, directions = np.linalg.svd(then, full_matrices=False)
    modes = directions[strengths > 1e-4 * strengths[0]].T
    if not 0 < 2 * modes.shape[1] < len(then):
        return None
    change = np.linalg.lstsq(then @ modes, now - then)[0]
    miss = np.linalg.norm(then @ modes @ change - (now - then), axis=1)
    if (miss > _LINEAR * np.linalg.norm(now - then, axis=1)).any():
        return None
    if np.abs(np.linalg.eigvals(np.eye(len(change)) + change @ modes)).max() > 1 - 1e-3:
        return None
    moved = (after[-1] - before[-1]) / size
    return -size * (moved + modes @ np.linalg.solve((change @ modes).T, moved @ modes))


def _is_gaining(controller: Controller, distance_then: Array, then: Record, distance: Array, now: Record) -> Array:
    gaining = distance < _GAIN * distance_then
    if controller.critic is not None and not gaining[distance > 1].all():
        before, after = (controller.critic(part.x, part.xd).max(0)[: len(distance)] for part in (then, now))
        gaining |= (after > 0) & (after < _GAIN * before)
    return gaining


def _is_steady(then: Record, now: Record, count: int, band: Array) -> bool:
    """Whether the companions' error has stopped changing, so that it shows the offset that will remain."""
    before, after = (np.abs(part.x - part.xd)[:, count:].max((0, 1)) for part in (then, now))
    return not ((after - before > 0.1 * band) | ((before - after > 0.1 * band) & (after > band))).any()
