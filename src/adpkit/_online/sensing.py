"""The start of a step under either law: choose the input, and note what the last period showed of the plant.

A period gives the row ``[regressors, rate]``, where ``rate = theta' regressors`` by the trapezoid rule.
The mean of such rows under a smooth window obeys the same equation, with the noise averaged out.
"""

from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.loop import Status, followed
from adpkit._logs.windows import Windows, bump, step_means
from adpkit._model.greedy import clip
from adpkit._native.function import Function
from adpkit._native.jit import call
from adpkit._native.kernel import Kernel
from adpkit._online.dense import clear, is_tame, put
from adpkit._online.memory import inlined, inner, matrix, vector
from adpkit._online.settings import Settings

ARRAYS = "flat carried ring sensed extras "
NUMBERS = "steps streak failures failed inputs "
BAD_MEASUREMENT, OVERFLOW = float(Status.BAD_MEASUREMENT), float(Status.OVERFLOW)
_HUGE = 1e100


def window_levels(width: int) -> Array:
    """The weight of each period in a window, as a log's windows have them."""
    levels = step_means(bump(np.arange(width + 1) / width))
    return levels / levels.sum()


class Sensing:
    """The symbols of one step. ``regressors`` and ``known`` are of ``(x, u)``: ``x' = theta' regressors + known``.

    ``carried`` is what one step leaves for the next: ``x``, ``u``, the reference and ``initial``'s memory.
    """

    def __init__(self, settings: Settings, regressors: Function, known: Function) -> None:
        self.settings, self.regressors, self.known = settings, regressors, known
        n, m, problem = settings.n, settings.m, settings.problem
        interim = np.empty(0) if settings.initial is None else settings.initial.memory
        self.first = np.r_[np.zeros(n + m), problem.target, interim]
        self.width = regressors.shape[0] + n
        self.arguments = [ca.SX.sym("argument", size) for size in (n, n, n, 2)]
        self.carried = ca.SX.sym("carried", len(self.first))
        self.last_x, self.last_u, self._phase, self._interim = ca.vertsplit(
            self.carried, [0, n, n + m, 2 * n + m, len(self.first)]
        )
        self.x, xd, xd_dot, given = self.arguments
        self.xd, self.xd_dot = followed(problem, given, xd, xd_dot, self._phase)

    def outputs(self, policy: ca.SX, ready: ca.SX, extras: list[ca.SX], probe: ca.SX | float = 0.0) -> list[ca.SX]:
        """``[u, status, carried, row, extras]``, for `sense`. Until it is ``ready``, ``initial`` is in charge."""
        settings, x, interim = self.settings, self.x, self._interim
        problem, m = settings.problem, settings.m
        if settings.initial is not None:
            step, own = settings.initial.step, interim.numel()
            result = step(interim, x[: step.sizes[1]], self.xd, self.xd_dot, ca.SX.ones(2))
            interim, policy = result[:own, 0], ca.if_else(ready, policy, result[own : own + m])
        wanted = ca.densify(policy + probe)
        usable = ca.norm_1(ca.vertcat(wanted, x)) < _HUGE
        u = clip(ca.if_else(usable, wanted, 0), problem.limits(m))
        measured = ca.norm_1(ca.vertcat(x, self.xd, self.xd_dot) / _HUGE) < np.inf
        status = ca.if_else(measured, ca.if_else(usable, 0, OVERFLOW), BAD_MEASUREMENT)
        phase = self._phase if problem.reference is None else problem.reference.advance(self._phase, settings.dt)
        regressors, known = (
            (part(self.last_x, self.last_u) + part(x, self.last_u)) / 2 for part in (self.regressors, self.known)
        )
        return [u, status, x, u, phase, interim, regressors, (x - self.last_x) / settings.dt - known, *extras]

    def rows(self, windows: Windows) -> Array:
        """The mean row in each window of a log."""
        x, u = windows.x, windows.inputs()
        regressors, known = (
            windows.over_steps(part(x[:-1], u) + part(x[1:], u)) / 2 for part in (self.regressors, self.known)
        )
        return np.hstack([regressors, windows.derivative(x) - known])

    def room(self, kernel: Kernel) -> dict[str, Any]:
        m = self.settings.m
        extras = kernel.size_out - (m + 1 + len(self.first) + self.width)
        return {"sensed": np.zeros(kernel.size_out), "extras": np.zeros(extras), "inputs": m}

    def kept(self, longest_window: int) -> dict[str, Any]:
        return {"ring": np.zeros((longest_window, self.width)), "steps": 0, "streak": 0, "failures": 0, "failed": 0}


@inlined
def sense(m: Any, arguments: Array, out: Array) -> bool:
    """Write ``[u, status]`` to ``out``, and say whether there is something to learn from."""
    sensed, carried, ring, inputs = vector(m.sensed), vector(m.carried), matrix(m.ring), int(m.inputs)
    call(m.sense, vector(m.flat), arguments, sensed, 1)
    put(out[: inputs + 1], 1.0, sensed)
    if sensed[inputs] == BAD_MEASUREMENT:
        return False
    m.steps, m.streak, m.failed = m.steps + 1, m.streak + 1, 0.0
    put(carried, 1.0, sensed[inputs + 1 :])
    row = ring[int(m.steps) % len(ring)]
    put(row, 1.0, sensed[inputs + 1 + len(carried) :])
    put(vector(m.extras), 1.0, sensed[inputs + 1 + len(carried) + len(row) :])
    if m.streak == 1:
        clear(row)  # It spans a break.
    if sensed[inputs] == OVERFLOW or not is_tame(row):
        clear(row)
        fail(m)
        m.streak = 0.0
    return m.streak > 0


@inlined
def fail(m: Any) -> None:
    m.failures, m.failed = m.failures + 1, 1.0


@inner
def window_mean(ring: Array, steps: float, levels: Array, mean: Array) -> None:
    """The mean of the latest rows. There must be ``streak - 1`` rows for the ``levels``."""
    clear(mean)
    place = int(steps) % len(ring)
    for level in levels:
        for j in range(len(mean)):
            mean[j] += level * ring[place, j]
        place = place - 1 if place else len(ring) - 1
