"""Choosing the terms of one state's equation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.regression import RESOLUTION, TINY, Fit, evidence, independent_errors

MOST_ADDED = 16
AFFINE_PRICE = 5.0
RIDGES = np.geomspace(1e-9, 1e2, 34)


@dataclass(frozen=True)
class Choice:
    columns: list[int]
    ridge: Array


@dataclass(frozen=True)
class Selector:
    """Scores sets of columns of a whitened ``table`` by their evidence. The lower, the better."""

    table: Array
    rate: Array
    prices: Array
    noise_loss: float  # What the sensors' noise alone would leave unexplained.

    def choose(self, base: list[int], keep: list[int], families: Sequence[dict[int, float]]) -> Choice:
        """The best of a few terms picked one by one, and of whole ``families`` shrunk together.

        A family maps columns to the sizes expected of their coefficients, relative to each other.
        ``base`` is where the search starts; ``keep``, a part of it, is never dropped.
        """
        sparse = base
        for _ in range(3):
            sparse, before = self._pruned(self._grown([*base, *(c for c in sparse if c not in base)]), base), sparse
            if set(sparse) == set(before):
                break
        columns = self._pruned(sparse, keep)
        best = Choice(columns, np.zeros(len(columns)))
        reference = self._fit(sparse)
        lowest = self._price([c for c in sparse if c not in base], reference.loss)
        for family in families:
            choice, volume = self._shrunk(base, family)
            fit = self._fit(choice.columns, choice.ridge)
            score = volume - self.gain(reference.loss, fit.loss)
            if score < lowest and fit.held_out_loss < self._fit(base).held_out_loss:
                lowest, best = score, self._without_idle(choice, [c for c in base if c not in keep])
        return best

    def gain(self, before: float, after: float | Array, resolution: float = RESOLUTION) -> Array:
        return evidence(before, after, self.rate, self.noise_loss, resolution)

    def _count(self, loss: float | Array) -> Array:
        return independent_errors(len(self.rate), loss, self.noise_loss)

    def _price(self, columns: list[int], loss: float) -> float:
        return float(np.sum(self.prices[columns] + np.log(self._count(loss))))

    def _fit(self, columns: list[int], ridge: Array | None = None) -> Fit:
        return Fit.of(self.table[:, columns], self.rate, ridge)

    def _grown(self, columns: list[int]) -> list[int]:
        """Add the best term, again and again; return the best set on the way that held-out data confirm."""
        axes = np.linalg.qr(self.table[:, columns])[0]
        rest = self.table - axes @ (axes.T @ self.table)
        residual = self.rate - axes @ (axes.T @ self.rate)
        whole = np.einsum("ij,ij->j", self.table, self.table)
        best, held_out, balance, failures = columns, self._fit(columns).held_out_loss, 0.0, 0
        while len(columns) < min(len(self.rate) / 3, np.sum(self.prices == -np.inf) + MOST_ADDED) and failures < 3:
            sizes, loss = np.einsum("ij,ij->j", rest, rest), residual @ residual
            after = loss - (residual @ rest) ** 2 / (sizes + TINY)
            worth = self.gain(loss, after) * (1 - len(columns) / len(self.rate))
            worth -= self.prices + np.log(self._count(after))
            worth[(sizes <= 1e-11 * whole) | ~np.isfinite(worth)] = -np.inf
            pick = int(worth.argmax())
            if worth[pick] == -np.inf:
                break
            axis = rest[:, pick] / np.sqrt(sizes[pick])
            rest -= np.outer(axis, axis @ rest)
            residual = residual - axis * (axis @ residual)
            columns, balance, failures = [*columns, pick], balance + worth[pick], failures + 1
            if balance > 0 and (tested := self._fit(columns).held_out_loss) < held_out:
                best, held_out, balance, failures = columns, tested, 0.0, 0
        return best

    def _pruned(self, columns: list[int], keep: list[int]) -> list[int]:
        return self._without_idle(
            Choice(columns, np.zeros(len(columns))), [c for c in columns if c not in keep]
        ).columns

    def _without_idle(self, choice: Choice, optional: list[int]) -> Choice:
        """Drop the least useful of the ``optional`` columns for as long as it does not pay its price."""
        while choice.columns:
            fit = self._fit(choice.columns, choice.ridge)
            without = fit.loss + fit.coefficients**2 / np.diag(fit.inverse)
            prices = self.prices[choice.columns]
            affine = -self.gain(fit.loss, without, RESOLUTION / 100) - AFFINE_PRICE
            other = -self.gain(fit.loss, without) - prices - np.log(self._count(fit.loss))
            worth = np.where(np.isin(choice.columns, optional), np.where(prices == -np.inf, affine, other), np.inf)
            idle = int(worth.argmin())
            if worth[idle] > 0:
                break
            choice = Choice(choice.columns[:idle] + choice.columns[idle + 1 :], np.delete(choice.ridge, idle))
        return choice

    def _shrunk(self, base: list[int], family: dict[int, float]) -> tuple[Choice, float]:
        """``base`` and the family under the likeliest common prior, with the evidence that this costs."""
        members, sizes = list(family), np.array(list(family.values()))
        axes = np.linalg.qr(self.table[:, base])[0]
        rest = self.table[:, members] * sizes
        rest -= axes @ (axes.T @ rest)
        residual = self.rate - axes @ (axes.T @ self.rate)
        powers, directions = np.linalg.eigh(rest.T @ rest)
        powers = np.maximum(powers, 0)
        ridges = RIDGES[:, None] * (powers.mean() + TINY)
        losses = residual @ residual - np.sum((residual @ rest @ directions) ** 2 / (powers + ridges), axis=1)
        volumes = np.log1p(powers / ridges).sum(axis=1)
        best = int(np.argmin(volumes - self.gain(residual @ residual, losses)))
        ridge = np.r_[np.zeros(len(base)), ridges[best] / sizes**2]
        return Choice(base + members, ridge), volumes[best] + AFFINE_PRICE
