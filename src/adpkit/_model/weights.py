"""The running cost's weights, checked."""

from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array
from adpkit._errors import InputError
from adpkit._native.function import Function
from adpkit._native.trace import trace


def from_tolerance(weight: Any, tolerance: Any, name: str, tolerance_name: str) -> Any:
    """``weight``, or the diagonal that charges one for each tolerable deviation (Bryson's rule)."""
    if (weight is None) == (tolerance is None):
        raise InputError(f"Give either {name} or {tolerance_name}.")
    if tolerance is None:
        return weight
    tolerance = as_array(tolerance, tolerance_name, infinite=True)
    if tolerance.ndim > 1 or (tolerance <= 0).any():
        raise InputError(f"{tolerance_name} must be positive numbers, one for each signal.")
    return tolerance**-2.0


def state_cost(Q: Any, errors: Array) -> Function:
    """``q(e)``; a function is checked at the rows of ``errors``."""
    n = errors.shape[1]
    if not callable(Q):
        matrix = _symmetric(as_array(Q, "Q"), n, "Q")
        if _least_eigenvalue(matrix) < -1e-10:
            raise InputError("Q is not positive semidefinite: some errors would have a negative cost.")
        return Function.of(lambda e: ca.dot(e, ca.sparsify(ca.SX(matrix)) @ e), n, shape=())
    q = trace(Q, [n], (), "Q")
    values = q.graph(errors.T).full().ravel()
    rounding = 1e-10 * np.abs(values).max()
    if not (values >= -rounding).all():
        worst = int(np.argmin(values))
        raise InputError(f"Q(e) is {values[worst]:.3g} at e = {errors[worst]}; it must be finite and not negative.")
    if not abs(q.once(np.zeros(n))) <= rounding:
        raise InputError(f"Q(e) is {q.once(np.zeros(n)):.3g} at zero error; it must be zero there.")
    return q


def input_weight(R: Any, states: Array) -> Function:
    """``R(x)`` as a number, a diagonal or a matrix; it is checked at the rows of ``states``."""
    n = states.shape[1]
    if callable(R):
        weight = trace(R, [n], None, "R")
        check_input_weight(weight, states)
        return weight
    value = as_array(R, "R")
    _check_definite(value, "R")
    return Function.of(lambda x: ca.SX(ca.DM(value)), n, shape=value.shape)


def check_input_weight(R: Function, states: Array) -> None:
    values = np.array([R.once(x) for x in states])
    for k in np.sort(np.unique(values, axis=0, return_index=True)[1]):  # A constant R needs only one check.
        _check_definite(values[k], f"R(x) at x = {states[k]}")


def _check_definite(value: Array, name: str) -> None:
    matrix = _symmetric(as_array(value, name), len(np.atleast_1d(value)), name)
    if _least_eigenvalue(matrix) <= 1e-12:
        raise InputError(f"{name} is not positive definite; every input must have a positive cost.")


def _symmetric(value: Array, size: int, name: str) -> Array:
    if value.shape in ((), (size,)):
        return np.eye(size) * value
    if value.shape != (size, size):
        raise InputError(f"{name} must have shape ({size},) or ({size}, {size}), not {value.shape}.")
    spread = np.sqrt(np.abs(np.outer(value.diagonal(), value.diagonal())))
    if (np.abs(value - value.T) > 1e-8 * spread).any():
        raise InputError(f"{name} is not symmetric, so not positive definite as a weight; check its entries.")
    return (value + value.T) / 2


def _least_eigenvalue(matrix: Array) -> float:
    """Of the matrix scaled to a unit diagonal, so that the signals' units do not matter."""
    size = np.sqrt(np.abs(matrix.diagonal()))
    size[size == 0] = 1
    return float(np.linalg.eigvalsh(matrix / np.outer(size, size))[0]) if matrix.size else 0.0
