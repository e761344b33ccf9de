"""Value iteration that turns into policy iteration, so that no stabilising first policy is needed."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adpkit._arrays import Array
from adpkit._design.off_policy.equations import ALL, Equations, Rows
from adpkit._design.off_policy.terms import Bases
from adpkit._errors import LearningError, Reason
from adpkit._threads import is_worth_sharing, shared_out

_FOLDS, _STRETCHES = 6, 24
_EASING, _TIGHTENING = 3.0, 5.0  # The pull falls by the first after a good step, and rises by the second after a bad.
_NEGLIGIBLE_PULL = 0.02  # Beside the rate at which the value is spent.
_NEGATIVE_SHARE = 0.1  # Of the value's mean: how far below zero an error of the fit may take it.
_MOST_REJECTIONS = 5
_COARSEST_STOP = 0.01
_ROUNDING = 1e-13


class Stop(NamedTuple):
    """The relative change of the policy at which iteration ends, and the most steps."""

    tolerance: float = 5e-3  # A further step would change the cost by less than its square.
    steps: int = 60


@dataclass(frozen=True, eq=False)
class Solution:
    bases: Bases
    weights: Array

    @classmethod
    def of(cls, bases: Bases, critic: Array, actor: Array) -> "Solution":
        return cls(bases, np.r_[critic, actor.T.ravel()])

    def value(self, e: Array, xd: Array) -> Array:
        return self.bases.critic.function(e, xd) @ self.bases.split(self.weights)[0]

    def slope(self, e: Array, xd: Array) -> Array:
        return self.bases.actor.function(e, xd) @ self.bases.split(self.weights)[1]

    @cached_property
    def prior(self) -> Array:
        critic, actor = self.bases.split(self.weights)
        # Where g vanishes at the target, the slope has no linear part to go by.
        usual = self.bases.task.problem.typical_cost * self.bases.task.R.diagonal()
        return np.r_[self.bases.critic.prior(critic), self.bases.actor.prior(actor, usual).T.ravel()]

    def moved(self, gram: Array, moment: Array, scatter: float) -> "Solution":
        """After the step that solves ``gram @ step + moment = 0``, for residuals whose variance is ``scatter``."""
        ridge = scatter * self.prior
        return Solution(self.bases, self.weights - solve_scaled(gram, ridge, moment + ridge * self.weights))


def solve_scaled(gram: Array, ridge: Array, right: Array) -> Array:
    """``(gram + diag(ridge))^-1`` times each row of ``right``, in any units. What is undetermined stays zero."""
    size = np.sqrt(np.abs(gram.diagonal()) + ridge)
    size[size == 0] = 1
    matrix = gram / size
    matrix /= size[:, None]
    matrix.flat[:: len(matrix) + 1] += ridge / size**2 + _ROUNDING
    return np.linalg.solve(matrix, (right / size).T).T / size


class Step:
    """The equations of one policy, by default that of ``now``, solved by instrumental variables.

    ``pull`` is the rate at which the next value is drawn back to the present one.
    """

    def __init__(self, equations: Equations, now: Solution, policy: list[Array] | None = None, pull: float = 0) -> None:
        self.equations, self.now = equations, now
        self._inputs, cost = equations.under(policy or equations.greedy(now.weights))
        critic, actor = np.split(now.weights, [len(now.bases.critic)])
        self.residual, self.cost = equations.rate @ critic + equations.actor_sum(self._inputs, actor) + cost, rms(cost)
        self._rate, self._instrument = (r - pull * equations.level for r in (equations.rate, equations.explained_rate))
        self._work = len(cost) * len(now.weights) ** 2 / _FOLDS
        # Large sums are taken by folds, on every core; they are needed for the last step in any case.
        # Then the actor's columns are made a fold at a time too, and never held whole.
        self._actor = None if is_worth_sharing(self._work) else equations.actor_times(self._inputs)
        parts = self._parts if self._actor is None else [self._sums(ALL)]
        self.gram, self.moment = (reduce(np.add, part) for part in zip(*parts, strict=True))
        self.scatter = rms(self.residual) ** 2

    @cached_property
    def _folds(self) -> list[NDArray[np.intp]]:
        folds = folds_of(len(self.residual))
        return [np.flatnonzero(folds == fold) for fold in np.unique(folds)]

    @cached_property
    def _parts(self) -> list[tuple[Array, Array]]:
        return list(shared_out(self._sums, self._folds, self._work))

    @cached_property
    def next(self) -> Solution:
        return self.now.moved(self.gram, self.moment, self.scatter)

    def validate(self) -> tuple[Array, Array]:
        """Each row's residual when its fold is left out, and rows of weights the size of the answer's error."""
        now, held_out = self.now, self.residual.copy()

        def change(part: tuple[Array, Array]) -> Array:
            return now.moved(self.gram - part[0], self.moment - part[1], self.scatter).weights - now.weights

        changes = np.array([*shared_out(change, self._parts, len(self.gram) ** 3)])
        for out, own in zip(self._folds, changes, strict=True):
            critic, actor = np.split(own, [len(now.bases.critic)])
            held_out[out] += self._rate[out] @ critic + self.equations.actor_sum(self._inputs, actor)[out]
        jackknife = np.sqrt(len(changes) - 1) * (changes - np.mean(changes, axis=0))
        # The folds agree wherever the prior has decided, so its own doubt is added.
        ridge, rng = self.scatter * self.now.prior, np.random.default_rng(self.now.bases.task.seed)
        draws = np.sqrt(self.scatter * ridge) * rng.normal(size=jackknife.shape)
        return held_out, jackknife + solve_scaled(self.gram, ridge, draws)

    def _sums(self, rows: Rows) -> tuple[Array, Array]:
        """The instruments times the columns and the residual. The actor's columns are their own instruments."""
        actor = self.equations.actor_times(self._inputs, rows) if self._actor is None else self._actor[rows]
        rate, instrument = self._rate[rows], self._instrument[rows].T
        gram, own = np.empty((len(self.now.weights),) * 2), len(instrument)
        gram[:own, :own], gram[:own, own:] = instrument @ rate, instrument @ actor
        gram[own:, :own], gram[own:, own:] = actor.T @ rate, actor.T @ actor
        return gram, np.r_[instrument @ self.residual[rows], actor.T @ self.residual[rows]]


