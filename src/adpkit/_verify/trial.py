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
_GAIN = 0.97
_MOST_STEPS = 2_000_000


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


def run_trial(controller: Controller, world: World, starts: Starts, band: Array, time_constant: float) -> Trial:
    """A run has settled once it stays within ``band`` of its companion, which started on the target.

    That tells a loop which converges to a steady offset or orbit from one which oscillates or drifts.
    """
    n, m, count = world.plant.n, world.plant.m, len(starts.errors)
    runs = Runs(world, controller, *starts.with_companions(), tolerance=TOLERANCE, escape=ESCAPE)
    unit = int(np.clip(time_constant / controller.dt, 8, _MOST_STEPS / _PATIENCE))
    tables, durations, peaks = [], [], []
    while True:
        every = -(-max(unit, runs.steps // 3) // _SAMPLES)
        tables.append(runs.advance(min(max(unit, runs.steps // 3), every * _SAMPLES), every))
        durations += [every * controller.dt] * len(tables[-1])
        stretch = Record.split(tables[-1], n, m)
        apart = np.abs(stretch.x[:, :count] - stretch.x[:, count + starts.which])
        distance = np.nan_to_num((apart / band).max((0, 2)), nan=np.inf)
        peaks.append((distance, stretch))
        is_open = np.isfinite(distance) & (distance > 1)
        if len(peaks) > 2 and runs.steps > _PATIENCE * unit:
            is_open &= _is_gaining(controller, *peaks[-3], *peaks[-1])
        at_rest = len(peaks) > 2 and _is_steady(peaks[-2][1], stretch, count, band)
        if (not is_open.any() and (at_rest or runs.steps > _PATIENCE * unit)) or runs.steps > _MOST_STEPS:
            break
        if np.isinf(distance).all():
            break
    offset = np.nan_to_num(np.abs(stretch.x - stretch.xd)[:, count:].max((0, 1)), nan=np.inf)
    record = Record.split(np.concatenate(tables), n, m)
    return Trial(starts, distance <= 1, np.isinf(distance), offset, runs, record, np.array(durations))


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
