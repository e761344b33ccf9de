"""A trajectory to follow."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array, as_vector
from adpkit._errors import InputError
from adpkit._native.function import Function
from adpkit._native.trace import trace

_TURNS = 4  # Of the slowest mode: enough for the phases of several modes to mix.
_STEP = 0.1  # Radians of the fastest mode in a Runge-Kutta step.
_MOST_STEPS = 20_000


def runge_kutta(rate: Callable[[Any], Any], state: Any, dt: Any, steps: int = 1) -> Any:
    """``state`` after ``dt``, by classical fourth-order steps, for symbols or numbers."""
    h = dt / steps
    for _ in range(steps):
        a = rate(state)
        b = rate(state + h / 2 * a)
        c = rate(state + h / 2 * b)
        state = state + h / 6 * (a + 2 * (b + c) + rate(state + h * c))
    return state


class Reference:
    """The trajectory ``xd' = h(xd)``.

    Parameters
    ----------
    h : callable
        A NumPy function from shape (n,) to shape (n,).
    initial : array, shape (n,)
        ``xd`` at time zero.

    Examples
    --------
    >>> sine = Reference(lambda xd: [xd[1], -xd[0]], initial=[0, 1])
    >>> sine.h(sine.initial)
    array([ 1., -0.])
    """

    def __init__(self, h: Callable[..., Any], initial: Any) -> None:
        self.n = as_array(initial, "initial").size
        self.initial = as_vector(initial, "initial", self.n).copy()
        self.h = trace(h, [self.n], (self.n,), "h")

    @cached_property
    def rates(self) -> Array:
        """The speeds of the modes that move, in radians per unit of time, slowest first."""
        slope = self.h.jacobian().once(self.initial)
        if not np.isfinite(slope).all():
            raise InputError("h is not finite and smooth at initial; start the reference elsewhere.")
        rates = np.sort(np.abs(np.linalg.eigvals(slope)))
        return rates[rates > 1e-6 * rates[-1]]

    def advance(self, xd: ca.SX, dt: float) -> ca.SX:
        steps = np.clip(np.ceil(2 * dt * self.rates.max(initial=0) / _STEP), 1, 32)
        return runge_kutta(self.h, xd, dt, int(steps))

    def path(self, scale: Array) -> Array:
        """Rows of ``xd`` at even times. A ramp, which has no period, is followed for a few times ``scale``."""
        speed = np.abs(self.h.once(self.initial) / scale).max()
        if speed == 0:
            return self.initial[None]
        slowest, fastest = self.rates[[0, -1]] if self.rates.size else (speed, speed)
        dt = _STEP / fastest
        steps = min(int(_TURNS * 2 * np.pi / slowest / dt), _MOST_STEPS)
        step = Function.of(lambda xd: runge_kutta(self.h, xd, dt), self.n).graph
        path = np.vstack([self.initial, step.mapaccum(steps)(self.initial).full().T])
        if not np.isfinite(path).all():
            raise InputError("The reference grows without bound from initial; give an h that stays bounded.")
        return path
