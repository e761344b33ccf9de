"""An expression as a flat list of scalar operations: the source of native code, C and saved files."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import casadi as ca

from adpkit._native.callback import CALLBACKS

_NAMES = (
    "add sub mul div neg sq twice inv sqrt pow exp expm1 log log1p sin cos tan asin acos atan atan2 sinh cosh"
    " tanh asinh acosh atanh erf hypot fabs sign copysign floor ceil fmod remainder fmin fmax lt le eq ne not"
    " and or if_else_zero"
)
OPERATIONS = {getattr(ca, f"OP_{name.upper()}"): name for name in _NAMES.split()} | {ca.OP_CONSTPOW: "pow"}
_CODES = {name: code for code, name in OPERATIONS.items()} | {"pow": ca.OP_POW}


class Node(NamedTuple):
    """``operands`` index earlier nodes.

    ``operation`` is a value of ``OPERATIONS``, or one of these, with its ``detail``: ``"input"`` (its place
    among all the inputs), ``"const"`` (the number), ``"call"`` (its key in ``CALLBACKS``), ``"result"`` (which of
    a call's results).
    """

    operation: str
    operands: tuple[int, ...] = ()
    detail: Any = None


class Tape(NamedTuple):
    nodes: list[Node]
    outputs: list[int]


def record(inputs: Sequence[ca.SX], outputs: Sequence[ca.SX]) -> Tape:
    """The tape from the joined ``inputs`` to the joined ``outputs``. Matrices are laid out row by row."""
    return record_graph(ca.Function("tape", [joined(inputs)], [joined(outputs)]))


def record_graph(graph: ca.Function) -> Tape:
    """The tape of a function of vectors, with one dense output."""
    nodes = {Node("input", (), place): place for place in range(graph.nnz_in())}
    results, rows = _replay(graph, list(nodes.values()), nodes), graph.size1_out(0)
    return Tape(list(nodes), [result for row in range(rows) for result in results[row::rows]])


def expression(tape: Tape, shape: tuple[int, ...], callbacks: Mapping[str, Any], *inputs: ca.SX) -> ca.SX:
    """The reverse of ``record``, for one output of ``shape``. ``callbacks`` has the function for each call's key."""
    entries, values = joined(inputs).nonzeros(), list[ca.SX]()
    for operation, indices, detail in tape.nodes:
        operands = [values[i] for i in indices]
        if operation == "input":
            values.append(entries[detail])
        elif operation == "const":
            values.append(ca.SX(detail))
        elif operation == "call":
            values.append(callbacks[detail](ca.vertcat(*operands)))
        elif operation == "result":
            values.append(operands[0][detail])
        else:
            values.append((ca.SX.unary if len(operands) == 1 else ca.SX.binary)(_CODES[operation], *operands))
    return laid_out(ca.vertcat(ca.SX(0, 1), *(values[i] for i in tape.outputs)), shape)


def laid_out(column: ca.SX, shape: tuple[int, ...]) -> ca.SX:
    return ca.reshape(column, shape[1], shape[0]).T if len(shape) == 2 else column


def joined(parts: Sequence[ca.SX]) -> ca.SX:
    return ca.densify(ca.vertcat(ca.SX(0, 1), *(ca.vec(ca.SX(part).T) for part in parts)))


def _replay(function: ca.Function, arguments: list[int], nodes: dict[Node, int]) -> list[int]:
    """Add ``function``'s operations to ``nodes``; one that is already there is shared."""

    def add(*fields: Any) -> int:
        return nodes.setdefault(Node(*fields), len(nodes))

    first_in = [sum(map(function.nnz_in, range(i))) for i in range(function.n_in())]
    slots: dict[int, int] = {}
    results: list[int] = [0] * function.nnz_out()
    instructions = function.instructions_sx() if function.find_functions() else None
    for k in range(function.n_instructions()):
        code, reads, writes = (
            function.instruction_id(k),
            function.instruction_input(k),
            function.instruction_output(k),
        )
        if code in OPERATIONS:
            slots[writes[0]] = add(OPERATIONS[code], tuple(map(slots.__getitem__, reads)))
        elif code == ca.OP_CONST:
            slots[writes[0]] = add("const", (), function.instruction_constant(k))
        elif code == ca.OP_INPUT:
            slots[writes[0]] = arguments[first_in[reads[0]] + reads[1]]
        elif code == ca.OP_OUTPUT:
            results[writes[1]] = slots[reads[0]]
        elif code == ca.OP_CALL and instructions is not None:
            callee, operands = instructions[k].which_function(), [slots[slot] for slot in reads]
            if callee.name() in CALLBACKS:
                call = add("call", tuple(operands), callee.name())
                values = [add("result", (call,), i) for i in range(len(writes))]
            else:
                values = _replay(callee, operands, nodes)
            slots.update(zip(writes, values, strict=True))
        else:
            raise NotImplementedError(f"CasADi operation {code} has no native form.")
    return results
