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
from adpkit._online.terms import Named

_DRIFT_TERMS, _GAIN_TERMS, _CORE_TERMS, _HIGHER_TERMS = 84, 20, 40, 25
_DRIFT_DEGREE, _GAIN_DEGREE, _TARGET_DEGREE = 7, 4, 4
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


def _state_polynomial(settings: Settings, monomials: list[Factors], plainest: int) -> Graded:
    x, (centre, reach, labels) = ca.SX.sym("x", settings.n), _centred(_span(settings), settings.states)
    tame = clip(x - centre, _TAME_BEYOND * np.outer(reach, [-1, 1]))
    values = [_product(x - centre if len(factors) <= plainest else tame, factors) for factors in monomials]
    names = tuple(monomial_name(factors, labels) for factors in monomials)
    grades = np.array([max(len(factors) - plainest, 0) for factors in monomials], float)
    return Graded(Named(Function([x], ca.vertcat(*values)), names), grades)


def drift_terms(settings: Settings) -> Graded:
    """The user's terms, or all monomials up to some degree and then the powers of single states."""
    if settings.drift_basis is not None:
        return Graded(Named(settings.drift_basis, settings.drift_names), np.zeros(len(settings.drift_names)))
    n = settings.n
    degree = max(d for d in range(1, _DRIFT_DEGREE + 1) if comb(n + d, d) <= _DRIFT_TERMS and (d % 2 or d == 2))
    powers = [(i,) * d for d in range(degree + 1, 6 if n <= 6 else 4) for i in range(n)]
    return _state_polynomial(settings, _monomials(n, 0, degree) + powers, 1)


def gain_terms(settings: Settings) -> Graded:
    """The terms of each entry of an unknown ``g``."""
    n, m = settings.n, settings.m
    degree = max(d for d in range(_GAIN_DEGREE + 1) if d == 0 or m * comb(n + d, d) <= _GAIN_TERMS * (1 + (m > 1)))
    return _state_polynomial(settings, _monomials(n, 0, degree), 0)


def value_terms(settings: Settings) -> Graded:
    """The user's terms, or a core that is quadratic in the error and varies with the target, then higher powers."""
    if settings.value_basis is not None:
        return Graded(Named(settings.value_basis, settings.value_names), np.zeros(len(settings.value_names)))
    n, problem = settings.n, settings.problem
    e, xd = ca.SX.sym("e", n), ca.SX.sym("xd", n)
    labels = Variables.of_error(e, xd, settings.states).names
    targets = problem.sample_targets(512)
    centre, reach, target_labels = _centred(targets, labels[n:])
    features = _independent((targets - centre) / np.where(reach > 0, reach, 1), problem.is_fixed)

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
    return Graded(Named(function, names), np.r_[np.zeros(len(monomials) - len(higher)), np.ones(len(higher))])


def _independent(targets: Array, fixed: bool) -> list[Factors]:
    """The monomials of the target that differ on ``targets``: on an orbit, most repeat lower ones."""
    kept, span = [], np.empty((len(targets), 0))
    for factors in _monomials(targets.shape[1], 0, 0 if fixed else _TARGET_DEGREE if targets.shape[1] < 4 else 2):
        values = targets[:, list(factors)].prod(1)
        fresh = values - span @ (span.T @ values)
        if np.linalg.norm(fresh) > _INDEPENDENT * np.linalg.norm(values):
            kept.append(factors)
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
