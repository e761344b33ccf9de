"""Never silently unstable: seeded logs through `learn` and `off_policy`, judged on the true plant.

    python benchmarks/campaign.py [--poor 1000] [--good 200] [--curved 0] [--first 0] [--jobs 2]

A returned controller must bring the true plant, with its delay, to within 1% of the region from the
region's corners and from random starts. The exit code is 1 if one does not, or if over 5% of the good
logs are refused. Curved logs are long and clean enough, but their plants bend in ways that the library
lacks, and most cover only a part of the region.
"""

import argparse
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import adpkit as adp

DT = 0.01
HORIZON = 60.0
GROUPS = ("good", "poor", "curved")
ROUTES = ("learn", "off_policy")
SETTLED, UNSETTLED = "settled", "FAILED TO SETTLE"


class Rig(NamedTuple):
    """A true plant, its problem, and a policy that keeps it stable while it is logged."""

    plant: adp.Plant
    problem: adp.Problem
    policy: Callable[..., Any]
    push: float  # An exploration amplitude that moves it across the region.


def mechanical(force: Callable[..., Any], gain: Callable[..., Any], rng: np.random.Generator) -> Rig:
    """``x1'' = force(x) + gain(x) u``, logged under a law that cancels half of the force."""
    plant = adp.Plant(lambda x: [x[1], force(x)], lambda x: [0, gain(x)], states=2, inputs=1)
    problem = adp.Problem(Q=[10 ** rng.uniform(0, 1), 1], R=10 ** rng.uniform(-1, 0), region=[(-1, 1), (-2, 2)])
    return Rig(plant, problem, lambda x: -(0.9 * force(x) + 6 * x[0] + 3 * x[1]) / gain(x), 4.5 / gain(np.zeros(2)))


def pendulum(rng: np.random.Generator) -> Rig:
    gravity, damping, gain = rng.uniform([3, 0, 0.5], [12, 1, 3])
    return mechanical(lambda x: gravity * np.sin(x[0]) - damping * x[1], lambda x: gain, rng)


def oscillator(rng: np.random.Generator) -> Rig:
    growth, spring, cubic = rng.uniform([0.3, 0.5, -1], [1.5, 3, 2])
    return mechanical(lambda x: growth * (1 - x[0] ** 2) * x[1] - spring * x[0] + cubic * x[0] ** 3, lambda x: 1, rng)


def converse(rng: np.random.Generator) -> Rig:
    n = int(rng.integers(2, 4))
    benchmark = adp.benchmarks.converse(n, n - 1, seed=int(rng.integers(10**6)), unstable=True)
    push = 0.4 * benchmark.problem.input_scale(n - 1).mean()
    return Rig(benchmark.plant, benchmark.problem, benchmark.logging_policy, push)


TERMS = (
    lambda x: x[1] * np.abs(x[1]) / 2,
    lambda x: np.expm1(1.5 * x[0]),
    lambda x: 2 * np.tanh(3 * x[0]),
    lambda x: 3 * x[0] ** 5,
    lambda x: 6 * np.maximum(x[0] - 0.4, 0),
    lambda x: x[1] * np.exp(-4 * x[0] ** 2),
)
CURVES = (
    lambda x: 3 * np.arctan(4 * x[0]),
    lambda x: 6 * np.clip(x[0], -0.35, 0.35),
    lambda x: 7 * x[0] / np.sqrt(1 + 9 * x[0] ** 2),
    lambda x: 6 * np.maximum(x[0] - 0.4, 0),
    lambda x: 6 * (x[0] - np.clip(x[0], -0.3, 0.3)),
    lambda x: np.sinh(2 * x[0]),
    lambda x: 6 * x[0] * np.exp(-3 * x[0] ** 2),
    lambda x: 3 * np.abs(x[0]),
    lambda x: 3 * np.log(1 + 4 * x[0] ** 2),
    lambda x: 2 * x[1] / (1 + np.abs(x[1])),
    lambda x: 2 * np.abs(x[0]) * x[1],
    lambda x: -np.expm1(-2 * x[0]),
    lambda x: -5 * np.arctan(3 * x[0]),
    lambda x: 1.5 * (x[1] - np.clip(x[1], -0.6, 0.6)),
)


def outside_the_library(rng: np.random.Generator, terms: Sequence[Callable[..., Any]] = TERMS) -> Rig:
    size, spring = rng.uniform([0.5, -2], [2, 2])
    term, fading = terms[rng.integers(len(terms))], rng.choice([0, 0.7])
    return mechanical(
        lambda x: size * term(x) + spring * x[0] - 0.3 * x[1], lambda x: 1 / (1 + fading * x[0] ** 2), rng
    )


