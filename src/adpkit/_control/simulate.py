"""Simulation of a controller or a learner on a plant."""

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from adpkit._arrays import Array, as_array, as_points, as_positive
from adpkit._control.controller import Controller
from adpkit._control.pictures import simulation_panels
from adpkit._control.runs import Record, Runnable, Runs, World
from adpkit._errors import InputError
from adpkit._model.plant import Plant, check_plant
from adpkit._model.problem import Problem
from adpkit._model.sampling import check_seed
from adpkit._model.signals import check_signals
from adpkit._model.target import resolve_target
from adpkit._plots.series import draw_series
from adpkit._progress import progress
from adpkit._threads import shared_out

MAX_STEPS = 10**9
MAX_KEPT_VALUES = 5 * 10**8
_DEFAULT_KEPT_SAMPLES = 2 * 10**6
_SIDE_BY_SIDE = 64
_GROUPS_A_THREAD = 8  # That are set up at a time.
_CHUNK = 20_000  # Periods between progress updates, and chances to interrupt.


@dataclass(frozen=True, repr=False)
class Simulation:
    """The signals of a simulation, time first. With many starts, each has a second axis for the start.

    Attributes
    ----------
    t : array, shape (samples,)
    x, xd : array, shape (samples, n)
        The true state and the target. They are NaN once a run has diverged. With many starts, ``xd`` may be read-only.
    u : array, shape (samples, m)
        The input sent at each sample; the last row repeats the one before.
    accumulated_cost : array, shape (samples,)
    signals : dict of arrays
        A learner's weights and rank conditions.
    states, inputs : tuple of str
    """

    t: Array
    x: Array
    xd: Array
    u: Array
    accumulated_cost: Array
    signals: dict[str, Array]
    states: tuple[str, ...]
    inputs: tuple[str, ...]

    @property
    def e(self) -> Array:
        """The error ``x - xd``."""
        return self.x - self.xd

    @property
    def cost(self) -> Any:
        """The whole run's cost, or one for each start. It is infinite for a run that diverged."""
        return np.nan_to_num(self.accumulated_cost[-1], nan=np.inf, posinf=np.inf)[()]

    @property
    def diverged(self) -> Any:
        return np.isinf(self.cost)

    def plot(self, ax: Any = None, *, only: str | Sequence[str] | None = None) -> Any:
        """Draw the states, inputs and cost, and a learner's weights and rank conditions. Return the axes.

        Parameters
        ----------
        ax : Axes, array of Axes or Figure, optional
            Where to draw: all on one Axes, or one for each panel. By default a new figure.
        only : str or list of str, optional
            The panels to draw: names of states, inputs or ``signals``, or ``"cost"``.
        """
        return draw_series(self.t, simulation_panels(self), ax, only=only)

    def __repr__(self) -> str:
        return f"Simulation(duration={self.t[-1]:g}, cost={np.array2string(np.asarray(self.cost), threshold=8)})"


