"""Problems whose target is the origin. Optima with no closed form come from collocation."""

import numpy as np

from adpkit._arrays import Array
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit.benchmarks._benchmark import Benchmark, within

GRAVITY = 9.81


def cosine_plant() -> Plant:
    def gain(x: Array) -> float:
        return np.cos(2 * x[0]) + 2

    return Plant(
        lambda x: [x[1] - x[0], -x[0] / 2 - x[1] * (1 - gain(x) ** 2) / 2],
        lambda x: [[0], [gain(x)]],
        states=2,
        inputs=1,
    )


def cosine() -> Benchmark:
    """An unstable plant with a quadratic value and a policy that is no polynomial.

    From Vamvoudakis and Lewis, Automatica 46(5), 2010.
    """
    return Benchmark(
        "cosine",
        cosine_plant(),
        Problem(Q=1, R=1, region=within(1.5, 1.5)),
        starts=[[1, -1], [1, 1]],
        optima=[1.5, 1.5],
        lqr_costs=[1.65611, 1.69206],
        horizon=20,
        logging_policy=lambda x: -3 * x[1],
        optimal_value=lambda x: np.square(x) @ [0.5, 1],
    )


def pendulum() -> Benchmark:
    """An inverted pendulum, whose value is no polynomial.

    From Jiang and Jiang, Robust Adaptive Dynamic Programming, Wiley, 2017, example 4.4.
    """
    return Benchmark(
        "pendulum",
        Plant(lambda x: [x[1], 9.8 * np.sin(x[0]) - x[1]], lambda x: [[0], [1]], states=2, inputs=1),
        Problem(Q=10, R=1, region=within(2, 3)),
        starts=[[-1.5, 1]],
        optima=[98.1564],
        lqr_costs=[102.8315],
        horizon=20,
        logging_policy=lambda x: -10 * x[0] - x[1] - 15 * np.sin(x[0]),
    )


def suspension() -> Benchmark:
    """A quarter car: stiff and badly scaled. Take steps of 1 ms or less.

    From Jiang and Jiang, Robust Adaptive Dynamic Programming, Wiley, 2017, example 3.1.
    """

    def drift(x: Array) -> list[float]:
        travel = x[0] - x[2]
        force = 16000 * travel + 1600 * travel**3 + 1000 * (x[1] - x[3])
        return [x[1], -force / 300, x[3], (force - 190000 * x[2]) / 60]

    return Benchmark(
        "suspension",
        Plant(drift, lambda x: [[0], [10000 / 300], [0], [-10000 / 60]], states=4, inputs=1),
        Problem(Q=1, R=1, region=within(0.5, 6, 0.2, 10)),
        starts=[[0.1, -5, 0.2, 2]],
        optima=[4.91607],
        lqr_costs=[4.91607],
        horizon=5,
        logging_policy=lambda x: 0.0,
    )


def diesel() -> Benchmark:
    """A linear turbocharged engine, with rates from 0.02 to 85.

    From Jiang and Jiang, Robust Adaptive Dynamic Programming, Wiley, 2017, example 2.2.
    """
    return _engine("diesel", -7.2651, [100, 0, 0, 0, 0, 100], 369112.8)


def diesel_opencontrol() -> Benchmark:
    """``diesel`` with the entries and the lighter weights of OpenControl's example (VNOpenAI/OpenControl)."""
    return _engine("diesel_opencontrol", -7.2615, [1, 1, 0.1, 0.1, 0.1, 0.1], 59781.00)


def _engine(name: str, second_rate: float, weights: list[float], optimum: float) -> Benchmark:
    A = np.array(
        [
            [-0.4125, -0.0248, 0.0741, 0.0089, 0, 0],
            [101.5873, second_rate, 2.7608, 2.8068, 0, 0],
            [0.0704, 0.0085, -0.0741, -0.0089, 0, 0.0200],
            [0.0878, 0.2672, 0, -0.3674, 0.0044, 0.3962],
            [-1.8414, 0.0990, 0, 0, -0.0343, -0.0330],
            [0, 0, 0, -359, 187.5364, -87.0316],
        ]
    )
    B = np.array([[-0.0042, 0.0064], [-1.0360, 1.5849], [0.0042, 0], [0.1261, 0], [0, -0.0168], [0, 0]])
    return Benchmark(
        name,
        Plant(lambda x: A @ x, lambda x: B, states=6, inputs=2),
        Problem(Q=weights, R=1, region=within(25, 250, 12, 25, 8, 110)),
        starts=[[20, 5, 10, 2, -1, -2]],
        optima=[optimum],
        lqr_costs=[optimum],
        horizon=300,
        logging_policy=lambda x: [0.0, 0.0],
    )


