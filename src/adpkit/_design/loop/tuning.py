"""The observer's gains: as quick as the model's error calls for, within what the noise and the margins allow."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from adpkit._arrays import Array
from adpkit._design.loop.local import Local
from adpkit._design.loop.target import speeds_of
from adpkit._errors import InputError
from adpkit._model.plant import Plant

_ALLOWANCE = 0.05  # Of each rate: no rig stays as it was logged.
_KINEMATIC_SHARE = 0.01  # Of a row's usual error, where it only says that a rate is a speed.
_FINEST_POSITION = 1e-3  # Of the region: speeds are not read from smaller moves, however clean the log.
_FINEST_STATE = 1e-6
_PEAK_GROWTH = 1.25  # What filtering, and then integral action, may each add to the sensitivity's peak.
_HARMLESS_PEAK = 1.0  # It leaves a gain margin of 3 either way, and 53 degrees of phase.
_MOST_NOISE = 12.0  # Times the budget, where a slower filter would cost margin or trust the model too far.
_FAR_INTEGRAL = 0.25
_TRIALS, _SLOWING = 12, 0.7
_ANGLES = 160


@dataclass(frozen=True)
class Tuning:
    """How ``deploy`` builds the loop.

    ``integral_speed`` is the share of its usual speed that integral action has, if the problem asks for it.
    ``noise_budget`` is the RMS input that sensor noise may cause, as a share of the typical input.
    ``named`` lists the states that the set-point named.
    """

    integral_speed: float = 1.0
    noise_budget: float = 0.01
    named: tuple[int, ...] = ()


class Gains(NamedTuple):
    """A filter's gain on the innovation, and the gains that integral action adds for the state and the load."""

    filter: Array
    state: Array
    load: Array
    integral_rate: float = 0.0


class Quality(NamedTuple):
    """The largest RMS input from sensor noise, and the peak of ``|S - 1/2|``, the inverse of the disk margin."""

    noise: float
    peak: float


