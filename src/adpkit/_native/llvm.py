"""Tapes as LLVM code that works on several points at once."""

import ctypes
import functools
from collections import Counter
from typing import Any

import llvmlite.binding as llvm

from adpkit._native.callback import CALLBACKS
from adpkit._native.tape import Node, Tape

_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_COMPARISONS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_INTRINSICS = {name: name for name in ("sqrt", "fabs", "floor", "ceil", "copysign")}
_INTRINSICS |= {"fmin": "minnum", "fmax": "maxnum"}

_PARTIAL_SUMS = 6  # In a long sum each addition would wait for the last, so several are kept going.

_FUNCTION = """
define void @kernel(ptr %table, ptr %shared, ptr %points, ptr %out, i64 %count) nounwind {{
entry:
{entry}
br label %body
body:
%first = phi i64 [0, %entry], [%next, %tail]
{totals}
%source = getelementptr double, ptr %points, i64 %first
%target = getelementptr double, ptr %out, i64 %first
{body}
br label %tail
tail:
%end = add i64 %first, {lanes}
%more = icmp slt i64 %end, %count
; The last turn may overlap the one before.
%last = sub i64 %count, {lanes}
%fits = icmp slt i64 %end, %last
%next = select i1 %fits, i64 %end, i64 %last
br i1 %more, label %body, label %done
done:
{done}
ret void
}}
{declarations}
"""


@functools.cache
def vector_form(operation: str, lanes: int, arity: int) -> str | None:
    """glibc's AVX2 version of a libm function, if this machine has one: several times as fast, and within 4 ulp."""
    name = f"_ZGVdN{lanes}{'v' * arity}_{operation}"
    try:
        function = ctypes.CDLL("libmvec.so.1")[name]
    except (OSError, AttributeError):
        return None
    llvm.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    return name if llvm.get_host_cpu_features().get("avx2") else None


class _Block:
    """Straight-line instructions on values ``lanes`` wide."""

    def __init__(self, prefix: str, lanes: int, declarations: dict[str, None]) -> None:
        self.prefix, self.lanes, self.declarations = prefix, lanes, declarations
        self.lines: list[str] = []
        self.values: dict[int, str] = {}
        self.type = f"<{lanes} x double>" if lanes > 1 else "double"
        self.mask = f"<{lanes} x i1>" if lanes > 1 else "i1"
        self.zero, self.one = (f"splat (double {value})" if lanes > 1 else value for value in ("0.0", "1.0"))

    def emit(self, instruction: str) -> str:
        name = f"%{self.prefix}{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def at(self, pointer: str, offset: int | str) -> str:
        return self.emit(f"getelementptr double, ptr {pointer}, i64 {offset}")

    def row(self, pointer: str, row: int) -> str:
        return self.at(pointer, self.emit(f"mul i64 %count, {row}"))

    def store(self, value: str, pointer: str) -> None:
        self.lines.append(f"store {self.type} {value}, ptr {pointer}, align 8")

    def lane(self, value: str, lane: int) -> str:
        return self.emit(f"extractelement {self.type} {value}, i32 {lane}") if self.lanes > 1 else value

    def gather(self, scalars: list[str]) -> str:
        vector = "poison" if self.lanes > 1 else scalars[0]
        for lane, scalar in enumerate(scalars if self.lanes > 1 else ()):
            vector = self.emit(f"insertelement {self.type} {vector}, double {scalar}, i32 {lane}")
        return vector

    def spread(self, scalar: str) -> str:
        if self.lanes == 1:
            return scalar
        first = self.gather([scalar])
        return self.emit(f"shufflevector {self.type} {first}, {self.type} poison, <{self.lanes} x i32> zeroinitializer")

    def call(self, function: str, kind: str, operands: list[str]) -> str:
        self.declarations[f"declare {kind} @{function}({', '.join([kind] * len(operands))}) memory(none)"] = None
        return self.emit(f"call {kind} @{function}({', '.join(f'{kind} {value}' for value in operands)})")

    def choose(self, test: str, a: str, b: str, value: str) -> str:
        """``value`` where ``a`` and ``b`` pass ``test``, and zero elsewhere."""
        passed = self.emit(f"fcmp {test} {self.type} {a}, {b}")
        return self.emit(f"select {self.mask} {passed}, {self.type} {value}, {self.type} {self.zero}")

    def apply(self, operation: str, *operands: str) -> str:
        a, b, zero, one = operands[0], operands[-1], self.zero, self.one
        if operation in _ARITHMETIC:
            # One point at a time nothing is fused, so that a loop and its exported C round alike.
            return self.emit(f"{_ARITHMETIC[operation]}{' contract' * (self.lanes > 1)} {self.type} {a}, {b}")
        if operation in _COMPARISONS:
            return self.choose(_COMPARISONS[operation], a, b, one)
        if operation in _INTRINSICS:
            suffix = f"v{self.lanes}f64" if self.lanes > 1 else "f64"
            return self.call(f"llvm.{_INTRINSICS[operation]}.{suffix}", self.type, list(operands))
        match operation:
            case "neg":
                return self.emit(f"fneg {self.type} {a}")
            case "sq":
                return self.apply("mul", a, a)
            case "twice":
                return self.apply("add", a, a)
            case "inv":
                return self.apply("div", one, a)
            case "sign":
                return self.apply("sub", self.apply("lt", zero, a), self.apply("lt", a, zero))
            case "not":
                return self.apply("eq", a, zero)
            case "and":
                return self.choose("une", a, zero, self.apply("ne", b, zero))
            case "or":
                return self.apply("fmax", self.apply("ne", a, zero), self.apply("ne", b, zero))
            case "if_else_zero":
                return self.choose("une", a, zero, b)
        if self.lanes > 1 and (name := vector_form(operation, self.lanes, len(operands))):
            return self.call(name, self.type, list(operands))
        by_lane = ([self.lane(value, lane) for value in operands] for lane in range(self.lanes))
        return self.gather([self.call(operation, "double", scalars) for scalars in by_lane])


