"""The search for a model's structure: terms, window, delay and shapes, each in the light of the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._identify import tuning
from adpkit._identify.candidate import Candidate, Row
from adpkit._identify.equations import Equations, window_rates
from adpkit._identify.library import (
    NATURAL_RATES,
    NONLINEAR_PRICE,
    affine_terms,
    expected_size,
    is_dry,
    is_natural,
    library,
    monomials,
    natural_shapes,
    trial_shapes,
    with_inputs,
)
from adpkit._identify.offer import Offer
from adpkit._identify.outliers import without_outliers
from adpkit._identify.regression import Fit, Products, whiten
from adpkit._identify.selection import AFFINE_PRICE, Choice, Selector
from adpkit._identify.standstill import without_standstill
from adpkit._identify.survey import Survey
from adpkit._identify.terms import Factor, Term, linear, shape_of, shapes_in
from adpkit._model.plant import MAX_STATES
from adpkit._native.function import Function

ATTEMPTS = 3
TRIAL_DELAY_PRICE = 2.0
CONSTANT_PRICE = 15.0  # A false constant moves the target, while integral action makes up for a missing one.
CANCELLING_PRICE = 25.0  # About that of one more term.


@dataclass(frozen=True)
class Request:
    """What the user has settled: terms to add, the drift's terms outright, ``g``, the delay."""

    extra: Sequence[Term] = ()
    drift: Sequence[Term] | None = None
    g: Function | None = None
    delay: float | None = None
    scale: Array | None = None  # The size of the region in which the model will be used.

    def inputs(self, survey: Survey) -> list[int]:
        return survey.moving_inputs if self.g is None else []

    def bending_scale(self, survey: Survey) -> Array:
        """The log's own spread is the last resort: it expects the sharpest bends just where the log moved least."""
        return survey.spread if self.scale is None else np.clip(self.scale, survey.spread / 30, survey.spread * 30)

    def base(self, survey: Survey) -> list[Term]:
        drift = affine_terms(survey, ()) if self.drift is None else self.drift
        return list(dict.fromkeys([*drift, *self.extra, *with_inputs([Term()], self.inputs(survey))]))

    def library(self, survey: Survey, shapes: Sequence[Factor]) -> dict[Term, float]:
        prices, base = library(survey, self.inputs(survey), shapes, self.drift is None), set(self.base(survey))
        return {term: price for term, price in prices.items() if term not in base}


def first_candidate(survey: Survey, request: Request) -> Candidate:
    """The base terms on the best window."""
    survey = without_standstill(survey)
    _check(survey, request)
    rows, delay = [Row(tuple(request.base(survey)))] * len(survey.fitted), request.delay or 0.0
    tuning.require_windows(survey, len(rows[0].terms), delay)
    equations = Equations(survey, survey.sample, tuning.NARROWEST, request.g)
    narrow = Candidate(equations.first(1000 + 4 * len(rows[0].terms) + int(delay / survey.dt)), rows, delay)
    survey = survey.with_noise_below(_noise_ceiling(narrow))
    return tuning.with_best_width(Candidate(equations.of(survey), rows, delay))


def _check(survey: Survey, request: Request) -> None:
    if max(survey.x.shape[1], survey.u.shape[1]) > MAX_STATES:
        raise InputError(f"A plant has at most {MAX_STATES} states and inputs; leave some columns of the log out.")
    given = {factor.source.function for term in request.base(survey) for factor in term.factors if factor.source}
    for function in given | ({request.g} if request.g else set()):
        finite = np.isfinite(function(survey.x)).reshape(len(survey.x), -1).all(axis=1)
        if not finite.all():
            name = "g" if function is request.g else "A term of the basis"
            raise InputError(f"{name} is not finite at x = {survey.x[finite.argmin()]}, where the log has been.")


