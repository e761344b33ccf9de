"""The vocabulary of saved files, with each operation's meaning in C and in NumPy. It may grow, but never change."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from adpkit._errors import InputError
from adpkit._native.function import Function


class Operation(NamedTuple):
    """In ``c``, ``{a}`` and ``{b}`` are the operands, and ``{f}`` is the suffix of single precision."""

    arity: int
    c: str
    numpy: Callable[..., Any]


def _erf(a: Any) -> Any:
    from scipy.special import erf

    return erf(a)


def _test(arity: int, condition: str, numpy: Callable[..., Any]) -> Operation:
    return Operation(arity, f"({condition} ? 1.0{{f}} : 0.0{{f}})", numpy)


_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "exp", "expm1", "log", "log1p", "fabs", "floor", "ceil")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": _erf,
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("pow", "atan2", "hypot", "copysign", "fmod", "fmin", "fmax")},
    "remainder": lambda a, b: a - b * np.rint(a / b),
}
VOCABULARY = {
    "add": Operation(2, "({a} + {b})", np.add),
    "sub": Operation(2, "({a} - {b})", np.subtract),
    "mul": Operation(2, "({a} * {b})", np.multiply),
    "div": Operation(2, "({a} / {b})", np.divide),
    "neg": Operation(1, "(-{a})", np.negative),
    "sq": Operation(1, "({a} * {a})", np.square),
    "twice": Operation(1, "(2.0{f} * {a})", lambda a: 2 * a),
    "inv": Operation(1, "(1.0{f} / {a})", np.reciprocal),
    "sign": Operation(1, "({a} > 0.0{f} ? 1.0{f} : {a} < 0.0{f} ? -1.0{f} : 0.0{f})", lambda a: 1 * (a > 0) - (a < 0)),
    "lt": _test(2, "{a} < {b}", np.less),
    "le": _test(2, "{a} <= {b}", np.less_equal),
    "eq": _test(2, "{a} == {b}", np.equal),
    "ne": _test(2, "{a} != {b}", np.not_equal),
    "not": _test(1, "{a} == 0.0{f}", np.logical_not),
    "and": _test(2, "{a} != 0.0{f} && {b} != 0.0{f}", np.logical_and),
    "or": _test(2, "{a} != 0.0{f} || {b} != 0.0{f}", np.logical_or),
    "if_else_zero": Operation(2, "({a} != 0.0{f} ? {b} : 0.0{f})", lambda a, b: np.where(a != 0, b, 0)),
    **{name: Operation(1, name + "{f}({a})", numpy) for name, numpy in _UNARY.items()},
    **{name: Operation(2, name + "{f}({a}, {b})", numpy) for name, numpy in _BINARY.items()},
}


def refuse_callbacks(functions: Iterable[Function], action: str) -> None:
    if causes := dict.fromkeys(why for function in functions for why in function.untraced):
        raise InputError(
            f"Cannot {action}, because it calls back into Python: {'; '.join(causes)}. "
            "Rewrite that function with NumPy's operations alone, and design again."
        )
