"""The linearisation at the target, free of units."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._model import sampling
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant


@dataclass(frozen=True)
class Local:
    """``e' = A e + B mu`` under ``mu = -K e``.

    Time is in periods, errors in units of ``scale`` (the region's size), and inputs in units of ``effort``:
    what the policy typically asks for in the region, within the limits.
    """

    A: Array
    B: Array
    K: Array
    scale: Array
    effort: Array
    dt: float
    delay: float
    loses_grip: bool  # Whether g has a lower rank at the target than around it.

    @classmethod
    def of(cls, controller: Controller, model: Plant) -> "Local":
        problem, dt, scale = controller.problem, controller.dt, controller.problem.scale
        linear, K = ErrorDynamics.of(model, problem).linearise(), np.nan_to_num(controller.K) * scale
        effort = np.minimum(np.linalg.norm(K, axis=1) / np.sqrt(3), np.ptp(problem.limits(model.m), axis=1) / 2)
        effort = np.where(effort > 0, effort, problem.input_scale(model.m))
        A, B = linear.A * scale / scale[:, None] * dt, linear.B * effort / scale[:, None] * dt
        around = model.g.once(problem.target + sampling.inside(problem.region, 1)[0]) * effort / scale[:, None] * dt
        loses_grip = bool(np.linalg.matrix_rank(B) < np.linalg.matrix_rank(np.nan_to_num(around)))
        return cls(A, B, K / effort[:, None], scale, effort, dt, round(model.delay / dt, 6), loses_grip)

    def exponentials(self, span: float) -> tuple[Array, Array, Array]:
        """What ``span`` periods make of the state, of a constant rate, and of a rate that grows from 0 to 1."""
        n = len(self.A)
        chain = np.eye(3 * n, k=n)
        chain[:n, :n] = self.A * span
        state, constant, ramp = np.hsplit(linalg.expm(chain)[:n], 3)
        return state, constant * span, ramp * span

    @cached_property
    def period(self) -> tuple[Array, Array]:
        return self.exponentials(1.0)[:2]

    @cached_property
    def closed_loop(self) -> Array:
        """From one sample to the next."""
        step, push = self.period
        return step - push @ self.B @ self.K

    @cached_property
    def is_stable(self) -> bool:
        return bool(np.abs(np.linalg.eigvals(self.closed_loop)).max() < 1 - 1e-9)

    @property
    def can_bear_loads(self) -> bool:
        """Whether a small load calls for only a small change of the input and the target."""
        return self.is_stable and not self.loses_grip

    @cached_property
    def bandwidth(self) -> float:
        """The geometric mean of the closed loop's rates, in radians a period."""
        rates = np.abs(np.log(np.linalg.eigvals(self.closed_loop) + 1e-9 + 0j))
        return float(np.exp(np.log(rates.clip(1e-6, 1)).mean()))

    def in_units(self, matrix: Array) -> Array:
        """A map from errors to errors, for the user's units."""
        return matrix * self.scale[:, None] / self.scale[: matrix.shape[1]]