def search(candidate: Candidate, request: Request) -> Candidate:
    survey = candidate.equations.survey
    trials, natural = trial_shapes(survey) if request.drift is None else [], natural_shapes(survey)
    candidate = _first_terms(candidate, request, natural + trials)
    for attempt in range(ATTEMPTS):
        before = candidate
        if attempt == 0:
            candidate = without_outliers(candidate)
            if request.drift is None or candidate is not before:
                candidate = tuning.with_best_width(candidate)
        if request.delay is None and (request.drift is None or candidate.delay):
            candidate = tuning.with_best_delay(candidate)
        if _is_alike(candidate, before) and all(map(is_natural, shapes_in(candidate.terms))):
            break
        found = [shape for shape in shapes_in(candidate.terms) if not is_natural(shape, 0.02)]
        doubled = [shape._replace(number=2 * shape.number) for shape in found if shape.kind == "sin"]
        others = [shape for shape in trials if attempt == 0 or shape.kind == "tanh"]
        candidate = _with_best_terms(candidate, request, natural + found + doubled + others)
        if _outline(candidate) == _outline(before):
            break
    return candidate


def _first_terms(start: Candidate, request: Request, shapes: Sequence[Factor]) -> Candidate:
    """Terms can stand in for a delay, and a delay for terms; so where one seems likely, try with and without."""
    plain = _with_best_terms(start, request, shapes)
    trial = tuning.with_best_delay(start, TRIAL_DELAY_PRICE) if request.delay is None else start
    if trial.delay == start.delay:
        return plain
    delayed = _with_best_terms(trial, request, shapes)
    rival = delayed.nearby(rows=plain.rows, delay=0.0, lead=delayed.delay)
    return plain if rival.gain_over(delayed, delayed.judges) > tuning.DELAY_PRICE else delayed


def _is_alike(one: Candidate, other: Candidate) -> bool:
    """Whether a choice of terms would be made on the same equations."""
    return one.equations.memo is other.equations.memo and one.delay == other.delay


def _outline(candidate: Candidate) -> list[Counter]:
    """The nonlinear terms, without the numbers that tuning moves a little every time."""
    forms = {
        t: (t.input, *((*f[:2], is_natural(shape_of(f))) for f in t.factors))
        for t in candidate.terms
        if not t.is_affine
    }
    return [Counter(filter(None, map(forms.get, row.terms))) for row in candidate.rows]


def _noise_ceiling(narrow: Candidate) -> Array:
    """The most noise that the fit leaves room for. A rough input makes clean states look noisy."""
    block = narrow.equations.blocks[0][0]
    impulses = np.eye(len(block.t), narrow.equations.width + 1)
    rates = window_rates(block, impulses)
    table, measured = narrow.problems[0][0], np.column_stack([rate for _, rate in narrow.problems])  # Rows are alike.
    variances = np.array([fit.variance for fit in Fit.each(Products(table), measured, [None] * len(narrow.rows))])
    return 1.1 * np.sqrt(variances) / np.linalg.norm(rates[0])


