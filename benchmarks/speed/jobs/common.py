"""What both sides of a comparison share, in NumPy alone."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

PERIOD = 0.01
GAIN = np.array([20.0, 6.0])  # A stabilising law for the pendulum.
STARTS = np.random.default_rng(0).uniform(-1, 1, (1000, 2)) * [2, 3]
TIMES = PERIOD * np.arange(1001)
CHECKED_STARTS = 4
RICCATI_WEIGHTS = np.array([4.433144, 2.906263, 1.352626, 0, 0, 0, 0])  # Of linear_tracking.


def pendulum(z: Any, u: Any) -> list[Any]:
    """The rates of the angle, the speed and the cost, for numbers, rows of numbers or symbols."""
    return [z[1], 9.8 * np.sin(z[0]) - z[1] + u, 10 * (z[0] ** 2 + z[1] ** 2) + u**2]


def runge_kutta(rate: Callable[[Any], Any], z: Any, h: float) -> Any:
    first = rate(z)
    second = rate(z + h / 2 * first)
    third = rate(z + h / 2 * second)
    return z + h / 6 * (first + 2 * second + 2 * third + rate(z + h * third))


def close_the_loop(step: Callable[[np.ndarray], Any]) -> tuple[list[np.ndarray], float]:
    """The measurements and the cost of 4 s of the pendulum under ``step``."""
    z, measurements = np.array([-1.5, 1, 0]), []
    for _ in range(400):
        measurements.append(z[:2])
        u = step(z[:2])[0]
        z = runge_kutta(lambda z, u=u: np.array(pendulum(z, u)), z, PERIOD)
    return measurements, float(z[2])


def simulation_error(x: np.ndarray, held: bool) -> float:
    """The largest error in the first few runs of ``x``, shape (times, starts, 2)."""
    tight = _tight_runs(held)
    return float(np.abs(x[: len(tight), :CHECKED_STARTS] - tight).max())


@functools.cache
def _tight_runs(held: bool) -> np.ndarray:
    """By steps a tenth of the period long, until the runs have all but settled."""
    z, samples = np.vstack([STARTS[:CHECKED_STARTS].T, np.zeros(CHECKED_STARTS)]), []
    for _ in range(300):
        samples.append(z[:2].T)
        u = -GAIN @ z[:2]
        for _ in range(10):
            z = runge_kutta(lambda z, u=u: np.array(pendulum(z, u if held else -GAIN @ z[:2])), z, PERIOD / 10)
    return np.array(samples)


def critic_error(critic: Any) -> dict[str, float]:
    return {"error": float(np.linalg.norm(np.asarray(critic) - RICCATI_WEIGHTS) / np.linalg.norm(RICCATI_WEIGHTS))}


def rate_error(rate: Callable[[np.ndarray, np.ndarray], np.ndarray], path: str) -> dict[str, float]:
    """The error of ``rate(x, u)`` on the other log in that file, as a share of the true rates."""
    data = np.load(path)
    miss = rate(data["other_x"], data["other_u"]) - data["other_rates"]
    return {"error": float(np.linalg.norm(miss) / np.linalg.norm(data["other_rates"]))}
