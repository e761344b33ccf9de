"""From a log to a plant."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array, as_positive
from adpkit._errors import LearningError, Reason
from adpkit._identify.alternatives import alternatives
from adpkit._identify.candidate import Candidate
from adpkit._identify.excitation import Excitation, effect_shortfall, motion_shortfall
from adpkit._identify.experiment import check_problem_for
from adpkit._identify.library import is_dry
from adpkit._identify.model import Equation, Model, Rig
from adpkit._identify.outliers import outlier_limits
from adpkit._identify.plant import IdentifiedPlant
from adpkit._identify.prediction import held_out_prediction
from adpkit._identify.refusals import proposing_experiment
from adpkit._identify.regression import Normal, whiten
from adpkit._identify.search import Request, first_candidate, search
from adpkit._identify.survey import SAMPLE_ROWS, Survey
from adpkit._identify.terms import Factor, Term, UserTerms, express, linear
from adpkit._logs.log import Log, as_logs
from adpkit._model.bases import Variables, as_basis
from adpkit._model.plant import Sensor
from adpkit._model.problem import Problem
from adpkit._model.sampling import check_seed
from adpkit._native.function import Function
from adpkit._native.trace import trace
from adpkit._progress import progress
from adpkit._threads import one_blas_thread

VISITED_POINTS = 2000
REACH = 2.5  # Conjectured terms hold their form out to this many times the log's extent.


def identify(
    log: Log | Sequence[Log],
    *,
    terms: Any = None,
    drift_basis: Any = None,
    g: Any = None,
    delay: float | None = None,
    problem: Problem | None = None,
    seed: int = 0,
) -> IdentifiedPlant:
    """Fit ``x' = f(x) + g(x) u(t - delay)`` to a log, choosing the terms, the window and the delay.

    Parameters
    ----------
    log : Log or list of Log
    terms : Basis or callable, optional
        Terms of ``f`` to offer beside the built-in ones. They are kept in the equations where they help.
    drift_basis : Basis or callable, optional
        All the terms of ``f``, in place of the choice.
    g : callable or array, optional
        A known ``g(x)``, or a constant one, of shape (n, m).
    delay : float, optional
        A known input delay, in the log's unit of time.
    problem : Problem, optional
        What the model is for. Its region sets the scale on which nonlinear terms are expected, and
        with its limits the size of the experiment that a refusal proposes.
    seed : int
        Fixes the draws behind ``alternatives``.

    Raises
    ------
    LearningError
        For too little data or excitation. ``.partial["experiment"]`` is a signal that supplies it.

    Examples
    --------
    >>> t = np.linspace(0, 30, 15_001)
    >>> x, speed = np.sin(t) + np.sin(2.3 * t), np.cos(t) + 2.3 * np.cos(2.3 * t)
    >>> log = Log(t, x, (speed + x**3) / 2, hold="linear", states=["x"], inputs=["u"])
    >>> print(identify(log).equations)
    x' = -1 x^3 + 2 u
    """
    check_seed(seed)
    logs = as_logs(log)
    request = _request(logs[0], terms, drift_basis, g, delay)
    if problem is not None:
        check_problem_for(logs, problem)
        request = replace(request, scale=problem.scale)
    with proposing_experiment(logs, problem, seed), progress("Fitting a model"):
        return _identified(logs, request, seed)


@one_blas_thread()
def _identified(logs: Sequence[Log], request: Request, seed: int) -> IdentifiedPlant:
    start = first_candidate(Survey.of(logs), request)
    excitation = Excitation.of(start)
    _refuse((None if request.g else excitation.shortfall()) or motion_shortfall(start))
    best = search(start, request)
    _refuse(None if request.g else effect_shortfall(best))
    survey, model = best.equations.survey, _model(best)
    idle = [
        f"{excitation.inputs[j]} stays at {excitation.level[j]:g}, and the model holds only there."
        for j in excitation.idle
        if not request.g
    ]
    return IdentifiedPlant(
        model,
        partial(alternatives, best, model, request, seed),
        uncertainty=_uncertainty(best, model),
        held_out=held_out_prediction(best),
        excitation=excitation,
        visited=survey.x[:: 1 + len(survey.x) // VISITED_POINTS].copy(),
        window=best.equations.width * survey.dt,
        notes=[*dict.fromkeys(note for log in logs for note in log.notes), *survey.notes, *idle],
    )


def _refuse(shortfall: str | None) -> None:
    if shortfall:
        raise LearningError(Reason.TOO_LITTLE_EXCITATION, shortfall)


def _request(log: Log, terms: Any, drift_basis: Any, g: Any, delay: float | None) -> Request:
    n, m = len(log.states), len(log.inputs)
    return Request(
        extra=() if terms is None else _user_terms(terms, log.states),
        drift=None if drift_basis is None else _user_terms(drift_basis, log.states),
        g=None if g is None else trace(g if callable(g) else _constant(as_array(g, "g")), [n], (n, m), "g"),
        delay=None if delay is None else as_positive(delay, "delay", or_zero=True),
    )


def _constant(value: Array) -> Callable[[Array], Array]:
    return lambda x: value


def _user_terms(basis: Any, states: Sequence[str]) -> list[Term]:
    """The basis as terms. Low powers of the states become the built-in ones, so that none is there twice."""
    x = ca.SX.sym("x", len(states))
    values, names = as_basis(basis).expand(Variables.of_state(x, states))
    source = UserTerms(Function([x], values), tuple(names))
    plain, formulas = _powers_by_formula(len(states)), map(str, ca.vertsplit(values))
    return [plain.get(formula, Term((Factor("user", k, source=source),))) for k, formula in enumerate(formulas)]


@cache
def _powers_by_formula(n: int) -> dict[str, Term]:
    shifts = [Factor("shift", i) for i in range(n)]
    powers = [Term(factors) for degree in range(4) for factors in combinations_with_replacement(shifts, degree)]
    return dict(zip(map(str, ca.vertsplit(express(powers, ca.SX.sym("x", n)))), powers, strict=True))


def _model(best: Candidate) -> Model:
    survey, log = best.equations.survey, best.equations.survey.first
    rows: list[Equation] = [{linear(speed): 1.0} for speed in survey.fitted if log.positions_only]
    for row, values, bias in zip(best.rows, _coefficients(best), best.noise_bias, strict=True):
        rows.append(dict(zip(row.terms, [1.0] if row.kinematic else (values - bias).tolist(), strict=True)))
    dry = frozenset(term for term in best.terms if term.factors and is_dry(survey, term.factors[0]))
    extent = np.maximum(np.abs(survey.x - survey.centre).max(axis=0), survey.spread)
    sensor = Sensor(log.positions_only, survey.noise, survey.quantum)
    rig = Rig(log.states, log.inputs, sensor, best.equations.known_g, dry, survey.centre, REACH * extent)
    return Model(rig, rows, best.delay)


def _coefficients(best: Candidate) -> list[Array]:
    """The fit to the whole log. One too long to hold as equations is summed block by block."""
    survey, fits = best.equations.survey, best.fits
    if sum(map(len, survey.logs)) <= SAMPLE_ROWS:
        return [fit.coefficients for fit in fits]
    limits = outlier_limits(best)
    grams, pulls = [np.diag(fit.ridge) for fit in fits], [-fit.ridge * fit.coefficients for fit in fits]
    for block in best.equations.stream():
        for i, (table, rate) in enumerate(best.nearby(equations=block).problems):
            residual = rate - table @ fits[i].coefficients
            used = np.abs(residual) <= limits[i]
            if used.any():
                white = whiten(np.column_stack([table, residual])[used], best.colours[i])
                grams[i] = grams[i] + white[:, :-1].T @ white[:, :-1]
                pulls[i] = pulls[i] + white[:, :-1].T @ white[:, -1]
    return [fit.coefficients + Normal(gram).solve(pull) for fit, gram, pull in zip(fits, grams, pulls, strict=True)]


def _uncertainty(best: Candidate, model: Model) -> dict[str, dict[str, float]]:
    found = {}
    for state, row, doubt in zip(best.equations.survey.fitted, best.rows, best.doubts, strict=True):
        sizes = np.linalg.norm(doubt, axis=1) * (not row.kinematic)
        found[model.rig.states[state]] = dict(zip(map(model.names.__getitem__, row.terms), sizes.tolist(), strict=True))
    return found
