"""The numbers in which a fit is not linear: the window's width, the delay, frequencies and friction widths."""

from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from adpkit._errors import LearningError, Reason
from adpkit._identify.candidate import Candidate
from adpkit._identify.library import (
    DRY_FRICTION,
    PHASES,
    SATURATION,
    SHAPE_PRICE,
    is_dry,
    is_natural,
    monomials,
    natural_shapes,
)
from adpkit._identify.regression import TINY
from adpkit._identify.survey import WIDTHS, Survey
from adpkit._identify.terms import Factor, shapes_in

NARROWEST = WIDTHS[0]
FEWEST_WINDOWS = 24
AMPLE_WINDOWS = 100  # Enough to choose terms, and to hold some out.
AMPLE_ACCURACY = 0.002  # Coefficients this good gain nothing from narrower windows.
TOLERATED_VARIANCE = 1.5  # A wider window hides more of what the model lacks, and is worth this much.
DELAY_PRICE = 12.0
NO_DELAY = 100.0  # A fit that a fraction of a step spoils by this much is hiding no longer delay.
DELAY_DOUBT = 9.0  # Three deviations.
LONGEST_DELAY = 128  # In steps; at most a tenth of the longest run.


def window_count(survey: Survey, width: int, lead: float = 0.0) -> int:
    room = survey.run_steps - np.ceil(lead / survey.dt) - width
    return int(np.sum(room[room >= 0] // (width // 2) + 1))


def require_windows(survey: Survey, unknowns: int, lead: float) -> None:
    have, need = window_count(survey, NARROWEST, lead), 2 * unknowns + 12
    if have < need:
        raise LearningError(
            Reason.TOO_LITTLE_DATA,
            f"The log gives {have} equations, but {unknowns} coefficients need at least {need}.",
        )


def useful_widths(survey: Survey, unknowns: int, lead: float) -> list[int]:
    """Widths that leave enough windows, and that do not average the states' motion away."""
    fewest = max(FEWEST_WINDOWS, 3 * unknowns)
    return [
        NARROWEST,
        *(w for w in WIDTHS[1:] if w <= survey.widest_window and window_count(survey, w, lead) >= fewest),
    ]


def with_best_width(start: Candidate) -> Candidate:
    """The widest window that leaves the coefficients about as certain as any does."""
    unknowns = max(len(row.terms) for row in start.rows)
    survey = start.equations.survey
    widths = useful_widths(survey, unknowns, start.delay)
    ample = max(AMPLE_WINDOWS, 6 * unknowns, 4 * (unknowns + len(monomials(survey, 3))))
    first = max([0, *(k for k, width in enumerate(widths) if window_count(survey, width, start.delay) >= ample)])
    candidates = [Candidate(start.equations.at(width), start.rows, start.delay) for width in widths]
    errors: dict[int, float] = {}
    errors[first], bias_matters = _log_error(candidates[first])
    # Walk away from the widest ample window until the error stops falling. Misfit makes it ragged; noise does not.
    patience = 0 if candidates[first].leaves_only_noise else 1
    wider = range(first + 2, len(widths), 2) if patience or bias_matters else ()
    for path, chances in ((range(first - 2, -1, -2), patience), (wider, 0)):
        for k in path:
            if k < first and _is_mostly_error(candidates[k]):
                break
            lowest, errors[k] = min(errors.values()), _log_error(candidates[k])[0]
            chances -= errors[k] > lowest - 0.1
            if chances < 0:
                break
    good = [k for k, error in errors.items() if error <= min(errors.values()) + np.log(TOLERATED_VARIANCE)]
    return candidates[good[0]]


def _is_mostly_error(candidate: Candidate) -> bool:
    """Such windows promise a small variance, but noise that the loop feeds back biases them unseen."""
    errors = zip(candidate.residuals().T, candidate.problems, strict=True)
    return all(np.linalg.norm(error) > 0.5 * np.linalg.norm(rate) for error, (_, rate) in errors)


def _log_error(candidate: Candidate) -> tuple[float, bool]:
    """The log of the coefficients' variance and squared noise bias, and whether the bias is much of it."""
    errors, biases = [], []
    size = dict(zip(candidate.terms, candidate.equations.survey.sizes(candidate.terms), strict=True))
    for rows, table, rates in candidate.noisier().white_problems:
        fits = [candidate.fits[i] for i in rows]
        noise, sizes = table - fits[0].table, np.array([size[term] for term in candidate.rows[rows[0]].terms])
        own_rates, coefficients = np.array([fit.rate for fit in fits]), np.array([fit.coefficients for fit in fits])
        for fit, pull in zip(fits, (rates.T - own_rates - coefficients @ noise.T) @ noise, strict=True):
            bias, ample = fit.normal.solve(pull), (AMPLE_ACCURACY * fit.coefficients) ** 2
            errors.append(sizes**2 @ (fit.least_variance * fit.normal.variances() + bias**2 + ample))
            biases.append(sizes**2 @ bias**2)
    return float(np.mean(np.log(np.array(errors) + TINY))), bool(np.any(np.array(biases) > 0.25 * np.array(errors)))


def with_best_delay(start: Candidate, price: float = DELAY_PRICE) -> Candidate:
    """The input's delay, to a fraction of a step; none unless the log clearly shows one."""
    survey = start.equations.survey
    longest = min(LONGEST_DELAY, int(np.percentile(survey.run_steps, 75)) // 10)
    if longest < 1:
        return start
    # Well inside a window the fit changes smoothly with the delay, so one trial there shows the trend.
    far = np.round(max(1, start.equations.width / 4) * 1.5 ** np.arange(13))
    trials = [0.0, *(k for k in (0.4, *np.unique(np.minimum(far, longest))) if _leaves_enough(start, k * survey.dt))]
    undelayed = lru_cache(1)(lambda lead: start.nearby(delay=0.0, lead=lead * survey.dt))

    def gain_after(lead: float, steps: float) -> float:
        """Both fits leave out the same first windows; no more than they must, as those tell the most."""
        return undelayed(lead).nearby(delay=steps * survey.dt).gain_over(undelayed(lead), start.judges)

    if start.delay == 0 and len(trials) < 2:
        return start
    gains = [0, *(gain_after(steps, steps) for steps in trials[1:2])]
    if start.delay == 0 and gains[1] <= (0 if start.leaves_only_noise else -NO_DELAY):
        return start
    best = int(np.argmax([*gains, *(gain_after(steps, steps) for steps in trials[2:])]))
    if best == 0:
        return start if start.delay == 0 else Candidate(start.equations, start.rows)
    low, high = trials[max(best - 1, 0)], trials[min(best + 1, len(trials) - 1)]
    gain = partial(gain_after, high)
    steps = _peak(gain, low, high, 0.02)
    peak = gain(steps)
    if peak < price or gain(round(steps)) > peak - 4:
        steps = 0 if peak < price else round(steps)
    return start if steps * survey.dt == start.delay else Candidate(start.equations, start.rows, steps * survey.dt)


def plausible_delays(best: Candidate) -> list[float]:
    """The shortest and the longest delay that fit about as well as the best, where they differ from it."""
    dt, ends = best.equations.survey.dt, []
    for sign in (-1, 1):
        end = best.delay
        for steps in 2.0 ** np.arange(-1, 7):
            delay = max(0.0, best.delay + sign * steps * dt)
            if delay == end or not _leaves_enough(best, delay):
                break
            reference = best.nearby(lead=max(delay, best.delay))
            if reference.nearby(delay=delay).gain_over(reference, best.judges) < -DELAY_DOUBT:
                break
            end = delay
        ends.append(end)
    return [end for end in ends if end != best.delay]


def _leaves_enough(candidate: Candidate, lead: float) -> bool:
    fewest = max(0.5 * len(candidate.equations), 2 * max(len(row.terms) for row in candidate.rows) + 8)
    return bool(np.sum(candidate.equations.ages >= lead) >= fewest)


def with_best_shapes(candidate: Candidate) -> Candidate:
    for shape in shapes_in(candidate.terms):
        if not is_natural(shape):
            candidate = _with_best_shape(candidate, shape)
    return candidate


def _with_best_shape(start: Candidate, shape: Factor) -> Candidate:
    if shape.kind == "tanh":
        survey = start.equations.survey
        width = 1 / (shape.number * survey.spread[shape.index_])
        sharpest, softest = DRY_FRICTION if is_dry(survey, shape) else SATURATION
        low, high, tolerance = np.log(width / softest), np.log(width / sharpest), 0.01
    else:
        sweep = shape.number * start.equations.survey.span[shape.index_]
        low, high, tolerance = np.clip(np.log(PHASES[0] / sweep), -0.7, 0), 0.5, 1e-4

    def gain(step: float) -> float:
        return start.reshaped(shape, shape.number * float(np.exp(step))).gain_over(start, start.judges)

    best = _peak(gain, low, high, tolerance)
    for natural in natural_shapes(start.equations.survey):
        step = np.log(natural.number / shape.number)
        if natural[:2] == shape[:2] and abs(step - best) < 0.3 and gain(step) > gain(best) - 2 * SHAPE_PRICE:
            return start.reshaped(shape, natural.number)
    return start.reshaped(shape, shape.number * float(np.exp(best))) if gain(best) > 0 else start


def _peak(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float:
    from scipy.optimize import fminbound

    return float(fminbound(lambda value: -function(value), low, high, xtol=tolerance))
