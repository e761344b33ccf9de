"""Problems and plants as the records of ``schema``, and back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._export.saved.graphs import decode_function, encode_function
from adpkit._identify.excitation import Excitation
from adpkit._identify.plant import IdentifiedPlant
from adpkit._identify.prediction import Prediction
from adpkit._model.plant import Friction, Plant, Sensor
from adpkit._model.problem import Problem
from adpkit._model.reference import Reference
from adpkit._native.function import Function

Record = dict[str, Any]


def encode_problem(problem: Problem, encode: Callable[[Function, str], Record] = encode_function) -> Record:
    reference = problem.reference
    if problem.is_partial:
        raise InputError("Cannot save a problem whose setpoint leaves states out; give them all, in a list.")
    return vars(problem) | {
        "q": encode(problem.q, "Q"),
        "R": encode(problem.R, "R"),
        "reference": reference and {"h": encode(reference.h, "h"), "initial": reference.initial},
    }


def decode_problem(data: Record, decode: Callable[..., Function] = decode_function) -> Problem:
    settings, n = dict(data), len(data["region"])
    Q, R = decode(settings.pop("q"), "Q", [n], ()), decode(settings.pop("R"), "R", [n])
    if reference := settings["reference"]:
        settings["reference"] = Reference(decode(reference["h"], "h", [n], (n,)), reference["initial"])
    return Problem(Q=Q, R=R, **settings)


def encode_plant(plant: Plant) -> Record:
    return _encode_dynamics(plant) | {
        "states": plant.states,
        "inputs": plant.inputs,
        "equations": getattr(plant, "equations", ""),
        "alternatives": [_encode_dynamics(other) for other in getattr(plant, "alternatives", ())],
        "fit": _encode_fit(plant) if isinstance(plant, IdentifiedPlant) else None,
    }


def decode_plant(data: Record) -> Plant:
    own, *others = (_arguments(part, data["states"], data["inputs"]) for part in (data, *data["alternatives"]))
    plant = Plant(**own) if data["fit"] is None else _LoadedFit(own, data["fit"])
    vars(plant).update(equations=data["equations"], alternatives=[Plant(**other) for other in others])
    return plant


def _encode_dynamics(plant: Plant) -> Record:
    return {
        "f": encode_function(plant.f, "f"),
        "g": encode_function(plant.g, "g"),
        "delay": plant.delay,
        "sensor": vars(plant.sensor),
        "friction": [vars(friction) for friction in plant.friction],
    }


def _arguments(data: Record, states: Sequence[str], inputs: Sequence[str]) -> Record:
    n, m, sensor = len(states), len(inputs), data["sensor"]
    errors = {key: np.array(sensor[key], float)[()] for key in ("noise", "quantum")}
    return {
        "f": decode_function(data["f"], "f", [n], (n,)),
        "g": decode_function(data["g"], "g", [n], (n, m)),
        "states": states,
        "inputs": inputs,
        "delay": data["delay"],
        "sensor": Sensor(sensor["positions_only"], **errors),
        "friction": [Friction(**friction) for friction in data["friction"]],
    }


def _encode_fit(plant: IdentifiedPlant) -> Record:
    return vars(plant) | {"held_out": vars(plant.held_out), "excitation": vars(plant.excitation)}


class _LoadedFit(IdentifiedPlant):
    """An identified plant without the regression that it came from."""

    def __init__(self, arguments: Record, fit: Record) -> None:
        Plant.__init__(self, **arguments)
        self.coefficients, self.uncertainty = fit["coefficients"], fit["uncertainty"]
        self.visited, self.window, self.notes = _shaped(fit, "visited", -1, self.n), fit["window"], tuple(fit["notes"])
        held_out, excitation = fit["held_out"], fit["excitation"]
        windows, rows = len(held_out["t"]), len(held_out["states"])
        self.held_out = Prediction(
            states=tuple(held_out["states"]),
            t=_shaped(held_out, "t", windows),
            measured=_shaped(held_out, "measured", windows, rows),
            predicted=_shaped(held_out, "predicted", windows, rows),
            noise=_shaped(held_out, "noise", rows),
        )
        self.held_out_error = self.held_out.error
        self.excitation = Excitation(
            inputs=self.inputs,
            level=_shaped(excitation, "level", self.m),
            amplitude=_shaped(excitation, "amplitude", self.m),
            share=_shaped(excitation, "share", self.m),
            idle=tuple(j for j in range(self.m) if j in excitation["idle"]),
            feedback=excitation["feedback"] and _shaped(excitation, "feedback", self.m, self.n),
        )


def _shaped(record: Record, key: str, *shape: int) -> Array:
    return np.array(record[key], float).reshape(shape)
