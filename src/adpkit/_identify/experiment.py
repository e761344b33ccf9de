"""The next experiment: an input signal that supplies what a log lacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from adpkit._arrays import Array, as_array
from adpkit._errors import LearningError
from adpkit._identify.excitation import Excitation
from adpkit._identify.feedback import logged_gain
from adpkit._identify.search import Request, first_candidate
from adpkit._identify.survey import Survey
from adpkit._logs.log import Log, as_logs
from adpkit._model.problem import Problem, check_problem

TONES = 24  # For each input.
FEWEST_SAMPLES, MOST_SAMPLES = 3000, 60_000
SLOW_PERIODS = 4  # The slowest tone repeats this often.
STEPS_IN_FASTEST_PERIOD = 16
HEADROOM_USED = {True: 0.5, False: 0.8}  # In closed loop, the controller needs its share of the input.
UNLIMITED_SIZE = 2.5  # Times the input that the weights expect: enough to take the plant past the region's edge.
CLOSED_LOOP_SHARE = 0.9


@dataclass(frozen=True)
class Experiment:
    """A sum of sines for each input. ``print`` gives the instructions, and a call with times the signal.

    Attributes
    ----------
    inputs : tuple of str
    missing : str
        What the log lacked.
    closed_loop : bool
        Whether the signal is to be added to a stabilising controller's output, and the sum clipped to the
        limits. Otherwise it is the whole input, or is added in that way if the plant needs a controller.
    level, amplitude : array, shape (m,)
        The signal stays within ``level +- amplitude``.
    band : tuple of float
        The lowest and highest frequency, in cycles for each unit of time.
    duration, dt : float
    seed : int
        Fixes the sines' phases.
    t : array, shape (samples,)
    u : array, shape (samples, m)
        The signal at those times.
    """

    inputs: tuple[str, ...]
    missing: str
    closed_loop: bool
    level: Array
    amplitude: Array
    band: tuple[float, float]
    duration: float
    dt: float
    seed: int = 0

    @property
    def t(self) -> Array:
        return self.dt * np.arange(round(self.duration / self.dt) + 1)

    @property
    def u(self) -> Array:
        return self(self.t)

    def __call__(self, t: ArrayLike) -> Array:
        """The signal at times of shape (...), as (..., m)."""
        m, rng = len(self.inputs), np.random.default_rng(self.seed)
        # The inputs take turns along the band, so that no two share a frequency.
        rates = 2 * np.pi * np.geomspace(*self.band, TONES * m).reshape(TONES, m)
        phases, times = rng.uniform(0, 2 * np.pi, rates.shape), as_array(t, "t")[..., None]
        total = sum(np.sin(rate * times + phase) for rate, phase in zip(rates, phases, strict=True))
        # Rounding off the rare peaks puts far more power inside the same limits than scaling would.
        return self.level + self.amplitude * np.tanh(total / np.sqrt(TONES))

    def __str__(self) -> str:
        sizes = ", ".join(
            f"{name} within {f'{level:.3g} ' * bool(level)}+-{amplitude:.3g}"
            for name, level, amplitude in zip(self.inputs, self.level, self.amplitude, strict=True)
            if amplitude
        )
        how = (
            "added to the controller's output"
            if self.closed_loop
            else "as the input (or added to a controller's output, if the plant needs one)"
        )
        return (
            f"{self.missing} Record for {self.duration:.3g} time units at steps of {self.dt:.3g}, with a sum of sines "
            f"from {self.band[0]:.2g} to {self.band[1]:.2g} cycles per time unit {how}: {sizes}. "
            "Log the input that is really applied."
        )


def propose_experiment(log: Log | Sequence[Log], problem: Problem | None = None, *, seed: int = 0) -> Experiment:
    """Say what a log lacks, and make an input signal that supplies it.

    Parameters
    ----------
    log : Log or list of Log
        What has been recorded so far.
    problem : Problem, optional
        Gives the input limits, and by its region and weights the size of the signal. Without it the size
        is that of the log's own input.
    seed : int
        Fixes the phases.

    Examples
    --------
    >>> t = np.arange(200.0)
    >>> step = Log(t, 1 - np.exp(-t / 20), np.full(200, 50.0), inputs=["heat"])
    >>> experiment = propose_experiment(step, Problem(Q=1, R=1, region=[(-1, 1)], input_limits=[(0, 100)]))
    >>> experiment.level, experiment.amplitude, experiment.u.shape
    (array([50.]), array([40.]), (3001, 1))
    """
    logs = as_logs(log)
    if problem is not None:
        check_problem_for(logs, problem)
    try:
        excitation = Excitation.of(first_candidate(Survey.of(logs), Request()))
        missing = excitation.shortfall() or f"The log's excitation ({excitation}) leaves the model in doubt."
    except LearningError:
        missing = "The log is too short."
    return design_experiment(logs, missing, problem, seed)


def check_problem_for(logs: Sequence[Log], problem: Problem) -> None:
    check_problem(problem)
    problem.check_sizes(len(logs[0].states), len(logs[0].inputs))


def design_experiment(logs: Sequence[Log], missing: str, problem: Problem | None, seed: int) -> Experiment:
    log = max(logs, key=len)
    stride = 1 + len(log) // MOST_SAMPLES
    u = log.u[::stride]
    closed_loop = logged_gain([log[:MOST_SAMPLES]]) is not None or _follows_state(
        log.x[::stride], u, log.positions_only
    )
    level, amplitude = _size(u, closed_loop, problem)
    duration = log.dt * int(
        np.clip(max(2 * log.duration, 10 * _slowest_motion(log, stride)) / log.dt, FEWEST_SAMPLES, MOST_SAMPLES)
    )
    band = SLOW_PERIODS / duration, 1 / (STEPS_IN_FASTEST_PERIOD * log.dt)
    return Experiment(
        log.inputs, missing, closed_loop, level * (not closed_loop), amplitude, band, duration, log.dt, seed
    )


def _follows_state(x: Array, u: Array, positions_only: bool) -> bool:
    state = np.hstack([x[1:], np.diff(x, axis=0)]) if positions_only else x[1:]
    state, u = state - state.mean(axis=0), (u - u[0])[1:]
    u = u - u.mean(axis=0)
    explained = state @ np.linalg.lstsq(state, u)[0]
    return bool(np.any(explained.std(axis=0) > CLOSED_LOOP_SHARE * u.std(axis=0)))


def _size(u: Array, closed_loop: bool, problem: Problem | None) -> tuple[Array, Array]:
    """The operating input, and how far to move it."""
    level, m = np.median(u, axis=0), u.shape[1]
    swing = np.abs(u - level).max(axis=0)
    if problem is None:  # With no limits given, go little beyond what the rig has already taken.
        return level, np.where(swing > 0, 1.5 * swing, np.where(level != 0, 0.5 * np.abs(level), float(not u.any())))
    low, high = problem.limits(m).T
    margin = np.where(np.isfinite(high - low), 0.25 * (high - low), 0.0)
    level = np.clip(level, low + margin, high - margin)
    room = HEADROOM_USED[closed_loop] * np.minimum(high - level, level - low)
    return level, np.where(np.isfinite(room), room, np.maximum(UNLIMITED_SIZE * problem.input_scale(m), swing))


def _slowest_motion(log: Log, stride: int) -> float:
    """The longest time that a measured signal takes to forget its value."""
    x = log.x[::stride] - log.x[::stride].mean(axis=0)
    memory = np.fft.irfft(np.abs(np.fft.rfft(x, 2 * len(x), axis=0)) ** 2, axis=0)[: len(x)]
    return float(np.argmax(memory <= 0, axis=0).max() * stride * log.dt)
