"""The deployed loop as one expression graph, from which stepping, simulation, checks and C all come."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import casadi as ca
import numpy as np
from numpy import asarray

from adpkit._arrays import Array, as_vector
from adpkit._errors import InputError
from adpkit._model.problem import Problem
from adpkit._native.binding import UNREAD, Slot
from adpkit._native.callback import PENDING, raise_pending
from adpkit._native.function import Function
from adpkit._native.kernel import Routine

_HUGE = 1e30  # Beyond any signal, and finite in single precision.
_ALL, _FLOAT = slice(None), np.dtype(float)  # Made once, not at each step.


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
            xd, xd_dot = followed(problem, given, xd, xd_dot, problem.target if reference is None else phase)
            inner, u = ca.vertsplit(body.step(inner, y, xd, xd_dot), [0, own, own + m])
            result = ca.vertcat(inner, phase if reference is None else reference.advance(phase, dt), u)
            overflow = ca.if_else(_finite(result), int(Status.OK), int(Status.OVERFLOW))
            status = ca.if_else(_finite(ca.vertcat(y, xd, xd_dot)), overflow, int(Status.BAD_MEASUREMENT))
            safe = ca.vertcat(memory, np.clip(0, *problem.limits(m).T))
            return ca.vertcat(ca.if_else(status, safe, ca.densify(result)), status)

        return cls(Function.of(step, len(initial), *body.step.sizes[1:], 2), initial)

    def stepper(self, columns: int) -> "Stepper":
        return Stepper(self.step.kernel.routine(columns), self.memory, self.step.sizes[1])


def followed(problem: Problem, given: ca.SX, xd: ca.SX, xd_dot: ca.SX, own: Any) -> tuple[ca.SX, ca.SX]:
    """The target and its rate: the caller's where they are ``given``, and otherwise the problem's ``own``."""
    xd = ca.if_else(given[0], xd, own)
    return xd, ca.if_else(given[1], xd_dot, ca.densify(problem.target_rate(xd)))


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


class Stepping:
    """A stepper's routine, called from Python on one measurement at a time. ``name`` is the user's for ``y``.

    ``run(y, xd, xd_dot)`` is machine code, which fills ``u`` and ``next_memory``. If it returns True,
    or an error is ``PENDING``, follow it with ``finish``.
    """

    def __init__(self, stepper: Stepper, n: int, m: int, name: str) -> None:
        own, signals = len(stepper.memory), sum(map(math.prod, stepper.signals.values()))
        given, result = np.r_[stepper.memory, np.zeros(stepper.measured + 2 * n + 2)], np.zeros(own + m + 1 + signals)
        self.memory, self.next_memory, self.u = given[:own], result[:own], result[own : own + m]
        y, xd, xd_dot, flags = np.split(given[own:], stepper.measured + n * np.arange(3))
        self._slots = {name: Slot(y), "xd": Slot(xd, flags[:1]), "xd_dot": Slot(xd_dot, flags[1:])}
        self._status, self._name = result[own + m :].data, name  # A memoryview is read in half NumPy's time.
        self.run = stepper.routine.bind(stepper.shared, given, result, 1, [*self._slots.values()], result[own + m :])

    def finish(self, y: Any, xd: Any, xd_dot: Any) -> float:
        """The status, once arguments that were no float vectors are converted. A bad measurement raises."""
        if self._status[0] == UNREAD:
            # Lists are common, and need no more than this. `suppress` is slow.
            try:  # noqa: SIM105
                self.run(
                    asarray(y, _FLOAT),
                    xd if xd is None else asarray(xd, _FLOAT),
                    xd_dot if xd_dot is None else asarray(xd_dot, _FLOAT),
                )
            except (TypeError, ValueError):
                pass
        if self._status[0] == UNREAD:
            self._fill_with_care(y, xd, xd_dot)
            self.run()
        raise_pending()
        status = self._status[0]
        if status and status == Status.BAD_MEASUREMENT:
            raise self.refusal("must be finite", y, xd, xd_dot)
        return status

    def refusal(self, cause: str, y: Any, xd: Any, xd_dot: Any) -> InputError:
        name = self._name
        return InputError(
            f"{name}, xd and xd_dot {cause}: {name} = {y}, xd = {xd}, xd_dot = {xd_dot}. Check the sensor."
        )

    def _fill_with_care(self, *values: Any) -> None:
        for (name, (place, flag)), value in zip(self._slots.items(), values, strict=True):
            if isinstance(value, str | bytes):
                raise InputError(f"{name} must be numbers, not the text {value!r}; parse it first.")
            if flag is not None:
                flag[0] = value is not None
            if flag is None or value is not None:
                place[:] = as_vector(value, name, len(place))


class Loop:
    """A running controller, with its memory. ``Controller.start`` makes one from its loop's ``graph``."""

    def __init__(self, graph: LoopGraph) -> None:
        own, _, n, *_ = graph.step.sizes
        self._stepping = stepping = Stepping(graph.stepper(1), n, graph.step.shape[0] - own - 1, "y")
        self.memory, self._u, self._run = stepping.memory, stepping.u, stepping.run
        self._memory, self._next_memory = stepping.memory.data, stepping.next_memory.data  # Quicker than arrays.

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
        if (self._run(y, xd, xd_dot) or PENDING) and self._stepping.finish(y, xd, xd_dot):
            raise self._stepping.refusal("are too far from the region", y, xd, xd_dot)
        self._memory[_ALL] = self._next_memory
        return self._u.copy()