def van_der_pol() -> Benchmark:
    """An oscillator with an unstable origin and a hard input limit."""
    return Benchmark(
        "van_der_pol",
        Plant(lambda x: [x[1], (1 - x[0] ** 2) * x[1] - x[0]], lambda x: [[0], [1]], states=2, inputs=1),
        Problem(Q=10, R=1, region=within(1.5, 1.5), input_limits=within(1.5)),
        starts=[[1.2, 1]],
        optima=[32.0671],
        lqr_costs=[32.4178],
        horizon=20,
        logging_policy=lambda x: -2.3166 * x[0] - 4.9539 * x[1],
    )


def varying_r() -> Benchmark:
    """An unstable plant whose input weight depends on the state, built so that the value is ``|x|^2``."""

    def weight(x: Array) -> float:
        return 1 + x[0] ** 2

    def drift(x: Array) -> list[float]:
        return [x[1] - x[0] / 2, 2 * x[1] / weight(x) - x[0] - x[1] / 2]

    return Benchmark(
        "varying_r",
        Plant(drift, lambda x: [[0], [2]], states=2, inputs=1),
        Problem(Q=1, R=weight, region=within(3, 3)),
        starts=[[2, 2]],
        optima=[8],
        lqr_costs=[12.98789],
        horizon=20,
        logging_policy=lambda x: -2 * x[1],
        optimal_value=lambda x: np.square(x).sum(-1),
    )


def cart_pole() -> Benchmark:
    """A pole on a cart with a force limit. From the third start, LQR drops the pole."""
    cart, bob, length = 1.0, 0.1, 0.5

    def inertia(x: Array) -> float:
        return cart + bob * np.sin(x[1]) ** 2

    def drift(x: Array) -> list[float]:
        push = bob * np.sin(x[1]) * (length * x[3] ** 2 - GRAVITY * np.cos(x[1])) / inertia(x)
        return [x[2], x[3], push, (GRAVITY * np.sin(x[1]) - push * np.cos(x[1])) / length]

    def gain(x: Array) -> list[list[float]]:
        return [[0], [0], [1 / inertia(x)], [-np.cos(x[1]) / (length * inertia(x))]]

    starts = [[0, angle, 0, 0] for angle in (0.2, 0.55, 0.6)]
    return Benchmark(
        "cart_pole",
        Plant(drift, gain, states=4, inputs=1),
        Problem(Q=[10, 10, 1, 1], R=0.1, region=within(2, 0.6, 4, 3.5), input_limits=within(10), starts=starts),
        starts=starts,
        optima=[1.73151, 28.963, 45.736],
        lqr_costs=[1.73165, 33.166, np.inf],
        horizon=20,
        logging_policy=lambda x: np.array([10, 59.668, 10.471, 13.431]) @ x,
        headline=1,
    )


def quadrotor() -> Benchmark:
    """A planar quadrotor at hover: a steady input that is not zero, and thrust limits."""
    mass, inertia, arm = 0.5, 0.01, 0.15

    def gain(x: Array) -> list[list[float]]:
        sideways, upward = -np.sin(x[2]) / mass, np.cos(x[2]) / mass
        return [[0, 0], [0, 0], [0, 0], [sideways, sideways], [upward, upward], [arm / inertia, -arm / inertia]]

    K = np.array(
        [[-2.2361, 2.2361, 6.1193, -1.8137, 1.2720, 0.9529], [2.2361, 2.2361, -6.1193, 1.8137, 1.2720, -0.9529]]
    )
    starts = [[0.5, -0.5, 0, 0, 0, 0], [2, -1, 0, 0, 0, 0], [-1, 1, 1, -1, -1, 0]]
    region = within(2, 1.5, 1, 2.5, 2.5, 7)
    return Benchmark(
        "quadrotor",
        Plant(lambda x: [x[3], x[4], x[5], 0, -GRAVITY, 0], gain, states=6, inputs=2),
        Problem(Q=[10, 10, 10, 1, 1, 1], R=1, region=region, input_limits=[(0, 5)] * 2, starts=starts),
        starts=starts,
        optima=[3.39448, 36.122, 39.886],
        lqr_costs=[3.39880, 36.794, 46.881],
        horizon=20,
        logging_policy=lambda x: mass * GRAVITY / 2 - K @ x,
        headline=2,
    )
