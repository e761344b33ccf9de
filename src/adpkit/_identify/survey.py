"""What can be read off a log before any model: its scales, its noise and a sample of bounded size."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from math import comb

import numpy as np
from numpy.typing import NDArray

from adpkit._arrays import Array
from adpkit._errors import LearningError, Reason
from adpkit._identify.terms import Term, evaluate
from adpkit._logs.log import Log
from adpkit._logs.windows import bump, runs_within, step_means

SAMPLE_ROWS = 48_000  # The structure is chosen on this many rows; the coefficients are fitted on all.
STRETCHES = 6
JUMP, JUMP_REACH = 10.0, 4  # A jump is this many times the steps within this many rows of it.
WIDTHS = tuple(2 * round(2 * 2 ** (k / 2)) for k in range(22))  # Of windows, in steps.
MOTION_KEPT = 0.6  # The share of each state's variance that must survive a window.
SPEED_NOISE = 0.005  # Speeds are smoothed until their noise is this share of their spread.


@dataclass(frozen=True)
class Survey:
    logs: Sequence[Log]
    sample: Sequence[Log]
    noise: Array
    quantum: Array
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, logs: Sequence[Log]) -> "Survey":
        sample = _joined(_sample(logs))
        jumps = [_jumps(log) for log in sample]
        times = np.concatenate([log.t[rows] for log, rows in zip(sample, jumps, strict=True)])
        notes = [f"Left out {len(times)} samples around jumps in a signal, the first at t = {t:g}." for t in times[:1]]
        sample = [without_rows(log, rows) if rows.any() else log for log, rows in zip(sample, jumps, strict=True)]
        runs = [log.x[run] for log in sample for run in log.runs if run.stop - run.start > 8]
        if not runs:
            message = "The log has no stretch of more than 8 samples without a gap."
            raise LearningError(Reason.TOO_LITTLE_DATA, message)
        quantum = np.array([_quantum(column) for column in np.concatenate(runs).T])
        return cls(logs, sample, np.maximum(_roughness(runs), quantum / np.sqrt(12)), quantum, tuple(notes))

    @property
    def first(self) -> Log:
        return self.logs[0]

    @cached_property
    def dt(self) -> float:
        return max(self.logs, key=len).dt

    @cached_property
    def run_steps(self) -> Array:
        return np.array([run.stop - run.start - 1 for log in self.sample for run in log.runs])

    @cached_property
    def fitted(self) -> range:
        """The states whose equations are unknown."""
        n = len(self.first.states)
        return range(n // 2 if self.first.positions_only else 0, n)

    @cached_property
    def smoothing(self) -> tuple[int, ...]:
        """For each position, the number of steps over which its speed is averaged."""
        if not self.first.positions_only:
            return ()
        runs = ((log, run) for log in self.sample for run in log.runs)
        log, run = max(runs, key=lambda pair: pair[1].stop - pair[1].start)
        speeds = np.diff(log.x[run], axis=0) / np.diff(log.t[run])[:, None]
        return tuple(map(_smoothing, speeds.T, self.noise / self.dt))

    @cached_property
    def state_noise(self) -> Array:
        """The noise left in each column of `x`."""
        speeds = [noise / self.dt * _noise_gain(n) for noise, n in zip(self.noise, self.smoothing, strict=False)]
        return np.r_[self.noise / np.sqrt(2), speeds]

    @cached_property
    def _steps(self) -> tuple[Array, Array]:
        runs = [(log, run) for log in self.sample for run in log.runs if run.stop - run.start > 1]
        x = np.concatenate([self.step_states(log, run) for log, run in runs])
        u = np.concatenate([log.u[run][:-1] for log, run in runs])
        return np.asfortranarray(x), np.asfortranarray(u)  # They are read a column at a time.

    @property
    def x(self) -> Array:
        """The whole state in the middle of each step of the sample."""
        return self._steps[0]

    @property
    def u(self) -> Array:
        return self._steps[1]

    @cached_property
    def centre(self) -> Array:
        """The point about which terms are expanded: zero, unless the log stays far from it."""
        low, high = self.x.min(axis=0), self.x.max(axis=0)
        return np.where(np.maximum(low, -high) > 0.1 * (high - low), self.x.mean(axis=0), 0.0)

    @cached_property
    def spread(self) -> Array:
        """Each state's RMS distance from the centre."""
        spread = np.sqrt(np.mean((self.x - self.centre) ** 2, axis=0))
        return np.where(spread > 0, spread, 1.0)

    @cached_property
    def span(self) -> Array:
        return np.ptp(self.x, axis=0)

    @cached_property
    def usual_step(self) -> Array:
        """The median change of each state from one sample to the next."""
        return np.median(np.abs(np.diff(self.x, axis=0)), axis=0)

    @cached_property
    def moving_inputs(self) -> list[int]:
        return np.flatnonzero(np.ptp(self.u, axis=0) > 0).tolist()

    def sizes(self, terms: Sequence[Term]) -> Array:
        """Each term's RMS value over the log."""
        stride = 1 + len(self.x) // 1000
        return np.sqrt(np.mean(evaluate(terms, self.x[::stride], self.u[::stride]) ** 2, axis=0))

    def step_states(self, log: Log, rows: slice) -> Array:
        """The whole state in the middle of each step, with smoothed speeds where they are not measured."""
        middle = step_means(log.x[rows])
        if not log.positions_only:
            return middle
        speeds = np.zeros_like(middle)
        for run in runs_within(log, rows):
            start, stop = max(run.start, rows.start), min(run.stop, rows.stop)
            raw = np.diff(log.x[start:stop], axis=0) / np.diff(log.t[start:stop])[:, None]
            for i, length in enumerate(self.smoothing if len(raw) else ()):
                speeds[start - rows.start : stop - 1 - rows.start, i] = smoothed(raw[:, i], length)
        return np.hstack([middle, speeds])

    @cached_property
    def noisier(self) -> dict[int, list[Log]]:
        """The sample with one draw of the sensors' noise added (key 1), and taken away (key -1)."""
        rng, twins = np.random.default_rng(0), {sign: list(map(copy.copy, self.sample)) for sign in (1, -1)}
        for plus, minus in zip(*twins.values(), strict=True):
            noise = self.noise * rng.standard_normal(plus.x.shape)
            plus.x, minus.x = plus.x + noise, minus.x - noise
        return twins

    @cached_property
    def widest_window(self) -> int:
        """The most steps over which the states can be averaged without losing their motion."""
        grain = 2 ** max(len(self.x).bit_length() - 4, 0)
        length = -(-len(self.x) // grain) * grain  # A length with a large prime factor is slow to transform.
        power = np.abs(np.fft.rfft(self.x - self.x.mean(axis=0), length, axis=0)) ** 2 * 2 / len(self.x) / length
        motion = power.sum(axis=0) - self.state_noise**2
        visible, frequency = motion > self.state_noise**2, np.fft.rfftfreq(length)
        for width, wider in pairwise(WIDTHS):
            cycles = frequency * wider + 1e-9  # Clear of one, where this form is zero over zero.
            response = np.sinc(cycles) / (1 - cycles**2)
            if np.any(visible & (response**2 @ power < MOTION_KEPT * motion)):
                return width
        return WIDTHS[-1]

    def with_noise_below(self, ceiling: Array) -> "Survey":
        return replace(self, noise=np.maximum(np.minimum(self.noise, ceiling), self.quantum / np.sqrt(12)))


def without_rows(log: Log, dropped: NDArray[np.bool_]) -> Log:
    """The log with its runs split around the ``dropped`` rows."""
    part = copy.copy(log)
    edges = [run.start + np.flatnonzero(np.diff(np.r_[True, dropped[run], True])) for run in log.runs]
    part.runs = tuple(slice(int(a), int(b)) for pairs in edges for a, b in pairs.reshape(-1, 2))
    return part


def smoothed(values: Array, length: int) -> Array:
    """A centred weighted mean over about twice an odd ``length``, which leaves a cubic as it is."""
    if length == 1:
        return values
    extended = np.pad(values, length - 1, mode="reflect")
    return np.convolve(extended, _kernel(length), "valid")


def _kernel(length: int) -> Array:
    plain = bump(np.arange(1, length + 1) / (length + 1))
    plain /= plain.sum()
    return 2 * np.pad(plain, length // 2) - np.convolve(plain, plain)  # Adds back what smoothing took.


def _noise_gain(length: int) -> float:
    return float(np.linalg.norm(np.diff(_kernel(length), prepend=0, append=0)))


def _smoothing(speed: Array, noise_per_step: float) -> int:
    """The shortest smoothing that quiets the speed, or the last before it would flatten the motion."""
    length, power = 1, 0.0
    for longer in (1, 3, 5, 7, 11, 15, 23, 31, 47, 63, 95, 127, 191, 255):
        noise = (noise_per_step * _noise_gain(longer)) ** 2
        signal = np.mean(smoothed(speed, longer) ** 2) - noise
        if longer > len(speed) / 8 or signal < 0.95 * power:
            break
        length, power = longer, max(power, signal if signal > noise else 0.0)
        if noise <= SPEED_NOISE**2 * signal:
            break
    return length


def _jumps(log: Log) -> NDArray[np.bool_]:
    """The rows around steps that no motion explains: a sensor's glitch, a wrapped angle, a reset."""
    steps, dropped = np.abs(np.diff(log.x, axis=0)), np.zeros(len(log), bool)
    steps[[run.start - 1 for run in log.runs if run.start]] = 0
    large = steps > np.maximum(log.x.std(axis=0), JUMP * np.quantile(steps, 0.9, axis=0))
    for row, column in np.argwhere(large):
        around = slice(max(row - JUMP_REACH, 0), row + JUMP_REACH + 1)
        if steps[row, column] > JUMP * np.median(steps[around, column]) > 0:
            dropped[around] = True
    return dropped


def _roughness(runs: Sequence[Array]) -> Array:
    """The white noise that would explain the fifth differences, which smooth motion hardly touches."""
    differences = np.concatenate([np.diff(x, 5, axis=0) for x in runs])
    return np.sqrt(np.mean(differences**2, axis=0) / comb(10, 5))


def _quantum(signal: Array) -> float:
    """The step of the grid on which the signal lies, or zero."""
    gaps = np.diff(np.unique(signal))
    gaps = gaps[gaps > 1e-9 * np.ptp(signal)]
    if len(gaps) < 3:
        return 0.0
    counts = gaps / gaps.min()
    near = counts < 8.5  # Further apart, the rounding of a text file hides the grid.
    whole = np.round(counts[near])
    on_grid = near.sum() >= max(3, 0.2 * len(gaps)) and np.mean(np.abs(counts[near] - whole) < 0.15) > 0.9
    return float(gaps[near].sum() / whole.sum()) if on_grid else 0.0


def _joined(logs: Sequence[Log]) -> list[Log]:
    """Neighbours that were sampled alike as the runs of one log, so that many short logs cost no more than one."""
    joined = []
    for _, group in groupby(logs, lambda log: (log.hold, f"{log.dt:.3g}")):
        parts = list(group)
        whole, placed = copy.copy(parts[0]), zip(parts, accumulate(map(len, parts), initial=0), strict=False)
        whole.t, whole.x, whole.u = map(np.concatenate, zip(*((p.t, p.x, p.u) for p in parts), strict=True))
        whole.runs = tuple(slice(first + run.start, first + run.stop) for part, first in placed for run in part.runs)
        joined.append(whole)
    return joined


def _sample(logs: Sequence[Log]) -> list[Log]:
    """All of short logs; of long ones, the liveliest stretch from each part."""
    if sum(map(len, logs)) <= SAMPLE_ROWS:
        return list(logs)
    size = SAMPLE_ROWS // STRETCHES
    pieces = [log[start : start + size] for log in logs for start in range(0, len(log) - 1, size)]
    activity = np.array([piece.u[:: 1 + len(piece) // 256].std(axis=0) for piece in pieces])
    liveliness = (activity / np.maximum(activity.max(axis=0), np.finfo(float).tiny)).sum(axis=1)
    liveliness *= [len(piece) for piece in pieces]
    count = min(len(pieces), round(SAMPLE_ROWS / np.mean([len(piece) for piece in pieces])))
    best = {int(part[liveliness[part].argmax()]) for part in np.array_split(np.arange(len(pieces)), count)}
    return [pieces[i] for i in sorted(best | set(activity.argmax(axis=0).tolist()))]
