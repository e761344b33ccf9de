"""What whole runs of both online laws cost, learning included: ``python benchmarks/accuracy_online.py``."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_continuous_are

import adpkit as adp
from adpkit import benchmarks

DT = 0.001
A, B = np.array([[-1, 1], [-0.5, -0.5]]), np.array([[0.0], [1.0]])
# The first row is kept, or the plant could not follow the reference.
UNSTABLE = [np.array([[-1.0, 1.0], row]) for row in ([0.5, 1.0], [2.0, -0.5], [-3.0, 2.0])]
STEEP = np.array([[-1.0, 1.0], [4.0, 3.0]])  # So fast that the periods before the first model cost 3%.


class Outcome(NamedTuple):
    ratio: float  # The cost over the optimum.
    error: float  # The largest in the last tenth of the run.
    gain_miss: float = np.nan  # The worst entry's, as a share of the optimal one.


def linear_terms(x: Any) -> list[Any]:
    return [x[0], x[1]]


def two_link_terms(x: Any) -> list[Any]:
    """The terms in which the arm's drift is linear."""
    c, s = np.cos(x[1]), np.sin(x[1])
    determinant = 3.473 * 0.196 - 0.196**2 - (0.242 * c) ** 2
    torques = [x[2], x[3], np.tanh(x[2]), np.tanh(x[3]), s * x[3] * (2 * x[2] + x[3]), s * x[2] ** 2]
    return [x[2], x[3], *(factor * torque / determinant for factor in (1, c) for torque in torques)]


def linear_plant(matrix: Any) -> adp.Plant:
    return adp.Plant(lambda x: matrix @ x, lambda x: B, states=2, inputs=1)


def late_error(run: Any) -> float:
    return float(np.abs(run.e[-len(run.e) // 10 :]).max())


def on_benchmark(name: str, noise: float = 0.0, seed: int = 0, **settings: Any) -> Outcome:
    case = benchmarks.PROBLEMS[name]()
    learner = adp.OnlineLearner(case.problem, **{"dt": DT, "g": case.plant.g, **settings})
    run = adp.simulate(case.plant, learner, case.x0, case.horizon, noise=noise, seed=seed, every=10)
    return Outcome(run.cost / case.optimum, late_error(run))


def on_linear(*matrices: Any, noise: float = 0.001, seed: int = 0, **settings: Any) -> Outcome:
    """``linear_tracking`` for 20 s, shared between these drifts. The ratio is the first one's."""
    problem = benchmarks.linear_tracking().problem
    learner = adp.OnlineLearner(problem, DT, inputs=1, **settings)
    x, xd, ratios = np.ones(2), problem.target, []
    for k, matrix in enumerate(matrices):
        P = solve_continuous_are(matrix, B, 10 * np.eye(2), 1)
        run = adp.simulate(
            linear_plant(matrix), learner, x, 20 / len(matrices), xd0=xd, noise=noise, seed=2 * seed + k, every=10
        )
        ratios.append(run.cost / ((x - xd) @ P @ (x - xd)))
        x, xd = run.x[-1], run.xd[-1]
    return Outcome(ratios[0], late_error(run), np.abs(learner.controller().K / (B.T @ P) - 1).max())


def on_polynomial(noise: float = 0.0, seed: int = 0) -> Outcome:
    """Two coupled oscillators, one self-excited and one with two wells, follow two sines."""

    def f(x: Any) -> list[Any]:
        coupling = 0.5 * (x[1] - x[0])
        return [x[2], x[3], (1 - x[0] ** 2) * x[2] - x[0] + coupling, x[1] - x[1] ** 3 - 0.3 * x[3] - coupling]

    plant = adp.Plant(f, lambda x: [[0, 0], [0, 0], [1, 0.3], [0, 1]], states=4, inputs=2)
    sines = adp.Reference(lambda xd: [xd[2], xd[3], -xd[0], -2.25 * xd[1]], [0.8, 0, 0, 0.9])
    problem = adp.Problem(Q=[10, 10, 1, 1], R=1, region=[(-1.5, 1.5)] * 2 + [(-2, 2)] * 2, reference=sines)
    x0 = [-0.3, 1, 0, 0]
    run = adp.simulate(plant, adp.OnlineLearner(problem, DT, plant.g), x0, 20, noise=noise, seed=seed, every=10)
    return Outcome(run.cost / adp.optimum(plant, problem, x0).cost, late_error(run))


def rows() -> Iterator[tuple[str, list[Outcome]]]:
    for name in "linear_tracking", "cosine_tracking", "cosine_tracking_wide":
        for dt in DT, 0.01:
            yield f"published law, {name}, dt {dt}", [on_benchmark(name, **benchmarks.published_law(name) | {"dt": dt})]
    known = {"g": lambda x: B, "drift_basis": linear_terms}
    for matrix in A, *UNSTABLE, STEEP:
        name = f"linear, row {matrix[1]}, g and terms, noise 0.001"
        yield name, [on_linear(matrix, seed=seed, **known) for seed in range(3)]
    for noise, seeds in (0.0, range(1)), (0.001, range(3)):
        cases = {
            "cosine_tracking, g": [on_benchmark("cosine_tracking", noise, s) for s in seeds],
            "two_link, g": [on_benchmark("two_link", noise, s) for s in seeds],
            "polynomial, g": [on_polynomial(noise, s) for s in seeds],
            "two_link, g and terms": [on_benchmark("two_link", noise, s, drift_basis=two_link_terms) for s in seeds],
            "linear, nothing known": [on_linear(A, noise=noise, seed=s) for s in seeds],
            "linear, g, drift changed": [on_linear(A, UNSTABLE[0], noise=noise, seed=s, g=known["g"]) for s in seeds],
        }
        yield from ((f"{name}, noise {noise:g}", outcomes) for name, outcomes in cases.items())


if __name__ == "__main__":
    print(f"{'Run (the worst of three seeds, if noisy)':58} cost/optimum  late error  gain miss")
    for label, results in rows():
        ratio, error, miss = np.max(results, axis=0)
        print(f"{label:58} {ratio:12.3f}  {error:10.4f}  {'' if np.isnan(miss) else f'{miss:9.1%}'}", flush=True)
