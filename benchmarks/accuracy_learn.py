"""`learn` on noisy logs of unstable plants whose optimum is known, and on the other benchmark problems."""

import dataclasses

import numpy as np

import adpkit as adp
from adpkit import benchmarks

OTHERS = ("pendulum", "cosine", "van_der_pol", "varying_r", "linear_tracking", "cosine_tracking", "discounted_tracking")


def gaps(case: benchmarks.Benchmark, noise: float, seed: int = 0) -> tuple[float, float]:
    """The cost above the optimum, of the policy alone and of the whole loop. A refusal gives NaN."""
    try:
        controller = adp.learn(case.log(duration=30, dt=0.01, noise=noise, seed=seed), case.problem)
    except adp.LearningError as refusal:
        print(f"{case.name} was refused: {refusal}")
        return np.nan, np.nan
    return case.gap(dataclasses.replace(controller, body=None)), case.gap(controller)


def show(name: str, case: benchmarks.Benchmark, found: tuple[float, float]) -> None:
    print(f"{name:24}{found[0]:10.2%}{found[1]:10.2%}{case.lqr_cost / case.optimum - 1:10.2%}", flush=True)


def main() -> None:
    print(f"{'5% noise':24}{'policy':>10}{'loop':>10}{'LQR':>10}")
    found = []
    for seed in range(40):  # The first twenty were used in development, and the rest were not.
        case = benchmarks.converse(3, 2, seed=seed, unstable=True)
        found.append(gaps(case, noise=0.05, seed=seed))
        show(f"converse {seed}", case, found[-1])
    print(f"Worst gap: policy {np.nanmax(found, axis=0)[0]:.2%}, loop {np.nanmax(found, axis=0)[1]:.2%}\n\n1% noise")
    for name in OTHERS:
        case = benchmarks.PROBLEMS[name]()
        show(name, case, gaps(case, noise=0.01))


if __name__ == "__main__":
    main()
