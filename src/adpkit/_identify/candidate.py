"""A model's structure, together with the windows on which it is fitted."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adpkit._arrays import Array
from adpkit._identify.equations import Equations
from adpkit._identify.regression import RESOLUTION, TINY, Fit, Judge, Products, colours_of, whiten
from adpkit._identify.terms import Factor, Term

NEGLIGIBLE = 1e-3  # A share of a rate that is not worth a wider search.


@dataclass(frozen=True)
class Row:
    """The terms of one state's equation. A ``kinematic`` one is another state, with a coefficient of 1."""

    terms: tuple[Term, ...]
    ridge: Array | None = None
    kinematic: bool = False


@dataclass(frozen=True)
class Candidate:
    equations: Equations
    rows: Sequence[Row]
    delay: float = 0.0
    lead: float = 0.0  # Windows this early in a run are left out, as are those within the delay.
    fixed_colours: Sequence[float] | None = None

    @cached_property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys([Term(), *(term for first, *_ in self._alike for term in self.rows[first].terms)]))

    @cached_property
    def problems(self) -> list[tuple[Array, Array]]:
        """Each row's table and rate, before whitening."""
        self.equations.work_out(self.terms, self.delay)  # Together, since terms share their factors.
        rates = self.equations.rates(self.delay)[self._windows]
        found: dict[int, Array] = {}
        for rows in self._alike:
            found |= dict.fromkeys(rows, self._table(self.rows[rows[0]].terms))
        return [(found[i], rates[:, i]) for i in range(len(self.rows))]

    @cached_property
    def colours(self) -> Sequence[float]:
        if self.fixed_colours:
            return self.fixed_colours
        found: dict[int, float] = {}
        for alike in self._alike:
            rates = np.column_stack([self.problems[i][1] for i in alike])
            found |= zip(alike, colours_of(self.problems[alike[0]][0], rates), strict=True)
        return [found[i] for i in range(len(self.rows))]

    @cached_property
    def fits(self) -> list[Fit]:
        found: dict[int, Fit] = {}
        for rows, table, rates in self.white_problems:
            found |= zip(rows, Fit.each(Products(table), rates, [self.rows[i].ridge for i in rows]), strict=True)
        return [found[i] for i in range(len(self.rows))]

    @cached_property
    def doubts(self) -> list[Array]:
        """`Fit.doubt` for each row."""
        return [fit.doubt() for fit in self.fits]

    @cached_property
    def white_problems(self) -> list[tuple[list[int], Array, Array]]:
        """For the rows that share their terms and colour: which they are, their whitened table, and rates."""
        found = []
        for alike in self._alike:
            for colour in dict.fromkeys(self.colours[i] for i in alike):
                rows = [i for i in alike if self.colours[i] == colour]
                rates = np.array([self.problems[i][1] for i in rows]).T
                found.append((rows, whiten(self.problems[rows[0]][0], colour), whiten(rates, colour)))
        return found

    @cached_property
    def _alike(self) -> list[list[int]]:
        """The rows, in groups that have the same terms."""
        groups = defaultdict(list)
        for i, row in enumerate(self.rows):
            groups[row.terms].append(i)
        return list(groups.values())

    @cached_property
    def noise_losses(self) -> list[float]:
        """The loss that the sensors' noise alone would leave in each row."""
        triples = zip(self.fits, self.noisier().residuals(self.fits).T, self.colours, strict=True)
        return [float(np.sum((whiten(noisy, colour) - fit.residual) ** 2)) for fit, noisy, colour in triples]

    @property
    def leaves_only_noise(self) -> bool:
        pairs = zip(self.fits, self.noise_losses, strict=True)
        return all(fit.loss < 1.3 * noise + NEGLIGIBLE**2 * (fit.rate @ fit.rate) for fit, noise in pairs)

    @cached_property
    def used(self) -> NDArray[np.bool_]:
        return self.equations.ages >= max(self.delay, self.lead)

    def tabulate(self, terms: Sequence[Term]) -> tuple[Array, Array]:
        return self._table(terms), self.equations.rates(self.delay)[self._windows]

    def _table(self, terms: Sequence[Term]) -> Array:
        return self.equations.table(terms, self.delay, self._windows)

    @cached_property
    def _windows(self) -> NDArray[np.bool_] | slice:
        return slice(None) if self.used.all() else self.used

    @cached_property
    def judges(self) -> list[Judge]:
        survey = self.equations.survey
        x = self.equations.joined(lambda block, _: block.mean(block.x))
        speed = self.equations.joined(lambda block, _: block.derivative(block.x))
        # What the trapezoid rule gets wrong of nonlinear terms is not corrected.
        resolution = RESOLUTION + np.max(speed.var(axis=0) / (x.var(axis=0) + TINY)) * survey.dt**2 / 40
        return [
            Judge(len(fit.rate), noise, resolution**2 * (fit.rate @ fit.rate) + TINY)
            for fit, noise in zip(self.fits, self.noise_losses, strict=True)
        ]

    def nearby(self, **changes: object) -> "Candidate":
        """A small change, whitened alike so that the losses compare."""
        return replace(self, fixed_colours=self.colours, **changes)  # type: ignore[arg-type]

    def with_rows(self, rows: Sequence[Row]) -> "Candidate":
        """A new choice of terms. It keeps what still holds: the colours if it is no change, and even the fits."""
        if [row.terms for row in rows] != [row.terms for row in self.rows]:
            return Candidate(self.equations, rows, self.delay)
        is_plain = all(row.ridge is None and not row.kinematic for row in (*rows, *self.rows))
        return self if is_plain else self.nearby(rows=rows)

    def reshaped(self, shape: Factor, number: float) -> "Candidate":
        rows = [replace(row, terms=tuple(t.reshaped(shape, number) for t in row.terms)) for row in self.rows]
        return self.nearby(rows=rows)

    def noisier(self, sign: int = 1) -> "Candidate":
        return self.nearby(equations=self.equations.noisier(sign))

    @cached_property
    def noise_bias(self) -> list[Array]:
        """How far noise in the terms has pulled each row's coefficients.

        Adding the noise again, with either sign, repeats the pull and cancels most of the scatter.
        """
        refits = [self.noisier(sign).fits for sign in (1, -1)]
        return [
            (np.mean([fits[i].coefficients for fits in refits], axis=0) - fit.coefficients)
            * min(1.0, 1.3 * fit.loss / (self.noise_losses[i] + TINY))  # The residual bounds the noise.
            for i, fit in enumerate(self.fits)
        ]

    def residuals(self, fits: Sequence[Fit] | None = None) -> Array:
        """What the fit, or other ``fits``, leave of the rates, before whitening: ``(windows, rows)``."""
        left = np.column_stack([rate for _, rate in self.problems])
        for rows in self._alike:
            coefficients = np.column_stack([(fits or self.fits)[i].coefficients for i in rows])
            left[:, rows] -= self.problems[rows[0]][0] @ coefficients
        return left

    def gain_over(self, other: "Candidate", judges: Sequence[Judge]) -> float:
        """The evidence for this candidate over a `nearby` one on the same windows."""
        pairs = zip(self.fits, other.fits, judges, strict=True)
        return sum(float(judge.gain(theirs.loss, ours.loss)) for ours, theirs, judge in pairs)
