"""Fitted coefficients as the functions and the text of a plant."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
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
    straight_beyond: Array | None = None  # A box, (2, n), outside which the model goes on along its tangent.

    @property
    def form(self) -> Hashable:
        """Equal for those models of one log that differ only in their `numbers` and delay."""
        return tuple(map(tuple, self.rows)), tuple(map(tuple, self.conjectured)), self.straight_beyond is None

    @property
    def numbers(self) -> Array:
        return np.array([value for row in (*self.rows, *self.conjectured) for value in row.values()])

    @property
    def friction(self) -> tuple[Friction, ...]:
        return tuple(
            Friction(i, -row[term], 1 / term.factors[0].number)
            for i, row in enumerate(self.rows)
            for term in row
            if term in self.rig.dry
        )

    def expressions(self, x: ca.SX, numbers: ca.SX) -> tuple[ca.SX, ca.SX]:
        """``f`` and ``g`` of a model of this form, for a symbol ``x``."""
        rig = self.rig
        firm, more = ca.vertsplit(numbers, [0, sum(map(len, self.rows)), numbers.numel()])
        f, g = self._assembled(self.rows, x, firm)
        if self.conjectured:
            more_f, more_g = self._assembled(self.conjectured, x, more)
            fade = 1 / ca.sqrt(1 + ca.sumsqr((x - ca.DM(rig.centre)) * ca.DM(1 / rig.reach)) ** 2)
            f, g = f + fade * more_f, g + fade * more_g
        if self.straight_beyond is not None:
            edge = ca.fmin(ca.fmax(x, self.straight_beyond[0]), self.straight_beyond[1])
            f, g = (_tangent(part, x, edge) for part in (f, g))
        return f, rig.known_g(x) if rig.known_g else g

    def arguments(self) -> dict[str, Any]:
        """The arguments of `Plant`."""
        rig, x = self.rig, ca.SX.sym("x", len(self.rig.states))
        f, g = self.expressions(x, ca.SX(self.numbers))
        return {
            "f": Function([x], f),
            "g": rig.known_g or Function([x], g, g.shape),
            "states": rig.states,
            "inputs": rig.inputs,
            "delay": self.delay,
            "sensor": rig.sensor,
            "friction": self.friction,
        }

    def text(self) -> str:
        rig, lines = self.rig, []
        for i, (state, row) in enumerate(zip(rig.states, self.rows, strict=True)):
            terms = sorted(row, key=lambda term: term.input is not None)
            names = [term.name(rig.states, rig.inputs) for term in terms]
            right = as_text(np.array([row[term] for term in terms]), names)
            if list(row.values()) == [1]:
                right = names[0]
            given = rig.known_g is not None and ca.sparsify(rig.known_g(ca.SX.sym("x", len(rig.states))))[i, :].nnz()
            lines.append(f"{state}' = {right}" + f" + g{i + 1}(x) u" * bool(given))
        return "\n".join(lines + [f"input delay = {self.delay:.4g}"] * bool(self.delay))

    def _assembled(self, rows: Sequence[Equation], x: ca.SX, numbers: ca.SX) -> tuple[ca.SX, ca.SX]:
        terms = list(dict.fromkeys([Term(), *(term for row in rows for term in row)]))
        column, values = {term: k for k, term in enumerate(terms)}, express(terms, x)
        places = [i for i, row in enumerate(rows) for _ in row], [column[term] for row in rows for term in row]
        weights = ca.SX.triplet(*places, numbers, len(rows), len(terms))

        def part(input: int | None) -> ca.SX:
            return ca.sparsify(weights @ ca.sparsify(values * ca.DM([float(t.input == input) for t in terms])))

        return part(None), ca.horzcat(*map(part, range(len(self.rig.inputs))))


def _tangent(value: ca.SX, x: ca.SX, point: ca.SX) -> ca.SX:
    step = ca.SX.sym("step", x.numel())
    line = value + ca.reshape(ca.jtimes(ca.vec(value), x, step), value.shape)
    return ca.substitute(line, ca.vertcat(x, step), ca.vertcat(point, x - point))
