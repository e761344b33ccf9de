"""The terms on offer to a fit, and what is known of them whichever rate they are to explain."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.regression import TINY, Fit, Judge, Products
from adpkit._threads import is_worth_sharing, shared_out

RIDGES = np.geomspace(1e-11, 1e2, 53)
KEPT = 4  # Of recent tables and fits.
_PARTS = 4  # Of a large product, for as many cores.

_Value = TypeVar("_Value")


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
            own, work = self.table[:, fresh].T, len(fresh) * self.table.size / _PARTS
            parts = np.array_split(self.table, _PARTS if is_worth_sharing(work) else 1, axis=1)
            self._gram.update(zip(fresh, np.hstack([*shared_out(own.__matmul__, parts, work)]), strict=True))
        return np.array([self._gram[column] for column in columns]).reshape(len(columns), len(self.powers))

    def weigh(self, families: Sequence[dict[int, float]], plain: Fit) -> None:
        """Fill in the ``priors`` of these families, beside the columns of a ``plain`` fit."""

        def priors(family: dict[int, float]) -> Priors:
            return Priors(plain, self.table[:, [*family]], np.array([*family.values()]))

        fresh = sorted((family for family in families if tuple(family) not in self.priors), key=len, reverse=True)
        work = len(self.table) * max(map(len, fresh), default=0) ** 2
        self.priors.update(zip(map(tuple, fresh), shared_out(priors, fresh, work), strict=True))

    def part(self, columns: list[int], keep: bool) -> Products:
        """Whole families are fitted to one rate after another, so the last few are worth keeping."""

        def gathered() -> Products:
            return Products(self.table[:, columns], self.products(columns)[:, columns])

        return recalled(self._large, tuple(columns), gathered) if keep else gathered()


def recalled(recent: dict[Hashable, _Value], key: Hashable, compute: Callable[[], _Value]) -> _Value:
    """What ``compute`` gives, unless it is among the last few."""
    recent[key] = value = recent.pop(key) if key in recent else compute()
    if len(recent) > KEPT:
        del recent[next(iter(recent))]
    return value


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
