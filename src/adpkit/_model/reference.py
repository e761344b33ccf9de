"""A trajectory to follow."""

from collections.abc import Callable, Iterator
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
_MOST_STEPS, _MOST_FINE_STEPS = 20_000, 2_000_000
_SCOUTING_STEPS = 300
_BLOW_UP = 100  # The factor by which the rates grow, from the first half of those steps to the second.
_GROWTH = 1e4  # And that by which the trajectory does, from the first half of its path to the second.
_UNBOUNDED = "From initial, the reference grows without bound or leaves the domain of h; give an h that stays bounded."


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
        """The speeds of the modes that move, in radians per unit of time, slowest first.

        A nonlinear ``h`` may be nearly flat at ``initial``, so each is a mean along the trajectory, and the
        fastest that was met comes last.
        """
        met = self._scouted[1]
        rates = np.append(met.mean(axis=0), met.max())
        return rates[rates > 1e-6 * rates[-1]]

    @cached_property
    def _scouted(self) -> tuple[Array, Array]:
        """Times along the trajectory, and a sorted row of the modes' speeds at each."""
        slope = self.h.jacobian()
        times, slopes = map(np.array, zip(*((t, slope.once(xd)) for t, xd in self._adaptive_steps()), strict=True))
        is_finite = np.isfinite(slopes).all(axis=(1, 2))
        if not is_finite[0]:
            raise InputError("h is not finite and smooth at initial; start the reference elsewhere.")
        met = np.sort(np.abs(np.linalg.eigvals(slopes[is_finite])))
        if 0 < _BLOW_UP * met[: len(met) // 2 + 1].max() < met.max():
            raise InputError(_UNBOUNDED)
        return times[is_finite], met

    def _adaptive_steps(self) -> Iterator[tuple[float, Array]]:
        """``(t, xd)`` at the start and, unless ``h`` is linear, after steps that find their own length."""
        yield 0.0, self.initial
        xd = ca.SX.sym("xd", self.n)
        if ca.is_linear(self.h(xd), xd) or not np.isfinite(self.h.once(self.initial)).all():
            return
        from scipy.integrate import RK45

        tolerances = {"rtol": 1e-6, "atol": 1e-12 * (np.abs(self.initial).max() or 1.0)}
        solver = RK45(lambda _, xd: self.h.once(xd), 0.0, self.initial, 1e100, **tolerances)
        for _ in range(_SCOUTING_STEPS):
            solver.step()
            yield solver.t, solver.y
            if solver.status != "running":
                break

    def advance(self, xd: ca.SX, dt: float) -> ca.SX:
        steps = np.clip(np.ceil(2 * dt * self.rates.max(initial=0) / _STEP), 1, 32)
        return runge_kutta(self.h, xd, dt, int(steps))

    def path(self, scale: Array) -> Array:
        """Rows of ``xd`` at even times. A ramp, which has no period, is followed for a few times ``scale``."""
        speed = np.abs(self.h.once(self.initial) / scale).max()
        if speed == 0:
            return self.initial[None]
        slowest, fastest = self.rates[[0, -1]] if self.rates.size else (speed, speed)
        (times, met), dt = self._scouted, _STEP / fastest
        flat = times[np.argmax(met[:, -1] >= slowest / 2)]  # A ramp up to a level has no modes until it arrives.
        steps = min(int((flat + _TURNS * 2 * np.pi / slowest) / dt), _MOST_STEPS)
        path = np.vstack([self.initial, self.stepped(self.initial, np.full(steps, dt))])
        early, late = (np.abs(half / scale).max(initial=0) for half in np.array_split(path, 2))
        if not late < _GROWTH * (early + 1):
            raise InputError(_UNBOUNDED)
        return path

    def at(self, times: Array, first: Array) -> Array:
        """Rows of ``xd`` at ``times``, which rise from zero by any steps, on the trajectory from ``first``."""
        count = int(min(2 * times[-1] * self.rates.max(initial=0) / _STEP, _MOST_FINE_STEPS))
        grid = np.union1d(times, np.linspace(0, times[-1], count + 1))
        return self.stepped(first, np.diff(grid, prepend=0))[np.searchsorted(grid, times)]

    def stepped(self, first: Array, spans: Array) -> Array:
        step = Function.of(lambda xd, span: runge_kutta(self.h, xd, span), self.n, 1).graph
        return step.mapaccum(len(spans))(first, spans[None]).full().T
