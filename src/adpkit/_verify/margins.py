"""Stability margins of the deployed loop, linearised where it came to rest and broken at each input in turn."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._model.plant import Plant
from adpkit._native.function import Function

_FREQUENCIES = 400
_LONGEST_DELAY = 200  # Periods, for the eigenvalues; beyond it the runs alone judge stability.


class Margins(NamedTuple):
    """The least over the inputs. ``modulus`` is the Nyquist curve's distance from -1; ``phase`` is in degrees."""

    gain_down: float
    gain_up: float
    phase: float
    delay: float
    modulus: float


class LinearLoop:
    """From ``arguments``, the last ones that the loop was given, and ``x``, the plant's state then."""

    def __init__(self, controller: Controller, plant: Plant, arguments: Array, x: Array) -> None:
        from scipy.linalg import expm

        step, n, m, self.dt = controller.loop.step, plant.n, plant.m, controller.dt
        own, measured = step.sizes[:2]
        memory, y, *rest = np.split(arguments, np.cumsum(step.sizes[:-1]))
        law = Function.of(lambda z: step(*ca.vertsplit(z, [0, own, own + measured]), *rest)[:-1], own + measured)
        slope, u = law.slope_at(np.r_[memory, y]), law.once(np.r_[memory, y])[own:]
        scale, self.sizes = controller.problem.scale, (own, n, m)
        slope = np.c_[slope[:, :own], slope[:, own:] * scale[:measured], np.zeros((own + m, n - measured))]
        self.F, self.G, self.H, self.J = slope[:own, :own], slope[:own, own:], slope[own:, :own], slope[own:, own:]

        model = Function.of(lambda z: plant.rate(z[:n] * scale, z[n:]) / scale, n + m)
        held = np.vstack([model.slope_at(np.r_[x / scale, u]), np.zeros((m, n + m))])
        self.periods, lag = divmod(plant.delay + 1e-9 * self.dt, self.dt)
        whole, late = expm(held * self.dt)[:n], expm(held * (self.dt - lag))[:n, n:]
        self.A, self.B_new, self.B_old = whole[:, :n], late, whole[:, n:] - late

    def growth_rate(self) -> float:
        """That of the fastest-growing mode; zero or less for a stable loop."""
        own, n, m = self.sizes
        queue = (int(self.periods) + 1) * m
        if self.periods > _LONGEST_DELAY:
            return 0.0
        sent = np.vstack([np.c_[self.J, self.H, np.zeros((m, queue))], np.eye(queue, n + own + queue, n + own)])
        plant = np.pad(self.A, [(0, 0), (0, own + queue)]) + self.B_new @ sent[-2 * m : -m] + self.B_old @ sent[-m:]
        closed = np.vstack([plant, np.c_[self.G, self.F, np.zeros((own, queue))], sent[:queue]])
        radius = np.abs(np.linalg.eigvals(closed)).max() if np.isfinite(closed).all() else np.inf
        # Flags and phases in the memory have eigenvalues of one, which rounding moves a little.
        return float(np.log(max(radius - 1e-7, 1e-300)) / self.dt)

    def margins(self, time_constant: float) -> Margins:
        _, n, m = self.sizes
        angles = np.geomspace(min(1e-3 * self.dt / time_constant, 1e-2), np.pi * (1 - 1e-9), _FREQUENCIES)
        z = np.exp(1j * angles)[:, None, None]
        plant = np.linalg.solve(z * np.eye(n) - self.A, (self.B_new + self.B_old / z) * z**-self.periods)
        control = self.J + _response(self.F, self.G, self.H, z.ravel())
        loops = 1 / np.diagonal(np.linalg.inv(np.eye(m) - control @ plant), axis1=1, axis2=2) - 1
        each = np.array([_of_one_loop(loop, angles / self.dt) for loop in loops.T])
        return Margins(float(each[:, 0].max()), *each[:, 1:].min(0).tolist())


def _response(F: Array, G: Array, H: Array, z: Array) -> Array | float:
    """``H (z - F)^-1 G`` at each ``z``. A long delay makes ``F`` large, so it is made triangular once."""
    from scipy.linalg import matrix_balance, schur

    if not F.size:
        return 0.0
    balanced, (scale, _) = matrix_balance(F, permute=False, separate=True)
    upper, basis = schur(balanced, output="complex")
    rows = (basis.conj().T @ (G / scale[:, None]))[:, None, :] * np.ones_like(z)[:, None]
    for i in reversed(range(len(F))):
        rows[i] = (rows[i] + np.tensordot(upper[i, i + 1 :], rows[i + 1 :], 1)) / (z - upper[i, i])[:, None]
    return np.tensordot(H * scale @ basis, rows, 1).swapaxes(0, 1)


def _of_one_loop(loop: Array, frequencies: Array) -> Margins:
    real = np.r_[_where_zero(loop.imag, loop.real), loop.real[-1], loop.real[0]]
    gains = -1 / real[real < -1e-9]
    excess = np.log(np.abs(loop) + 1e-300)
    lags = np.angle(-_where_zero(excess, loop))
    delays = lags % (2 * np.pi) / _where_zero(excess, frequencies)
    return Margins(
        gain_down=gains[gains < 1].max(initial=0),
        gain_up=gains[gains > 1].min(initial=np.inf),
        phase=np.degrees(np.abs(lags).min(initial=np.inf)),
        delay=delays.min(initial=np.inf),
        modulus=np.abs(1 + loop).min(),
    )


def _where_zero(signal: Array, values: Array) -> Array:
    """``values``, interpolated to where ``signal`` changes sign."""
    k = np.flatnonzero(signal[:-1] * signal[1:] < 0)
    return values[k] + (values[k + 1] - values[k]) * signal[k] / (signal[k] - signal[k + 1])
