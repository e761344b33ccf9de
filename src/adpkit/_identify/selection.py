"""Choosing the terms of one state's equation."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.regression import TINY, Fit, Judge, Products

AFFINE_PRICE = 5.0
MOST_ADDED = 16
MOST_MOVES = 30
DECISIVE = 100.0  # A family that leads by this much is not challenged further.
LOOKAHEAD = 3  # Terms that pay only together are found by adding this many at a loss.
HOPELESS = 30.0  # A loss that later terms are not expected to make up.
LARGEST_TERM = 3.0  # A term far larger than the rate only cancels another, and runs wild outside the log.
RIDGES = np.geomspace(1e-11, 1e2, 53)
PLAUSIBLE = 4.0  # Evidence within this of the best: two deviations.
KEPT = 4  # Of recent tables and fits.

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Choice:
    columns: list[int]
    ridge: Array | None = None


class Offer:
    """A whitened table of the terms on offer, with what is known of it for any rate."""

    def __init__(self, table: Array) -> None:
        self.table, self.powers = table, np.einsum("ij,ij->j", table, table)
        self.priors: dict[tuple[int, ...], Priors] = {}
        self._gram: dict[int, Array] = {}
        self._large: dict[Hashable, Products] = {}

    def products(self, columns: list[int]) -> Array:
        """Those rows of the Gram matrix, each worked out once."""
        fresh = [column for column in columns if column not in self._gram]
        if fresh:
            self._gram.update(zip(fresh, self.table[:, fresh].T @ self.table, strict=True))
        return np.array([self._gram[column] for column in columns]).reshape(len(columns), len(self.powers))

    def part(self, columns: list[int], keep: bool) -> Products:
        """Whole families are fitted to one rate after another, so the last few are worth keeping."""

        def gathered() -> Products:
            return Products(self.table[:, columns], self.products(columns)[:, columns])

        return _kept(self._large, tuple(columns), gathered) if keep else gathered()


def _kept(recent: dict[Hashable, _Value], key: Hashable, compute: Callable[[], _Value]) -> _Value:
    recent[key] = value = recent.pop(key) if key in recent else compute()
    if len(recent) > KEPT:
        del recent[next(iter(recent))]
    return value


@dataclass(frozen=True)
class Selector:
    """Finds the columns of an ``offer`` whose evidence most exceeds their ``prices``.

    The search starts from the first ``base`` columns, and never drops those in ``keep``.
    """

    offer: Offer
    rate: Array
    prices: Array
    judge: Judge
    base: int
    keep: Sequence[int] = ()

    def choose(self, hints: Sequence[list[int]], families: Sequence[dict[int, float]]) -> Choice:
        """The best of a few terms picked one by one, and of whole ``families`` shrunk together.

        Each of ``hints`` is a set of columns from which to search as well.
        A family maps columns to the sizes expected of their coefficients, relative to each other.
        """
        base = list(range(self.base))
        grown, dense = self._grown(base), self._best_family(families)
        if dense and dense[1] > self._merit(grown) + DECISIVE and len(grown) > self.base + MOST_ADDED // 2:
            return dense[0]
        starts = [
            grown,
            *(base + [c for c in hint if c >= self.base] for hint in hints if len(hint) < len(base) + MOST_ADDED),
        ]
        if families and len(families[-1]) <= 2 * MOST_ADDED and len(self.rate) > 3 * (self.base + len(families[-1])):
            starts.append(self._pruned(Choice(base + list(families[-1])), families[-1]).columns)
        sparse = max((self._improved(list(start)) for start in dict.fromkeys(map(tuple, starts))), key=self._merit)
        if set(sparse) != set(grown) and (regrown := self._grown(sparse)) != sparse:
            sparse = self._improved(regrown)
        sparse = self._confirmed(sparse)
        return dense[0] if dense and dense[1] > self._merit(sparse) else Choice(sparse)

    def avoiding(self, choice: Choice, columns: list[int], price: float) -> Choice:
        """The best choice without ``columns``, unless the evidence for ``choice`` is higher by ``price``."""
        prices = self.prices.copy()
        prices[columns] = np.inf
        other = replace(self, prices=prices).choose([[k for k in choice.columns if k not in columns]], ())
        return other if self._merit(choice.columns) - self._merit(other.columns) < price else choice

    def _best_family(self, families: Sequence[dict[int, float]]) -> tuple[Choice, float] | None:
        choice, merit = max(map(self._shrunk, families), key=lambda pair: pair[1], default=(Choice([]), 0.0))
        if merit <= 0:
            return None
        pruned = self._pruned(choice, range(self.base))
        fit, affine = self.fit(pruned), sum(column < self.base for column in pruned.columns)
        merit += float(self.judge.gain(self.fit(choice).loss, fit.loss)) - AFFINE_PRICE * affine
        return (pruned, merit) if fit.held_out_loss < self._plain.held_out_loss else None

    def fit(self, choice: Choice) -> Fit:
        """The search often comes back to one of its last few choices, so their fits are kept."""
        if choice.ridge is None and choice.columns == list(range(self.base)):
            return self._plain
        key = tuple(choice.columns), None if choice.ridge is None else choice.ridge.tobytes()
        return _kept(self._fits, key, lambda: self._fitted(choice.columns, choice.ridge))

    def _fitted(self, columns: list[int], ridge: Array | None = None) -> Fit:
        return Fit.of(self.offer.part(columns, keep=ridge is not None), self.rate, ridge)

    @cached_property
    def _fits(self) -> dict[Hashable, Fit]:
        return {}

    @cached_property
    def _plain(self) -> Fit:
        return self._fitted(list(range(self.base)))

    @cached_property
    def _moments(self) -> Array:
        return self.rate @ self.offer.table

    @cached_property
    def _largest(self) -> Array:
        """The largest coefficient that each column may take."""
        shadows = self._plain.normal.shadows(self.offer.products(list(range(self.base))))
        curved = np.maximum(self.offer.powers - np.sum(shadows**2, axis=0), 0)
        return LARGEST_TERM * np.linalg.norm(self.rate) / (np.sqrt(curved) + TINY)

    def _merit(self, columns: list[int]) -> float:
        loss = self.fit(Choice(columns)).loss
        return float(self.judge.gain(self._plain.loss, loss, len(columns)) - self.prices[columns].sum())

    def _moves(self, columns: list[int], drops: bool = True) -> Array:
        """The worth of dropping the k-th of ``columns`` and adding column j. Each axis ends with "none"."""
        fit = self.fit(Choice(columns))
        # Dropping a column frees the one direction in which it differs from the others.
        freed, products = fit.normal.inverse_root, self.offer.products(columns)
        shadows, explained = freed.T @ products, freed.T @ self._moments[columns]
        freed = np.vstack([freed / np.linalg.norm(freed, axis=1, keepdims=True), np.zeros(len(columns))])
        rows = slice(None) if drops else slice(-1, None)
        along, lost = freed[rows] @ shadows, (freed[rows] @ explained)[:, None]
        sizes = np.maximum(self.offer.powers - np.sum(shadows**2, axis=0) + along**2, TINY)
        pulls = self._moments - fit.coefficients @ products + along * lost
        loss = fit.loss
        after = loss + lost**2 - np.hstack([pulls**2 / sizes, 0 * lost])
        worth = self.judge.gain(loss, after, len(columns)) + np.append(self.prices[columns], 0)[rows, None]
        worth -= np.append(self.prices, 0)
        worth[:, :-1][(sizes <= 1e-11 * self.offer.powers) | (np.abs(pulls) > self._largest * sizes)] = -np.inf
        worth[:, columns] = -np.inf
        worth[[k for k, column in enumerate(columns) if drops and column in self.keep]] = -np.inf
        if len(columns) >= max(self.base, min(len(self.rate) / 3, self.base + MOST_ADDED)):
            worth[-1, :-1] = -np.inf
        return worth

    def _grown(self, columns: list[int]) -> list[int]:
        """Add the best column, again and again; return the best set on the way."""
        best, balance, losses = columns, 0.0, 0
        while losses < LOOKAHEAD:
            worth = self._moves(columns, drops=False)[0, :-1]
            if worth.max() == -np.inf or balance + worth.max() < -HOPELESS:
                break
            columns, balance, losses = [*columns, int(worth.argmax())], balance + worth.max(), losses + 1
            if balance > 0:
                best, balance, losses = columns, 0.0, 0
        return best

    def _improved(self, columns: list[int]) -> list[int]:
        """Add, drop or swap one column at a time for as long as that pays."""
        for _ in range(MOST_MOVES):
            worth = self._moves(columns)
            drop, add = np.unravel_index(worth.argmax(), worth.shape)
            if worth[drop, add] < 1e-6:
                break
            columns = columns[:drop] + columns[drop + 1 :] + [int(add)] * int(add < len(self.prices))
        return sorted(columns)

    def _confirmed(self, columns: list[int]) -> list[int]:
        """Without the marginal nonlinear terms that make the held-out stretches worse."""
        for column in [column for column in reversed(columns) if column >= self.base]:
            others = [other for other in columns if other != column]
            if self._merit(columns) - self._merit(others) > 2 * self.prices[column]:
                continue
            others = sorted({*others, *range(self.base)})
            if self.fit(Choice(others)).held_out_loss < self.fit(Choice([*others, column])).held_out_loss:
                columns = self._pruned(Choice(others), range(self.base)).columns
        return columns

    def _pruned(self, choice: Choice, optional: Iterable[int]) -> Choice:
        """Drop the least useful of the ``optional`` columns for as long as it does not pay its price."""
        optional = set(optional) - set(self.keep)
        while places := [place for place, column in enumerate(choice.columns) if column in optional]:
            fit = self.fit(choice)
            without = fit.loss + fit.coefficients[places] ** 2 / fit.normal.variances(places)
            worth = -self.judge.gain(fit.loss, without) - self.prices[choice.columns][places]
            if worth.min() > 0:
                break
            idle = places[worth.argmin()]
            choice = Choice(choice.columns[:idle] + choice.columns[idle + 1 :], np.delete(fit.ridge, idle))
        return choice

    def _shrunk(self, family: dict[int, float]) -> tuple[Choice, float]:
        """The base and the family under the tightest plausible prior, with the evidence for the family."""
        if (columns := tuple(family)) not in self.offer.priors:
            self.offer.priors[columns] = Priors(self._plain, self.offer.table[:, columns], np.array([*family.values()]))
        priors = self.offer.priors[columns]
        ridges, merits = priors.ridges, priors.merits(self._plain, self.judge)
        tightest = np.flatnonzero(merits >= merits.max() - PLAUSIBLE)[-1]
        choice = Choice([*range(self.base), *family], np.r_[np.zeros(self.base), ridges[tightest]])
        return choice, float(merits.max()) - AFFINE_PRICE


class Priors:
    """Ever tighter priors for more columns beside those of ``plain``, whose coefficients compare as ``sizes``."""

    def __init__(self, plain: Fit, table: Array, sizes: Array) -> None:
        self._rest = rest = table * sizes
        gram, shadows = rest.T @ rest, plain.normal.shadows(plain.table.T @ rest)
        powers, self._directions = np.linalg.eigh(gram - shadows.T @ shadows)
        self._powers, self._ridges = np.maximum(powers, 0), RIDGES[:, None] * (gram.diagonal().mean() + TINY)
        self.ridges = self._ridges / sizes**2

    def merits(self, plain: Fit, judge: Judge) -> Array:
        """The evidence for each prior, from a fit of any rate to the same plain table."""
        pulls = plain.residual @ self._rest @ self._directions
        losses = plain.loss - np.sum(pulls**2 / (self._powers + self._ridges), axis=1)
        return judge.gain(plain.loss, losses) - np.log1p(self._powers / self._ridges).sum(axis=1)