def simulate(
    plant: Plant,
    controller_or_learner: Runnable,
    x0: Any,
    duration: float,
    *,
    noise: Any = 0.0,
    quantum: Any = 0.0,
    seed: int = 0,
    xd0: Any = None,
    target: Any = None,
    excitation: Any = None,
    problem: Problem | None = None,
    every: int | None = None,
) -> Simulation:
    """Run the deployed loop on ``plant``, with the input held between samples and the plant's delay.

    Parameters
    ----------
    plant : Plant
        The truth. The cost uses its steady input.
    controller_or_learner : Controller or OnlineLearner
        From one start a learner learns in place. From many, each run has its own copy.
    x0 : array, shape (n,) or (starts, n)
    duration : float
    noise, quantum : float or array, shape (measured,)
        The standard deviation of the sensor noise, and the sensor's step.
    seed : int
        Fixes the noise.
    xd0 : array, shape (n,) or (starts, n), optional
        The first target, if not the problem's.
    target : callable or array, optional
        In place of the problem's: a function of time that returns ``xd`` or the pair ``(xd, xd_dot)``,
        or such values with a row for each period.
    excitation : callable or array, optional
        Added to the input before the limits: a function of time, or shape (periods, m).
    problem : Problem, optional
        The cost, the target and the input limits, if not the controller's own.
    every : int, optional
        Keep every so many samples. By default all, or with many starts up to two million in all.

    Examples
    --------
    >>> plant = Plant(lambda x: [0], lambda x: [[1]], states=1, inputs=1)
    >>> problem = Problem(Q=1, R=1, region=[(-1, 1)], dt=0.001)
    >>> run = simulate(plant, Controller.from_function(lambda x: -x, problem, inputs=1), [1], duration=10)
    >>> print(f"{run.cost:.3f}")
    1.000
    """
    runnable = controller_or_learner
    check_seed(seed)
    problem = _checked_problem(plant, runnable, problem)
    n, m, dt = plant.n, plant.m, runnable.dt
    x0 = as_points(x0, "x0", n)
    starts = x0.reshape(-1, n)
    steps = _step_count(duration, dt, len(starts))
    targets, added = _targets(target, steps, dt, n), _schedule(excitation, "excitation", steps, dt, [m])
    first_targets = problem.target if xd0 is None else as_points(xd0, "xd0", n)
    if first_targets.shape not in ((n,), starts.shape):
        raise InputError(f"xd0 must be one target or one for each start, not shape {first_targets.shape}.")
    first_targets = np.broadcast_to(first_targets, starts.shape)
    every = _thinning(every, steps, len(starts), 2 * n + m + 1)
    kept = np.r_[np.arange(0, steps, every), steps]

    built_in = plant.f, plant.g, problem.q, problem.R, problem.reference, problem.discount, *problem.target
    world = _world(plant, problem, xd0 is not None, targets is not None, built_in)
    width = _SIDE_BY_SIDE if isinstance(runnable, Controller) else 1
    keeps_targets = x0.ndim == 1 or not world.is_still  # Copies of a still one would be a third of the result.
    firsts, chunk = range(0, len(starts), width), every * max(1, _CHUNK // every)

    def begin(first: int) -> Runs:
        these = slice(first, first + width)
        own = runnable if x0.ndim == 1 or isinstance(runnable, Controller) else copy.deepcopy(runnable)
        sensor = {"noise": noise, "quantum": quantum, "seed": [seed, first]}
        return Runs(world, own, starts[these], first_targets[these], **sensor, keeps_targets=keeps_targets)

    def advance(step: int, first: int) -> None:
        schedules = (None if rows is None else rows[step : step + chunk] for rows in (added, targets))
        groups[first].advance_into(table[step // every :], first, min(chunk, steps - step), every, *schedules)
        tick()

    work = _work(world, runnable, len(firsts))
    at_once = _GROUPS_A_THREAD * ((os.cpu_count() or 1) if work else 1)
    with progress("Simulating", len(firsts) * -(-steps // chunk)) as tick:
        for wave in range(0, len(firsts), at_once):
            groups = {first: begin(first) for first in firsts[wave : wave + at_once]}
            if not wave:
                table, shapes = groups[0].new_table(len(kept), len(starts)), groups[0].stepper.signals
            for step in range(0, steps, chunk):
                list(shared_out(partial(advance, step), groups, work))
            for first, runs in groups.items():
                runs.finish(table, first)
    record = Record.split(table.reshape(len(kept), *x0.shape[:-1], -1), n, m, keeps_targets)
    xd = record.xd if keeps_targets else _still_targets(problem.target, record.x)
    signals = _named(record.signals, shapes)
    return Simulation(kept * dt, record.x, xd, record.u, record.cost, signals, plant.states, plant.inputs)


@lru_cache(maxsize=4)
def _world(plant: Plant, problem: Problem, moving: bool, scheduled: bool, built_in: Hashable) -> World:
    """Kept, since compiling takes longer than most runs. ``built_in`` is what a user might change in place."""
    return World(plant, problem, moving=moving, scheduled=scheduled)


def _work(world: World, runnable: Runnable, groups: int) -> float:
    """Compiled runs always share the cores. A user's Python function is only ever called from the user's thread."""
    if groups == 1 or not isinstance(runnable, Controller):
        return 0
    return 0 if world.kernel.calls_python or runnable.loop.step.kernel.calls_python else np.inf


def _still_targets(target: Array, x: Array) -> Array:
    if np.isnan(x[-1]).any():
        return np.where(np.isnan(x), np.nan, target)
    return np.broadcast_to(target.copy(), x.shape)


def _checked_problem(plant: Plant, runnable: Any, problem: Problem | None) -> Problem:
    check_plant(plant)
    if not hasattr(runnable, "stepper"):
        raise InputError("Simulate a Controller or an OnlineLearner; Controller.from_function wraps your own law.")
    check_signals("controller", runnable, plant)
    problem = problem or runnable.problem
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a Problem, not {type(problem).__name__}.")
    return resolve_target(plant, problem, near=runnable.problem.target)[0] if problem.is_partial else problem


def _step_count(duration: float, dt: float, starts: int) -> int:
    steps = max(1, round(as_positive(duration, "duration") / dt))
    if not starts or steps > MAX_STEPS:
        raise InputError(f"Give at least one start, and a duration of at most {MAX_STEPS:.0e} periods of {dt:g}.")
    return steps


def _thinning(every: int | None, steps: int, starts: int, width: int) -> int:
    if every is None:
        every = 1 if starts == 1 else -(-steps * starts // _DEFAULT_KEPT_SAMPLES)
    every = max(1, int(as_positive(every, "every")))
    if steps // every * starts * width > MAX_KEPT_VALUES:
        raise InputError(f"The result would hold over {MAX_KEPT_VALUES:.0e} numbers; thin it with every=.")
    return every


def _schedule(value: Any, name: str, steps: int, dt: float, widths: list[int]) -> Array | None:
    if value is None:
        return None
    rows = as_array([value(k * dt) for k in range(steps)] if callable(value) else value, name)
    if not rows.ndim or len(rows) < steps or rows[0].size not in widths:
        raise InputError(f"{name} must give {widths[0]} values in each of {steps} periods, not shape {rows.shape}.")
    return rows.reshape(len(rows), -1)[:steps]


def _targets(value: Any, steps: int, dt: float, n: int) -> Array | None:
    rows = _schedule(value, "target", steps, dt, [n, 2 * n])
    return None if rows is None else np.pad(rows, [(0, 0), (0, 2 * n - rows.shape[1])])


def _named(columns: Array, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    signals, first = {}, 0
    for name, shape in shapes.items():
        size = int(np.prod(shape))
        signals[name] = columns[..., first : first + size].reshape(columns.shape[:-1] + shape)
        first += size
    return signals