def _with_best_terms(start: Candidate, request: Request, shapes: Sequence[Factor]) -> Candidate:
    start = start.nearby(equations=start.equations.corrected(start.delay))
    survey, base = start.equations.survey, request.base(start.equations.survey)
    speeds = {row.terms[0].factors[0].index_ for row in start.rows if row.kinematic}
    offered = request.library(survey, [s for s in shapes if s.kind != "sin" or s.index_ not in speeds])
    # Where an angle's sine is in use, its cosine only says where the angle's zero lies.
    cosines = {Term((shape._replace(kind="cos"),)) for shape in shapes_in(start.terms) if shape.kind == "sin"}
    offered |= dict.fromkeys(cosines & offered.keys(), NONLINEAR_PRICE)
    prices = {term: CONSTANT_PRICE if term == Term() else AFFINE_PRICE for term in base} | offered
    terms, column = list(prices), {term: k for k, term in enumerate(prices)}
    table, rates = start.tabulate(terms)
    # Far from zero the constant only stands for the operating point.
    keep = [column[term] for term in base if term in (request.drift or ()) or (term == Term() and survey.centre.any())]
    families = _families(survey, {term: column[term] for term in offered}, request.bending_scale(survey))
    dry = [k for k, term in enumerate(terms) if term.factors and is_dry(survey, term.factors[0])]
    # A sine can replace a state and its cube at once, which no single move would find.
    sines = [
        column[t] for s in shapes if s.kind == "sin" and s.number in NATURAL_RATES and (t := Term((s,))) in offered
    ]
    rows = []
    whitened = lru_cache(2)(lambda colour: Offer(whiten(table, colour)))
    for i, (state, colour) in enumerate(zip(survey.fitted, start.colours, strict=True)):
        offer, rate = whitened(colour), whiten(rates[:, i], colour)
        row_prices = np.array(list(prices.values()))
        own = [k for k in dry if terms[k].factors[0].index_ == state]
        row_prices[list(set(dry) - _best_brake(offer.table, rate, len(base), own))] = np.inf
        selector = Selector(offer, rate, row_prices, start.judges[i], len(base), keep)
        previous = [column[t] for t in start.rows[i].terms if t in column and np.isfinite(row_prices[column[t]])]
        choice = _without_cancelling_powers(selector, terms, selector.choose([previous, sines], families))
        row = Row(tuple(terms[k] for k in choice.columns), choice.ridge)
        rows.append(_kinematic(selector, terms, choice, state) or row)
    return tuning.with_best_shapes(start.with_rows(rows))


def _without_cancelling_powers(selector: Selector, terms: Sequence[Term], choice: Choice) -> Choice:
    """With waves in place of powers that only offset a wave of the same state, and would run wild beyond the log.

    Such a power changes its sign once the waves are gone. One that does not is growth that the log shows, and stays.
    """
    if choice.ridge is not None:
        return choice
    waves = {k: [shape.index_ for shape in shapes_in([terms[k]]) if shape.kind == "sin"] for k in choice.columns}
    if not (angles := set(chain(*waves.values()))):
        return choice
    powers = [
        k
        for k in range(selector.base, len(terms))
        if any(factor.kind == "shift" and factor.index_ in angles for factor in terms[k].factors)
    ]
    plain = Choice([k for k in choice.columns if not waves[k]])
    both, alone = (dict(zip(c.columns, selector.fit(c).coefficients, strict=True)) for c in (choice, plain))
    agreement = [both[k] * alone.get(k, both[k]) for k in powers if k in both]
    return selector.avoiding(choice, powers, CANCELLING_PRICE) if max(agreement, default=0) < 0 else choice


def _best_brake(table: Array, rate: Array, base: int, frictions: list[int]) -> set[int]:
    """The one width of dry friction on offer to a row: the best that slows its state, if any does."""
    fits = {k: Fit.of(table[:, [*range(base), k]], rate) for k in frictions}
    return set(sorted((k for k in fits if fits[k].coefficients[-1] < 0), key=lambda k: fits[k].loss)[:1])


def _kinematic(selector: Selector, terms: Sequence[Term], choice: Choice, state: int) -> Row | None:
    """The row ``x_i' = x_j``, if that is about as good as what was chosen."""
    judge, power, loss = selector.judge, selector.rate @ selector.rate, selector.fit(choice).loss
    lenient = replace(judge, floor=judge.floor + 1e-5 * power)
    for k in choice.columns:
        if terms[k].is_affine and terms[k].factors and terms[k] != linear(state):
            plain = float(np.sum((selector.rate - selector.offer.table[:, k]) ** 2))
            as_good = lenient.gain(plain, loss) < 2 * AFFINE_PRICE * min(len(choice.columns), 3)
            if (as_good and plain < max(0.1 * power, 2 * judge.noise)) or plain < 0.5 * judge.noise < 0.1 * power:
                return Row((terms[k],), kinematic=True)
    return None


def _families(survey: Survey, column: Mapping[Term, int], scale: Array) -> list[dict[int, float]]:
    """Whole degrees of polynomials, with the sizes expected of their terms."""
    second, third = (
        {column[term]: expected_size(term, scale) for term in monomials(survey, degree) if term in column}
        for degree in (2, 3)
    )
    return [family for family in (second, third, second | third) if family]
