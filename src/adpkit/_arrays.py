"""Users' numbers as checked arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from adpkit._errors import InputError

Array = NDArray[Any]


def as_array(value: Any, name: str, *, infinite: bool = False) -> Array:
    """``value`` as floats, with no NaN, and no infinity unless ``infinite``."""
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers, in rows of equal length: {error}") from None
    bad = np.isnan(array) if infinite else ~np.isfinite(array)
    if bad.any():
        where = f" at index {np.argwhere(bad)[0].tolist()}" if array.ndim else ""
        raise InputError(f"{name} holds {array[bad][0]}{where}; give finite numbers (no NaN).")
    return array


def as_vector(value: Any, name: str, size: int) -> Array:
    """``value`` as shape ``(size,)``; a scalar serves where ``size`` is 1."""
    vector = np.atleast_1d(as_array(value, name))
    if vector.shape != (size,):
        raise InputError(f"{name} must have shape ({size},), not {vector.shape}.")
    return vector


def as_points(value: Any, name: str, size: int) -> Array:
    """``value`` as shape ``(..., size)``."""
    points = np.atleast_1d(as_array(value, name))
    if points.shape[-1] != size:
        raise InputError(f"{name} must have shape ({size},) or (..., {size}), not {points.shape}.")
    return points


def as_positive(value: Any, name: str, *, or_zero: bool = False) -> float:
    number = as_array(value, name)
    if number.ndim or number < 0 or (number == 0 and not or_zero):
        raise InputError(f"{name} must be one positive number{' or zero' * or_zero}, not {value!r}.")
    return float(number)


def as_spreads(value: Any, name: str, size: int) -> Array:
    """A noise level or a step for each of ``size`` measured signals; one number serves for all."""
    array = as_array(value, name)
    if array.shape not in ((), (size,)) or (array < 0).any():
        raise InputError(f"{name} must be one number, or {size} (one for each signal), not negative.")
    return array * np.ones(size)


def as_names(value: Any, argument: str, prefix: str) -> tuple[str, ...]:
    """Signal names from a count, one name or several."""
    if isinstance(value, set | frozenset):
        raise InputError(f"{argument} is a set, which has no order; give a list.")
    if isinstance(value, int | np.integer):
        names = tuple(f"{prefix}{i + 1}" for i in range(value))
    else:
        names = tuple(value) if np.iterable(value) and not isinstance(value, str) else (value,)
    if not names or not all(isinstance(name, str) and name for name in names):
        raise InputError(f"{argument} must be a count of at least 1 or a list of names, not {value!r}.")
    if len(set(names)) < len(names):
        raise InputError(f"{argument} repeats a name in {list(names)}; give each signal its own.")
    return names
