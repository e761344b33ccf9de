"""`solve` on ten problems that played no part in tuning it: python benchmarks/unseen_problems.py"""

import time
from typing import Any, NamedTuple

import numpy as np

import adpkit as adp
from adpkit._design.lqr import lqr_controller


class Case(NamedTuple):
    """``best`` is the optimum's closed form; without one, collocation finds it."""

    name: str
    plant: adp.Plant
    problem: adp.Problem
    x0: Any
    horizon: float
    best: float | None = None


def plant(f: Any, g: Any, n: int = 2, m: int = 1) -> adp.Plant:
    return adp.Plant(f, g, states=n, inputs=m)


def cases() -> list[Case]:
    duffing = plant(lambda x: [x[1], x[0] - x[0] ** 3 - 0.2 * x[1]], lambda x: [0, 1])
    swing = plant(lambda x: [x[1], -4 * np.sin(x[0]) - 0.3 * x[1]], lambda x: [0, 1 + 0.5 * np.cos(x[0])])
    body = plant(
        lambda w: [-w[1] * w[2] / 2, 2 * w[0] * w[2] / 3, -w[0] * w[1] / 4 + 0.2 * w[2]],
        lambda w: [[1, 0], [0, 1], [0.5, -0.3]],
        3,
        2,
    )
    tanks = plant(lambda h: [-0.02 * np.sqrt(h[0]), 0.02 * np.sqrt(h[0]) - 0.015 * np.sqrt(h[1])], lambda h: [0.05, 0])
    engine = plant(lambda x: [-x[1] - 1.5 * x[0] ** 2 - 0.5 * x[0] ** 3, 0], lambda x: [0, 1])
    bilinear = plant(lambda x: [x[1] - 0.3 * x[0], -x[0] - 0.1 * x[1]], lambda x: [0, x[0]])
    sine = adp.Reference(lambda xd: [xd[1], -2.25 * xd[0]], initial=[1.2, 0])
    square, full = [(-1, 1)] * 2, [[1, 0.6], [0.6, 1]]
    return [
        Case(
            "limits, full R",
            body,
            adp.Problem([8, 4, 6], full, [(-1, 1)] * 3, input_limits=[(-1, 1), (-1.5, 0.8)]),
            [0.8, -0.7, 0.6],
            40,
        ),
        Case(
            "discount, set-point",
            swing,
            adp.Problem([10, 1], 0.5, [(-1.5, 1.5), (-2, 2)], setpoint=[1, 0], discount=0.3),
            [-0.2, 0.5],
            50,
        ),
        Case("R(x)", duffing, adp.Problem([5, 1], lambda x: 0.3 + x[1] ** 2, [(-2, 2)] * 2), [1.7, 1], 25),
        Case(
            "non-quadratic q",
            duffing,
            adp.Problem(lambda e: np.cosh(2 * e[0]) - 1 + e[1] ** 4 + 0.1 * e[1] ** 2, 1, [(-1.5, 1.5)] * 2),
            [-1.3, -0.8],
            25,
        ),
        Case("semidefinite q", engine, adp.Problem([4, 0], 1, square), [-0.9, 0.7], 25),
        Case(
            "value not a polynomial",
            plant(lambda x: np.sinh(x), lambda x: 1, 1),
            adp.Problem(lambda e: 3 * np.sinh(e[0]) ** 2, 1, [(-2, 2)]),
            [1.8],
            15,
            6 * (np.cosh(1.8) - 1),
        ),
        Case(
            "very slow",
            tanks,
            adp.Problem([0.1, 1], 0.5, [(-0.4, 0.4), (-0.6, 0.6)], setpoint={"x2": 1.6}, input_limits=[(0, 0.7)]),
            [0.55, 1.1],
            1500,
        ),
        Case("very stiff", swing, adp.Problem([1, 0.1], 0.001, [(-3, 3), (-4, 4)]), [2.7, 1], 6),
        Case("g vanishes", bilinear, adp.Problem([1, 1], 0.5, square), [0.9, -0.6], 60),
        Case("wide tracking", duffing, adp.Problem([4, 1], 1, square, reference=sine), [0.4, 0.7], 25),
    ]


def main() -> None:
    print("| Problem | Gap | LQR's gap | Seconds |\n|---|---|---|---|")
    for case in cases():
        began = time.perf_counter()
        try:
            controller = adp.solve(case.plant, case.problem)
        except adp.LearningError as refusal:
            print(f"| {case.name} | refused: {refusal} | | |")
            continue
        seconds = time.perf_counter() - began
        best = case.best or adp.optimum(case.plant, case.problem, case.x0, guess=controller).cost
        lqr = lqr_controller(case.plant, controller.problem, controller.dt)
        gap, lqr_gap = (
            adp.simulate(case.plant, law, case.x0, case.horizon).cost / best - 1 for law in (controller, lqr)
        )
        print(f"| {case.name} | {gap:.3%} | {lqr_gap:.3%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
