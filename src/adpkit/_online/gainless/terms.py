"""The automatic bases and points. Each is as rich as a step has time for."""

import itertools
from math import comb
from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._model import sampling
from adpkit._model.bases import Variables, monomial_name
from adpkit._model.greedy import clip
from adpkit._native.function import Function
from adpkit._online.settings import Settings
from adpkit._online.terms import Named, region_states, values_at

_DRIFT_TERMS, _GAIN_TERMS, _CORE_TERMS, _HIGHER_TERMS = 84, 20, 40, 25
_DRIFT_DEGREE, _GAIN_DEGREE, _TARGET_DEGREE = 7, 4, 4
_SATURATIONS = (0.5, 0.2, 0.05)  # Widths, as shares of the reach.
_TAME_BEYOND = 1.25  # Times the region's reach: further out, powers of the state stop growing.
_INDEPENDENT = 1e-2
_POINTS_PER_TERM, _FEWEST_POINTS = 8, 64
_INNERMOST = 0.2

Factors = tuple[int, ...]


class Graded(NamedTuple):
    """Terms, and for each a grade: 0 for the plainest, and higher for those that must earn their place."""

    terms: Named
    grades: Array


def _monomials(count: int, lowest: int, highest: int) -> list[Factors]:
    degrees = range(lowest, highest + 1)
    return [factors for d in degrees for factors in itertools.combinations_with_replacement(range(count), d)]


def _product(z: ca.SX, factors: Factors) -> ca.SX:
    return _product(z, factors[:-1]) * z[factors[-1]] if factors else ca.SX(1)


def _centred(samples: Array, names: tuple[str, ...]) -> tuple[Array, Array, list[str]]:
    """A centre, which is zero where that is near the middle, the reach from it, and the names of the offsets."""
    low, high = samples.min(0), samples.max(0)
    centre = np.where(np.abs(high + low) > (high - low) / 2, (high + low) / 2, 0.0)
    labels = [f"({name} {'-+'[int(c < 0)]} {abs(c):.6g})" if c else name for name, c in zip(names, centre, strict=True)]
    return centre, np.maximum(high - centre, centre - low), labels


def _span(settings: Settings) -> Array:
    """Two opposite corners of the box that the state is to stay in."""
    targets = settings.problem.sample_targets(512)
    return np.array([targets.min(0), targets.max(0)]) + settings.problem.region.T


def _graded(x: ca.SX, terms: list[tuple[int, str, ca.SX]]) -> Graded:
    grades, names, values = zip(*sorted(terms, key=lambda term: term[0]), strict=True)
    return Graded(Named(Function([x], ca.vertcat(*values)), names), np.array(grades, float))


class _State:
    """The state as a symbol, measured from the middle of where it is to stay."""

    def __init__(self, settings: Settings) -> None:
        self.x = ca.SX.sym("x", settings.n)
        centre, self.reach, self.labels = _centred(_span(settings), settings.states)
        self.offset = self.x - centre

    def powers(self, monomials: list[Factors], plainest: int) -> list[tuple[int, str, ca.SX]]:
        tame = clip(self.offset, _TAME_BEYOND * np.outer(self.reach, [-1, 1]))
        return [
            (
                max(len(factors) - plainest, 0),
                monomial_name(factors, self.labels),
                _product(self.offset if len(factors) <= plainest else tame, factors),
            )
            for factors in monomials
        ]

    def saturations(self) -> list[tuple[int, str, ca.SX]]:
        """What friction and saturation need, and powers fit badly."""
        return [
            (1, f"tanh({label} / {share * reach:.6g})", ca.tanh(self.offset[i] / (share * reach)))
            for i, (label, reach) in enumerate(zip(self.labels, self.reach, strict=True))
            for share in _SATURATIONS
        ]


