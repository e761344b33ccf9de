"""Functions that give an expression for symbols and numbers for arrays."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._native.callback import CALLBACKS
from adpkit._native.kernel import Kernel
from adpkit._native.tape import expression, record_graph


class Function:
    """``output`` as a function of the vectors ``inputs``.

    Called with any CasADi symbols, it returns an expression. Called with arrays ``(..., size)``, which
    broadcast, it returns ``(..., *shape)`` from native code. By default a column is a vector.
    """

    def __init__(self, inputs: Sequence[ca.SX], output: ca.SX, shape: tuple[int, ...] | None = None) -> None:
        output = ca.densify(ca.SX(output))
        self.graph = ca.Function("function", list(inputs), [output])
        self.sizes = tuple(symbol.numel() for symbol in inputs)
        self.shape = shape if shape is not None else output.shape[: 1 if output.is_column() else 2]

    @classmethod
    def of(cls, build: Callable[..., Any], *sizes: int, shape: tuple[int, ...] | None = None) -> "Function":
        """From ``build``, which takes a CasADi vector of each size."""
        inputs = [ca.SX.sym(f"a{i}", size) for i, size in enumerate(sizes)]
        return cls(inputs, build(*inputs), shape)

    def __call__(self, *arguments: Any) -> Any:
        if any(isinstance(argument, ca.SX) for argument in arguments):
            return ca.sparsify(self.graph(*map(ca.SX, arguments)))
        arrays = [np.asarray(argument, dtype=float) for argument in arguments]
        if all(array.ndim == 1 for array in arrays):
            return self.kernel.at(np.concatenate(arrays)).reshape(self.shape)[()]
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        arrays = [a if a.shape[:-1] == batch else np.broadcast_to(a, batch + a.shape[-1:]) for a in arrays]
        parts = [array.reshape(math.prod(batch), array.shape[-1]) for array in arrays]
        return self.kernel.over(parts).reshape(batch + self.shape)

    def once(self, *arguments: Any) -> Array:
        """The value at one point, without the cost of compiling."""
        return self.graph(*arguments).full().reshape(self.shape)

    def jacobian(self, argument: int = 0) -> "Function":
        inputs = self.graph.sx_in()
        slope = ca.jacobian(self(*inputs), inputs[argument])
        return Function(inputs, slope, (*self.shape, self.sizes[argument]))

    def slope_at(self, point: Array) -> Array:
        """The Jacobian of a vector function of one vector. One direction is differentiated, and run for each."""
        slope = self.graph.forward(1)(point, 0, np.eye(len(point))).full()
        return slope if np.isfinite(slope).all() else self.jacobian().once(point)  # One endless slope spoils its row.

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel.of_tape(record_graph(self.graph), sum(self.sizes))

    @property
    def untraced(self) -> tuple[str, ...]:
        """A sentence for each Python function that this one calls back, naming it and the cause."""
        names = (callee.name() for callee in self.graph.find_functions())
        return tuple(dict.fromkeys(CALLBACKS[name].why for name in names if name in CALLBACKS))

    def __getstate__(self) -> dict[str, Any]:
        if not self.untraced:
            return vars(self)
        # CasADi cannot read back a graph that calls Python, so it travels as a tape.
        tape = self.kernel.tape
        callbacks = {node.detail: CALLBACKS[node.detail] for node in tape.nodes if node.operation == "call"}
        return {"build": partial(expression, tape, self.shape, callbacks), "sizes": self.sizes, "shape": self.shape}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "build" in state:
            state = vars(Function.of(state["build"], *state["sizes"], shape=state["shape"]))
        vars(self).update(state)
