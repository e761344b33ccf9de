"""What a basis is, how bases combine, and how a function becomes one."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array, as_names
from adpkit._errors import InputError
from adpkit._model.bases.text import error_names
from adpkit._native.function import Function
from adpkit._native.trace import arity, trace

Selection = Sequence[str | int] | str | int | None


class Terms(NamedTuple):
    """A column of expressions, and their names."""

    values: ca.SX
    names: list[str]

    @classmethod
    def of(cls, pairs: Sequence[tuple[str, ca.SX]]) -> "Terms":
        return cls(ca.vertcat(ca.SX(0, 1), *(value for _, value in pairs)), [name for name, _ in pairs])

    @property
    def pairs(self) -> list[tuple[str, ca.SX]]:
        return list(zip(self.names, ca.vertsplit(self.values), strict=True))


@dataclass(frozen=True)
class Variables:
    """What a basis is a function of: ``(x,)``, or ``(e, xd)``, with a name for each scalar.

    ``lowest`` is a polynomial's default least degree: 0 for a drift, 1 for a policy and 2 for a value.
    """

    groups: tuple[ca.SX, ...]
    names: tuple[str, ...]
    lowest: int = 0

    @classmethod
    def of_state(cls, x: ca.SX, states: Sequence[str], lowest: int = 0) -> "Variables":
        return cls((x,), tuple(states), lowest)

    @classmethod
    def of_error(cls, e: ca.SX, xd: ca.SX, states: Sequence[str], lowest: int = 2) -> "Variables":
        return cls((e, xd), error_names(states), lowest)

    def select(self, of: Selection) -> Terms:
        """The variables that ``of`` names or numbers; by default the first group."""
        keys: Any = range(self.groups[0].numel()) if of is None else [of] if np.ndim(of) == 0 else of
        for key in keys:
            if key not in (*self.names, *range(len(self.names))):
                raise InputError(f"A basis asks for {key!r}, but the variables are {list(self.names)}.")
        picks = [self.names.index(key) if isinstance(key, str) else int(key) for key in keys]
        if not 0 < len(picks) == len(set(picks)):
            raise InputError(f"A basis's of= must name at least one variable, and each once, not {of!r}.")
        return Terms(ca.vertcat(*self.groups)[picks], [self.names[i] for i in picks])


class Basis(ABC):
    """A list of terms. ``+`` joins two bases, and ``*`` forms every product of their terms.

    Examples
    --------
    >>> from adpkit import Polynomial, Trigonometric
    >>> (Polynomial(1) + Trigonometric(of=["theta"])).names(["theta", "omega"])
    ['1', 'theta', 'omega', 'sin(theta)', 'cos(theta)']
    """

    @abstractmethod
    def expand(self, variables: Variables) -> Terms: ...

    def names(self, states: int | Sequence[str]) -> list[str]:
        """The terms as text, in the order of their weights, for these states (a count or names)."""
        names = as_names(states, "states", "x")
        return self.expand(Variables.of_state(ca.SX.sym("x", len(names)), names)).names

    def __call__(self, x: Any) -> Array:
        """The terms at ``x``: shape (..., n) gives (..., terms)."""
        points = np.atleast_1d(as_array(x, "x"))
        names = as_names(points.shape[-1], "x", "x")
        return Function.of(lambda z: self.expand(Variables.of_state(z, names)).values, len(names))(points)

    def __add__(self, other: Any) -> "Basis":
        return _Sum(self, as_basis(other))

    def __radd__(self, other: Any) -> "Basis":
        return _Sum(as_basis(other), self)

    def __mul__(self, other: Any) -> "Basis":
        return _Product(self, as_basis(other))

    def __rmul__(self, other: Any) -> "Basis":
        return _Product(as_basis(other), self)


def as_basis(value: Any) -> Basis:
    if not callable(value):
        raise InputError(f"A basis is a Basis or a function that returns a list of terms, not {value!r}.")
    return value if isinstance(value, Basis) else Custom(value)


@dataclass(frozen=True, repr=False)
class _Sum(Basis):
    left: Basis
    right: Basis

    def expand(self, variables: Variables) -> Terms:
        first, second = self.left.expand(variables).pairs, self.right.expand(variables).pairs
        repeated = dict(first)
        fresh = [(name, v) for name, v in second if name not in repeated or not ca.is_equal(v, repeated[name], 8)]
        return Terms.of(first + fresh)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


@dataclass(frozen=True, repr=False)
class _Product(Basis):
    left: Basis
    right: Basis

    def expand(self, variables: Variables) -> Terms:
        # The left factor alone makes the product vanish at zero error.
        plain = Variables(variables.groups, variables.names)
        pairs = itertools.product(self.left.expand(variables).pairs, self.right.expand(plain).pairs)
        return Terms.of([(" ".join(n for n in (a, b) if n != "1") or "1", u * v) for (a, u), (b, v) in pairs])

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


@dataclass(frozen=True)
class Custom(Basis):
    """The terms that a NumPy function returns. A bare function is taken wherever a basis is.

    Parameters
    ----------
    function : callable
        Of ``x``, or for a value of ``e`` or ``(e, xd)``.
    labels : list of str, optional
        The terms' names. By default, their formulas.

    Examples
    --------
    >>> Custom(lambda x: [np.sin(x[0]), x[0] * x[1]]).names(["a", "b"])
    ['sin(a)', '(a*b)']
    """

    function: Callable[..., Any]
    labels: Sequence[str] | None = None

    def expand(self, variables: Variables) -> Terms:
        groups = variables.groups[: arity(self.function)]
        traced = trace(self.function, [group.numel() for group in groups], None, "The basis")
        if len(traced.shape) > 1 or traced.shape == (0,):
            raise InputError(f"A basis must return a flat list of terms, not shape {traced.shape}.")
        values = traced(*map(ca.SX, groups))
        labels = [self.labels] if isinstance(self.labels, str) else self.labels
        names = self._formulas(traced, variables.names) if labels is None else list(labels)
        if len(names) != values.numel():
            raise InputError(f"The basis has {values.numel()} terms, but {len(names)} labels.")
        return Terms(values, names)

    @staticmethod
    def _formulas(traced: Function, names: Sequence[str]) -> list[str]:
        symbols = ca.vertcat(*map(ca.SX.sym, names[: sum(traced.sizes)]))
        terms = ca.vertsplit(ca.densify(traced(*ca.vertsplit(symbols, traced.sizes[0]))))
        texts = [str(term) for term in terms]
        # CasADi prints shared parts and callbacks in a form that is no use to a reader.
        return [f"term{i + 1}" if "@" in text or "python_" in text else text for i, text in enumerate(texts)]
