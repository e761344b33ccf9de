"""Python functions that could not be traced, as nodes of an expression."""

import ctypes
import itertools
import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_RELATIVE_STEP = 1e-4  # Wide enough that differences of differences keep their digits.
_SMALLEST_STEP = 1e-6
# How the math module says it, before Python 3.14 and since.
_OUTSIDE_DOMAIN = "math domain error", "expected a nonnegative input", "expected a positive", "expected a number in"

_numbers = itertools.count()
PENDING: dict[int, BaseException] = {}  # What a callback raised, by thread.
# CasADi holds no reference to a callback, so an expression would outlive it.
CALLBACKS: dict[str, "Callback"] = {}


def raise_pending() -> None:
    """Raise what a callback raised while native code, which cannot carry exceptions, was running."""
    if PENDING and threading.get_ident() in PENDING:
        raise PENDING.pop(threading.get_ident())


class Callback(ca.Callback):
    """``function`` maps ``(size_in,)`` to ``(size_out,)``; ``why`` says what stopped the trace."""

    def __init__(self, function: Callable[[Array], Array], size_in: int, size_out: int, why: str) -> None:
        super().__init__()
        self.function, self.sizes, self.why = function, (size_in, size_out), why
        self.construct(f"python_{next(_numbers)}", {})
        self._entry = ctypes.CFUNCTYPE(None, _DOUBLES, _DOUBLES)(self._from_native)
        self.address = ctypes.cast(self._entry, ctypes.c_void_p).value
        CALLBACKS[self.name()] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Callback, (self.function, *self.sizes, self.why)

    def _from_native(self, source: Any, target: Any) -> None:
        values: Any = np.nan
        if threading.get_ident() not in PENDING:
            try:
                values = self._values(np.array(source[: self.sizes[0]]))
            except BaseException as error:  # noqa: BLE001
                PENDING[threading.get_ident()] = error
        np.ctypeslib.as_array(target, (self.sizes[1],))[:] = values

    def _values(self, point: Array) -> Array:
        # A trial run that diverges or leaves the domain is NaN, as it would be for a traced function.
        try:
            with np.errstate(all="ignore"):
                if np.isfinite(point).all():
                    return self.function(point)
        except OverflowError:
            pass
        except ValueError as error:
            if not str(error).startswith(_OUTSIDE_DOMAIN):
                raise
        return np.full(self.sizes[1], np.nan)

    @cached_property
    def _jacobian(self) -> "Callback":
        def differences(point: Array) -> Array:
            steps = np.maximum(_RELATIVE_STEP * np.abs(point), _SMALLEST_STEP)
            rises = [self._values(point + move) - self._values(point - move) for move in np.diag(steps)]
            return (np.array(rises) / (2 * steps[:, None])).ravel()

        return Callback(differences, self.sizes[0], self.sizes[0] * self.sizes[1], self.why)

    # The rest is what CasADi asks of a callback.

    def get_sparsity_in(self, index: int) -> ca.Sparsity:
        return ca.Sparsity.dense(self.sizes[0])

    def get_sparsity_out(self, index: int) -> ca.Sparsity:
        return ca.Sparsity.dense(self.sizes[1])

    def eval(self, arguments: list[ca.DM]) -> list[Array]:
        return [self._values(arguments[0].full().ravel())]

    def has_forward(self, count: int) -> bool:
        return True

    def get_forward(self, count: int, name: str, *names_and_options: Any) -> ca.Function:
        return self._derivative(False, count, name, *names_and_options)

    def has_reverse(self, count: int) -> bool:
        return True

    def get_reverse(self, count: int, name: str, *names_and_options: Any) -> ca.Function:
        return self._derivative(True, count, name, *names_and_options)

    def _derivative(self, is_reverse: bool, count: int, name: str, *names_and_options: Any) -> ca.Function:
        size_in, size_out = self.sizes
        point, value = ca.SX.sym("x", size_in), ca.SX.sym("y", size_out)
        jacobian = ca.reshape(self._jacobian(point), size_out, size_in)
        matrix = jacobian.T if is_reverse else jacobian
        seeds = ca.SX.sym("d", matrix.size2(), count)
        return ca.Function(name, [point, value, seeds], [matrix @ seeds], *names_and_options)
