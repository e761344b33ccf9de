"""Functions as lists of operations, and back."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import casadi as ca

from adpkit._errors import InputError
from adpkit._export.operations import VOCABULARY, refuse_callbacks
from adpkit._native.function import Function
from adpkit._native.kernel import Kernel
from adpkit._native.tape import Node, Tape, expression

MAX_ARGUMENTS = 1_000_000  # Scalars. They take no room in a file, so its size does not bound them.


def encode_function(function: Function, name: str) -> dict[str, Any]:
    """Values are numbered: the arguments' entries, then the constants, then the operations' results."""
    refuse_callbacks([function], f"save {name}")
    nodes, outputs = function.kernel.tape
    order = sorted(range(len(nodes)), key=lambda i: {"input": 0, "const": 1}.get(nodes[i].operation, 2))
    number = {index: place for place, index in enumerate(order)}
    return {
        "arguments": list(function.sizes),
        "shape": list(function.shape),
        "constants": [node.detail for node in nodes if node.operation == "const"],
        "operations": [
            " ".join([node.operation, *(str(number[i]) for i in node.operands)]) for node in nodes if node.operands
        ],
        "results": [number[index] for index in outputs],
    }


def decode_function(
    data: dict[str, Any], name: str, sizes: Sequence[int] | None = None, shape: tuple[int, ...] | None = None
) -> Function:
    """``sizes`` and ``shape`` are what the function must take and give, where that is known."""
    takes, gives, results = tuple(data["arguments"]), tuple(data["shape"]), data["results"]
    if takes != tuple(sizes or takes) or shape not in (None, gives):
        raise InputError(f"{name} maps sizes {takes[:9]} to shape {gives[:9]}, which does not fit the rest")
    if not 0 < len(takes) < 10 or sum(takes) > MAX_ARGUMENTS or len(gives) > 2 or math.prod(gives) != len(results):
        raise InputError(f"{name} has impossible sizes")
    steps = [Node("const", (), value) for value in data["constants"]]
    for text in data["operations"]:
        steps.append(_operation(text, sum(takes) + len(steps), name))
    if max(results, default=-1) >= sum(takes) + len(steps):
        raise InputError(f"{name} returns a value that it does not compute")
    return _Loaded(takes, gives, steps, results)


def _operation(text: str, known: int, name: str) -> Node:
    operation, *operands = text[:64].split(" ")
    if operation not in VOCABULARY or len(operands) != VOCABULARY[operation].arity or len(text) > 64:
        raise InputError(f"{name} has the unknown operation {text[:64]!r}")
    if not all(operand.isdecimal() and int(operand) < known for operand in operands):
        raise InputError(f"{name} has the operation {text!r}, whose operands are not earlier values")
    return Node(operation, tuple(map(int, operands)))


class Deferred(Function):
    """``Function.of`` for what calls no Python, put off until the expression is needed."""

    def __init__(self, build: Callable[..., ca.SX], sizes: tuple[int, ...], shape: tuple[int, ...]) -> None:
        self._build, self.sizes, self.shape = build, sizes, shape

    @cached_property
    def graph(self) -> ca.Function:
        return Function.of(self._build, *self.sizes).graph

    @property
    def untraced(self) -> tuple[str, ...]:
        return ()


class _Loaded(Deferred):
    """Its native code comes straight from the file's operations, so it rounds as the original did."""

    def __init__(self, sizes: tuple[int, ...], shape: tuple[int, ...], steps: list[Node], results: list[int]) -> None:
        super().__init__(self._expression, sizes, shape)
        self._steps, self._results = steps, results

    @cached_property
    def kernel(self) -> Kernel:
        inputs = [Node("input", (), place) for place in range(sum(self.sizes))]
        return Kernel.of_tape(Tape(inputs + self._steps, self._results), len(inputs))

    def _expression(self, *inputs: ca.SX) -> ca.SX:
        return expression(self.kernel.tape, self.shape, {}, *inputs)
