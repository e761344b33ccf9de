"""Numba loops around kernels. They take a kernel's handle, so a new plant does not recompile them."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from adpkit._native.callback import raise_pending

_OPTIONS = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract"}}

jit: Callable[..., Any] = numba.njit(**_OPTIONS)
"""For a function that other compiled functions call."""

lean: Callable[..., Any] = numba.njit(**_OPTIONS, _nrt=False)
"""The same, for one that makes no array. It counts no references, which can cost more than a small step's work."""


def driver(function: Callable[..., Any], compiler: Callable[..., Any] = jit) -> Callable[..., Any]:
    """For a compiled function that Python calls: it raises what a user's callback raised inside it."""
    compiled = compiler(function)

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        result = compiled(*arguments)
        raise_pending()
        return result

    return run


@intrinsic
def call(typing_context: Any, handle: Any, shared: Any, points: Any, out: Any, count: Any) -> Any:
    """In compiled code, run a ``Routine`` on C-ordered arrays with exactly ``count`` columns."""
    if not all(array.layout == "C" and array.dtype == numba.float64 for array in (shared, points, out)):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = ir.DoubleType().as_pointer()
        code = ir.FunctionType(ir.VoidType(), [pointer] * 4 + [ir.IntType(64)]).as_pointer()
        arrays = zip(signature.args[1:4], values[1:4], strict=True)
        data = [context.make_array(kind)(context, builder, value).data for kind, value in arrays]
        function = builder.load(builder.inttoptr(values[0], code.as_pointer()))
        builder.call(function, [builder.inttoptr(values[0], pointer), *data, values[4]])
        return context.get_dummy_value()

    return numba.void(numba.int64, shared, points, out, numba.int64), generate
