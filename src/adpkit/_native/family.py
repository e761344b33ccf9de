"""Kernels that differ only in some numbers, recorded and compiled once for all of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._native.kernel import Kernel, Routine
from adpkit._native.llvm import compile_code, lower
from adpkit._native.tape import Node, Tape, joined, record


class _Blank(NamedTuple):
    """A constant that each member fills in with its number at this ``place``."""

    place: int


class KernelFamily:
    """``outputs`` as native code of ``inputs``, for any values of the symbols ``numbers``.

    The first output is multiplied by a matrix with so many ``rows``, which each member brings. That product is
    a short loop, where a large model written out in full would take far longer to compile than to run.
    """

    def __init__(self, inputs: Sequence[ca.SX], outputs: Sequence[ca.SX], numbers: ca.SX, rows: int) -> None:
        self._shape = rows, outputs[0].numel()
        tape, size = record([*inputs, numbers], outputs), joined(inputs).numel()
        nodes = [
            Node("const", (), _Blank(node.detail - size)) if node.operation == "input" and node.detail >= size else node
            for node in tape.nodes
        ]
        self._kernel = Kernel.of_tape(Tape(nodes, tape.outputs), size)
        self._compiled: dict[int, tuple[Any, list[Any]]] = {}

    def routine(self, count: int, numbers: Array, matrix: Array) -> Routine:
        """One member's code for ``count`` columns: one, or a multiple of ``LANES``."""
        lanes = self._kernel.lanes(count)
        if lanes not in self._compiled:
            code, table = lower(self._kernel.tape, 0, lanes, self._shape)
            self._compiled[lanes] = compile_code(code), table
        engine, table = self._compiled[lanes]
        values = np.asarray(numbers, float).tolist()
        filled = [values[entry.place] if isinstance(entry, _Blank) else entry for entry in table]
        return Routine(engine.get_function_address("kernel"), engine, np.r_[filled, matrix.T.ravel()])
