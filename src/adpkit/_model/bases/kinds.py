"""The built-in kinds of basis."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import as_array, as_names, as_points
from adpkit._errors import InputError
from adpkit._model.bases.basis import Basis, Selection, Terms, Variables
from adpkit._model.bases.text import monomial_name
from adpkit._model.sampling import check_seed

MAX_TERMS = 20_000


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
        if not all(isinstance(k, int | np.integer) for k in (lowest, self.degree)) or not 0 <= lowest <= self.degree:
            raise InputError(
                f"Polynomial's degree must be a whole number of at least lowest={lowest!r}, not {self.degree!r}."
            )
        chosen = variables.select(self.of)
        indices = range(len(chosen.names))
        if math.comb(len(indices) + self.degree, self.degree) > MAX_TERMS:
            raise InputError(f"{self} has more than {MAX_TERMS} terms; lower its degree.")
        degrees = (itertools.combinations_with_replacement(indices, k) for k in range(lowest, self.degree + 1))
        return monomials(chosen, itertools.chain(*degrees))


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
        choices = itertools.product(variables.select(self.of).pairs, frequencies, (ca.sin, ca.cos))
        return Terms.of(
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
        return Terms.of([(f"gauss({label})", bump) for label, bump in zip(labels, bumps, strict=True)])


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
        check_seed(self.seed)
        values, names = variables.select(self.of)
        z = ca.vertcat(1, values / _sizes(self.scale, "scale", len(names)))
        inner = np.random.default_rng(self.seed).normal(size=(self.neurons, z.numel())) / np.sqrt(z.numel())
        return Terms(ca.vertcat(1, ca.tanh(ca.DM(inner) @ z)), ["1", *as_names(self.neurons, "neurons", "neuron")])


def monomials(variables: Terms, choices: Iterable[tuple[int, ...]]) -> Terms:
    """The product of the variables at each tuple of indices. Products that begin alike share that work."""
    wanted = list(choices)
    values, place = ca.SX(1), dict[tuple[int, ...], int]({(): 0})
    for degree in range(1, max(map(len, wanted), default=0) + 1):  # A call to CasADi costs more than a product.
        stems = list(dict.fromkeys(factors[:degree] for factors in wanted if len(factors) >= degree))
        longer = values[[place[stem[:-1]] for stem in stems], 0] * variables.values[[stem[-1] for stem in stems], 0]
        place |= {stem: k for k, stem in enumerate(stems, len(place))}
        values = ca.vertcat(values, longer)
    names = [monomial_name(factors, variables.names) for factors in wanted]
    return Terms(values[[place[factors] for factors in wanted], 0], names)


def _sizes(value: Any, name: str, count: int) -> ca.DM:
    sizes = as_array(value, name)
    if sizes.shape not in ((), (count,)) or (sizes <= 0).any():
        raise InputError(f"{name} must be one positive number, or {count} of them.")
    return ca.DM(sizes)
