"""Named sets of terms, in which drifts, values and policies are written."""

import itertools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array, as_names, as_points
from adpkit._errors import InputError
from adpkit._native.function import Function
from adpkit._native.trace import arity, trace

MAX_TERMS = 20_000
Selection = Sequence[str | int] | None


class Terms(NamedTuple):
    """A column of expressions, and their names."""

    values: ca.SX
    names: list[str]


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
        """States ``x1`` and ``theta`` give ``e1``, ``xd1`` and ``e_theta``, ``xd_theta``."""
        endings = [str(i + 1) if name == f"x{i + 1}" else f"_{name}" for i, name in enumerate(states)]
        return cls((e, xd), tuple(group + ending for group in ("e", "xd") for ending in endings), lowest)

    def select(self, of: Selection) -> Terms:
        """The variables that ``of`` names or numbers; by default the first group."""
        keys = range(self.groups[0].numel()) if of is None else [of] if isinstance(of, str) else of
        for key in keys:
            if key not in (*self.names, *range(len(self.names))):
                raise InputError(f"A basis asks for {key!r}, but the variables are {list(self.names)}.")
        picks = [self.names.index(key) if isinstance(key, str) else int(key) for key in keys]
        return Terms(ca.vertcat(*self.groups)[picks], [self.names[i] for i in picks])


