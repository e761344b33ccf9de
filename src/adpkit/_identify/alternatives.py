"""The models that a log allows, beside the one that fits it best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.candidate import Candidate, Row
from adpkit._identify.library import affine_terms, monomials, with_inputs
from adpkit._identify.model import Equation, Model
from adpkit._identify.regression import TINY
from adpkit._identify.search import Request
from adpkit._identify.terms import Term
from adpkit._identify.tuning import plausible_delays

LINEAR_PAIRS, NONLINEAR_PAIRS = 7, 4
# Draws are this many deviations wide, so that a few of them reach past the truth along any one direction.
LINEAR_SPREAD, NONLINEAR_SPREAD = 2.0, 1.5
CONJECTURED_SHARE = 0.3  # Before the fit, unseen terms together may make up this much of a rate.
MOST_CONJECTURED = 80


def alternatives(best: Candidate, model: Model, request: Request, seed: int) -> list[Model]:
    """Draws around refits: with every linear term, at other delays, and with low-degree products too."""
    rng = np.random.default_rng(seed)
    linear = _with_linear_terms(best, request)
    bias = linear.noise_bias()
    found = [_model(model, linear, draw) for draw in _draws(linear, bias, LINEAR_PAIRS, LINEAR_SPREAD, rng)]
    for delay in plausible_delays(linear) if request.delay is None else ():
        delayed = linear.nearby(delay=delay)
        found.append(_model(model, delayed, [f.coefficients - b for f, b in zip(delayed.fits, bias, strict=True)]))
    wide = _with_products(linear, request)
    draws = _draws(wide, wide.noise_bias(), NONLINEAR_PAIRS, NONLINEAR_SPREAD, rng)
    return found + [_model(model, wide, draw, linear.rows) for draw in draws]


def _with_linear_terms(best: Candidate, request: Request) -> Candidate:
    survey = best.equations.survey
    # A constant moves the equilibrium but not its stability, so one that the log does not show stays out.
    terms = request.base(survey) if request.drift else affine_terms(survey, request.inputs(survey))[1:]
    return best.nearby(rows=[_extended(row, dict.fromkeys(terms, 0.0)) for row in best.rows])


def _with_products(linear: Candidate, request: Request) -> Candidate:
    survey = linear.equations.survey
    terms = with_inputs(monomials(survey, 1), request.inputs(survey))
    if request.drift is None:
        terms += [term for degree in (2, 3) for term in monomials(survey, degree, MOST_CONJECTURED)]
    sizes, rows = survey.sizes(terms) if terms else np.zeros(0), []
    for row, fit, (table, _) in zip(linear.rows, linear.fits, linear.problems, strict=True):
        power = np.mean((table @ fit.coefficients) ** 2) * CONJECTURED_SHARE**2 / max(len(terms), 1)
        ridge = fit.least_variance * (sizes**2 + TINY) / (power + fit.least_variance * 1e-6)
        rows.append(_extended(row, dict(zip(terms, ridge, strict=True))))
    return linear.nearby(rows=rows)


def _extended(row: Row, more: dict[Term, float]) -> Row:
    if row.kinematic:
        return row
    own = np.zeros(len(row.terms)) if row.ridge is None else row.ridge
    fresh = [term for term in more if term not in row.terms]
    return Row((*row.terms, *fresh), np.r_[own, [more[term] for term in fresh]])


def _draws(
    candidate: Candidate, bias: Sequence[Array], pairs: int, spread: float, rng: np.random.Generator
) -> Iterator[list[Array]]:
    """Opposite pairs of coefficient sets. The correction for noise is itself taken as uncertain by half."""
    steps = [
        fit.doubt() @ _even_normals(rng, len(shift), pairs) + np.outer(shift, rng.normal(0, 0.5, pairs))
        for fit, shift in zip(candidate.fits, bias, strict=True)
    ]
    for k in range(pairs):
        for sign in (spread, -spread):
            yield [
                fit.coefficients - shift + sign * step[:, k]
                for fit, shift, step in zip(candidate.fits, bias, steps, strict=True)
            ]


def _even_normals(rng: np.random.Generator, size: int, count: int) -> Array:
    """Like normal draws, ``(size, count)``, but orthogonal, so that no direction is missed by chance."""
    left, _, right = np.linalg.svd(rng.normal(size=(size, count)), full_matrices=False)
    return left @ right * np.sqrt(max(size, count))


def _model(best: Model, candidate: Candidate, draw: Sequence[Array], firm: Sequence[Row] | None = None) -> Model:
    """``best`` with other coefficients; terms beyond those of ``firm`` are conjectured."""
    rows = list(best.rows)
    conjectured: list[Equation] = [{} for _ in rows]
    for k, state in enumerate(candidate.equations.survey.fitted):
        if not candidate.rows[k].kinematic:
            pairs = [
                (term, min(value, 0.1 * best.rows[state][term]) if term in best.rig.dry else value)
                for term, value in zip(candidate.rows[k].terms, draw[k].tolist(), strict=True)
            ]
            count = len((firm or candidate.rows)[k].terms)
            rows[state], conjectured[state] = dict(pairs[:count]), dict(pairs[count:])
    return replace(best, rows=rows, delay=candidate.delay, conjectured=conjectured if any(conjectured) else ())
