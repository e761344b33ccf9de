"""A learner's arrays and numbers, by name, for both Python and compiled code.

Compiled code is handed one record, which says where each array lies and what shape it has. The record's
type is the same for every plant, so the code is compiled once and cached.
"""

from collections.abc import Callable, Mapping
from typing import Any

import casadi as ca
import numba
import numpy as np
from numba.extending import intrinsic

from adpkit._arrays import Array, as_array
from adpkit._errors import InputError
from adpkit._native.jit import jit
from adpkit._native.kernel import Kernel

_PLACE = np.dtype([("address", np.int64), ("rows", np.int64), ("columns", np.int64)])


def record_type(*, arrays: str, numbers: str, kernels: str) -> np.dtype:
    """The type of a record with these fields, each list being names between spaces."""
    kinds = (arrays, _PLACE), (numbers, np.float64), (kernels, np.int64)
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


def entry_point(step: Callable[..., None], record: np.dtype) -> Any:
    """``step`` compiled with the signature of a ``Routine`` whose shared argument is a record."""
    doubles, records = numba.types.CPointer(numba.float64), numba.types.CPointer(numba.from_dtype(record))
    return numba.cfunc(numba.void(doubles, records, doubles, doubles, numba.int64), cache=True)(step)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    kind = numba.types.CPointer(numba.float64)
    return kind(address), lambda context, builder, _, values: builder.inttoptr(values[0], context.get_value_type(kind))


@jit
def vector(place: Any) -> Array:
    return numba.carray(_pointer(place.address), place.rows * place.columns)


@jit
def matrix(place: Any) -> Array:
    """The array with its last axis as the columns."""
    return numba.carray(_pointer(place.address), (place.rows, place.columns))


def symbols(values: Mapping[str, Any]) -> dict[str, ca.SX]:
    """A symbol of the shape of each array."""
    return {name: ca.SX.sym(name, *(np.shape(value) or (1,))) for name, value in values.items()}


class Memory:
    """``kept`` is what has been learned, and ``fixed`` holds constants and room to work in.

    The kept arrays lie end to end in ``flat``, in order, so a kernel can take the first few as its shared values.
    """

    def __init__(
        self,
        record: np.dtype,
        kept: Mapping[str, Any],
        fixed: Mapping[str, Any],
        kernels: Mapping[str, tuple[Kernel, int]],
    ) -> None:
        self._recipe = record, fixed, kernels
        self._kept, self.records = tuple(kept), np.zeros(1, record)
        self.record = self.records.view(np.recarray)[0]
        fields = record.fields or {}
        self._numbers = {name for name in fields if record[name] == np.float64}
        arrays = {name: np.asarray(value, float) for name, value in kept.items() if name not in self._numbers}
        self.flat = np.concatenate([array.ravel() for array in arrays.values()])
        parts = np.split(self.flat, np.cumsum([array.size for array in arrays.values()]))
        self._arrays = {name: part.reshape(a.shape) for (name, a), part in zip(arrays.items(), parts, strict=False)}
        self._arrays |= {k: np.array(value, float, order="C") for k, value in fixed.items() if k not in self._numbers}
        self._arrays["flat"] = self.flat
        given = {**kept, **fixed}
        for name in fields:
            if name in kernels:
                self.records[name] = kernels[name][0].handle(kernels[name][1])
            elif name in self._numbers:
                self.records[name] = given[name]
            else:
                array = self._arrays[name]
                self.records[name] = array.ctypes.data, np.prod(array.shape[:-1]), array.shape[-1]

    def __getitem__(self, name: str) -> Array:
        """The live array, or a number as a live array of no axes."""
        return self.records[name].reshape(()) if name in self._numbers else self._arrays[name]

    def copy(self) -> "Memory":
        record, fixed, kernels = self._recipe
        return Memory(record, {name: self[name] for name in self._kept}, fixed, kernels)

    def state(self) -> dict[str, Array]:
        return {name: self[name].flatten() for name in self._kept}

    def restore(self, state: Mapping[str, Any]) -> None:
        if set(state) != set(self._kept):
            raise InputError(f"The learner's state does not fit its law: see {sorted(set(state) ^ set(self._kept))}.")
        for name in self._kept:
            values = as_array(state[name], f"The learner's {name}")
            if values.size != self[name].size:
                raise InputError(f"The learner's {name} holds {values.size} numbers, not {self[name].size}.")
            self[name][...] = values.reshape(self[name].shape)
