"""Machine code as a built-in function of Python. Through ctypes, a call would cost more than a step's own work."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from adpkit._arrays import Array
from adpkit._native.llvm import compile_code

UNREAD = -1.0
_FASTCALL = 0x80

# %Array is NumPy's PyArrayObject up to its dtype; the object's header ends with its type.
_ENTRY = """
%Array = type {{[{header} x i8], ptr, ptr, i32, ptr, ptr, ptr, ptr}}
%Slot = type {{ptr, i64, ptr}}
%Frame = type {{ptr, ptr, ptr, ptr, i64, ptr, [0 x %Slot]}}

define ptr @entry(ptr %self, ptr %arguments, i64 %given) nounwind {{
start:
  %frame.at = getelementptr %Array, ptr %self, i64 0, i32 2
  %frame = load ptr, ptr %frame.at
  %status.field = getelementptr %Frame, ptr %frame, i64 0, i32 5
  %status.at = load ptr, ptr %status.field
  br label %next
next:
  %i = phi i64 [0, %start], [%i.next, %taken]
  %all.taken = icmp eq i64 %i, %given
  br i1 %all.taken, label %run, label %take
take:
  %argument.at = getelementptr ptr, ptr %arguments, i64 %i
  %argument = load ptr, ptr %argument.at
  %slot.at = getelementptr %Frame, ptr %frame, i64 0, i32 6, i64 %i
  %slot = load %Slot, ptr %slot.at
  %took = call i1 @take(ptr %argument, %Slot %slot)
  br i1 %took, label %taken, label %unread
taken:
  %i.next = add i64 %i, 1
  br label %next
unread:
  store double {unread}, ptr %status.at
  br label %answer
run:
  call void @run(ptr %frame)
  br label %answer
answer:
  %status = load double, ptr %status.at
  %is.set = fcmp une double %status, 0.0
  %truth = zext i1 %is.set to i64
  %result = call ptr {PyBool_FromLong}(i64 %truth)
  ret ptr %result
}}

define internal i1 @take(ptr %argument, %Slot %slot) nounwind {{
start:
  %target = extractvalue %Slot %slot, 0
  %size = extractvalue %Slot %slot, 1
  %flag = extractvalue %Slot %slot, 2
  %is.optional = icmp ne ptr %flag, null
  %is.none = icmp eq ptr %argument, {none}
  br i1 %is.optional, label %note, label %type
note:
  %mark = select i1 %is.none, double 0.0, double 1.0
  store double %mark, ptr %flag
  br i1 %is.none, label %yes, label %type
type:
  %type.at = getelementptr %Array, ptr %argument, i64 0, i32 1
  %kind = load ptr, ptr %type.at
  %is.array = icmp eq ptr %kind, {ndarray}
  br i1 %is.array, label %axes, label %no
axes:
  %axes.at = getelementptr %Array, ptr %argument, i64 0, i32 3
  %count = load i32, ptr %axes.at
  %dtype.at = getelementptr %Array, ptr %argument, i64 0, i32 7
  %dtype = load ptr, ptr %dtype.at
  %is.vector = icmp eq i32 %count, 1
  %is.float = icmp eq ptr %dtype, {float64}
  %is.floats = and i1 %is.vector, %is.float
  br i1 %is.floats, label %shape, label %no
shape:
  %data.at = getelementptr %Array, ptr %argument, i64 0, i32 2
  %data = load ptr, ptr %data.at
  %shape.at = getelementptr %Array, ptr %argument, i64 0, i32 4
  %lengths = load ptr, ptr %shape.at
  %length = load i64, ptr %lengths
  %strides.at = getelementptr %Array, ptr %argument, i64 0, i32 5
  %strides = load ptr, ptr %strides.at
  %stride = load i64, ptr %strides
  %fits = icmp eq i64 %length, %size
  br i1 %fits, label %next, label %no
next:
  %k = phi i64 [0, %shape], [%k.next, %copy]
  %is.full = icmp eq i64 %k, %size
  br i1 %is.full, label %yes, label %copy
copy:
  %offset = mul i64 %k, %stride
  %from = getelementptr i8, ptr %data, i64 %offset
  %to = getelementptr double, ptr %target, i64 %k
  %value = load double, ptr %from, align 1
  store double %value, ptr %to
  %k.next = add i64 %k, 1
  br label %next
yes:
  ret i1 true
no:
  ret i1 false
}}

define internal void @run(ptr %frame) nounwind {{
start:
  %all = load %Frame, ptr %frame
  %table = extractvalue %Frame %all, 0
  %shared = extractvalue %Frame %all, 1
  %points = extractvalue %Frame %all, 2
  %out = extractvalue %Frame %all, 3
  %count = extractvalue %Frame %all, 4
  %code = load ptr, ptr %table
  %is.brief = icmp eq i64 %count, 1
  br i1 %is.brief, label %locked, label %unlocked
locked:
  call void %code(ptr %table, ptr %shared, ptr %points, ptr %out, i64 %count)
  ret void
unlocked:
  %thread = call ptr {PyEval_SaveThread}()
  call void %code(ptr %table, ptr %shared, ptr %points, ptr %out, i64 %count)
  call void {PyEval_RestoreThread}(ptr %thread)
  ret void
}}
"""


class Slot(NamedTuple):
    """Where an argument's numbers go. With a ``flag`` it may be None, and the flag gets 1 or 0 for given or not."""

    place: Array
    flag: Array | None = None


class _Frame(np.ndarray):
    """The numbers of ``%Frame``, with whatever keeps its addresses alive."""

    owners: Any


class _Definition(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = ("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def bound(
    table: Array, arrays: Sequence[Array], count: int, slots: Sequence[Slot], status: Array, owner: Any
) -> Callable[..., bool]:
    """The code that heads ``table``, on these very ``arrays``. Beyond one column it releases the GIL.

    Called with nothing, it runs. Called with an argument for each slot, it copies them in first; but if one is not
    a plain float vector of its slot's size, it sets ``status[0]`` to ``UNREAD`` and does not run.
    Either way it returns whether that status is other than zero.
    """
    numbers = [*(array.ctypes.data for array in (table, *arrays)), count, status.ctypes.data]
    for place, flag in slots:
        numbers += [place.ctypes.data, len(place), 0 if flag is None else flag.ctypes.data]
    frame = np.array([*numbers, 0, -1, 0], np.int64).view(_Frame)  # The last slot takes nothing: it ends the list.
    frame.owners = table, arrays, slots, status, owner
    return _new_builtin(_definition_address(), frame, None)


@functools.cache
def _definition_address() -> int:
    objects = {"none": id(None), "ndarray": id(np.ndarray), "float64": id(np.dtype(float))}
    functions = {
        name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
        for name in ("PyBool_FromLong", "PyEval_SaveThread", "PyEval_RestoreThread")
    }
    pointers = {name: f"inttoptr (i64 {address} to ptr)" for name, address in (objects | functions).items()}
    engine = compile_code(_ENTRY.format(header=object.__basicsize__ - 8, unread=UNREAD, **pointers))
    definition = _Definition(b"routine", engine.get_function_address("entry"), _FASTCALL)
    # A built-in reads its definition until it is freed, which may be after this module is gone.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((definition, engine)))
    return ctypes.addressof(definition)
