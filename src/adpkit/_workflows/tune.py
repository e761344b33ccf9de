"""The published law's gains, searched by simulation."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from adpkit._arrays import Array, as_names, as_points, as_positive
from adpkit._control.simulate import simulate
from adpkit._errors import InputError, LearningError, Reason
from adpkit._model import sampling
from adpkit._model.plant import Plant, check_plant
from adpkit._model.problem import Problem
from adpkit._online.gains import RATES, ActorCritic
from adpkit._online.learner import OnlineLearner
from adpkit._progress import progress
from adpkit._workflows.workers import pool, spread

if TYPE_CHECKING:
    import pandas as pd

# The first weights are left alone: a search would fill them with the simulated plant's answer.
GAINS = ("eta_c1", "eta_c2", "eta_a1", "eta_a2", "beta", "nu", "gamma0", "k", "k_theta", "gamma_theta")
_POPULATION = 16
_LONGER = 3  # The gains that are returned must survive a run this many times as long.


@dataclass(frozen=True, repr=False, eq=False)
class Tuning:
    """What `tune` found.

    Attributes
    ----------
    law : ActorCritic
        The best gains.
    cost, initial_cost : float
        The mean simulated cost with them, and with the gains that the search started from.
    table : pandas.DataFrame
        A row for each simulation: the factor on each gain, and the ``cost``, which is infinite for a failed run.
    """

    law: ActorCritic
    cost: float
    initial_cost: float
    table: "pd.DataFrame"

    def __repr__(self) -> str:
        return f"Tuning(cost {self.cost:.5g}, from {self.initial_cost:.5g}, with {self.law})"


def tune(
    plant: Plant,
    problem: Problem,
    x0: Any,
    duration: float,
    *,
    law: ActorCritic | None = None,
    gains: Sequence[str] = GAINS,
    span: float = 30.0,
    evaluations: int = 192,
    noise: Any = 0.0,
    seed: int = 0,
    executor: Executor | None = None,
    workers: int | None = None,
    **settings: Any,
) -> Tuning:
    """The gains with which the published law learns at least cost, by differential evolution.

    Parameters
    ----------
    plant : Plant
        A model to simulate. The learner is told no more of it than ``g``.
    problem : Problem
    x0 : array, shape (n,) or (starts, n)
    duration : float
        The length of each run.
    law : ActorCritic, optional
        The gains to start from. By default the published ones.
    gains : list of str
        Those to search. A matrix is scaled as a whole, and a gain of zero stays zero.
    span : float
        Each may be multiplied or divided by up to this factor.
    evaluations : int
        How many sets of gains to try, in generations of 16.
    noise : float or array, shape (n,)
        The standard deviation of the sensor noise, which is the same for every set.
    seed : int
        Fixes the search and the noise.
    executor, workers
        As for `sweep`.
    **settings
        Further arguments of `OnlineLearner`, such as ``dt`` and the bases.

    Raises
    ------
    LearningError
        If the learner fails with every set of gains.

    Examples
    --------
    >>> from adpkit import benchmarks
    >>> case, settings = benchmarks.linear_tracking(), benchmarks.published_law("linear_tracking")
    >>> found = tune(case.plant, case.problem, case.x0, 1, evaluations=16, workers=1, **settings)
    >>> found.cost < found.initial_cost
    True
    """
    import pandas as pd

    check_plant(plant)
    gains = as_names(gains, "gains", "")
    _check_search(law, gains, span, evaluations)
    sampling.check_seed(seed)
    settings = {"g": plant.g, "states": plant.states, "inputs": plant.inputs, "seed": seed, **settings}
    starts = as_points(x0, "x0", plant.n).reshape(-1, plant.n)
    trial = _Trial(plant, problem, starts, duration, law or ActorCritic(), gains, noise, seed, settings)
    initial_cost = trial(np.ones(len(gains)))  # Bad input is met here, where SciPy cannot reword the error.
    generations = evaluations // _POPULATION
    with pool(executor, workers, _POPULATION) as running, progress("Tuning", generations * _POPULATION) as tick:
        tried, costs = _search(lambda rows: spread(trial, rows, running, tick), len(gains), span, generations, seed)
    table = pd.DataFrame(tried, columns=list(gains)).assign(cost=costs)
    longer = replace(trial, duration=_LONGER * duration)
    for best in np.argsort(costs, kind="stable")[: np.isfinite(costs).sum()]:
        if np.isfinite(longer(tried[best])):
            return Tuning(trial.scaled(tried[best]), float(costs[best]), initial_cost, table)
    raise LearningError(
        Reason.DOES_NOT_SETTLE,
        f"The learner diverged or dropped updates with all {len(costs)} sets of gains. Give first weights that "
        "stabilise the plant (critic0, actor0), a wider span or a shorter dt; or use the default law, with no gains.",
        {"table": table},
    )


@dataclass(frozen=True)
class _Trial:
    """The mean cost of learning, as a function of the factors on the gains."""

    plant: Plant
    problem: Problem
    starts: Array
    duration: float
    law: ActorCritic
    gains: tuple[str, ...]
    noise: Any
    seed: int
    settings: dict[str, Any]

    def scaled(self, factors: Array) -> ActorCritic:
        pairs = zip(self.gains, factors, strict=True)
        return replace(self.law, **{name: np.multiply(getattr(self.law, name), factor) for name, factor in pairs})

    def __call__(self, factors: Array) -> float:
        total = 0.0
        for k, x0 in enumerate(self.starts):
            learner = OnlineLearner(self.problem, law=self.scaled(factors), **self.settings)
            run = simulate(self.plant, learner, x0, self.duration, noise=self.noise, seed=self.seed + k, every=1000)
            if learner.failures or run.diverged:
                return np.inf
            total += float(run.cost)
        return total / len(self.starts)


def _search(
    evaluate: Callable[[list[Array]], list[float]], size: int, span: float, generations: int, seed: int
) -> tuple[Array, Array]:
    """Every row of factors that was tried, the first being all ones, and their costs."""
    from scipy.optimize import differential_evolution

    tried: list[Array] = []
    costs: list[float] = []

    def generation(exponents: Array) -> Array:
        tried.extend(rows := list(span**exponents.T))
        costs.extend(evaluate(rows))
        return np.array(costs[-len(rows) :])

    box = np.tile([-1.0, 1.0], (size, 1))
    first = np.vstack([np.zeros(size), sampling.inside(box, _POPULATION, seed)[1:]])
    whole_generations: dict[str, Any] = {"vectorized": True, "updating": "deferred", "tol": 0, "polish": False}
    differential_evolution(generation, box, init=first, maxiter=generations - 1, rng=seed, **whole_generations)
    return np.array(tried), np.array(costs)


def _check_search(law: Any, gains: Sequence[str], span: float, evaluations: int) -> None:
    known = dict.fromkeys((*GAINS, *RATES, "critic0", "actor0"))
    if not isinstance(law, ActorCritic | None):
        raise InputError(f"law must be an ActorCritic(...) to start from, not {type(law).__name__}.")
    if not set(gains) <= set(known):
        raise InputError(f"gains must be a list of names from {list(known)}, not {gains!r}.")
    if as_positive(span, "span") <= 1:
        raise InputError(f"span is a factor, so it must be above 1, not {span}.")
    if not isinstance(evaluations, int | np.integer) or evaluations < _POPULATION:
        raise InputError(f"evaluations must be a whole number of at least {_POPULATION}, not {evaluations!r}.")