class _Lowering:
    """What depends on no point goes before the loop over points, once."""

    def __init__(self, tape: Tape, shared: int, lanes: int, matrix: tuple[int, int], totals: int) -> None:
        self.nodes, self.shared = tape.nodes, shared
        self.declarations: dict[str, None] = {}
        self.entry, self.body = _Block("e", 1, self.declarations), _Block("b", lanes, self.declarations)
        self.table: list[float] = [0.0]  # The first place is for the code's address.
        self.results: dict[int, list[str]] = {}
        # One point at a time the order of a sum is kept, as it is in the exported C.
        self.unfinished = _inner_sums(tape) if lanes > 1 else set()
        self.partial_sums: dict[int, list[str]] = {}
        sums, terms = matrix
        held = self.entry.emit(f"alloca double, i64 {terms * lanes}, align 64") if terms else ""
        varying: list[bool] = []
        rows: dict[int, list[int]] = {}
        by_point = len(tape.outputs) - totals
        for row, index in enumerate(tape.outputs[:by_point]):
            rows.setdefault(index, []).append(row)
        for index, node in enumerate(tape.nodes):
            is_point = node.operation == "input" and node.detail >= shared
            varying.append(is_point or any(map(varying.__getitem__, node.operands)))
            if node.operation == "add" and varying[index]:
                self._add(index, node)
            elif node.operands:
                self._compute(self.body if varying[index] else self.entry, index, node)
            for row in rows.get(index, ()):
                place = self.body.at(held, row * lanes) if row < terms else self.body.row("%target", row - terms + sums)
                self.body.store(self._value(self.body, index), place)
        self.done, self.totals = _Block("d", lanes, self.declarations), list[str]()
        for i, index in enumerate(tape.outputs[by_point:]):
            self._total(index, self.done.at(self.done.row("%out", by_point), i))
        if terms:
            self._multiply(held, sums, terms)

    def _total(self, index: int, place: str) -> None:
        """Add a value up over all the points."""
        body, done, name = self.body, self.done, f"%total{len(self.totals)}"
        more = body.apply("add", name, self._value(body, index))
        self.totals.append(f"{name} = phi {body.type} [{body.zero}, %entry], [{more}, %tail]")
        reduce = f"@llvm.vector.reduce.fadd.v{body.lanes}f64"
        self.declarations[f"declare double {reduce}(double, {body.type})"] = None
        total = done.emit(f"call reassoc double {reduce}(double -0.0, {body.type} {more})")
        done.lines.append(f"store double {total}, ptr {place}")

    def _multiply(self, held: str, sums: int, terms: int) -> None:
        """The first rows of the result: a matrix that follows the table, column by column, times the ``held`` terms."""
        body, zero = self.body, self.body.zero
        body.lines += ["br label %term", "term:", "%k = phi i64 [0, %body], [%k.next, %term]"]
        body.lines += [f"%sum{i} = phi {body.type} [{zero}, %body], [%sum{i}.next, %term]" for i in range(sums)]
        term = body.emit(f"load {body.type}, ptr {body.at(held, body.emit(f'mul i64 %k, {body.lanes}'))}")
        column = body.at(body.at("%table", len(self.table)), body.emit(f"mul i64 %k, {sums}"))
        for i in range(sums):
            part = body.apply("mul", term, body.spread(body.emit(f"load double, ptr {body.at(column, i)}")))
            body.lines.append(f"%sum{i}.next = fadd contract {body.type} %sum{i}, {part}")
        body.lines += ["%k.next = add i64 %k, 1", f"%k.more = icmp slt i64 %k.next, {terms}"]
        body.lines += ["br i1 %k.more, label %term, label %summed", "summed:"]
        for i in range(sums):
            body.store(f"%sum{i}.next", body.row("%target", i))

    def _add(self, index: int, node: Node) -> None:
        add = functools.partial(self.body.apply, "add")
        parts = [self.partial_sums.pop(i, []) or [self._value(self.body, i)] for i in node.operands]
        fewer, sums = sorted(parts, key=len)
        for term in fewer:
            sums.append(add(sums.pop(0), term) if len(sums) == _PARTIAL_SUMS else term)
        if index in self.unfinished:
            self.partial_sums[index] = sums
        else:
            self.body.values[index] = functools.reduce(add, sums)

    def _compute(self, block: _Block, index: int, node: Node) -> None:
        if node.operation == "result":
            places = [block.at(results, node.detail) for results in self.results[node.operands[0]]]
            block.values[index] = block.gather([block.emit(f"load double, ptr {place}") for place in places])
            return
        operands = [self._value(block, operand) for operand in node.operands]
        if node.operation == "call":
            self.results[index] = [self._call(block, node.detail, operands, lane) for lane in range(block.lanes)]
        else:
            block.values[index] = block.apply(node.operation, *operands)

    def _call(self, block: _Block, name: str, operands: list[str], lane: int) -> str:
        callback = CALLBACKS[name]
        source, target = (self.entry.emit(f"alloca double, i64 {size}") for size in callback.sizes)
        for i, operand in enumerate(operands):
            scalar, place = block.lane(operand, lane), block.at(source, i)
            block.lines.append(f"store double {scalar}, ptr {place}")
        block.lines.append(f"call void inttoptr (i64 {callback.address} to ptr)(ptr {source}, ptr {target})")
        return target

    def _value(self, block: _Block, index: int) -> str:
        node = self.nodes[index]
        if index in block.values:
            return block.values[index]
        if node.operands:
            value = block.spread(self.entry.values[index])
        elif node.operation == "input" and node.detail >= self.shared:
            value = block.emit(f"load {block.type}, ptr {block.row('%source', node.detail - self.shared)}, align 8")
        else:
            if node.operation == "const":
                self.table.append(node.detail)
            place = ("%table", len(self.table) - 1) if node.operation == "const" else ("%shared", node.detail)
            value = block.spread(block.emit(f"load double, ptr {block.at(*place)}"))
        block.values[index] = value
        return value


