"""Stand-ins for numbers and arrays that record what NumPy code does to them."""

import operator
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

_SAME_NAME = "sin cos tan sinh cosh tanh exp expm1 log log1p sqrt fabs sign floor ceil fmin fmax fmod hypot"
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: getattr(ca, name) for name in _SAME_NAME.split()},
    **{f"arc{name}": getattr(ca, f"a{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "float_power": operator.pow,
    "negative": operator.neg,
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "absolute": ca.fabs,
    "copysign": ca.copysign,
    "clip": lambda a, low, high: ca.fmin(ca.fmax(a, low), high),
    "minimum": ca.fmin,
    "maximum": ca.fmax,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "cbrt": lambda a: ca.sign(a) * ca.fabs(a) ** (1 / 3),
    "exp2": lambda a: 2**a,
    "log2": lambda a: ca.log(a) / np.log(2),
    "log10": lambda a: ca.log(a) / np.log(10),
    "logaddexp": lambda a, b: ca.fmax(a, b) + ca.log1p(ca.exp(-ca.fabs(a - b))),
    "deg2rad": lambda a: a * (np.pi / 180),
    "radians": lambda a: a * (np.pi / 180),
    "rad2deg": lambda a: a * (180 / np.pi),
    "degrees": lambda a: a * (180 / np.pi),
    "remainder": lambda a, b: a - b * ca.floor(a / b),
    "floor_divide": lambda a, b: ca.floor(a / b),
    "heaviside": lambda a, at_zero: (a > 0) + (a == 0) * at_zero,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": ca.logic_and,
    "bitwise_and": ca.logic_and,
    "logical_or": ca.logic_or,
    "bitwise_or": ca.logic_or,
    "logical_not": ca.logic_not,
    "invert": ca.logic_not,
}


class _Dispatch:
    """Routes NumPy's functions to their symbolic forms."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", None)
        arrays = [_objects(value) for value in inputs]
        if ufunc is np.matmul:
            result = np.matmul(*arrays)
        elif ufunc.__name__ in _UFUNCS:
            result = getattr(_elementwise(_UFUNCS[ufunc.__name__], ufunc.nin), method)(*arrays, **options)
        else:
            raise TypeError(f"np.{ufunc.__name__} has no symbolic form")
        if out is None:
            return symbolic(result)
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function in _FUNCTIONS:
            return symbolic(_FUNCTIONS[function](*args, **options))
        return symbolic(function(*_unwrapped(args), **options))


class Symbol(_Dispatch, np.lib.mixins.NDArrayOperatorsMixin):
    """One number that depends on the function's arguments."""

    shape, ndim, size = (), 0, 1

    def __init__(self, expression: ca.SX) -> None:
        self.expression = expression

    def __bool__(self) -> bool:
        raise TypeError("it branches on an argument; np.where, np.clip or np.maximum would trace")

    def __float__(self) -> float:
        raise TypeError("it needs a plain number, as the math module does; NumPy's functions would trace")

    # A number is not changed in place: `a += b` must leave other names for `a` alone.
    def __iadd__(self, other: Any) -> Any:
        return NotImplemented

    __isub__ = __imul__ = __itruediv__ = __ipow__ = __imod__ = __iadd__

    def item(self) -> "Symbol":
        return self

    def __getattr__(self, name: str) -> Any:
        # On an ordinary array of objects, np.sin(a) calls each element's .sin().
        if name in _UFUNCS:
            return lambda *others: getattr(np, name)(self, *others)
        raise AttributeError(name)


class SymbolArray(_Dispatch, np.ndarray):
    """An array of symbols and numbers."""

    def astype(self, *args: Any, **options: Any) -> Any:
        return self.copy()


def symbolic(value: Any) -> Any:
    """``value``, able to dispatch if it is an array of objects."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(SymbolArray) if value.ndim else value.item()
    return value


def from_matrix(matrix: ca.SX, shape: tuple[int, ...]) -> Any:
    entries = np.empty(matrix.numel(), object)
    entries[:] = [Symbol(entry) for entry in ca.vertsplit(ca.vec(ca.densify(matrix).T))]
    return symbolic(entries.reshape(shape))


def to_matrix(value: Any) -> ca.SX:
    """Symbols and numbers as a CasADi matrix; a vector becomes a column."""
    array = _objects(value)
    column = ca.vertcat(ca.SX(0, 1), *(_expression(entry) for entry in array.flat))
    return ca.reshape(column, array.shape[1], array.shape[0]).T if array.ndim == 2 else column


def holds_symbols(value: Any) -> bool:
    return any(isinstance(entry, Symbol) for entry in _objects(value).flat)


def _expression(entry: Any) -> ca.SX:
    return entry.expression if isinstance(entry, Symbol) else ca.SX(float(entry))


def _objects(value: Any) -> Any:
    return np.asarray(value, dtype=object)


def _unwrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_unwrapped(item) for item in value)
    if isinstance(value, _Dispatch):
        return _objects(value) if holds_symbols(value) else np.asarray(value, dtype=float)
    return value


def _elementwise(operation: Callable[..., ca.SX], arity: int) -> Any:
    def apply(*entries: Any) -> Any:
        result = operation(*map(_expression, entries))
        return float(result) if result.is_constant() else Symbol(result)

    return np.frompyfunc(apply, arity, 1)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for bound, limit in (a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum):
        a = a if bound is None else limit(symbolic(_objects(a)), symbolic(_objects(bound)))
    return a


def _norm(x: Any, ord: Any = None, axis: int | None = None) -> Any:
    if ord is None or (ord == 2 and np.ndim(x) == 1):
        return np.sqrt(np.sum(x * x, axis=axis))
    return np.max(abs(x), axis=axis) if ord == np.inf else np.sum(abs(x) ** ord, axis=axis) ** (1 / ord)


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.clip: _clip,
    np.where: lambda *args: _elementwise(ca.if_else, 3)(*map(_objects, args)),
    np.max: lambda a, axis=None: np.maximum.reduce(a, axis=axis),
    np.min: lambda a, axis=None: np.minimum.reduce(a, axis=axis),
    np.zeros_like: lambda a, dtype=None: np.zeros(np.shape(a)).astype(object),
    np.empty_like: lambda a, dtype=None: np.zeros(np.shape(a)).astype(object),
    np.linalg.norm: _norm,
    np.linalg.det: lambda a: from_matrix(ca.det(to_matrix(a)), ()),
    np.linalg.inv: lambda a: from_matrix(ca.inv(to_matrix(a)), np.shape(a)),
    np.linalg.solve: lambda a, b: from_matrix(ca.solve(to_matrix(a), to_matrix(b)), np.shape(b)),
}
