"""How far from the optimum `off_policy` lands, with its defaults: python benchmarks/accuracy_off_policy.py

A gap is the simulated cost on the true plant over the optimum, minus one, at the problem's worst start.
Every log lasts 30 s. A refusal counts as an infinite gap in the median.
"""

import numpy as np

import adpkit as adp
from adpkit.benchmarks import PROBLEMS, Benchmark, converse


def gap(case: Benchmark, dt: float, noise: float, seed: int) -> float:
    """NaN for a refusal, and infinite for a controller that diverges."""
    try:
        controller = adp.off_policy(case.log(dt=dt, noise=noise, seed=seed), case.problem)
    except adp.LearningError:
        return np.nan
    run = adp.simulate(case.plant, controller, case.starts, case.horizon, every=1000)
    return float((run.cost / case.optima).max() - 1)


def row(name: str, cases: list[Benchmark], dt: float, noise: float) -> None:
    gaps = np.array([gap(case, dt, noise, seed) for seed, case in enumerate(cases)])
    median, worst = np.median(np.where(np.isnan(gaps), np.inf, gaps)), np.fmax.reduce(gaps)
    counts = f"{np.isnan(gaps).sum():8}{np.isinf(gaps).sum():9}"
    lqr = np.median([(case.lqr_costs / case.optima).max() - 1 for case in cases])
    print(f"{name:24}{dt:6}{noise:7.0%}{len(cases):5}{median:8.2%}{worst:8.2%}{counts}{lqr:8.2%}", flush=True)


if __name__ == "__main__":
    print(f"{'problem':24}    dt  noise logs  median   worst refused unstable     LQR")
    plants = [converse(3, 2, seed, unstable=True) for seed in range(20)]
    row("converse(3, 2), unstable", plants[:10], 0.01, 0)
    row("converse(3, 2), unstable", plants, 0.01, 0.01)
    row("suspension", [PROBLEMS["suspension"]()] * 5, 0.001, 0.01)
    for name in "suspension", "diesel", "diesel_opencontrol":
        row(name, [PROBLEMS[name]()], 0.001, 0)
    for name in "varying_r", "pendulum", "cosine", "van_der_pol", "discounted_tracking", "linear_tracking":
        for noise in 0, 0.01:
            row(name, [PROBLEMS[name]()], 0.01, noise)
