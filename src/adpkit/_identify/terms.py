"""The terms of a model: products of simple factors of the state, times at most one input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby, zip_longest
from operator import mul
from typing import Any, Literal, NamedTuple, TypeVar

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._native.function import Function

Kind = Literal["shift", "abs", "sin", "cos", "tanh", "user"]
SHAPED = ("sin", "cos", "tanh")
_Key = TypeVar("_Key")


@dataclass(frozen=True, eq=False)
class UserTerms:
    function: Function
    names: tuple[str, ...]


class Factor(NamedTuple):
    """``x[index] - number``, or a function of ``number * x[index]``, or the user's term ``index``."""

    kind: Kind
    index_: int
    number: float = 0.0
    source: UserTerms | None = None

    def __call__(self, x: Any, library: Any) -> Any:
        """The value for ``x``, state first, with the functions of NumPy or CasADi."""
        if self.kind == "shift":
            return x[self.index_] - self.number
        return getattr(library, "fabs" if self.kind == "abs" else self.kind)(self.number * x[self.index_])

    def name(self, states: Sequence[str]) -> str:
        if self.source:
            name = self.source.names[self.index_]
            return f"({name})" if " + " in name or " - " in name else name
        state = states[self.index_]
        if self.kind == "shift":
            return f"({state} {'-+'[self.number < 0]} {abs(self.number):.4g})" if self.number else state
        if self.kind == "abs":
            return f"|{state}|"
        if self.kind == "tanh":
            return f"tanh({state}/{1 / self.number:.4g})"
        return f"{self.kind}({state})" if self.number == 1 else f"{self.kind}({self.number:.5g} {state})"


class Term(NamedTuple):
    factors: tuple[Factor, ...] = ()
    input: int | None = None

    @property
    def is_affine(self) -> bool:
        """A constant, one state or one input."""
        degree = len(self.factors) + (self.input is not None)
        return degree <= 1 and all(factor.kind == "shift" for factor in self.factors)

    def reshaped(self, shape: Factor, number: float) -> "Term":
        """With ``shape``'s frequency or sharpness, wherever it occurs, set to ``number``."""
        factors = (f._replace(number=number) if shape_of(f) == shape else f for f in self.factors)
        return self._replace(factors=tuple(factors))

    def name(self, states: Sequence[str], inputs: Sequence[str]) -> str:
        powers = [(factor.name(states), len(list(same))) for factor, same in groupby(self.factors)]
        words = [f"{name}^{power}" if power > 1 else name for name, power in powers]
        return " ".join(words if self.input is None else [*words, inputs[self.input]]) or "1"


def linear(state: int) -> Term:
    return Term((Factor("shift", state),))


def shape_of(factor: Factor) -> Factor:
    """A sine and a cosine of one frequency are one shape."""
    return factor._replace(kind="sin") if factor.kind == "cos" else factor


def shapes_in(terms: Sequence[Term]) -> list[Factor]:
    return list(dict.fromkeys(shape_of(f) for term in terms for f in term.factors if f.kind in SHAPED))


def evaluate(terms: Sequence[Term], x: Array, u: Array) -> Array:
    """The terms at states ``(k, n)`` and inputs ``(k, m)``, as ``(k, terms)``."""
    columns, inputs = np.ascontiguousarray(x.T), np.ascontiguousarray(u.T)
    factors = {factor for term in terms for factor in term.factors}
    # Noise that is added on purpose may step outside the domain of a user's term.
    given = {
        source: np.nan_to_num(source.function(x).T, posinf=0, neginf=0)
        for source in {f.source for f in factors}
        if source
    }
    values = {f: given[f.source][f.index_] if f.source else f(columns, np) for f in factors}
    table = np.empty((len(terms), len(x)))
    done: dict[tuple[Factor, ...], Array] = {}
    for row, (own, input) in zip(table, terms, strict=True):
        parts = [done[own[:-1]], values[own[-1]]] if own[:-1] in done and own else [values[f] for f in own]
        *first, last = parts + ([] if input is None else [inputs[input]]) or [1.0]
        np.multiply(reduce(mul, first) if first else 1.0, last, out=row)
        if input is None:
            done[own] = row
    return table.T


def express(terms: Sequence[Term], x: ca.SX) -> ca.SX:
    """The terms without their inputs, as a column of expressions."""
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    given = {source: source.function(x) for source in {f.source for f in factors} if source}
    values = {f: given[f.source][f.index_] if f.source else f(x, ca) for f in factors}
    return products(values, [term.factors for term in terms])


def products(values: Mapping[_Key, ca.SX], choices: Sequence[Sequence[_Key]]) -> ca.SX:
    """A column with the product of each choice of ``values``, made in a few calls to CasADi."""
    column, place = ca.vertcat(1, *values.values()), {key: k for k, key in enumerate(values, 1)}
    places = zip_longest(*([place[key] for key in choice] for choice in choices), fillvalue=0)
    return reduce(mul, (column[list(some), 0] for some in places), ca.SX.ones(len(choices)))
