"""The terms of the critic and the actor: the default ladder of polynomials, or the user's."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.off_policy.task import Task
from adpkit._errors import InputError
from adpkit._model.bases import Terms, as_basis, monomials
from adpkit._native.function import Function

MAX_UNKNOWNS = 4000
CRITIC, ACTOR = 2, 1  # The degree of each in a linear plant's answer.
# The critic's degrees beyond that, where the actor's are one less. A symmetric plant needs no odd ones.
_RUNGS = ((), (3,), (4,), (3, 4))
_SHRINK = 1e-3
_HIGHER_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Features:
    """Named terms of ``(e, xd)``, of which those of degree ``order`` or less are all that a linear plant needs."""

    task: Task
    function: Function
    names: list[str]
    order: int

    @classmethod
    def polynomial(cls, task: Task, order: int, degrees: Sequence[int]) -> "Features":
        variables = task.variables(order)
        moving = task.n + np.flatnonzero(np.ptp(task.probes[1], axis=0))
        choices = (
            factors
            for degree in [*range(order + 1), *degrees]
            for factors in itertools.combinations_with_replacement([*range(task.n), *moving.tolist()], degree)
            if sum(i < task.n for i in factors) >= variables.lowest
        )
        terms = monomials(Terms(ca.vertcat(*variables.groups), list(variables.names)), choices)
        return cls(task, Function(variables.groups, terms.values), terms.names, order)

    @classmethod
    def given(cls, task: Task, order: int, basis: Any) -> "Features":
        variables = task.variables(order)
        values, names = as_basis(basis).expand(variables)
        return cls(task, Function(variables.groups, values), names, order)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def at_probes(self) -> Array:
        values = self.function(*self.task.probes)
        if not np.isfinite(values).all():
            raise InputError("A basis is NaN or infinite inside the region; mend it, or shrink the region.")
        return values

    @cached_property
    def sizes(self) -> Array:
        """Each term's RMS value in the region."""
        return np.sqrt(np.mean(self.at_probes**2, axis=0))

    @cached_property
    def is_higher(self) -> Array:
        """Whether each term vanishes faster, near the target, than one of degree ``order``."""
        e, xd = self.task.probes
        near = self.function(_SHRINK * e, _SHRINK * xd)
        return np.sqrt(np.mean(near**2, axis=0)) < _SHRINK ** (self.order + 0.5) * self.sizes

    @cached_property
    def is_curved(self) -> bool:
        """Whether any term is other than a polynomial of degree ``order`` or less in the error."""
        e, xd = self.task.probes
        steps = np.array([self.function(k * e / (self.order + 1), xd) for k in range(self.order + 2)])
        return not (np.abs(np.diff(steps, self.order + 1, axis=0)) <= 1e-9 * self.sizes).all()

    def prior(self, weights: Array, least: Any = 0.0) -> Array:
        """Each weight's inverse variance, which is zero for the low terms.

        In the region, the higher terms are expected to add a small share to the low ones, whose mean square
        counts as at least ``least``; or as much as they already do in ``weights``, if that is more.
        """
        higher = self.is_higher
        lower = np.maximum(np.mean((self.at_probes[:, ~higher] @ weights[~higher]) ** 2, axis=0), least)
        expected = np.maximum(_HIGHER_SHARE * lower, self.sizes[higher] ** 2 @ weights[higher] ** 2)
        return np.multiply.outer(higher.sum() * higher * self.sizes**2, 1 / np.where(expected > 0, expected, np.inf))

    def fit(self, values: Array) -> Array:
        """Weights that give these values at the probes, from the low terms alone if there are any."""
        used = (~self.is_higher | self.is_higher.all()) & (self.sizes > 0)
        weights = np.zeros((len(self), *values.shape[1:]))
        weights[used] = (np.linalg.lstsq(self.at_probes[:, used] / self.sizes[used], values)[0].T / self.sizes[used]).T
        return weights


@dataclass(frozen=True, eq=False)
class Bases:
    """``V = Wc' critic`` and ``g' grad V = Wa' actor``."""

    critic: Features
    actor: Features

    @property
    def task(self) -> Task:
        return self.critic.task

    @property
    def unknowns(self) -> int:
        return len(self.critic) + self.task.m * len(self.actor)

    def split(self, weights: Array) -> tuple[Array, Array]:
        """``Wc`` and ``Wa``, of shapes (critic,) and (actor, m)."""
        return weights[: len(self.critic)], weights[len(self.critic) :].reshape(-1, len(self.actor)).T


def quadratic(task: Task) -> Bases:
    return Bases(Features.polynomial(task, CRITIC, ()), Features.polynomial(task, ACTOR, ()))


def ladder(task: Task, value_basis: Any, policy_basis: Any) -> Iterator[Bases]:
    """The bases to choose from, smallest first. One that the user gave is on every rung."""
    critic = None if value_basis is None else Features.given(task, CRITIC, value_basis)
    actor = None if policy_basis is None else Features.given(task, ACTOR, policy_basis)
    for degrees in _RUNGS[: 1 if critic and actor else None]:
        if degrees and comb(task.n + degrees[-1] - 1, degrees[-1]) > MAX_UNKNOWNS:
            return
        bases = Bases(
            critic or Features.polynomial(task, CRITIC, degrees),
            actor or Features.polynomial(task, ACTOR, [degree - 1 for degree in degrees]),
        )
        if bases.unknowns <= MAX_UNKNOWNS:
            yield bases
        elif not degrees:
            raise InputError(f"The bases have {bases.unknowns} weights; the limit is {MAX_UNKNOWNS}. Give fewer terms.")
