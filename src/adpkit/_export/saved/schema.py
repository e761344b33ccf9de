"""What a saved file holds, as types, and the check of parsed JSON against them.

``[T]`` is a list, ``{"key": T}`` a record, ``{str: T}`` a table with any keys and ``(T, None)`` a ``T`` or null.
``int`` is never negative. ``NUMBERS`` is a number or a truth value, or nested lists of them.
"""

from typing import Any

import numpy as np

from adpkit._errors import InputError

NUMBERS = "numbers"
_NOT_FINITE = ("inf", "-inf", "nan")
_WORDS = {bool: "true or false", int: "a count", float: "a number", str: "text", list: "a list", dict: "an object"}

_VECTOR, _MATRIX = [float], [[float]]
_FUNCTION = {"arguments": [int], "shape": [int], "constants": _VECTOR, "operations": [str], "results": [int]}
_PROBLEM = {
    "q": _FUNCTION,
    "R": _FUNCTION,
    "region": _MATRIX,
    "reference": ({"h": _FUNCTION, "initial": _VECTOR}, None),
    "setpoint": (_VECTOR, None),
    "input_limits": (_MATRIX, None),
    "discount": float,
    "dt": (float, None),
    "starts": (_MATRIX, None),
    "targets": (_MATRIX, None),
    "integral": (bool, None),
}
_DYNAMICS = {
    "f": _FUNCTION,
    "g": _FUNCTION,
    "delay": float,
    "sensor": {"positions_only": bool, "noise": NUMBERS, "quantum": NUMBERS},
    "friction": [{"state": int, "size": float, "width": float}],
}
_FIT = {
    "coefficients": {str: {str: float}},
    "uncertainty": {str: {str: float}},
    "held_out": {"states": [str], "t": _VECTOR, "measured": _MATRIX, "predicted": _MATRIX, "noise": _VECTOR},
    "excitation": {
        "level": _VECTOR,
        "amplitude": _VECTOR,
        "share": _VECTOR,
        "idle": [int],
        "feedback": (_MATRIX, None),
    },
    "visited": _MATRIX,
    "window": float,
    "notes": [str],
}
_MODEL = {
    "states": [str],
    "inputs": [str],
    "equations": str,
    **_DYNAMICS,
    "alternatives": [_DYNAMICS],
    "fit": (_FIT, None),
}
_REPORT = {
    "checks": [{"name": str, "passed": bool, "detail": str, "reason": (str, None), "remedy": str}],
    "figures": {str: float},
    "sections": [{"heading": str, "lines": [str]}],
    "evidence": {str: [NUMBERS]},
}
CONTROLLER = {
    "method": str,
    "states": [str],
    "inputs": [str],
    "dt": float,
    "equations": [str],
    "notes": [str],
    "report": _REPORT,
    "problem": _PROBLEM,
    "loop": {"direct": bool, "memory": _VECTOR, "step": _FUNCTION},
    "policy": _FUNCTION,
    "value": (_FUNCTION, None),
    "model": (_MODEL, None),
}
LEARNER = {
    "states": [str],
    "inputs": [str],
    "dt": float,
    "problem": _PROBLEM,
    "g": (_FUNCTION, None),
    "drift_basis": (_FUNCTION, None),
    "drift_names": [str],
    "value_basis": (_FUNCTION, None),
    "value_names": [str],
    "points": (_MATRIX, None),
    "law": ({str: (NUMBERS, None)}, None),
    "initial": ({"memory": _VECTOR, "step": _FUNCTION}, None),
    "probing": float,
    "seed": int,
    "python": {str: _VECTOR},
    "learned": {str: _VECTOR},
}


def written(value: Any, schema: Any) -> Any:
    """``value`` as strict JSON, which has no infinity, with the fields of ``schema`` alone."""
    if isinstance(schema, tuple):
        return None if value is None else written(value, schema[0])
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(schema, dict):
        return {key: written(value[key], inner) for key, inner in _fields(value, schema).items()}
    if schema == NUMBERS and not isinstance(value, bool):
        schema = [NUMBERS] if isinstance(value, list | tuple) else float
    if isinstance(schema, list):
        return list(value) if schema == [str] else [written(entry, schema[0]) for entry in value]
    if schema is float:
        return float(value) if value - value == 0 else str(value)
    return schema(value) if isinstance(schema, type) else value


def read(value: Any, schema: Any, where: str) -> Any:
    """The reverse of ``written``. An error names the place, starting from ``where``."""
    if isinstance(schema, tuple):
        return None if value is None else read(value, schema[0], where)
    if schema == NUMBERS:
        schema = {list: [NUMBERS], bool: bool}.get(type(value), float)
    if schema is float and (type(value) is int or value in _NOT_FINITE):
        return float(value)
    kind: Any = schema if isinstance(schema, type) else type(schema)
    if kind is not type(value) or (kind is int and value < 0):
        raise InputError(f"{where} must be {_WORDS[kind]}")
    if kind is list:
        is_plain = schema[0] in (float, str) and set(map(type, value)) <= {schema[0]}
        return value if is_plain else [read(entry, schema[0], f"{where}[{i}]") for i, entry in enumerate(value)]
    if kind is dict:
        return {key: read(value.get(key), inner, f"{where}.{key}") for key, inner in _fields(value, schema).items()}
    return value


def _fields(value: dict[str, Any], schema: dict[Any, Any]) -> dict[str, Any]:
    return dict.fromkeys(value, schema[str]) if str in schema else schema
