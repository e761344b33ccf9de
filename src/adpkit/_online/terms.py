"""The bases and points of a learner, where the user gives none."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._model import sampling
from adpkit._model.bases import Basis, Polynomial, Variables
from adpkit._native.function import Function
from adpkit._online.settings import Settings


class Named(NamedTuple):
    """A column of terms as a function, and their names."""

    function: Function
    names: tuple[str, ...]


def region_points(settings: Settings, count: int, seed: int) -> Array:
    """Rows ``[e, xd]`` that cover the region and the targets."""
    problem = settings.problem
    return np.hstack([sampling.inside(problem.region, count, seed), problem.sample_targets(count, seed)])


def region_states(settings: Settings, count: int = 1024) -> Array:
    return np.add(*np.hsplit(region_points(settings, count, 0), 2))


def values_at(function: Function, *arguments: Array) -> Array:
    """A row of terms for each row of the arguments, without the cost of compiling."""
    values = function.graph(*(argument.T for argument in arguments)).full().T
    if not np.isfinite(values).all():
        raise InputError("A basis or g is NaN or infinite in the region; mend it, or shrink the region.")
    return values


def plain_drift(settings: Settings) -> Named:
    """The user's drift basis, or a constant and the states."""
    if settings.drift_basis is not None:
        return Named(settings.drift_basis, settings.drift_names)
    return _named(Polynomial(1), Variables.of_state(ca.SX.sym("x", settings.n), settings.states))


def plain_value(settings: Settings) -> Named:
    """The user's value basis, or one that is exact for a linear plant."""
    if settings.value_basis is not None:
        return Named(settings.value_basis, settings.value_names)
    n, problem = settings.n, settings.problem
    variables = Variables.of_error(ca.SX.sym("e", n), ca.SX.sym("xd", n), settings.states)
    if not problem.discount:
        return _named(Polynomial(2), variables)
    return _named(Polynomial(2, lowest=0, of=range(n if problem.is_fixed else 2 * n)), variables)


def _named(basis: Basis, variables: Variables) -> Named:
    terms = basis.expand(variables)
    return Named(Function(variables.groups, terms.values), tuple(terms.names))
