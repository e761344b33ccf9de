"""Copies of users' functions whose NumPy makes arrays that can hold symbols.

``np.zeros(2)`` and ``np.array([...])`` do not dispatch on their arguments, so a symbol cannot steer them.
The copy sees its own ``np``; NumPy itself and the user's function are left as they were.
"""

import builtins
import functools
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from adpkit._native.symbols import Symbol, holds_symbols, symbolic

_LIBRARIES = {"numpy", "scipy", "casadi", "numba", *sys.stdlib_module_names} - {"__main__"}


def _converter(original: Callable[..., Any]) -> Callable[..., Any]:
    def convert(value: Any, dtype: Any = None, **options: Any) -> Any:
        if holds_symbols(value):
            return symbolic(original(value, dtype=object, **options))
        return original(value, dtype=dtype, **options)

    return convert


def _maker(original: Callable[..., Any]) -> Callable[..., Any]:
    def make(*args: Any, **options: Any) -> Any:
        array = original(*args, **options)
        return symbolic(array.astype(object)) if array.dtype == float else array

    return make


_STAND_INS: dict[int, Callable[..., Any]] = {
    **{id(function): _converter(function) for function in (np.array, np.asarray)},
    **{id(function): _maker(function) for function in (np.zeros, np.ones, np.full, np.eye, np.identity)},
    id(np.empty): _maker(np.zeros),
}


class _FloatType(type):
    dtype = np.dtype(float)  # Lets NumPy take the stand-in as a dtype.

    def __call__(cls, value: Any = 0.0) -> Any:
        return value if isinstance(value, Symbol) else float(value)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, float | Symbol)


_BUILTINS = {**vars(builtins), "float": _FloatType("float", (), {})}


class _View:
    """A module or an object whose attributes are rebound as they are read."""

    def __init__(self, target: Any) -> None:
        self.__target = target

    def __getattr__(self, name: str) -> Any:
        return rebind(getattr(self.__target, name))


def rebind(value: Any) -> Any:
    if id(value) in _STAND_INS:
        return _STAND_INS[id(value)]
    if isinstance(value, types.ModuleType):
        return _View(value)
    if isinstance(value, functools.partial):
        return functools.partial(rebind(value.func), *value.args, **value.keywords)
    if isinstance(value, types.MethodType) and _is_users(value.__func__):
        return functools.partial(rebind(value.__func__), _View(value.__self__))
    if _is_users(value):
        # Copied only when called, so that functions which name each other do not recurse here.
        return lambda *args, **options: _copy(value)(*args, **options)
    return value


def _is_users(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and str(value.__module__).split(".")[0] not in _LIBRARIES


def _copy(function: types.FunctionType) -> types.FunctionType:
    scope = function.__globals__
    used = {name: rebind(scope[name]) for name in _names(function.__code__) if name in scope}
    cells = tuple(types.CellType(rebind(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = types.FunctionType(
        function.__code__, {**used, "__builtins__": _BUILTINS}, None, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
