"""Short runs of the loop: the example program's test vectors, and the check that single precision will do."""

from dataclasses import dataclass

import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._errors import InputError
from adpkit._export.operations import VOCABULARY
from adpkit._model import sampling
from adpkit._native.tape import Tape

_RUNS = 16
_STEPS = 12  # Few, because with no plant to answer it, a controller that is unstable alone magnifies rounding.
_NEAR = 0.1  # Of the region: where rounding tells most, and inputs are seldom at their limits.
_TOLERANCE = {False: 1e-9, True: 1e-2}  # Of the input's range over the runs, by whether precision is single.


@dataclass(frozen=True)
class Vectors:
    """``y`` and ``u`` have shape (steps, runs, signals), and ``tolerance`` has an entry for each input."""

    y: Array
    u: Array
    tolerance: Array

    @classmethod
    def of(cls, controller: Controller, single: bool, reach: float = _NEAR, xd: Array | None = None) -> "Vectors":
        """Errors of up to ``reach`` times the region, from ``xd`` or else from the loop's own target."""
        problem = controller.problem
        errors = reach * np.cos(np.linspace(0, 0.5, _STEPS))[:, None, None] * sampling.inside(problem.region, _RUNS)
        y = (errors + (problem.target if xd is None else xd))[..., : len(controller.measured)]
        loops = [controller.start() for _ in range(_RUNS)]
        u = np.array([[loop.step(row, xd) for loop, row in zip(loops, rows, strict=True)] for rows in y])
        rounding = 16 * np.finfo(np.float32 if single else np.float64).eps * np.abs(u).max((0, 1))
        return cls(y, u, _TOLERANCE[single] * np.ptp(u, axis=(0, 1)) + rounding)


def check_single_precision(controller: Controller) -> None:
    """Near the target, over the whole region, and near the target that is farthest from zero."""
    problem = controller.problem
    cases: list[tuple[float, Array | None]] = [(_NEAR, None), (1.0, None)]
    if not problem.is_fixed:
        cases.append((_NEAR, max(problem.sample_targets(32), key=lambda xd: np.abs(xd / problem.scale).sum())))
    for reach, xd in cases:
        exact = Vectors.of(controller, True, reach, xd)
        error = np.abs(_run_in_single(controller, exact.y, xd) - exact.u).max((0, 1))
        for name, found, allowed in zip(controller.inputs, error, exact.tolerance, strict=True):
            if not found <= allowed:
                raise InputError(
                    f"A float is too coarse for this controller: rounding moves {name} by {found:.3g}, where "
                    f'{allowed:.3g} would do no harm. Use precision="double", or measure each state from a point '
                    "near its target, in units of about its size."
                )


def _run_in_single(controller: Controller, y: Array, xd: Array | None) -> Array:
    loop, rest = controller.loop, np.zeros(controller.problem.n)
    target = np.r_[rest if xd is None else xd, rest, xd is not None, False]
    memory, targets, u = np.tile(loop.memory[:, None], _RUNS), np.tile(target[:, None], _RUNS), []
    for rows in y:
        result = evaluate(loop.step.kernel.tape, np.vstack([memory, rows.T, targets]), np.float32)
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
