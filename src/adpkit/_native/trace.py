"""Users' NumPy functions as expressions, checked against the original."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._native.callback import Callback
from adpkit._native.function import Function
from adpkit._native.rebind import rebind
from adpkit._native.symbols import from_matrix, to_matrix
from adpkit._native.tape import laid_out

Shape = tuple[int, ...]
# The user's units are unknown, so a trace is checked across magnitudes.
_MAGNITUDES = (0.5, 1.0, 3.0, 0.1, 10.0, 1e-3, 1e2, 1e4)


def trace(function: Callable[..., Any], sizes: Sequence[int], shape: Shape | None, name: str) -> Function:
    """``function``, which takes a vector of each size, as a ``Function`` with results of ``shape``.

    Results may add or drop axes of length one, and ``shape=None`` takes any. A function that cannot be
    traced is called back, which ``Function.untraced`` tells.
    """
    if isinstance(function, Function):
        _check_shape(function.shape, shape, name)
        if function.sizes != tuple(sizes):
            raise InputError(f"{name} takes vectors of sizes {function.sizes}, but {tuple(sizes)} are needed.")
        return function if shape in (None, function.shape) else _reshaped(function, shape)
    if not callable(function):
        raise InputError(f"{name} must be a function of 1-D arrays, not {type(function).__name__}.")
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        samples = _sample(function, sizes, name)
        _check_shape(samples[0][1].shape, shape, name)
        shape = samples[0][1].shape if shape is None else shape
        try:
            return _traced(function, sizes, shape, samples)
        except Exception as error:  # noqa: BLE001
            label = getattr(function, "__name__", type(function).__name__)
            return _CalledBack(function, sizes, shape, f"{name} ({label}) cannot be traced: {error}")


def arity(function: Any) -> int:
    """How many arguments ``function`` needs, and at least one."""
    if isinstance(function, Function):
        return len(function.sizes)
    if isinstance(function, np.ufunc) or not callable(function):
        return 1
    parameters = inspect.signature(function).parameters.values()
    return max(1, sum(each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in parameters))


def _check_shape(found: Shape, wanted: Shape | None, name: str) -> None:
    if wanted is not None and [k for k in found if k != 1] != [k for k in wanted if k != 1]:
        raise InputError(f"{name} must return {f'shape {wanted}' if wanted else 'a number'}, not shape {found}.")


def _reshaped(function: Function, shape: Any) -> Function:
    return Function.of(lambda *a: laid_out(ca.vec(function(*a).T), shape), *function.sizes, shape=shape)


def _sample(function: Callable[..., Any], sizes: Sequence[int], name: str) -> list[tuple[list[Array], Array]]:
    """Arguments and results where ``function`` is defined."""
    rng = np.random.default_rng(0)
    samples, failure = [], None
    for magnitude in _MAGNITUDES:
        for low in 0.0, -1.0:
            arguments = [magnitude * rng.uniform(low, 1, size) for size in sizes]
            try:
                result = np.asarray(function(*(argument.copy() for argument in arguments)), dtype=float)
            except Exception as error:  # noqa: BLE001
                failure = failure or error
                continue
            if np.isfinite(result).all():
                samples.append((arguments, result))
    if samples:
        return samples
    if failure is None:
        raise InputError(f"{name} returned NaN or infinity at every point tried; check its constants.")
    raise InputError(
        f"{name} failed when called with {' and '.join(f'an array of shape ({size},)' for size in sizes)}: "
        f"{type(failure).__name__}: {failure}. It must take one point and return numbers in rows of equal length."
    ) from failure


def _traced(
    function: Callable[..., Any], sizes: Sequence[int], shape: Shape, samples: list[tuple[list[Array], Array]]
) -> Function:
    def build(*inputs: ca.SX) -> ca.SX:
        result = rebind(function)(*(from_matrix(symbol, (symbol.numel(),)) for symbol in inputs))
        return to_matrix(np.asarray(result, dtype=object).reshape(shape))

    traced = Function.of(build, *sizes, shape=shape)
    found = np.array([traced.once(*arguments).ravel() for arguments, _ in samples])
    expected = np.array([result.reshape(shape).ravel() for _, result in samples])
    rounding = 1e-10 * np.abs(expected).max(axis=1, initial=0, keepdims=True)
    if not np.allclose(found, expected, rtol=1e-7, atol=rounding):
        raise ValueError("its trace gives other numbers than it does")
    return traced


class _CalledBack(Function):
    def __init__(self, function: Callable[..., Any], sizes: Sequence[int], shape: Shape, why: str) -> None:
        self._recipe = function, sizes, shape, why
        parts = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]

        def flat(point: Array) -> Array:
            return np.asarray(function(*(point[part].copy() for part in parts)), dtype=float).ravel()

        callback = Callback(flat, sum(sizes), int(np.prod(shape)), why)
        inputs = [ca.SX.sym("a", size) for size in sizes]
        super().__init__(inputs, laid_out(callback(ca.vertcat(*inputs)), shape), shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CalledBack, self._recipe