def _inner_sums(tape: Tape) -> set[int]:
    """The sums that serve only as a part of one longer sum."""
    uses = Counter([*tape.outputs, *(operand for node in tape.nodes for operand in node.operands)])
    sums = {index for index, node in enumerate(tape.nodes) if node.operation == "add"}
    return {
        operand for index in sums for operand in tape.nodes[index].operands if operand in sums and uses[operand] == 1
    }


def lower(
    tape: Tape, shared: int, lanes: int, matrix: tuple[int, int] = (0, 0), totals: int = 0
) -> tuple[str, list[float]]:
    """The code, and its table of constants. The first ``shared`` inputs are the same for every point.

    Constants stay out of the code, so that expressions which differ only in numbers compile once.
    With the shape of a ``matrix``, which the caller appends to the table, the first outputs are multiplied by it.
    The last ``totals`` outputs are summed over the points, which must fill whole vectors, and follow the other rows.
    """
    lowering = _Lowering(tape, shared, lanes, matrix, totals)
    code = _FUNCTION.format(
        entry="\n".join(lowering.entry.lines),
        body="\n".join(lowering.body.lines),
        totals="\n".join(lowering.totals),
        done="\n".join(lowering.done.lines),
        declarations="\n".join(lowering.declarations),
        lanes=lanes,
    )
    return code, lowering.table


@functools.lru_cache(maxsize=256)
def compile_code(code: str) -> Any:
    """The engine that owns the machine code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(code), machine)
    engine.finalize_object()
    return engine
