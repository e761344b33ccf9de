"""Least squares for a sparse polynomial, and the choice of its next terms."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.polynomial import Monomial, Sparse, Term, monomials_at, without

_RIDGE = 1e-9  # Beside a unit diagonal.
_NEW = 1e-5  # The share of a term's square that the others must leave unexplained.
_SHORTLIST, _RANKED_ON = 300, 5000
_MOST_DEGREE, _MOST_PAIRS = 10, 320
_BLOCK = 2048


class Fit(NamedTuple):
    """Make ``slopes' outputs`` near ``wishes``; shapes (outputs, m, samples), (m, samples), (variables, samples)."""

    slopes: Array
    wishes: Array
    variables: Array

    def joined(self, other: "Fit") -> "Fit":
        return Fit(*(np.concatenate(pair, axis=-1) for pair in zip(self, other, strict=True)))

    def thinned(self) -> "Fit":
        return Fit(*(part[..., :: 1 + self.wishes.shape[1] // _RANKED_ON] for part in self))

    def normal(self, terms: Sequence[Term]) -> tuple[Array, Array]:
        """The matrix and the right side of the normal equations."""
        matrix, right = np.zeros((len(terms), len(terms))), np.zeros(len(terms))
        outputs = np.array([row for row, _ in terms], int)
        for i, wish in enumerate(self.wishes):
            # With a diagonal R, each input has its own terms.
            own = np.flatnonzero(np.count_nonzero(self.slopes[:, i], axis=1)[outputs])
            monomials, part = [terms[k][1] for k in own.tolist()], np.zeros((len(own), len(own)))
            for first in range(0, len(wish), _BLOCK):
                block = slice(first, first + _BLOCK)
                rows = monomials_at(monomials, self.variables[:, block])
                rows *= self.slopes[outputs[own], i, block]
                part += rows @ rows.T
                right[own] += rows @ wish[block]
            matrix[np.ix_(own, own)] += part
        return matrix, right

    def less(self, polynomial: Sparse) -> "Fit":
        """What is left to fit once ``polynomial`` has done its part."""
        return self._replace(wishes=self.wishes - np.einsum("oik,ok->ik", self.slopes, polynomial.at(self.variables)))


def solve(matrix: Array, right: Array) -> Array:
    size = np.sqrt(matrix.diagonal()) + 1e-150
    unit = matrix / np.outer(size, size) + _RIDGE * np.eye(len(size))
    return np.linalg.solve(unit, right / size) / size


class Growth(NamedTuple):
    """Which terms may be added: those of at least ``least_order`` in the error, given each variable's ``orders``."""

    orders: Sequence[int]
    least_order: int

    def grow(self, fit: Fit, polynomial: Sparse, most: int, least_gain: float) -> Sparse:
        """``polynomial`` with up to ``most`` more terms, each of which takes ``least_gain`` off the squared misfit."""
        terms = [*polynomial.terms, *self._shortlist(fit.thinned(), polynomial)]
        chosen = _forward(*fit.normal(terms), len(polynomial.terms), most, least_gain)
        return polynomial.extended([terms[i] for i in chosen])

    def _shortlist(self, fit: Fit, polynomial: Sparse) -> list[Term]:
        """Of the products of a known monomial and up to two variables, those most like the misfit."""
        singles: list[Monomial] = [(i,) for i in range(polynomial.variables)]
        pairs = sorted(itertools.combinations_with_replacement(range(polynomial.variables), 2), key=max)
        factors = [(), *singles, *pairs[:_MOST_PAIRS]]
        variables = fit.variables.astype(np.float32)
        right = monomials_at(factors, variables)
        squares, scores = right**2, {}
        for output, slopes in enumerate(fit.slopes):
            own = [monomial for row, monomial in polynomial.terms if row == output]
            stems = list(dict.fromkeys([(), *singles, *own, *(without(m, i) for m in own for i in set(m))]))
            left, pull, size = monomials_at(stems, variables), (slopes * fit.wishes).sum(0), (slopes**2).sum(0)
            likeness = ((left * _single(pull)) @ right.T).astype(float) ** 2 / (
                (left**2 * _single(size)) @ squares.T + 1e-30
            )
            likeness *= np.abs(pull).max() ** 2 / (size.max() + 1e-300)
            allowed = np.add.outer(self._orders(stems), self._orders(factors)) >= self.least_order
            degrees = np.add.outer([len(stem) for stem in stems], [len(factor) for factor in factors])
            likeness = np.nan_to_num(likeness * allowed * (degrees <= _MOST_DEGREE), posinf=0)
            for place in np.argsort(-likeness, axis=None)[: 3 * _SHORTLIST].tolist():
                i, j = divmod(place, len(factors))
                scores[output, tuple(sorted(stems[i] + factors[j]))] = likeness[i, j]
        known = set(polynomial.terms)
        ranked = sorted((term for term in scores if scores[term] and term not in known), key=lambda term: -scores[term])
        simple = [
            (row, m)
            for row in range(polynomial.outputs)
            for m in [(), *singles]
            if self._orders([m])[0] >= self.least_order
        ]
        return list(dict.fromkeys([term for term in simple if term not in known] + ranked[:_SHORTLIST]))

    def _orders(self, monomials: Sequence[Monomial]) -> list[int]:
        return [sum(self.orders[i] for i in monomial) for monomial in monomials]


def _single(values: Array) -> Array:
    """In single precision, over the largest: ranking needs few digits."""
    return (values / (np.abs(values).max() + 1e-300)).astype(np.float32)


def _forward(matrix: Array, right: Array, known: int, most: int, least_gain: float) -> list[int]:
    """Forward selection: after the first ``known`` columns, always the one that then takes most off the misfit."""
    size = np.sqrt(matrix.diagonal()) + 1e-150
    matrix, right = matrix / np.outer(size, size), right / size
    left, factors, chosen = matrix.diagonal() + _RIDGE, np.zeros((known + most, len(right))), []
    for k in range(min(known + most, len(right))):
        gains = np.where(left > _NEW, right**2 / np.maximum(left, _NEW), 0)
        best = k if k < known else int(np.argmax(gains))
        if k >= known and gains[best] <= least_gain:
            break
        root = np.sqrt(max(left[best], _RIDGE))
        factors[k] = (matrix[best] - factors[:k, best] @ factors[:k]) / root
        left, right = left - factors[k] ** 2, right - factors[k] * right[best] / root
        chosen.append(best)
    return chosen[known:]