def folds_of(rows: int) -> NDArray[np.int_]:
    """Each fold is a few long stretches, because neighbouring windows share their noise."""
    return np.arange(rows) * min(_STRETCHES, rows) // rows % _FOLDS


def converge(equations: Equations, start: Solution, policy: list[Array], pull: float, stop: Stop) -> Step:
    """Implicit steps of the HJB equation back in time, each of length ``1 / pull``; the last has no pull.

    A step that is too long for an unstable policy gives a negative value, and is taken again, shorter.
    """
    now, rejections = start, 0
    for _ in range(stop.steps):
        step = Step(equations, now, policy, pull)
        own_rate, values = step.cost / rms(equations.values(now.weights)), equations.values(step.next.weights)
        if values.min() > -_NEGATIVE_SHARE * values.mean():
            now, before, policy = step.next, policy, equations.greedy(step.next.weights)
            # A change below the fit's own error is not worth another step.
            enough = max(stop.tolerance, min(rms(step.residual) / step.cost, _COARSEST_STOP))
            if not pull and _distance(equations, policy, before) < enough:
                return step
            pull = pull / _EASING if pull > _NEGLIGIBLE_PULL * own_rate else 0.0
        elif (rejections := rejections + 1) <= _MOST_REJECTIONS:
            pull = max(_TIGHTENING * pull, own_rate)
        else:
            raise LearningError(
                Reason.CRITIC_NOT_POSITIVE,
                "The fitted value is negative on part of the log, though no cost is. The plant may not be "
                "stabilisable; if it is, record a richer log with less noise, or give other bases.",
            )
    raise LearningError(
        Reason.NO_CONVERGENCE,
        f"The policy had not settled after {stop.steps} iterations. Record a richer log, or give other bases.",
    )


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _distance(equations: Equations, policy: list[Array], other: list[Array]) -> float:
    """The RMS difference of two policies in the norm of ``R``, beside the running cost."""
    triples = zip(equations.pieces, policy, other, strict=True)
    apart = sum(np.einsum("ki,kij,kj->", a - b, piece.R, a - b) for piece, a, b in triples)
    return float(np.sqrt(apart / np.concatenate(equations.costs(policy)).sum()))
