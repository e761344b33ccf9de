"""What a fit's curves may do beyond the log.

A cubic or a few waves can trace almost any curve where there are data, and say nothing true of it further out.
There the curve may bend on as fitted, or go on along its tangent or its chord from the middle. Where the fit shows
signs of tracing, it may also go on at any slope that it had within the log, or change faster than fitted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._identify.candidate import Candidate
from adpkit._identify.library import NATURAL_RATES, affine_terms, is_lawlike
from adpkit._identify.regression import TINY
from adpkit._identify.terms import Factor, Term, evaluate, products

_STEPS, _POINTS = 24, 16  # Slopes are taken over so many parts of a state's range, at so many points of the log.
_FASTER = 1.5
_CANCELLING = 1.5  # Curves this many times the size of their sum are undoing one another.


class Curve(NamedTuple):
    """The factors that a term of ``f``, or of ``g``, has in one state."""

    state: int
    factors: tuple[Factor, ...]
    in_g: bool

    @classmethod
    def all_in(cls, term: Term) -> list["Curve"]:
        states = sorted({factor.index_ for factor in term.factors})
        return [cls(i, tuple(f for f in term.factors if f.index_ == i), term.input is not None) for i in states]

    @property
    def is_straight(self) -> bool:
        return Term(self.factors).is_affine

    def __call__(self, x: Array) -> Array:
        return evaluate([Term(self.factors)], x, x)[:, 0]


@dataclass(frozen=True, eq=False)
class Beyond:
    """Outside ``box``, shape (2, n), each curve of the ``terms`` goes on with its two ``slopes``: below, above.

    To that is added ``bend`` times its own change.
    """

    terms: Sequence[Term]
    box: Array
    slopes: Mapping[Curve, Array]
    bend: float = 0.0

    @property
    def numbers(self) -> Array:
        return np.append([*self.slopes.values()], self.bend)

    def express(self, x: ca.SX, numbers: ca.SX) -> ca.SX:
        """A column of the terms without their inputs, with ``numbers`` for the slopes and the bend."""
        edge = ca.fmin(ca.fmax(x, self.box[0]), self.box[1])
        past = ca.horzcat(ca.fmin(x - edge, 0), ca.fmax(x - edge, 0))
        lines = {}
        for curve, slopes in zip(self.slopes, ca.vertsplit(numbers[:-1], 2), strict=True):
            at_edge, own = (prod(factor(point, ca) for factor in curve.factors) for point in (edge, x))
            lines[curve] = at_edge + past[curve.state, :] @ slopes + numbers[-1] * (own - at_edge)
        return products(lines, [Curve.all_in(term) for term in self.terms])


def continuations(best: Candidate, given: Sequence[Term]) -> list[Beyond]:
    """For the terms of a fit that are neither ``given`` by the user nor like a law."""
    survey = best.equations.survey
    terms = [term for term in best.terms if term not in given and not is_lawlike(survey, term)]
    is_tracing = bool(terms) and _is_tracing(best, terms)
    # Where the plain sine of an angle is all that a fit needs, that is no accident.
    if not is_tracing and all(f.kind == "sin" and f.number in NATURAL_RATES for term in terms for f in term.factors):
        return []
    box = np.array([survey.x.min(axis=0), survey.x.max(axis=0)])
    grid, curves = np.linspace(box[0], box[1], _STEPS + 1), dict.fromkeys(c for t in terms for c in Curve.all_in(t))
    slopes = {curve: np.diff(curve(grid)) / np.diff(grid[:, curve.state]) for curve in curves}
    found = [Beyond(terms, box, {c: s[[0, -1]] for c, s in slopes.items()})]
    found.append(Beyond(terms, box, {c: s.reshape(2, -1).mean(axis=1) for c, s in slopes.items()}))
    if not is_tracing:
        return found
    kinds = sorted({curve.in_g for curve in curves})
    steps = {k: _extreme_steps(best, [t for t in terms if (t.input is not None) == k], grid) for k in kinds}
    for ends in product((0, 1), repeat=len(kinds)):
        chosen = {kind: steps[kind][:, [end, end]] for kind, end in zip(kinds, ends, strict=True)}
        found.append(Beyond(terms, box, {c: s[chosen[c.in_g][c.state]] for c, s in slopes.items()}))
    # These slopes take the excess back from a factor that is only a state.
    own = {c: np.full(2, (1 - _FASTER) * c.is_straight) for c in curves}
    return [*found, Beyond(terms, box, own, _FASTER)]


def _is_tracing(best: Candidate, terms: Sequence[Term]) -> bool:
    """Whether the fit leaves more than noise, or has curves that cancel."""
    if not best.leaves_only_noise:
        return True
    survey = best.equations.survey
    table, lines = (best.tabulate(some)[0] for some in (terms, affine_terms(survey, survey.moving_inputs)))
    basis = np.linalg.qr(lines)[0]
    curved, weights = table - basis @ (basis.T @ table), _coefficients(best, terms)
    apart = np.sqrt(np.sum(curved**2, axis=0) @ weights**2)
    return bool((apart > _CANCELLING * np.linalg.norm(curved @ weights, axis=0)).any())


def _coefficients(best: Candidate, terms: Sequence[Term]) -> Array:
    """Shape (terms, rows)."""
    rows = [dict(zip(row.terms, fit.coefficients, strict=True)) for row, fit in zip(best.rows, best.fits, strict=True)]
    return np.array([[row.get(term, 0.0) for row in rows] for term in terms])


def _extreme_steps(best: Candidate, terms: Sequence[Term], grid: Array) -> Array:
    """For each state, the two steps along ``grid`` over which the sums of these terms rise most differently."""
    survey, found = best.equations.survey, []
    weights = _coefficients(best, terms) / [np.linalg.norm(rate) + TINY for _, rate in best.problems]
    points = survey.x[:: 1 + len(survey.x) // _POINTS]
    for state, values in enumerate(grid.T):
        x = np.tile(points, (len(grid), 1))
        x[:, state] = np.repeat(values, len(points))
        sums = evaluate(terms, x, np.ones((1, survey.u.shape[1]))) @ weights
        rises = np.diff(sums.reshape(len(grid), -1), axis=0)
        leading = np.linalg.svd(rises - rises.mean(axis=0), full_matrices=False)[0][:, 0]
        found.append([leading.argmin(), leading.argmax()])
    return np.array(found)
