"""The models that a log allows, beside the one that fits it best."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.beyond import continuations
from adpkit._identify.candidate import Candidate, Row
from adpkit._identify.library import affine_terms, expected_size, monomials, with_inputs
from adpkit._identify.model import Equation, Model
from adpkit._identify.offer import Priors
from adpkit._identify.regression import TINY, whiten
from adpkit._identify.search import Request
from adpkit._identify.terms import Term
from adpkit._identify.tuning import plausible_delays
from adpkit._threads import one_blas_thread

LINEAR_PAIRS, NONLINEAR_PAIRS = 7, 4
# Draws are this many deviations wide, so that a few of them reach past the truth along any one direction.
LINEAR_SPREAD, NONLINEAR_SPREAD = 2.0, 1.5
# A row with a whole family of products is already as doubtful as its form allows: no term was dropped from it.
FAMILY_SPREAD = 1.1
CONJECTURED_SHARE = 0.3  # Before the fit, unseen terms of one kind may make up this much of a rate.
UNSEEN_DOUBT = 4.0
MOST_CONJECTURED = 80


@one_blas_thread()
def alternatives(best: Candidate, model: Model, request: Request, seed: int) -> list[Model]:
    """Draws around refits: with every linear term, at other delays, and with low-degree products too."""
    rng = np.random.default_rng(seed)
    linear = _with_linear_terms(best, request)
    bias = linear.noise_bias
    found = [
        _model(model, linear, draw) for draw in _draws(linear, bias, LINEAR_PAIRS, _spreads(best, LINEAR_SPREAD), rng)
    ]
    for delay in plausible_delays(linear) if request.delay is None else ():
        delayed = linear.nearby(delay=delay)
        found.append(_model(model, delayed, [f.coefficients - b for f, b in zip(delayed.fits, bias, strict=True)]))
    found += [replace(model, beyond=beyond) for beyond in continuations(best, request.base(best.equations.survey))]
    wide = _with_products(linear, request)
    draws = _draws(wide, wide.noise_bias, NONLINEAR_PAIRS, _spreads(best, NONLINEAR_SPREAD), rng)
    return found + [_model(model, wide, draw, linear.rows) for draw in draws]


def _spreads(best: Candidate, usual: float) -> list[float]:
    return [FAMILY_SPREAD if fit.ridge.any() else usual for fit in best.fits]


def _with_linear_terms(best: Candidate, request: Request) -> Candidate:
    survey = best.equations.survey
    # A constant moves the equilibrium but not its stability, so one that the log does not show stays out.
    terms = request.base(survey) if request.drift else affine_terms(survey, request.inputs(survey))[1:]
    rows = [_extended(row, dict.fromkeys(terms, 0.0)) for row in best.rows]
    return best if [row.terms for row in rows] == [row.terms for row in best.rows] else best.nearby(rows=rows)


def _with_products(linear: Candidate, request: Request) -> Candidate:
    """With low-degree products too, each kind under the loosest prior that the log leaves plausible."""
    survey, rows = linear.equations.survey, list(linear.rows)
    scale, states = request.bending_scale(survey), monomials(survey, 1)
    kinds = [with_inputs(states, [j]) for j in request.inputs(survey)]
    if request.drift is None:
        kinds += [monomials(survey, degree, MOST_CONJECTURED) for degree in (2, 3)]
        if not any(fit.ridge.any() for fit in linear.fits):
            kinds.append(monomials(survey, 5, 0))
    for terms in kinds:
        table, sizes = linear.tabulate(terms)[0], np.array([expected_size(term, scale) for term in terms])
        for i, (fit, (_, rate)) in enumerate(zip(linear.fits, linear.problems, strict=True)):
            priors = Priors(fit, whiten(table, linear.colours[i]), sizes)
            ridges, merits = priors.ridges, priors.merits(fit, linear.judges[i])
            powers = fit.least_variance * (np.mean(table**2, axis=0) / ridges).sum(axis=1)
            allowed = (merits >= merits.max() - UNSEEN_DOUBT) & (powers <= CONJECTURED_SHARE**2 * np.mean(rate**2))
            loosest = allowed.argmax() if allowed.any() else merits.argmax()
            rows[i] = _extended(rows[i], dict(zip(terms, ridges[loosest], strict=True)))
    return linear.nearby(rows=rows)


def _extended(row: Row, more: dict[Term, float]) -> Row:
    if row.kinematic:
        return row
    own = np.zeros(len(row.terms)) if row.ridge is None else row.ridge
    present = set(row.terms)
    fresh = [term for term in more if term not in present]
    return Row((*row.terms, *fresh), np.r_[own, [more[term] for term in fresh]])


def _draws(
    candidate: Candidate, bias: Sequence[Array], pairs: int, spreads: Sequence[float], rng: np.random.Generator
) -> Iterator[list[Array]]:
    """Opposite pairs of coefficient sets. The correction for noise is itself taken as uncertain by half."""
    column = {term: k for k, term in enumerate(candidate.terms)}
    normals = np.array([_even_normals(rng, len(column), pairs) for _ in candidate.rows])
    # A disturbance enters several rows at once, and so moves their coefficients together.
    normals, doubted = np.tensordot(_coupling(candidate), normals, 1), rng.normal(0, 0.5, pairs)
    steps = [
        spread * (doubt @ own[[column[term] for term in row.terms]] + np.outer(shift, doubted))
        for row, doubt, shift, own, spread in zip(candidate.rows, candidate.doubts, bias, normals, spreads, strict=True)
    ]
    for k in range(pairs):
        for sign in (1, -1):
            yield [
                fit.coefficients - shift + sign * step[:, k]
                for fit, shift, step in zip(candidate.fits, bias, steps, strict=True)
            ]


def _coupling(candidate: Candidate) -> Array:
    """The square root of the correlation between the rows' errors."""
    errors = np.array([fit.residual / (np.linalg.norm(fit.residual) + TINY) for fit in candidate.fits])
    correlation = errors @ errors.T
    np.fill_diagonal(correlation, 1.0)
    values, vectors = np.linalg.eigh(correlation)
    return vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T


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
            terms, values, count = candidate.rows[k].terms, draw[k].tolist(), len((firm or candidate.rows)[k].terms)
            row = dict(zip(terms[:count], values[:count], strict=True))
            row |= {term: min(row[term], 0.1 * best.rows[state][term]) for term in best.rig.dry if term in row}
            rows[state], conjectured[state] = row, dict(zip(terms[count:], values[count:], strict=True))
    return replace(best, rows=rows, delay=candidate.delay, conjectured=conjectured if any(conjectured) else ())
