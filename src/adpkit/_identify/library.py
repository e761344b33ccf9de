"""The terms on offer, and how much evidence each needs before it is believed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import combinations_with_replacement
from math import factorial, prod

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.survey import Survey
from adpkit._identify.terms import Factor, Term, linear

NATURAL_RATES = (1.0, np.pi / 180)  # An angle in radians or in degrees needs no frequency fitted.
HARMONICS = (1, 2, 4)
LEAST_SWEEP, FULL_SWEEP = 0.4, 2.5  # The phase over which a plain wave, and any other, must be seen.
PHASES = (1.5, 3.0, 4.5, 6.5, 9.0, 12.0)  # Trial frequencies, as the phase that they sweep over the log.
# Widths of tanh terms, as shares of the state's spread: the trials, and the range of each use.
TANH_WIDTHS, DRY_FRICTION, SATURATION = (0.02, 0.1, 1.0), (0.005, 0.3), (0.3, 5.0)
NONLINEAR_PRICE = 8.0
SHAPE_PRICE = 5.0
FRICTION_PRICE = 20.0  # High, since a sharp term rules the model at rest, where a controller spends its time.
MOST_TERMS_OF_A_KIND = 300


def affine_terms(survey: Survey, inputs: Iterable[int]) -> list[Term]:
    return [Term(), *map(linear, range(len(survey.spread))), *(Term((), j) for j in inputs)]


def monomials(survey: Survey, degree: int, most: int = MOST_TERMS_OF_A_KIND) -> list[Term]:
    """All products of ``degree`` states; the pure powers alone where those would be too many."""
    shifts = [Factor("shift", i, float(centre)) for i, centre in enumerate(survey.centre)]
    terms = [Term(factors) for factors in combinations_with_replacement(shifts, degree)]
    return terms if len(terms) <= most else [Term((shift,) * degree) for shift in shifts]


def expected_size(term: Term, scale: Array) -> float:
    """A product's coefficient, relative to others, if no direction in the state over ``scale`` is special."""
    orderings = factorial(len(term.factors)) / prod(map(factorial, Counter(term.factors).values()))
    return orderings**0.5 / prod(scale[factor.index_] for factor in term.factors)


def with_inputs(terms: Sequence[Term], inputs: Sequence[int]) -> list[Term]:
    return [Term(term.factors, j) for j in inputs for term in terms]


@lru_cache(1024)
def is_natural(shape: Factor, tolerance: float = 1e-9) -> bool:
    rates = (harmonic * rate for rate in NATURAL_RATES for harmonic in HARMONICS)
    return shape.kind == "sin" and any(abs(shape.number / rate - 1) < tolerance for rate in rates)


def is_dry(survey: Survey, shape: Factor) -> bool:
    """Whether this is a tanh sharp enough to stand for dry friction."""
    return shape.kind == "tanh" and shape.number * survey.spread[shape.index_] * DRY_FRICTION[1] > 1


def is_lawlike(survey: Survey, term: Term) -> bool:
    """Whether a term holds beyond the log: an affine one, dry friction, or one with an angle seen over a full sweep."""
    angles = (f for f in term.factors if f.kind in ("sin", "cos") and f.number in NATURAL_RATES)
    return (
        term.is_affine
        or any(is_dry(survey, factor) for factor in term.factors)
        or any(_sweep(survey, wave) > FULL_SWEEP for wave in angles)
    )


def natural_shapes(survey: Survey) -> list[Factor]:
    return [
        Factor("sin", i, harmonic * rate)
        for i in _possible_angles(survey)
        for rate in NATURAL_RATES
        for harmonic in HARMONICS
        # Over a small sweep a sine is a polynomial, and over a huge one it is noise.
        if (LEAST_SWEEP if harmonic == 1 else FULL_SWEEP) < harmonic * rate * survey.span[i]
        and harmonic * rate * survey.usual_step[i] < 0.5
    ]


def trial_shapes(survey: Survey) -> list[Factor]:
    spans = survey.span
    waves = [Factor("sin", i, p / spans[i]) for i in _possible_angles(survey) if spans[i] for p in PHASES]
    reversing = [i for i in survey.fitted if survey.x[:, i].min() < 0 < survey.x[:, i].max()]
    return waves + [Factor("tanh", i, 1 / (w * survey.spread[i])) for i in reversing for w in TANH_WIDTHS]


def library(survey: Survey, inputs: Sequence[int], shapes: Sequence[Factor], of_drift: bool) -> dict[Term, float]:
    """Each nonlinear term with its price: twice the log of the odds against it, as one of so many.

    Unless those ``of_drift`` are wanted too, they are the terms of ``g``.
    """
    states = monomials(survey, 1)
    squares = [Term(term.factors * 2) for term in states]
    drag = [Term((*states[i].factors, Factor("abs", i, 1.0))) for i in survey.fitted if not survey.centre[i]]
    cubics = monomials(survey, 3)
    kinds = [
        (monomials(survey, 2), 0.0),
        (cubics, 0.0),
        (drag, SHAPE_PRICE),
        (with_inputs(states, inputs), SHAPE_PRICE),
        (with_inputs(monomials(survey, 2), inputs), SHAPE_PRICE),
        ([Term((shape,)) for shape in shapes if is_dry(survey, shape)], FRICTION_PRICE),
        ([Term((shape,)) for shape in shapes if shape.kind == "tanh" and not is_dry(survey, shape)], 2 * SHAPE_PRICE),
    ]
    for natural in (False, True):
        sines = [shape for shape in shapes if shape.kind == "sin" and is_natural(shape) == natural]
        waves = [Term((wave,)) for sine in sines for wave in (sine, sine._replace(kind="cos"))]
        extra = 1.0 if natural else 2 * SHAPE_PRICE
        kinds += [(waves, extra), (with_inputs(waves, inputs), extra + SHAPE_PRICE)]
        for others in (states, squares)[: 1 + natural] if of_drift else ():
            pairs = [(a.factors, b.factors) for a in others for b in waves]
            products = [
                Term(a + b) for a, b in pairs if a[0].index_ != b[0].index_ and _sweep(survey, b[0]) > FULL_SWEEP
            ]
            kinds.append((products, extra + SHAPE_PRICE))
    prices: dict[Term, float] = {}
    for terms, extra in kinds:
        if 0 < len(terms) <= MOST_TERMS_OF_A_KIND and (of_drift or terms[0].input is not None):
            # Nothing that bends like a cubic is cheaper than one, so a sine is chosen only where it does better.
            price = NONLINEAR_PRICE + 2 * np.log(max(len(terms), len(cubics) * bool(extra))) + extra
            prices |= {term: price + _harmonic_price(term) for term in terms}
    return prices


def _sweep(survey: Survey, wave: Factor) -> float:
    return wave.number * survey.span[wave.index_]


def _harmonic_price(term: Term) -> float:
    return 3.0 * any(f.kind in ("sin", "cos") and f.number not in NATURAL_RATES for f in term.factors)


def _possible_angles(survey: Survey) -> range:
    return range(len(survey.first.measured))