def drift_terms(settings: Settings) -> Graded:
    """The user's terms, or all monomials up to some degree, and saturating functions and cubes of single states."""
    if settings.drift_basis is not None:
        return Graded(Named(settings.drift_basis, settings.drift_names), np.zeros(len(settings.drift_names)))
    n, state = settings.n, _State(settings)
    degree = max(d for d in range(1, _DRIFT_DEGREE + 1) if comb(n + d, d) <= _DRIFT_TERMS and (d % 2 or d == 2))
    cubes = [(i,) * d for d in range(degree + 1, 4) for i in range(n)]
    terms = state.powers(_monomials(n, 0, degree) + cubes, 1) + state.saturations()
    if settings.g is not None:
        entries = ca.vec(settings.g(state.x))
        values = values_at(Function([state.x], entries), region_states(settings, 256))
        # An inertia that varies shows in g, and scales the drift too.
        for k in _independent(np.column_stack([np.ones(len(values)), values]))[1 : 1 + _GAIN_TERMS // (n + 1)]:
            name, entry = f"g{(k - 1) % n + 1}{(k - 1) // n + 1}", entries[k - 1] - values[:, k - 1].mean()
            terms += [(1, f"{name} {label}", entry * term) for _, label, term in state.powers(_monomials(n, 0, 1), 1)]
    return _graded(state.x, terms)


def gain_terms(settings: Settings) -> Graded:
    """The terms of each entry of an unknown ``g``."""
    n, m = settings.n, settings.m
    degree = max(d for d in range(_GAIN_DEGREE + 1) if d == 0 or m * comb(n + d, d) <= _GAIN_TERMS * (1 + (m > 1)))
    state = _State(settings)
    return _graded(state.x, state.powers(_monomials(n, 0, degree), 0))


def value_terms(settings: Settings) -> Named:
    """The user's terms, or a core that is quadratic in the error and varies with the target, then higher powers."""
    if settings.value_basis is not None:
        return Named(settings.value_basis, settings.value_names)
    n, problem = settings.n, settings.problem
    e, xd = ca.SX.sym("e", n), ca.SX.sym("xd", n)
    labels = Variables.of_error(e, xd, settings.states).names
    targets = problem.sample_targets(512)
    centre, reach, target_labels = _centred(targets, labels[n:])
    candidates = _monomials(n, 0, 0 if problem.is_fixed else _TARGET_DEGREE if n < 4 else 2)
    offsets = (targets - centre) / np.where(reach > 0, reach, 1)
    # On an orbit, most monomials of the target repeat lower ones.
    features = [candidates[k] for k in _independent(np.array([offsets[:, list(c)].prod(1) for c in candidates]).T)]

    def core(degree: int) -> list[Factors]:
        # Under a discount a linear plant's value is quadratic in the error and the target together.
        errors = _monomials(n, 0 if problem.discount else 2, 2)
        pairs = itertools.product(errors, features)
        return [a + tuple(n + i for i in b) for a, b in pairs if len(b) <= max(degree, 2 - len(a))]

    degree = max(d for d in range(_TARGET_DEGREE + 1) if d == 0 or len(core(d)) <= _CORE_TERMS)
    higher = _monomials(n, 3, 4) if comb(n + 2, 3) + comb(n + 3, 4) <= _HIGHER_TERMS else []
    monomials = core(degree) + higher
    z = ca.vertcat(e, clip(xd - centre, _TAME_BEYOND * np.outer(reach, [-1, 1])))
    function = Function([e, xd], ca.vertcat(*(_product(z, factors) for factors in monomials)))
    names = tuple(monomial_name(factors, [*labels[:n], *target_labels]) for factors in monomials)
    return Named(function, names)


def _independent(columns: Array) -> list[int]:
    """The columns that differ from all that come before."""
    kept, span = [], np.empty((len(columns), 0))
    for k, values in enumerate(columns.T):
        fresh = values - span @ (span.T @ values)
        if np.linalg.norm(fresh) > _INDEPENDENT * np.linalg.norm(values):
            kept.append(k)
            span = np.column_stack([span, fresh / np.linalg.norm(fresh)])
    return kept


def shell_points(settings: Settings, terms: int) -> Array:
    """Rows ``[e, xd]``: errors in opposite pairs, on shells from near the target to the region's edge."""
    problem, half = settings.problem, max(_FEWEST_POINTS, _POINTS_PER_TERM * terms) // 2
    draws = sampling.inside(np.tile([-1.0, 1.0], (settings.n + 1, 1)), half, settings.seed)
    directions, radii = draws[:, 1:], _INNERMOST ** ((draws[:, :1] + 1) / 2)
    errors = radii * directions / np.abs(directions).max(1, keepdims=True)
    errors = np.vstack([errors, -errors])
    targets = np.tile(problem.sample_targets(half, settings.seed), (2, 1))
    sides = np.where(errors > 0, problem.region[:, 1], -problem.region[:, 0])
    return np.hstack([errors * np.maximum(sides, _INNERMOST * problem.scale), targets])
