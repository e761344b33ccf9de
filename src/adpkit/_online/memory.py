"""A learner's arrays and numbers, by name, for both Python and compiled code.

Compiled code is handed one record, which says where each array lies and what shape it has. The record's
type is the same for every plant, so the code is compiled once and cached.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import casadi as ca
import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

from adpkit._arrays import Array, as_array
from adpkit._errors import InputError
from adpkit._native.kernel import Kernel, aligned

_PLACE = np.dtype([("address", np.int64), ("rows", np.int64), ("columns", np.int64)])

_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}

inner: Callable[..., Any] = register_jitable(**_OPTIONS)
"""For a part of the step. It allocates nothing, so arrays need no counts of references, and sums may be vectorised."""

inlined: Callable[..., Any] = register_jitable(**_OPTIONS, inline="always")
"""For a part that takes either law's record. Numba names a record type by a count that each process starts afresh,
so two laws cached by two processes could otherwise call each other's copy."""


def record_type(*, arrays: str, numbers: str, kernels: str) -> np.dtype:
    """The type of a record with these fields, each list being names between spaces."""
    kinds = (arrays, _PLACE), (numbers, np.float64), (kernels, np.int64)
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


def entry_point(step: Callable[..., None], record: np.dtype) -> Any:
    """``step`` compiled with the signature of a ``Routine`` whose shared argument is a record."""
    doubles, records = numba.types.CPointer(numba.float64), numba.types.CPointer(numba.from_dtype(record))
    return numba.cfunc(numba.void(doubles, records, doubles, doubles, numba.int64), cache=True)(step)


def _view(place: Any, axes: int) -> Any:
    """The signature and code of an intrinsic that gives the array at ``place``, owning nothing."""
    kind = numba.types.Array(numba.float64, axes, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = builder.bitcast(values[0], ir.IntType(64).as_pointer())
        address, rows, columns = (builder.load(builder.gep(fields, [ir.IntType(64)(i)])) for i in range(3))
        array, item = context.make_array(kind)(context, builder), ir.IntType(64)(8)
        context.populate_array(
            array,
            data=builder.inttoptr(address, ir.DoubleType().as_pointer()),
            shape=[builder.mul(rows, columns)] if axes == 1 else [rows, columns],
            strides=[builder.mul(columns, item), item][-axes:],
            itemsize=item,
            meminfo=None,
        )
        return array._getvalue()

    return kind(place), generate


vector: Any = intrinsic(lambda typing_context, place: _view(place, 1))
matrix: Any = intrinsic(lambda typing_context, place: _view(place, 2))  # The last axis gives the columns.


@intrinsic
def out_of_line(typing_context: Any) -> Any:
    """Keep the calling function from being inlined. Copies of its loops would treble the time to compile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return numba.void(), generate


def symbols(values: Mapping[str, Any]) -> dict[str, ca.SX]:
    """A symbol of the shape of each array."""
    return {name: ca.SX.sym(name, *(np.shape(value) or (1,))) for name, value in values.items()}


def _place(array: Array) -> tuple[int, int, int]:
    return array.ctypes.data, math.prod(array.shape[:-1]), array.shape[-1]


class Part(NamedTuple):
    """Among a memory's arrays, a view of another: the vector ``whole``, from ``start`` on."""

    whole: str
    start: int
    shape: tuple[int, ...]


class Memory:
    """``shared`` and ``kept`` are what has been learned, and ``fixed`` holds constants and room to work in.

    The ``shared`` arrays lie end to end in ``flat``, which every kernel takes as its shared values.
    """

    def __init__(
        self,
        record: np.dtype,
        shared: Mapping[str, Any],
        kept: Mapping[str, Any],
        fixed: Mapping[str, Any],
        kernels: Mapping[str, tuple[Kernel, int]],
    ) -> None:
        self._recipe, self._shared, self._kept = (fixed, kernels), tuple(shared), tuple(kept)
        self.flat = np.concatenate([np.ravel(value) for value in shared.values()], dtype=float)
        self._arrays, start = {"flat": self.flat}, 0
        for name, value in shared.items():
            self._arrays[name], start = self._view(Part("flat", start, np.shape(value))), start + np.size(value)
        self.records, fields = np.zeros(1, record), dict[str, Any]()
        for name, value in {**kept, **fixed}.items():
            if name in (record.names or ()) and record[name] == np.float64:
                fields[name], self._arrays[name] = float(value), self.records[name].reshape(())
            else:
                self._arrays[name] = self._view(value) if isinstance(value, Part) else aligned(value)
        fields |= {name: kernel.handle(count) for name, (kernel, count) in kernels.items()}
        self.records[0] = tuple(fields[name] if name in fields else _place(self[name]) for name in record.names or ())

    def _view(self, part: Part) -> Array:
        return self[part.whole][part.start : part.start + math.prod(part.shape)].reshape(part.shape)

    def __getitem__(self, name: str) -> Array:
        """The live array, or a number as a live array of no axes."""
        return self._arrays[name]

    def copy(self) -> "Memory":
        shared, kept = ({name: self[name] for name in names} for names in (self._shared, self._kept))
        return Memory(self.records.dtype, shared, kept, *self._recipe)

    def state(self) -> dict[str, Array]:
        return {name: self[name].flatten() for name in self._shared + self._kept}

    def restore(self, state: Mapping[str, Any]) -> None:
        names = set(self._shared + self._kept)
        if set(state) != names:
            raise InputError(f"The learner's state does not fit its law: see {sorted(set(state) ^ names)}.")
        for name in names:
            values = as_array(state[name], f"The learner's {name}")
            if values.size != self[name].size:
                raise InputError(f"The learner's {name} holds {values.size} numbers, not {self[name].size}.")
            self[name][...] = values.reshape(self[name].shape)
