"""Compiled expressions, evaluated at many points."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import accumulate
from typing import Any

import casadi as ca
import llvmlite.binding
import numpy as np

from adpkit._arrays import Array
from adpkit._native.binding import Slot, bound
from adpkit._native.callback import raise_pending
from adpkit._native.llvm import compile_code, lower, vector_form
from adpkit._native.tape import Tape, joined, record

LANES, WIDE_LANES = 4, 8
# Without wide registers, wide lanes run a fifth faster and take twice as long to compile:
# worth it for short arithmetic in a long loop.
_WIDE_FROM_COLUMNS, _WIDE_UP_TO_NODES = 128, 600
_BLOCK = 1032  # Points at a time: a block stays in the cache, and its rows do not share cache sets.
_NOTHING, _OK = np.empty(0), np.zeros(1)


@cache
def has_wide_registers() -> bool:
    """Whether one of this processor's registers holds ``WIDE_LANES`` numbers."""
    return bool(llvmlite.binding.get_host_cpu_features().get("avx512f"))


def padded(count: int) -> int:
    """The fewest columns, at least ``count``, that a kernel can take."""
    return count if count == 1 else -(-count // LANES) * LANES


def aligned(value: Any) -> Array:
    """A copy that starts a cache line, so that no vector of a kernel straddles two."""
    value = np.asarray(value)
    room = np.empty(value.size + 7)
    copy = room[-room.ctypes.data // 8 % 8 :][: value.size].reshape(value.shape)
    copy[...] = value
    return copy


class Routine:
    """Machine code ``void (table, shared, points, out, count)``, which Numba calls by its ``handle``.

    ``points`` and ``out`` are C-ordered, with a row for each scalar and a column for each point.
    ``owner`` is whatever keeps the code at ``address`` alive.
    """

    def __init__(self, address: int, owner: Any, table: Sequence[float] | Array = (0.0,)) -> None:
        self._owner, self._table = owner, np.array(table)
        self._table.view(np.int64)[0] = address
        self.handle: int = self._table.ctypes.data

    def bind(
        self, shared: Array, points: Array, out: Array, count: int = 1, slots: Sequence[Slot] = (), status: Array = _OK
    ) -> Callable[..., bool]:
        """A call on these very arrays, as ``bound`` describes it. Follow it with ``raise_pending``."""
        return bound(self._table, (shared, points, out), count, slots, status, self._owner)


class Kernel:
    """``outputs`` as native code of ``inputs``, which vary by point, and ``shared``, which do not.

    Each list is joined into one vector, matrices row by row. Code is compiled when first needed.
    ``totals`` are for compiled loops, on a multiple of ``WIDE_LANES`` points: their sums follow the outputs' rows.
    """

    def __init__(
        self,
        inputs: Sequence[ca.SX],
        outputs: Sequence[ca.SX],
        shared: Sequence[ca.SX] = (),
        totals: Sequence[ca.SX] = (),
    ) -> None:
        tape = record([*shared, *inputs], [*outputs, *totals])
        self._adopt(tape, joined(shared).numel(), joined(inputs).numel(), joined(totals).numel())

    @classmethod
    def of_tape(cls, tape: Tape, size_in: int) -> "Kernel":
        kernel = cls.__new__(cls)
        kernel._adopt(tape, 0, size_in, 0)
        return kernel

    def _adopt(self, tape: Tape, size_shared: int, size_in: int, size_totals: int) -> None:
        self.tape, self.size_shared, self.size_in = tape, size_shared, size_in
        self.size_out, self.size_totals = len(tape.outputs) - size_totals, size_totals
        self._routines: dict[int, Routine] = {}
        self._idle_calls: list[tuple[Array, Array, Callable[[], bool]]] = []  # Bound for `at`. Each thread takes one.

    def lanes(self, count: int) -> int:
        """How many of ``count`` columns its code takes at a time."""
        if count < 1 or count != padded(count):
            raise ValueError(f"A kernel takes one column or a multiple of {LANES}, not {count}.")
        is_wide = count >= WIDE_LANES and has_wide_registers() and self._is_arithmetic
        return WIDE_LANES if is_wide else min(count, LANES)

    def routine(self, count: int) -> Routine:
        """The code for ``count`` columns: one, or a multiple of ``LANES``. It lives as long as the kernel."""
        return self._compiled(self.lanes(count))

    def handle(self, count: int) -> int:
        """For a compiled loop, which calls it many times."""
        is_wide = count >= _WIDE_FROM_COLUMNS and len(self.tape.nodes) <= _WIDE_UP_TO_NODES and self._is_arithmetic
        return (self._compiled(WIDE_LANES) if is_wide else self.routine(count)).handle

    @cached_property
    def _is_arithmetic(self) -> bool:
        """Whether it needs none of the vector forms of sines and the like, which come ``LANES`` wide."""
        return not any(vector_form(node.operation, LANES, len(node.operands)) for node in self.tape.nodes)

    def _compiled(self, lanes: int) -> Routine:
        if lanes not in self._routines:
            code, table = lower(self.tape, self.size_shared, lanes, totals=self.size_totals)
            engine = compile_code(code)
            self._routines[lanes] = Routine(engine.get_function_address("kernel"), engine, table)
        return self._routines[lanes]

    @property
    def calls_python(self) -> bool:
        return any(node.operation == "call" for node in self.tape.nodes)

    def __call__(self, points: Array, shared: Array = _NOTHING) -> Array:
        """Rows of ``points``, ``(k, size_in)``, give ``(k, size_out)``."""
        return self.over([points], shared)

    def at(self, point: Array) -> Array:
        """One point, ``(size_in,)``, gives ``(size_out,)``. Nothing is shared."""
        self._check(len(point), 0)
        try:
            given, out, run = call = self._idle_calls.pop()
        except IndexError:
            given, out = np.empty(self.size_in), np.empty(self.size_out)
            call = given, out, (run := self.routine(1).bind(_NOTHING, given, out))
        given[...] = point
        run()
        result = out.copy()
        self._idle_calls.append(call)
        raise_pending()
        return result

    def over(self, parts: Sequence[Array], shared: Array = _NOTHING) -> Array:
        """The rows of the matrices ``parts``, side by side, are the points. They are joined a block at a time."""
        shared, count = np.ascontiguousarray(shared, dtype=float), len(parts[0])
        ends = list(accumulate(part.shape[1] for part in parts))
        self._check(ends[-1], shared.size)
        result = np.empty((count, self.size_out))
        width = min(padded(max(count, 1)), _BLOCK)
        columns, out = np.empty((self.size_in, width)), np.empty((self.size_out, width))
        places = [columns[end - part.shape[1] : end].T for part, end in zip(parts, ends, strict=True)]
        run = self.routine(width).bind(shared, columns, out, width)
        for first in range(0, count, width):
            filled = min(width, count - first)
            for part, place in zip(parts, places, strict=True):
                place[:filled] = part[first : first + width]
            if filled < width:
                columns[:, filled:] = columns[:, :1]
            run()
            raise_pending()
            result[first : first + width] = out[:, :filled].T
        return result

    def _check(self, size_in: int, size_shared: int) -> None:
        if (size_in, size_shared) != (self.size_in, self.size_shared):
            raise ValueError(f"This kernel takes (k, {self.size_in}) points and {self.size_shared} shared values.")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_routines": {}, "_idle_calls": []}
