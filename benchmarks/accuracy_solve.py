"""How near `solve` comes to the known optima, beside LQR.

    python benchmarks/accuracy_solve.py [--seed 0]

Where a problem has many starts, each column is for the worst. The time is processor time, with the checks and the
compiling of the problem's own functions.
"""

import argparse
import time

import numpy as np

import adpkit as adp
from adpkit import benchmarks

CONVERSE = (2, 1), (3, 2), (4, 2), (5, 2), (6, 3), (10, 3)


def row(name: str, case: benchmarks.Benchmark, seed: int) -> str:
    began = time.process_time()
    controller = adp.solve(case.plant, case.problem, seed=seed)
    seconds = time.process_time() - began
    gap = max(case.gap(controller, start) for start in range(len(case.starts)))
    lqr_gap = np.max(case.lqr_costs / case.optima) - 1
    value_error = np.abs(controller.value(case.starts, case.problem.target) / case.optima - 1).max()
    return f"{name:24}{gap:8.2%}{lqr_gap:10.2%}{value_error:13.2%}{controller.dt:9g}{seconds:8.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    cases = {name: make() for name, make in benchmarks.PROBLEMS.items() if name != "converse"}
    cases |= {f"converse({n}, {m})": benchmarks.converse(n, m, unstable=True) for n, m in CONVERSE}
    row("", benchmarks.cosine(), seed)  # Imports, and loads the compiled loops.
    print(f"{'Problem':24}{'gap':>8}{'LQR gap':>10}{'value error':>13}{'period':>9}{'time':>10}")
    for name, case in cases.items():
        print(row(name, case, seed), flush=True)


if __name__ == "__main__":
    main()
