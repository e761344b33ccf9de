"""Short runs of the loop: the example program's test vectors, and the check that single precision will do."""

from dataclasses import dataclass

import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._errors import InputError
from adpkit._export.operations import VOCABULARY
from adpkit._model import sampling
from adpkit._native.tape import Tape

_RUNS, _STEPS = 16, 24
_REACH = 0.1  # Of the region: near the target, where rounding tells most and inputs are seldom at their limits.
_TOLERANCE = {False: 1e-9, True: 1e-2}  # Of the input's range over these runs, by whether precision is single.


@dataclass(frozen=True)
class Vectors:
    """``y`` and ``u`` have shape (steps, runs, signals), and ``tolerance`` has an entry for each input."""

    y: Array
    u: Array
    tolerance: Array

    @classmethod
    def of(cls, controller: Controller, single: bool) -> "Vectors":
        problem = controller.problem
        errors = _REACH * sampling.inside(problem.region, _RUNS)
        fading = np.cos(np.linspace(0, 1, _STEPS))[:, None, None]
        y = (problem.target + fading * errors)[..., : len(controller.measured)]
        u = np.stack([_run(controller, rows) for rows in y.swapaxes(0, 1)], axis=1)
        rounding = 16 * np.finfo(np.float32 if single else np.float64).eps * np.abs(u).max((0, 1))
        return cls(y, u, _TOLERANCE[single] * np.ptp(u, axis=(0, 1)) + rounding)

    def check_single_precision(self, controller: Controller) -> None:
        error = np.abs(_run_in_single(controller, self.y) - self.u).max((0, 1))
        for name, found, allowed in zip(controller.inputs, error, self.tolerance, strict=True):
            if not found <= allowed:
                raise InputError(
                    f"A float is too coarse for this controller: near the target, rounding moves {name} by "
                    f'{found:.3g}, where {allowed:.3g} would do no harm. Use precision="double", or measure '
                    "each state from a point near its target, in units of about its size."
                )


def _run(controller: Controller, y: Array) -> Array:
    loop = controller.start()
    return np.array([loop.step(row) for row in y])


def _run_in_single(controller: Controller, y: Array) -> Array:
    loop, runs = controller.loop, y.shape[1]
    memory, no_target, u = np.tile(loop.memory[:, None], runs), np.zeros((sum(loop.step.sizes[2:]), runs)), []
    for rows in y:
        result = evaluate(loop.step.kernel.tape, np.vstack([memory, rows.T, no_target]), np.float32)
        memory = result[: len(memory)]
        u.append(result[len(memory) : -1].T)
    return np.array(u)


def evaluate(tape: Tape, inputs: Array, dtype: type[np.floating]) -> Array:
    """The tape's outputs for each column of ``inputs``, with every operation rounded to ``dtype``."""
    values = np.empty((len(tape.nodes), inputs.shape[1]), dtype)
    with np.errstate(all="ignore"):
        for index, (operation, operands, detail) in enumerate(tape.nodes):
            if operands:
                values[index] = VOCABULARY[operation].numpy(*(values[i] for i in operands))
            else:
                values[index] = inputs[detail] if operation == "input" else detail
    return values[tape.outputs].astype(float)
