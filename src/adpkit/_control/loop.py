"""The deployed loop as one expression graph, from which stepping, simulation, checks and C all come."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_vector
from adpkit._errors import InputError
from adpkit._model.problem import Problem
from adpkit._native.callback import raise_pending
from adpkit._native.function import Function
from adpkit._native.kernel import Routine

_HUGE = 1e30  # Beyond any signal, and finite in single precision.


class Status(IntEnum):
    OK = 0
    BAD_MEASUREMENT = 1
    OVERFLOW = 2


@dataclass(frozen=True)
class LoopBody:
    """``step`` maps ``(memory, y, xd, xd_dot)`` to ``[memory; u]``, and ``memory`` is its first value."""

    step: Function
    memory: Array

    @classmethod
    def without_memory(cls, policy: Function) -> "LoopBody":
        return cls(Function.of(lambda memory, *signals: policy(*signals), 0, *policy.sizes), np.empty(0))


@dataclass(frozen=True)
class LoopGraph:
    """``step`` maps ``(memory, y, xd, xd_dot, given)`` to ``[memory; u; status]``.

    The two flags in ``given`` say whether the caller supplied ``xd`` and ``xd_dot``. Unless the status is
    ``OK``, the memory comes back as it was, and ``u`` is the input nearest to zero within the limits.
    """

    step: Function
    memory: Array

    @classmethod
    def around(cls, body: LoopBody, problem: Problem, dt: float, m: int) -> "LoopGraph":
        reference, own = problem.reference, len(body.memory)
        initial = body.memory if reference is None else np.r_[body.memory, reference.initial]

        def step(memory: ca.SX, y: ca.SX, xd: ca.SX, xd_dot: ca.SX, given: ca.SX) -> ca.SX:
            inner, phase = ca.vertsplit(memory, [0, own, len(initial)])
            xd = ca.if_else(given[0], xd, problem.target if reference is None else phase)
            xd_dot = ca.if_else(given[1], xd_dot, ca.densify(problem.target_rate(xd)))
            inner, u = ca.vertsplit(body.step(inner, y, xd, xd_dot), [0, own, own + m])
            result = ca.vertcat(inner, phase if reference is None else reference.advance(phase, dt), u)
            overflow = ca.if_else(_finite(result), int(Status.OK), int(Status.OVERFLOW))
            status = ca.if_else(_finite(ca.vertcat(y, xd, xd_dot)), overflow, int(Status.BAD_MEASUREMENT))
            safe = ca.vertcat(memory, np.clip(0, *problem.limits(m).T))
            return ca.vertcat(ca.if_else(status, safe, ca.densify(result)), status)

        return cls(Function.of(step, len(initial), *body.step.sizes[1:], 2), initial)

    def stepper(self, columns: int) -> "Stepper":
        return Stepper(self.step.kernel.routine(columns), self.memory, self.step.sizes[1])


def _finite(values: ca.SX) -> ca.SX:
    return ca.sum1(ca.fabs(ca.densify(values))) < _HUGE


@dataclass(frozen=True)
class Stepper:
    """What a simulation calls once a period: ``[memory; y; xd; xd_dot; given] -> [memory; u; status; signals]``.

    A learner has no ``memory``: its state is ``shared``, which its routine changes in place. ``signals``
    gives the shape of each further output, to be recorded.
    """

    routine: Routine
    memory: Array
    measured: int
    shared: Array = field(default_factory=lambda: np.empty(0))
    signals: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


class Loop:
    """A running controller, with its memory. ``Controller.start`` makes one from its loop's ``graph``."""

    def __init__(self, graph: LoopGraph) -> None:
        sizes, kernel = graph.step.sizes, graph.step.kernel
        self._in, self._out = np.zeros(kernel.size_in), np.zeros(kernel.size_out)
        self.memory, self._y, self._xd, self._xd_dot, self._given = np.split(self._in, np.cumsum(sizes[:-1]))
        self._next_memory, self._u = self._out[: sizes[0]], self._out[sizes[0] : -1]
        self.memory[:] = graph.memory
        self._flags = False, False
        self._kernel = kernel  # Owns the code.
        self._run = kernel.routine(1).bind(np.empty(0), self._in, self._out)

    def step(self, y: Any, xd: Any = None, xd_dot: Any = None) -> Array:
        """The input to hold for the next period, shape (m,).

        Parameters
        ----------
        y : array
            What the rig measures: the positions if the log had only positions, otherwise the state.
        xd, xd_dot : array, shape (n,), optional
            The target and its rate. By default the problem's target, and ``h(xd)`` or zero.

        Raises
        ------
        InputError
            If a value is not finite. The loop's memory stays as it was.
        """
        fill(self._y, y, "y")
        flags = xd is not None, xd_dot is not None
        if flags != self._flags:
            self._given[:] = self._flags = flags
        if xd is not None:
            fill(self._xd, xd, "xd")
        if xd_dot is not None:
            fill(self._xd_dot, xd_dot, "xd_dot")
        self._run()
        if self._out.item(-1):
            raise_pending()
            cause = "must be finite" if self._out[-1] == Status.BAD_MEASUREMENT else "are too far from the region"
            raise InputError(f"y, xd and xd_dot {cause}: y = {y}, xd = {xd}, xd_dot = {xd_dot}. Check the sensor.")
        self.memory[...] = self._next_memory
        return self._u.copy()


def fill(buffer: Array, value: Any, name: str) -> None:
    """Copy a vector in, quickly if it is right. A scalar or a shorter vector must not broadcast."""
    try:
        if len(value) == len(buffer):
            buffer[...] = value
            return
    except (TypeError, ValueError):
        pass
    buffer[:] = as_vector(value, name, len(buffer))
