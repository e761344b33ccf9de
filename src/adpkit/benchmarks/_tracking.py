"""Problems with a reference to follow. Optima with no closed form come from collocation."""

from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._model.reference import Reference
from adpkit._native.function import Function
from adpkit.benchmarks._benchmark import Benchmark, within
from adpkit.benchmarks._regulation import cosine_plant

_LINEAR_GAIN, _COSINE_GAIN = [[0.676313, 2.906263]], [[0.9337, 4.8547]]


def linear_tracking() -> Benchmark:
    """A stable linear plant follows a sine, with exact weights from the Riccati equation.

    From Kamalapurkar, Andrews, Walters and Dixon, IEEE TNNLS 28(3), 2017.
    """
    return _case("linear_tracking", _linear_plant(), _orbit(2), _LINEAR_GAIN, [1, 1], 5.986781, 5.986781, 20)


def discounted_tracking() -> Benchmark:
    """``linear_tracking`` with a discount of 0.2 and the whole input penalised."""
    problem = _orbit(2).replace(discount=0.2)
    return _case("discounted_tracking", _linear_plant(), problem, _LINEAR_GAIN, [1, 1], 30.83834, 33.11380, 100)


def cosine_tracking() -> Benchmark:
    """The unstable plant of ``cosine`` follows a sine.

    From Kamalapurkar, Rosenfeld and Dixon, Automatica 74, 2016.
    """
    return _case("cosine_tracking", cosine_plant(), _orbit(1), _COSINE_GAIN, [0, 0], 1.615005, 1.617658, 20)


def cosine_tracking_wide() -> Benchmark:
    """``cosine_tracking`` at twice the amplitude, where the value depends strongly on the reference."""
    return _case("cosine_tracking_wide", cosine_plant(), _orbit(2), _COSINE_GAIN, [1, 2], 7.84341, 8.97696, 20)


def two_link() -> Benchmark:
    """A two-link arm with friction follows two sines.

    From Kamalapurkar, Dinh, Bhasin and Dixon, Automatica 51, 2015.
    """
    p1, p2, p3 = 3.473, 0.196, 0.242

    def mobility(x: Array) -> Array:
        first, coupling = p1 + 2 * p3 * np.cos(x[1]), p2 + p3 * np.cos(x[1])
        return np.array([[p2, -coupling], [-coupling, first]]) / (first * p2 - coupling**2)

    def drift(x: Array) -> list[float]:
        swing = p3 * np.sin(x[1])
        shoulder = -swing * x[3] * (2 * x[2] + x[3]) + 5.3 * x[2] + 8.45 * np.tanh(x[2])
        elbow = swing * x[2] ** 2 + 1.1 * x[3] + 2.35 * np.tanh(x[3])
        return [x[2], x[3], *(-mobility(x) @ np.array([shoulder, elbow]))]

    plant = Plant(drift, lambda x: [[0, 0], [0, 0], *mobility(x)], states=4, inputs=2)
    reference = Reference(lambda xd: [xd[2], xd[3], -4 * xd[0], -9 * xd[1]], initial=[1 / 2, 1 / 3, 0, 0])
    problem = Problem(Q=[10, 10, 2, 2], R=1, region=within(1.5, 1.5, 2, 2), reference=reference)
    K = [[3.1619, -0.0515, 0.9465, 0.0754], [0.0515, 3.1619, 0.3780, 0.4347]]
    return _case("two_link", plant, problem, K, [1.8, 1.6, 0, 0], 75.4165, 75.9114, 60)


def _linear_plant() -> Plant:
    return Plant(lambda x: [x[1] - x[0], -(x[0] + x[1]) / 2], lambda x: [[0], [1]], states=2, inputs=1)


def _orbit(amplitude: float) -> Problem:
    reference = Reference(lambda xd: [xd[1] - xd[0], xd[1] - 2 * xd[0]], initial=[0, amplitude])
    return Problem(Q=10, R=1, region=within(2, 2), reference=reference)


def _case(
    name: str, plant: Plant, problem: Problem, K: Any, x0: list[float], optimum: float, lqr_cost: float, horizon: float
) -> Benchmark:
    steady = ErrorDynamics.of(plant, problem).steady_input
    lqr = Function.of(lambda x, xd: steady(xd) - ca.DM(K) @ (x - xd), plant.n, plant.n)
    return Benchmark(name, plant, problem, [x0], [optimum], [lqr_cost], horizon, lqr)