class Tuner:
    """Works in the units of ``local``. ``shift`` maps a load to the move of the target that balances it."""

    def __init__(self, plant: Plant, local: Local, shift: Array, tuning: Tuning) -> None:
        self.plant, self.local, self.tuning = plant, local, tuning
        sensor, n = plant.sensor, plant.n
        self.measured = p = sensor.measured(n)
        if p < n and np.linalg.matrix_rank(local.A[:p, p:]) < p:
            raise InputError(
                f"With positions alone, {list(plant.states[p:])} must be the speeds of {list(plant.states[:p])}, but "
                "f does not say so. List the positions first and then their speeds, or measure the whole state."
            )
        self.rounding = sensor.quantum / local.scale[:p] / np.sqrt(12)
        self.noise = np.maximum(sensor.noise / local.scale[:p], self.rounding)
        self.C, self.driven = np.eye(p, n), np.eye(n)[:, n - p :]
        steady = np.linalg.pinv(local.B, 1e-9) @ (np.eye(n) + local.A @ shift)
        self._load_feedback = (steady - local.K @ shift) @ self.driven
        self._is_exact = p == n and not self.noise.any()
        # Far away, the model's error is seldom a constant load. Cancelling it does no harm; moving the target for it
        # does, and is worth that only where the user named the states to hold.
        self._far_speed = _FAR_INTEGRAL if (shift @ self.driven).any() and not tuning.named else 1.0
        self._angles = np.geomspace(local.bandwidth / 300, np.pi, _ANGLES)

    def filter(self) -> Gains:
        """The Kalman filter for the model's error and an allowance, slowed while too much noise reaches the input."""
        if self._is_exact:
            return self._with_integral(self.C, 0.0)
        known, allowance = self._model_errors()
        error = np.hypot(known, allowance)
        gains = self._kalman(error)
        if not self.local.is_stable:
            return gains
        quality = self.quality(gains)
        peak = max(_PEAK_GROWTH * quality.peak, _HARMLESS_PEAK)
        for _ in range(_TRIALS):
            excess, error = quality.noise / self.tuning.noise_budget, error * _SLOWING**2
            if excess <= 1:
                break
            slower = self._kalman(error)
            after = self.quality(slower)
            is_needed = excess <= _MOST_NOISE and (after.peak > peak or (error < known).any())
            if is_needed or after.peak / quality.peak > quality.noise / after.noise:
                break
            gains, quality = slower, after
        return gains

    def add_integral(self, gains: Gains) -> Gains:
        """The quickest integral action that keeps the margins, and the noise within its budget."""
        before = self.quality(gains)
        peak = max(_PEAK_GROWTH * before.peak, _HARMLESS_PEAK)
        noise = _PEAK_GROWTH * max(before.noise, 3 * self.tuning.noise_budget)
        for rate in self.local.bandwidth / 2 * _SLOWING ** np.arange(_TRIALS):
            after = self.quality(self._with_integral(gains.filter, rate))
            if after.peak <= peak and after.noise <= noise:
                break
        return self._with_integral(gains.filter, self.tuning.integral_speed * rate)

    def far_from_target(self, near: Gains) -> Gains:
        """Noise matters little beside a large error, so there the filter is not slowed."""
        gain = near.filter if self._is_exact else self._kalman(np.hypot(*self._model_errors())).filter
        return self._with_integral(gain, self._far_speed * near.integral_rate)

    def settling_periods(self, gains: Gains) -> int:
        """How long the filter takes to forget a wrong start, at most a few of the loop's time constants."""
        error = (np.eye(self.plant.n) - gains.filter @ self.C) @ self.local.period[0]
        decay = -np.log(np.abs(np.linalg.eigvals(error)).max() + 1e-300)
        return int(4 / max(decay, self.local.bandwidth))

    def quality(self, gains: Gains) -> Quality:
        """From the frequency response. The prediction moves by the innovations alone, so no queue appears."""
        local, n, p = self.local, self.plant.n, self.measured
        z, (step, push) = np.exp(1j * self._angles)[:, None, None], local.period
        L, C = np.vstack([gains.filter + gains.state, gains.load]), np.eye(p, n + p)
        motion, drive = self._with_load(step, push), np.vstack([push @ local.B, np.zeros((p, self.plant.m))])
        feedback = np.hstack([local.K, self._load_feedback])
        delayed = self._with_load(*local.exponentials(local.delay)[:2]) @ L
        inputs = -feedback @ np.linalg.solve(z * np.eye(n + p) - motion + drive @ feedback, z * delayed)
        innovations = C @ np.linalg.inv(z * np.eye(n + p) - motion + motion @ L @ C)
        echo = inputs @ innovations @ drive * z**-local.delay
        power = np.abs(inputs @ (np.eye(p) - innovations @ motion @ L)) ** 2
        white = np.trapezoid(power @ self.noise**2, self._angles, axis=0) / np.pi
        # At rest an encoder's error is not white: it cycles near the frequency that the loop amplifies most.
        noise = np.sqrt(max(white.max(), (power @ self.rounding**2).max()))
        return Quality(noise, np.abs(np.diagonal(echo, axis1=1, axis2=2) + 0.5).max())

    def _with_load(self, step: Array, push: Array) -> Array:
        return np.block([[step, push @ self.driven], [0 * self.C, np.eye(self.measured)]])

    def _kalman(self, error: Array) -> Gains:
        """For a random ``error`` in the driven rows' rates that lasts one time constant of the loop."""
        step, push = self.local.period
        finest = _FINEST_POSITION if self.plant.sensor.positions_only else _FINEST_STATE
        noise = np.hypot(self.noise, finest)
        unit = noise.max()
        spread, R = push @ self.driven * (error / np.sqrt(self.local.bandwidth) / unit), np.diag((noise / unit) ** 2)
        P = linalg.solve_discrete_are(step.T, self.C.T, spread @ spread.T, R)
        return self._with_integral(np.linalg.solve(self.C @ P @ self.C.T + R, self.C @ P).T, 0.0)

    def _model_errors(self) -> tuple[Array, Array]:
        """In each driven row's rate: what the observer's model is known to miss, and an allowance for the unknown."""
        local, friction = self.local, np.zeros(self.plant.n)
        rates = np.sqrt(np.sum(local.A**2, axis=1) / 3 + np.sum(local.B**2, axis=1))
        # That a position's rate is its speed is no guess, and lets a fine encoder mend a noisy tachometer.
        certainty = np.where(speeds_of(self.plant).any(axis=1), _KINEMATIC_SHARE, 1.0)
        rates = self.driven.T @ (np.maximum(rates, local.bandwidth / np.sqrt(3)) * certainty)
        for term in self.plant.friction:
            friction[term.state] += term.size * local.dt / local.scale[term.state]
        held_out = getattr(self.plant, "held_out", None)  # A fitted plant has it.
        misfit = np.sqrt(np.maximum(held_out.error**2 - held_out.noise**2, 0)) if held_out else 0.0
        return np.hypot(misfit * rates, self.driven.T @ friction), _ALLOWANCE * rates

    def _with_integral(self, gain: Array, rate: float) -> Gains:
        """Friedland's separate load estimate: its error decays at ``rate``, and the filter keeps its poles."""
        n, p = gain.shape
        if not rate:
            return Gains(gain, np.zeros((n, p)), np.zeros((p, p)))
        (step, push), kept = self.local.period, np.eye(n) - gain @ self.C
        bias = np.linalg.solve(np.eye(n) - kept @ step, kept @ push @ self.driven)
        load = -np.expm1(-rate) * np.linalg.inv(self.C @ (step @ bias + push @ self.driven))
        return Gains(gain, bias @ load, load, rate)
