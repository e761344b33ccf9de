"""Choosing the terms of one state's equation."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.offer import Offer, recalled
from adpkit._identify.regression import TINY, Fit, Judge

AFFINE_PRICE = 5.0
MOST_ADDED = 16
MOST_MOVES = 30
DECISIVE = 100.0  # A family that leads by this much is not challenged further.
LOOKAHEAD = 3  # Terms that pay only together are found by adding this many at a loss.
HOPELESS = 30.0  # A loss that later terms are not expected to make up.
LARGEST_TERM = 3.0  # A term far larger than the rate only cancels another, and runs wild outside the log.
PLAUSIBLE = 4.0  # Evidence within this of the best: two deviations.


@dataclass(frozen=True)
class Choice:
    columns: list[int]
    ridge: Array | None = None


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
        lead = dense[1] - self._merit(grown) if dense else 0.0
        # Only the choice of a large family is so long.
        has_won_before = any(len(hint) > len(base) + 2 * MOST_ADDED for hint in hints)
        is_decisive = lead > DECISIVE and len(grown) > self.base + MOST_ADDED // 2
        if dense and (is_decisive or (has_won_before and lead > HOPELESS)):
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
        self.offer.weigh(families, self._plain)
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
        return recalled(self._fits, key, lambda: self._fitted(choice.columns, choice.ridge))

    def _fitted(self, columns: list[int], ridge: Array | None = None) -> Fit:
        return Fit.of(self.offer.part(columns, keep=ridge is not None), self.rate, ridge)

    @cached_property
    def _fits(self) -> dict[Hashable, Fit]:
        return {}

    @cached_property
    def _plain(self) -> Fit:
        return self._fitted(list(range(self.base)))

    @cached_property
    def moments(self) -> Array:
        return self.rate @ self.offer.table

    @cached_property
    def largest(self) -> Array:
        """The largest coefficient that each column may take."""
        shadows = self._plain.normal.shadows(self.offer.products(list(range(self.base))))
        curved = np.maximum(self.offer.powers - np.sum(shadows**2, axis=0), 0)
        return LARGEST_TERM * np.linalg.norm(self.rate) / (np.sqrt(curved) + TINY)

    def _merit(self, columns: list[int]) -> float:
        loss = self.fit(Choice(columns)).loss
        return float(self.judge.gain(self._plain.loss, loss, len(columns)) - self.prices[columns].sum())

    def _grown(self, columns: list[int]) -> list[int]:
        """Add the best column, again and again; return the best set on the way."""
        best, balance, losses = columns, 0.0, 0
        while losses < LOOKAHEAD:
            worth = _Moves(self, columns).adds()
            if worth.max() == -np.inf or balance + worth.max() < -HOPELESS:
                break
            columns, balance, losses = [*columns, int(worth.argmax())], balance + worth.max(), losses + 1
            if balance > 0:
                best, balance, losses = columns, 0.0, 0
        return best

    def _improved(self, columns: list[int]) -> list[int]:
        """Add, drop or swap one column at a time for as long as that pays."""
        for _ in range(MOST_MOVES):
            if (better := _Moves(self, columns).best()) is None:
                break
            columns = better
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
        priors = self.offer.priors[tuple(family)]
        ridges, merits = priors.ridges, priors.merits(self._plain, self.judge)
        tightest = np.flatnonzero(merits >= merits.max() - PLAUSIBLE)[-1]
        choice = Choice([*range(self.base), *family], np.r_[np.zeros(self.base), ridges[tightest]])
        return choice, float(merits.max()) - AFFINE_PRICE


class _Moves:
    """The worth of each small change to a choice of ``columns``, from its one fit."""

    def __init__(self, selector: Selector, columns: list[int]) -> None:
        self.selector, self.columns, self.fit = selector, columns, selector.fit(Choice(columns))
        products, self.loss = selector.offer.products(columns), self.fit.loss
        self.shadows = self.fit.normal.inverse_root.T @ products
        # Of each column on offer: the power of what the chosen ones leave of it, and its product with the residual.
        self.sizes = selector.offer.powers - np.einsum("ij,ij->j", self.shadows, self.shadows)
        self.pulls = selector.moments - self.fit.coefficients @ products
        self.prices = selector.prices.copy()
        self.prices[columns] = np.inf
        self.gains = self._gain(self.loss - self.pulls**2 / np.maximum(self.sizes, TINY)) - self.prices

    def adds(self) -> Array:
        selector = self.selector
        is_full = len(self.columns) >= max(selector.base, min(len(selector.rate) / 3, selector.base + MOST_ADDED))
        return np.where(self._is_wild(self.sizes, self.pulls, slice(None)) | is_full, -np.inf, self.gains)

    def best(self) -> list[int] | None:
        """The columns after the best addition, drop or swap, if any pays."""
        selector, columns, roots = self.selector, self.columns, self.fit.normal.inverse_root
        # Dropping a column frees the one direction in which it differs from the others.
        freed = roots / np.linalg.norm(roots, axis=1, keepdims=True)
        lost = freed @ (roots.T @ selector.moments[columns])
        refunds = np.where([column in selector.keep for column in columns], -np.inf, selector.prices[columns])
        adds, drops = self.adds(), self._gain(self.loss + lost**2) + refunds
        # A swap fits no better than its addition alone, so few columns can beat the best simple move.
        to_beat = max(adds.max(), drops.max(initial=0.0))
        rivals = np.flatnonzero(self.gains + refunds.max(initial=-np.inf) >= to_beat)
        along = freed @ self.shadows[:, rivals]
        sizes, pulls = self.sizes[rivals] + along**2, self.pulls[rivals] + along * lost[:, None]
        after = self.loss + lost[:, None] ** 2 - pulls**2 / np.maximum(sizes, TINY)
        worth = np.full((len(columns) + 1, len(rivals) + 1), -np.inf)  # Each axis ends with "none".
        worth[:-1, :-1] = self._gain(after) + refunds[:, None] - self.prices[rivals]
        worth[:-1, :-1][self._is_wild(sizes, pulls, rivals)] = -np.inf
        worth[:-1, -1], worth[-1, -1] = drops, adds.max()
        drop, add = np.unravel_index(worth.argmax(), worth.shape)
        if worth[drop, add] < 1e-6:
            return None
        added = [adds.argmax()] if drop == len(columns) else rivals[add : add + 1]
        return [*columns[:drop], *columns[drop + 1 :], *map(int, added)]

    def _gain(self, after: Array) -> Array:
        return self.selector.judge.gain(self.loss, after, len(self.columns))

    def _is_wild(self, sizes: Array, pulls: Array, added: Array | slice) -> Array:
        """Whether each column would add nothing new, or take too large a coefficient."""
        powers, largest = self.selector.offer.powers[added], self.selector.largest[added]
        return (np.maximum(sizes, TINY) <= 1e-11 * powers) | (np.abs(pulls) > largest * np.maximum(sizes, TINY))
