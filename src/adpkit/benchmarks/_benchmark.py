"""A plant and a problem, with the answers to score a controller against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from adpkit._arrays import Array, as_positive
from adpkit._control.runs import Runnable
from adpkit._control.simulate import simulate
from adpkit._logs.log import Log
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._workflows.record import record


@dataclass(frozen=True, repr=False, eq=False)
class Benchmark:
    """A control problem whose optimum is known.

    Attributes
    ----------
    name : str
    plant : Plant
    problem : Problem
    starts : array, shape (k, n)
        The states from which the optimum is known.
    optima, lqr_costs : array, shape (k,)
        The least cost from each start, and that of continuous LQR, clipped, on the full plant.
    horizon : float
        A simulation of this length gives those costs.
    logging_policy : callable
        A stabilising ``u(x)`` or ``u(x, xd)`` under which to record logs.
    headline : int
        The start that ``x0``, ``optimum`` and ``lqr_cost`` are for.
    optimal_value : callable or None
        ``V*(x)`` for shape (..., n), where it has a closed form.

    Examples
    --------
    >>> from adpkit import Controller, benchmarks
    >>> case = benchmarks.cosine()
    >>> law = Controller.from_function(lambda x: -3 * x[1], case.problem, inputs=1, dt=0.001)
    >>> print(f"{case.gap(law):.0%}")
    10%
    """

    name: str
    plant: Plant
    problem: Problem
    starts: Any
    optima: Any
    lqr_costs: Any
    horizon: float
    logging_policy: Callable[..., Any]
    headline: int = 0
    optimal_value: Callable[[Array], Any] | None = None

    def __post_init__(self) -> None:
        for field in "starts", "optima", "lqr_costs":
            object.__setattr__(self, field, np.array(getattr(self, field), float))

    @property
    def x0(self) -> Array:
        return self.starts[self.headline]

    @property
    def optimum(self) -> float:
        return float(self.optima[self.headline])

    @property
    def lqr_cost(self) -> float:
        return float(self.lqr_costs[self.headline])

    def log(self, duration: float = 30.0, dt: float = 0.01, noise: float = 0.0, seed: int = 0) -> Log:
        """A log under the logging policy, with a sum of sines that fills the region.

        Parameters
        ----------
        duration, dt : float
        noise : float
            The sensor noise's standard deviation, as a share of each state's.
        seed : int
            Fixes the signal and the noise.
        """
        clean = record(self.plant, self.logging_policy, duration, dt, problem=self.problem, seed=seed)
        spread = as_positive(noise, "noise", or_zero=True) * clean.x.std(0)
        x = clean.x + spread * np.random.default_rng([seed, 1]).standard_normal(clean.x.shape)
        return Log(clean.t, x, clean.u, states=clean.states, inputs=clean.inputs)

    def cost(self, controller: Runnable, start: int | None = None) -> float:
        """The simulated cost on the true plant, which is infinite if the run diverges.

        Parameters
        ----------
        controller : Controller or OnlineLearner
        start : int, optional
            A row of ``starts``; by default the headline start.
        """
        x0 = self.x0 if start is None else self.starts[start]
        return float(simulate(self.plant, controller, x0, self.horizon, problem=self.problem, every=1000).cost)

    def gap(self, controller: Runnable, start: int | None = None) -> float:
        """``cost`` over the optimum, minus one.

        Parameters
        ----------
        controller : Controller or OnlineLearner
        start : int, optional
            A row of ``starts``; by default the headline start.
        """
        return self.cost(controller, start) / (self.optimum if start is None else float(self.optima[start])) - 1

    def __repr__(self) -> str:
        return f"Benchmark({self.name}: {self.plant.n} states, {self.plant.m} inputs, optimum {self.optimum:.7g})"


def within(*sizes: float) -> list[tuple[float, float]]:
    return [(-size, size) for size in sizes]
