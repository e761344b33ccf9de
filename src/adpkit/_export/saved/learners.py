"""Online learners as the records of ``schema``, and back.

A function that could not be traced is left out. Its value at one point stays, by which to know it again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._export.saved.controllers import decode_loop
from adpkit._export.saved.envelope import NeedsFunction
from adpkit._export.saved.graphs import decode_function, encode_function
from adpkit._export.saved.models import Record, decode_problem, encode_problem
from adpkit._model.problem import Problem
from adpkit._native.function import Function
from adpkit._native.trace import trace
from adpkit._online.learner import OnlineLearner
from adpkit._online.settings import checked_settings

_OWN_FUNCTIONS = "g", "drift_basis", "value_basis"


def encode_learner(learner: OnlineLearner) -> Record:
    state, left_out = learner.to_state(), {}

    def encode(function: Function, name: str) -> Record:
        if not function.untraced:
            return encode_function(function, name)
        left_out[name] = _fingerprint(function)
        return {"arguments": function.sizes, "shape": function.shape, "constants": [], "operations": [], "results": []}

    initial = state["initial"]
    return state | {
        "problem": encode_problem(state["problem"], encode),
        **{name: state[name] and encode(state[name], name) for name in _OWN_FUNCTIONS},
        "initial": initial and initial | {"step": encode(initial["step"], "initial")},
        "python": left_out,
    }


def decode_learner(data: Record, functions: Mapping[str, Any]) -> OnlineLearner:
    left_out, n, m = data["python"], len(data["states"]), len(data["inputs"])
    if missing := [name for name in left_out if name not in functions]:
        example = ", ".join(f"{name}=..." for name in missing)
        raise NeedsFunction(f"give again the functions that could not be traced, as in load(path, {example}).")

    def decode(record: Record, name: str, sizes: list[int], shape: tuple[int, ...] | None = None) -> Function:
        if name not in left_out:
            return decode_function(record, name, sizes, shape)
        return _recognised(lambda: trace(functions[name], sizes, shape, name), name, left_out[name])

    problem = decode_problem(data["problem"], decode)
    state = data | {"problem": problem, "g": data["g"] and decode(data["g"], "g", [n], (n, m))}
    for kind, sizes in ("drift", [n]), ("value", [n, n]):
        if data[name := f"{kind}_basis"] and name not in left_out:
            state[name] = decode_function(data[name], name, sizes, (len(data[f"{kind}_names"]),))
    if data["initial"] and "initial" not in left_out:
        state["initial"] = vars(decode_loop(data["initial"], n, m))
    for name in left_out.keys() & {"drift_basis", "value_basis", "initial"}:
        state[name] = _setting(state, problem, name, functions[name])
    return OnlineLearner.from_state(state)


def _setting(state: Record, problem: Problem, name: str, value: Any) -> Any:
    """A basis or a first controller, in the form that a learner keeps it in."""
    absent: Record = dict.fromkeys(("g", "drift_basis", "value_basis", "points", "law", "initial"))
    arguments = absent | {key: state[key] for key in ("dt", "states", "inputs", "probing", "seed")} | {name: value}

    def expand() -> Function:
        setting = checked_settings(problem, logs=[], **arguments).to_dict()[name]
        return setting["step"] if name == "initial" else setting

    function = _recognised(expand, name, state["python"][name])
    return {"step": function, "memory": np.array(state[name]["memory"])} if name == "initial" else function


def _recognised(build: Callable[[], Function], name: str, expected: list[float]) -> Function:
    try:
        function = build()
    except InputError as error:
        raise NeedsFunction(str(error)) from error
    found = _fingerprint(function)
    if len(found) != len(expected) or not np.allclose(found, expected, rtol=1e-6, atol=0, equal_nan=True):
        raise NeedsFunction(f"this {name} gives other numbers than the one that it learned with; give that one.")
    return function


def _fingerprint(function: Function) -> Array:
    return function.once(*(np.linspace(0.3, 0.7, size) / (k + 1) for k, size in enumerate(function.sizes))).ravel()
