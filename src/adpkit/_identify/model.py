"""Fitted coefficients as the functions and the text of a plant."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._identify.beyond import Beyond
from adpkit._identify.terms import Term, express
from adpkit._model.bases import as_text
from adpkit._model.plant import Friction, Sensor
from adpkit._native.function import Function

Equation = Mapping[Term, float]


@dataclass(frozen=True)
class Rig:
    """What all the models of one log share."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    sensor: Sensor
    known_g: Function | None
    dry: frozenset[Term]
    centre: Array
    reach: Array  # Beyond this distance from the centre, conjectured terms grow no faster than linear ones.


@dataclass(frozen=True)
class Model:
    """One equation for each state. ``conjectured`` holds terms that the log neither shows nor rules out."""

    rig: Rig
    rows: Sequence[Equation]
    delay: float
    conjectured: Sequence[Equation] = ()
    beyond: Beyond | None = None

    @cached_property
    def _terms(self) -> tuple[tuple[Term, ...], ...]:
        """The firm ones, and the conjectured."""
        return tuple(tuple(dict.fromkeys(chain(*rows))) for rows in ([[Term()], *self.rows], self.conjectured))

    @property
    def form(self) -> Hashable:
        """Equal for those models of one log that differ only in their `numbers`, `matrix` and delay."""
        return self._terms, self.beyond is None

    @property
    def numbers(self) -> Array:
        return self.beyond.numbers if self.beyond else np.empty(0)

    @cached_property
    def matrix(self) -> Array:
        """The coefficients: ``x' = matrix @ parts``."""
        n, (firm, more) = len(self.rows), self._terms
        pairs = zip(self.rows, self.conjectured or [{}] * n, strict=True)
        zeros = repeat(0.0)
        fitted = [[*map(row.get, firm, zeros), *map(own.get, more, zeros)] for row, own in pairs]
        return np.c_[fitted, np.eye(n, n * bool(self.rig.known_g))]

    @property
    def friction(self) -> tuple[Friction, ...]:
        return tuple(
            Friction(i, -row[term], 1 / term.factors[0].number)
            for i, row in enumerate(self.rows)
            for term in (row if self.rig.dry else ())
            if term in self.rig.dry
        )

    def parts(self, x: ca.SX, u: ca.SX, numbers: ca.SX) -> ca.SX:
        """The terms of a model of this form, with their inputs, and then a known ``g u``."""
        inputs = ca.vertcat(1, u)[[0 if term.input is None else 1 + term.input for term in chain(*self._terms)], 0]
        known = [self.rig.known_g(x) @ u] if self.rig.known_g else []
        return ca.vertcat(self._values(x, numbers) * inputs, *known)

    def arguments(self) -> dict[str, Any]:
        """The arguments of `Plant`."""
        rig, x = self.rig, ca.SX.sym("x", len(self.rig.states))
        values, inputs = self._values(x, ca.SX(self.numbers)), [term.input for term in chain(*self._terms)]
        weights = self.matrix[:, : len(inputs)]
        f, *columns = (
            ca.sparsify(ca.DM(weights * [own == j for own in inputs])) @ values for j in [None, *range(len(rig.inputs))]
        )
        g = ca.horzcat(*columns)
        return {
            "f": Function([x], f),
            "g": rig.known_g or Function([x], g, g.shape),
            "states": rig.states,
            "inputs": rig.inputs,
            "delay": self.delay,
            "sensor": rig.sensor,
            "friction": self.friction,
        }

    @cached_property
    def names(self) -> dict[Term, str]:
        """Of the firm terms."""
        return {term: term.name(self.rig.states, self.rig.inputs) for term in self._terms[0]}

    def text(self) -> str:
        rig, lines = self.rig, []
        for i, (state, row) in enumerate(zip(rig.states, self.rows, strict=True)):
            terms = sorted(row, key=lambda term: term.input is not None)
            names = [self.names[term] for term in terms]
            right = as_text(np.array([row[term] for term in terms]), names)
            if list(row.values()) == [1]:
                right = names[0]
            given = rig.known_g is not None and ca.sparsify(rig.known_g(ca.SX.sym("x", len(rig.states))))[i, :].nnz()
            lines.append(f"{state}' = {right}" + f" + g{i + 1}(x) u" * bool(given))
        return "\n".join(lines + [f"input delay = {self.delay:.4g}"] * bool(self.delay))

    def _values(self, x: ca.SX, numbers: ca.SX) -> ca.SX:
        """The terms without their inputs."""
        firm, more = self._terms
        values = express(firm, x)
        if self.beyond:
            values[list(map(firm.index, self.beyond.terms))] = self.beyond.express(x, numbers)
        if not more:
            return values
        fade = 1 / ca.sqrt(1 + ca.sumsqr((x - ca.DM(self.rig.centre)) * ca.DM(1 / self.rig.reach)) ** 2)
        return ca.vertcat(values, fade * express(more, x))