class Basis(ABC):
    """A list of terms. ``+`` joins two bases, and ``*`` forms every product of their terms.

    Examples
    --------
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


def as_basis(value: Any) -> Basis:
    if not callable(value):
        raise InputError(f"A basis is a Basis or a function that returns a list of terms, not {value!r}.")
    return value if isinstance(value, Basis) else Custom(value)


def _collected(terms: Sequence[tuple[str, ca.SX]]) -> Terms:
    return Terms(ca.vertcat(ca.SX(0, 1), *(value for _, value in terms)), [name for name, _ in terms])


def _sizes(value: Any, name: str, count: int) -> ca.DM:
    sizes = as_array(value, name)
    if sizes.shape not in ((), (count,)) or (sizes <= 0).any():
        raise InputError(f"{name} must be one positive number, or {count} of them.")
    return ca.DM(sizes)


def _listed(terms: Terms) -> list[tuple[str, ca.SX]]:
    return list(zip(terms.names, ca.vertsplit(terms.values), strict=True))


@dataclass(frozen=True, repr=False)
class _Sum(Basis):
    left: Basis
    right: Basis

    def expand(self, variables: Variables) -> Terms:
        first, second = _listed(self.left.expand(variables)), _listed(self.right.expand(variables))
        repeated = dict(first)
        fresh = [(name, v) for name, v in second if name not in repeated or not ca.is_equal(v, repeated[name], 8)]
        return _collected(first + fresh)

    def __repr__(self) -> str:
        return f"({self.left!r} + {self.right!r})"


@dataclass(frozen=True, repr=False)
class _Product(Basis):
    left: Basis
    right: Basis

    def expand(self, variables: Variables) -> Terms:
        # The left factor alone makes the product vanish at zero error.
        plain = Variables(variables.groups, variables.names)
        pairs = itertools.product(_listed(self.left.expand(variables)), _listed(self.right.expand(plain)))
        return _collected([(" ".join(n for n in (a, b) if n != "1") or "1", u * v) for (a, u), (b, v) in pairs])

    def __repr__(self) -> str:
        return f"{self.left!r} * {self.right!r}"


@dataclass(frozen=True)
class Polynomial(Basis):
    """Every monomial up to a degree.

    Parameters
    ----------
    degree : int
        The highest degree.
    lowest : int, optional
        The least degree. By default 0 for a drift, 1 for a policy and 2 for a value.
    of : list of str or int, optional
        The variables. By default the state, or for a value the error.

    Examples
    --------
    >>> Polynomial(2, lowest=2).names(2)
    ['x1^2', 'x1 x2', 'x2^2']
    """

    degree: int
    lowest: int | None = None
    of: Selection = None

    def expand(self, variables: Variables) -> Terms:
        lowest = variables.lowest if self.lowest is None else self.lowest
        if not (isinstance(self.degree, int | np.integer) and 0 <= lowest <= self.degree):
            raise InputError(f"Polynomial's degree must be a whole number of at least {lowest}, not {self.degree!r}.")
        z, names = variables.select(self.of)
        scalars, products = ca.vertsplit(z), {(): ca.SX(1)}
        for degree in range(1, self.degree + 1):
            for factors in itertools.combinations_with_replacement(range(len(names)), degree):
                products[factors] = products[factors[:-1]] * scalars[factors[-1]]  # type: ignore[index]
                if len(products) > MAX_TERMS:
                    raise InputError(f"{self} has more than {MAX_TERMS} terms; lower its degree.")
        return _collected([(monomial_name(k, names), v) for k, v in products.items() if len(k) >= lowest])


def monomial_name(factors: Sequence[int], names: Sequence[str]) -> str:
    return " ".join(names[i] + f"^{power}" * (power > 1) for i, power in Counter(factors).items()) or "1"


@dataclass(frozen=True)
class Trigonometric(Basis):
    """The sine and cosine of each variable.

    Parameters
    ----------
    frequencies : list of float
        Radians for each unit of the variable.
    of : list of str or int, optional
        The variables. By default the state, or for a value the error.

    Examples
    --------
    >>> Trigonometric([2]).names(["a"])
    ['sin(2 a)', 'cos(2 a)']
    """

    frequencies: Sequence[float] = (1.0,)
    of: Selection = None

    def expand(self, variables: Variables) -> Terms:
        frequencies = as_array(self.frequencies, "frequencies").ravel().tolist()
        choices = itertools.product(_listed(variables.select(self.of)), frequencies, (ca.sin, ca.cos))
        return _collected(
            [(f"{wave.__name__}({f'{k:g} ' * (k != 1)}{name})", wave(k * z)) for (name, z), k, wave in choices]
        )


@dataclass(frozen=True)
class Radial(Basis):
    """Gaussians ``exp(-|(z - centre) / width|^2 / 2)``.

    Parameters
    ----------
    centres : array, shape (terms, variables)
    width : float or array, shape (variables,)
    of : list of str or int, optional
        The variables. By default the state, or for a value the error.

    Examples
    --------
    >>> Radial([[0, 1]], width=2)([0, 1])
    array([1.])
    """

    centres: Any
    width: Any
    of: Selection = None

    def expand(self, variables: Variables) -> Terms:
        z, names = variables.select(self.of)
        centres = as_points(self.centres, "centres", len(names)).reshape(-1, len(names))
        width = _sizes(self.width, "width", len(names))
        labels = (", ".join(f"{name}={c:g}" for name, c in zip(names, row, strict=True)) for row in centres)
        bumps = (ca.exp(-ca.sumsqr((z - ca.DM(row)) / width) / 2) for row in centres)
        return _collected([(f"gauss({label})", bump) for label, bump in zip(labels, bumps, strict=True)])


@dataclass(frozen=True)
class Network(Basis):
    """A bias and one layer ``tanh(Y' [1, z / scale])``, with fixed random inner weights ``Y``.

    Parameters
    ----------
    neurons : int
    scale : float or array, shape (variables,)
        The variables' typical sizes.
    seed : int
        Fixes ``Y``.
    of : list of str or int, optional
        The variables. By default the state, or for a value the error.

    Examples
    --------
    >>> Network(2).names(3)
    ['1', 'neuron1', 'neuron2']
    """

    neurons: int
    scale: Any = 1.0
    seed: int = 0
    of: Selection = None

    def expand(self, variables: Variables) -> Terms:
        if not (isinstance(self.neurons, int | np.integer) and 0 < self.neurons <= MAX_TERMS):
            raise InputError(f"neurons must be a whole number from 1 to {MAX_TERMS}, not {self.neurons!r}.")
        values, names = variables.select(self.of)
        z = ca.vertcat(1, values / _sizes(self.scale, "scale", len(names)))
        inner = np.random.default_rng(self.seed).normal(size=(self.neurons, z.numel())) / np.sqrt(z.numel())
        return Terms(ca.vertcat(1, ca.tanh(ca.DM(inner) @ z)), ["1", *as_names(self.neurons, "neurons", "neuron")])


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
        names = self._formulas(traced, variables.names) if self.labels is None else list(self.labels)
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


def as_text(weights: Array, names: Sequence[str], precision: int = 4) -> str:
    """``weights' terms`` as a sum to read, without the terms whose weight is zero."""
    parts = [f"{w:.{precision}g}" + f" {name}" * (name != "1") for w, name in zip(weights, names, strict=True) if w]
    return "".join(f" - {p[1:]}" if i and p[0] == "-" else " + " * bool(i) + p for i, p in enumerate(parts)) or "0"
