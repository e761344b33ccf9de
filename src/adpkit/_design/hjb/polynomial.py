"""Sparse polynomials: as expressions, as text, and as tables for compiled loops."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._model.bases import as_text, monomial_name
from adpkit._native.jit import jit

Monomial = tuple[int, ...]  # The indices of its factors, in order.
Term = tuple[int, Monomial]  # The output that it adds to, and what its weight multiplies.


class Table(NamedTuple):
    """Monomials 1, each variable, then rows ``(left, right)`` of ``products``.

    Rows ``(output, monomial)`` of ``entries`` add ``weights`` times a monomial to an output. The slopes are further
    outputs, after the values; ``plain`` counts the products and the entries that the values alone need.
    """

    products: Array
    entries: Array
    weights: Array
    plain: Array


@dataclass(frozen=True)
class Sparse:
    """``outputs`` polynomials in ``variables`` unknowns."""

    outputs: int
    variables: int
    terms: tuple[Term, ...] = ()
    weights: Array = field(default_factory=lambda: np.empty(0))

    def moved(self, step: Array) -> "Sparse":
        return replace(self, weights=self.weights + step)

    def extended(self, terms: Sequence[Term]) -> "Sparse":
        return replace(self, terms=(*self.terms, *terms), weights=np.r_[self.weights, np.zeros(len(terms))])

    def expression(self, variables: ca.SX) -> ca.SX:
        """By Horner's rule, which takes the fewest operations and keeps its digits in single precision."""
        scalars = ca.vertsplit(variables)
        return ca.vertcat(*(_horner(self._of(output), scalars) for output in range(self.outputs)))

    def at(self, variables: Array) -> Array:
        """A row for each output; ``variables`` has a row for each unknown and a column for each point."""
        weights = np.zeros((self.outputs, len(self.terms)))
        weights[[row for row, _ in self.terms], range(len(self.terms))] = self.weights
        return weights @ monomials_at([monomial for _, monomial in self.terms], variables)

    def text(self, output: int, names: Sequence[str]) -> str:
        terms = sorted(self._of(output).items(), key=lambda term: (len(term[0]), term[0]))
        return as_text(np.array([weight for _, weight in terms]), [monomial_name(key, names) for key, _ in terms])

    @property
    def used(self) -> list[int]:
        return sorted({factor for _, monomial in self.terms for factor in monomial})

    def _of(self, output: int) -> dict[Monomial, float]:
        pairs = zip(self.terms, self.weights.tolist(), strict=True)
        return {monomial: weight for (row, monomial), weight in pairs if row == output}

    def table(self) -> Table:
        places: dict[Monomial, int] = {(): 0} | {(i,): i + 1 for i in range(self.variables)}
        products: list[tuple[int, int]] = []

        def place(monomial: Monomial) -> int:
            if monomial not in places:
                products.append((place(monomial[:-1]), monomial[-1] + 1))
                places[monomial] = len(places)
            return places[monomial]

        entries, weights = [(output, place(monomial)) for output, monomial in self.terms], self.weights.tolist()
        plain = np.array([len(products), len(entries)])
        for (output, monomial), weight in zip(self.terms, self.weights.tolist(), strict=True):
            for factor, power in Counter(monomial).items():
                entries.append((self.outputs * (1 + factor) + output, place(without(monomial, factor))))
                weights.append(weight * power)
        pairs = [np.array(rows, int).reshape(-1, 2) for rows in (products, entries)]
        return Table(pairs[0], pairs[1], np.array(weights), plain)


def without(monomial: Monomial, factor: int) -> Monomial:
    i = monomial.index(factor)
    return monomial[:i] + monomial[i + 1 :]


def _horner(terms: dict[Monomial, float], scalars: Sequence[ca.SX]) -> Any:
    total = ca.SX(terms.get((), 0.0))
    rest = {monomial: weight for monomial, weight in terms.items() if monomial}
    while rest:
        factor = Counter(i for monomial in rest for i in set(monomial)).most_common(1)[0][0]
        inner = {without(monomial, factor): rest.pop(monomial) for monomial in list(rest) if factor in monomial}
        total += scalars[factor] * _horner(inner, scalars)
    return total


def monomials_at(monomials: Sequence[Monomial], variables: Array) -> Array:
    """A row for each monomial; ``variables`` has a row for each unknown and a column for each point."""
    known: dict[Monomial, Array] = {(): np.ones(variables.shape[1], variables.dtype)}
    rows = np.ones((len(monomials), variables.shape[1]), variables.dtype)

    def value(monomial: Monomial) -> Array:
        if monomial not in known:
            known[monomial] = value(monomial[:-1]) * variables[monomial[-1]]
        return known[monomial]

    for row, monomial in zip(rows, monomials, strict=True):
        if monomial:
            known[monomial] = np.multiply(value(monomial[:-1]), variables[monomial[-1]], out=row)
    return rows


@jit
def add_up(table: Table, monomials: Array, out: Array, with_slopes: bool) -> None:
    """Add the polynomials to ``out``. The first rows of ``monomials`` hold 1 and the variables; a column is a point."""
    first, count = len(monomials) - len(table.products), out.shape[1]
    for k in range(len(table.products) if with_slopes else table.plain[0]):
        product, left, right = monomials[first + k], monomials[table.products[k, 0]], monomials[table.products[k, 1]]
        for j in range(count):
            product[j] = left[j] * right[j]
    for k in range(len(table.entries) if with_slopes else table.plain[1]):
        total, monomial, weight = out[table.entries[k, 0]], monomials[table.entries[k, 1]], table.weights[k]
        for j in range(count):
            total[j] += weight * monomial[j]
