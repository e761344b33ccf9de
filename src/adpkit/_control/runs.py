"""Closed-loop runs that advance side by side, and can be continued."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_spreads
from adpkit._control import integrate
from adpkit._control.loop import Stepper
from adpkit._errors import InputError
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function
from adpkit._native.kernel import Kernel, aligned, padded

MAX_DELAY_PERIODS = 100_000


class Runnable(Protocol):
    """A controller or a learner."""

    @property
    def problem(self) -> Problem: ...
    @property
    def dt(self) -> float: ...
    @property
    def inputs(self) -> tuple[str, ...]: ...
    def stepper(self, columns: int) -> Stepper: ...


class World:
    """A plant with its target and its cost, compiled. The cost uses this plant's own steady input.

    A ``scheduled`` target is set from outside each period. One that is not ``moving`` stays at the problem's.
    Unless it is ``charged``, the cost stays zero.
    """

    def __init__(
        self, plant: Plant, problem: Problem, *, moving: bool, scheduled: bool = False, charged: bool = True
    ) -> None:
        self.plant, self.problem, self.scheduled = plant, problem, scheduled
        self.is_still = not (moving or scheduled or problem.reference)
        self.charged = charged
        problem.check_sizes(plant.n, plant.m)
        self.integrated = plant.n + 1 + bool(problem.discount) if self.is_still else 2 * plant.n + 2  # Rows.

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel(*self.equations(self.plant.rate))

    def equations(self, rate: Callable[[ca.SX, ca.SX], ca.SX]) -> tuple[list[ca.SX], list[ca.SX]]:
        """The integrator's rows, and the rates of those that it integrates, where ``x' = rate(x, u)``."""
        plant, problem = self.plant, self.problem
        x, xd, slope, u = (ca.SX.sym("z", size) for size in (plant.n, plant.n, plant.n, plant.m))
        cost, weight, running = ca.SX.sym("cost"), ca.SX.sym("weight"), ca.SX(0)
        target = ca.SX(problem.target) if self.is_still else xd
        xd_dot = slope if self.scheduled else problem.target_rate(target)
        if self.charged:
            running = weight * ErrorDynamics.of(plant, problem).running_cost(x - target, target, u, xd_dot)
        others = ca.vertcat(running, -problem.discount * weight, xd_dot)
        return [x, cost, weight, xd, slope, u], [rate(x, u), others[: self.integrated - plant.n]]

    def handle(self, columns: int) -> int:
        return self.kernel.handle(columns)

    def stepper(self, runnable: Runnable, columns: int) -> Stepper:
        return runnable.stepper(columns)

    def resting_input(self, xd: Array) -> Array:
        """What is on its way to a delayed plant when a run starts, a column for each column of ``xd``."""
        dynamics = ErrorDynamics.of(self.plant, self.problem)
        steady = Function.of(dynamics.steady_input, self.plant.n).graph(xd).full()
        return np.clip(steady.T, *self.problem.limits(self.plant.m).T).T


class Record(NamedTuple):
    """Shapes (samples, runs, ...); NaN once a run has diverged."""

    x: Array
    xd: Array
    cost: Array
    u: Array
    signals: Array

    @classmethod
    def split(cls, table: Array, n: int, m: int, keeps_targets: bool = True) -> "Record":
        x, xd, cost, u, signals = np.split(table, np.cumsum([n, n * keeps_targets, 1, m]), axis=-1)
        return cls(x, xd, cost[..., 0], u, signals)


class Runs:
    """Runs from the rows of ``x0`` and ``xd0``. They share their step lengths, so a few dozen is best.

    A run has diverged once its error is ``escape`` times the region's size. Unless it ``keeps_targets``, a table
    has no ``xd``.
    """

    def __init__(
        self,
        world: World,
        runnable: Runnable,
        x0: Array,
        xd0: Array,
        *,
        noise: Any = 0.0,
        quantum: Any = 0.0,
        seed: Any = 0,
        tolerance: float = 1e-7,
        escape: float = 1e6,
        keeps_targets: bool = True,
    ) -> None:
        plant, dt, self.count = world.plant, runnable.dt, len(x0)
        columns = np.arange(padded(self.count)) % self.count
        stepper = world.stepper(runnable, len(columns))
        self.world, self.stepper, self.dt, self.steps = world, stepper, dt, 0
        self._noise, self._rng = as_spreads(noise, "noise", stepper.measured), np.random.default_rng(seed)
        periods = int(plant.delay / dt + 1e-9)
        if periods > MAX_DELAY_PERIODS:
            raise InputError(f"The delay is {periods} periods; the limit is {MAX_DELAY_PERIODS}. Use a longer dt.")
        lag = plant.delay - periods * dt
        self._setup = integrate.Setup(
            plant=world.handle(len(columns)),
            controller=stepper.routine.handle,
            dt=float(dt),
            lag=float(lag) if lag > 1e-6 * dt else 0.0,
            tolerance=float(tolerance),
            escape=float(escape),
            kept_targets=plant.n * keeps_targets,
            scale=world.problem.scale,
            quantum=as_spreads(quantum, "quantum", stepper.measured),
            limits=np.ascontiguousarray(world.problem.limits(plant.m)),
            shared=stepper.shared,
        )
        n, m, own = plant.n, plant.m, len(stepper.memory)
        outputs = m + 1 + sum(int(np.prod(shape)) for shape in stepper.signals.values())
        self.width = n + self._setup.kept_targets + outputs  # The cost stands in for the status.

        def rows(*shape: int) -> Array:
            return aligned(np.zeros((*shape, len(columns))))

        self._memory = memory = integrate.Memory(
            state=rows(3 * n + 2 + m),
            alive=aligned(np.ones(len(columns))),
            sent=rows(periods + 2, m),
            loop_in=rows(own + stepper.measured + 2 * n + 2),
            loop_out=rows(own + outputs),
            step=np.array([dt], float),
            trial=rows(3 * n + 2 + m),
            rates=rows(5, world.integrated),
            work=rows(2),
        )
        memory.state[:n], memory.state[n + 1], memory.state[n + 2 : 2 * n + 2] = x0[columns].T, 1, xd0[columns].T
        memory.loop_in[:own], memory.loop_in[-2:] = stepper.memory[:, None], np.c_[[True, world.scheduled]]
        if plant.delay:
            memory.sent[:] = world.resting_input(xd0[columns].T)

    def new_table(self, samples: int, runs: int) -> Array:
        """Shape (samples, runs, width). In memory the runs lie side by side, as they are computed."""
        return np.empty((samples, self.width, runs)).swapaxes(1, 2)

    def advance(self, steps: int, every: int = 1, added: Array | None = None, targets: Array | None = None) -> Array:
        """Run on, giving a table for ``Record.split``. Rows of ``targets`` are ``[xd, xd_dot]``."""
        table = self.new_table(-(-steps // every), self.count)
        self.advance_into(table, 0, steps, every, added, targets)
        return table

    def advance_into(
        self, table: Array, column: int, steps: int, every: int, added: Array | None, targets: Array | None
    ) -> None:
        """The same, into the first rows of a `new_table`, from ``column`` on."""
        shape = (steps * self._noise.any(), len(self._noise), len(self._memory.alive))
        noise = self._rng.standard_normal(shape) * self._noise[:, None]
        schedules = (np.empty((0, 0)) if rows is None else np.array(rows, order="C") for rows in (added, targets))
        place = table.swapaxes(1, 2), column, self.count
        integrate.advance(self._setup, self._memory, self.steps, steps, every, noise, *schedules, *place)
        self.steps += steps

    def finish(self, table: Array, column: int) -> None:
        """Fill the table's last row, which no period starts from. Its inputs and signals repeat the row before."""
        own, now, states = (
            table[:, column : column + self.count],
            self.now,
            self.world.plant.n + self._setup.kept_targets,
        )
        own[-1] = own[-2]
        own[-1, :, :states], own[-1, :, states] = now[:, :states], now[:, -1]

    def loop_arguments(self, run: int) -> Array:
        """What the controller was last given in one run: ``[memory; y; xd; xd_dot; given]``."""
        return self._memory.loop_in[:, run].copy()

    @property
    def alive(self) -> Array:
        return self._memory.alive[: self.count] > 0

    @property
    def now(self) -> Array:
        """A row ``[x, xd, cost]`` for each run."""
        n = self.world.plant.n
        rows = self._memory.state[[*range(n), *range(n + 2, 2 * n + 2), n], : self.count].T
        return np.where(self.alive[:, None], rows, np.nan)