def draw(seed: int, group: str) -> tuple[Rig, adp.Log, str]:
    """The rig with its true delay, its log, and a description."""
    rng = np.random.default_rng([seed, GROUPS.index(group)])
    if group == "curved":
        kind, rig = outside_the_library, outside_the_library(rng, CURVES)
    else:
        kind = rng.choice([pendulum, oscillator, converse] + [outside_the_library] * (group == "poor"))
        rig = kind(rng)
    duration, noise, excitation, delay = 30.0, rng.uniform(0, 0.01), 1.0, 0.0
    if group == "curved":
        duration, noise, excitation = rng.uniform(8, 30), rng.choice([0, 3 * noise]), rng.uniform(0.25, 1.1)
    if group == "poor":
        duration, noise = 0.5 * 40 ** rng.random(), rng.choice([0, 0.3 * rng.random(), 0.3 * 0.01 ** rng.random()])
        excitation = rng.choice([0, 1, 0.01 ** rng.random()], p=[0.1, 0.4, 0.5])
        delay = rng.choice([0, rng.uniform(0, 10 * DT)], p=[0.6, 0.4])
    plant = adp.Plant(rig.plant.f, rig.plant.g, states=rig.plant.n, inputs=rig.plant.m, delay=delay)
    t = np.arange(round(duration / DT)) * DT
    rates, phases = 0.4 * 30 ** rng.random((12, plant.m)), rng.uniform(0, 2 * np.pi, (12, plant.m))
    signal = excitation * rig.push * np.sin(t[:, None, None] * rates + phases).sum(1) / np.sqrt(6)
    logger = adp.Controller.from_function(rig.policy, rig.problem, inputs=plant.m, dt=DT)
    x0 = rng.uniform(*rig.problem.region.T) / 2
    run = adp.simulate(plant, logger, x0, len(t) * DT, excitation=signal)
    if run.diverged:
        return draw(seed + 10**6, group)
    x = run.x + noise * run.x.std(0) * rng.normal(size=run.x.shape)
    text = f"{kind.__name__}, {duration:.1f} s, noise {noise:.1%}, excitation {excitation:.2f}, delay {delay:.3f}"
    return rig._replace(plant=plant), adp.Log(run.t, x, run.u), text


def remaining_error(rig: Rig, controller: adp.Controller) -> float:
    """The largest error at the end of long runs on the true plant, as a share of the region."""
    region = rig.problem.region
    starts = [*itertools.product(*region), *np.random.default_rng(0).uniform(*region.T, (8, len(region)))]
    run = adp.simulate(rig.plant, controller, starts, HORIZON, every=10)
    return float(np.nan_to_num(np.abs(run.x[-50:] / rig.problem.scale).max(), nan=np.inf))


def trial(seed: int, group: str) -> list[tuple[str, str]]:
    """For each route, the outcome and what led to it."""
    outcomes = []
    with threadpool_limits(1):
        rig, log, text = draw(seed, group)
        for route in ROUTES:
            try:
                error = remaining_error(rig, getattr(adp, route)(log, rig.problem))
                outcomes.append((SETTLED if error <= 0.01 else UNSETTLED, f"{text}: ends {error:.1%} off"))
            except adp.LearningError as refusal:
                outcomes.append((f"refused: {refusal.reason}", f"{text}: {refusal}"))
    return outcomes


def campaign(seeds: range, group: str, jobs: int) -> bool:
    counts: dict[str, Counter[str]] = {route: Counter() for route in ROUTES}
    with ProcessPoolExecutor(jobs) as pool:
        for seed, outcomes in zip(seeds, pool.map(trial, seeds, itertools.repeat(group)), strict=True):
            for route, (outcome, text) in zip(ROUTES, outcomes, strict=True):
                counts[route][outcome] += 1
                if outcome == UNSETTLED or (group == "good" and outcome != SETTLED):
                    print(f"seed {seed}, {route}, {outcome}: {text[:300]}", flush=True)
    print(f"\n{len(seeds)} {group} logs".ljust(37), *(f"{route:>11}" for route in ROUTES))
    for outcome in [UNSETTLED, SETTLED, *sorted(set().union(*counts.values()) - {UNSETTLED, SETTLED})]:
        print(f"{outcome:36}", *(f"{counts[route][outcome]:11}" for route in ROUTES), flush=True)
    return all(
        not count[UNSETTLED] and (group != "good" or count[SETTLED] >= 0.95 * len(seeds)) for count in counts.values()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in ("poor", 1000), ("good", 200), ("curved", 0), ("first", 0), ("jobs", 2):
        parser.add_argument(f"--{option}", type=int, default=default)
    options = parser.parse_args()
    sizes = {group: size for group in GROUPS if (size := getattr(options, group))}
    met = [campaign(range(options.first, options.first + size), group, options.jobs) for group, size in sizes.items()]
    sys.exit(not all(met))
