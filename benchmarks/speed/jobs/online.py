"""adpkit's online laws."""

import copy
import time
from typing import Any

import numpy as np

import adpkit as adp
from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import critic_error, runge_kutta
from benchmarks.speed.jobs.data import case

_PERIOD = 0.001


def _published(name: str, points: int | None = None) -> tuple[Any, adp.OnlineLearner]:
    source, settings = case(name), adp.benchmarks.published_law(name)
    if points:
        settings["points"] = np.random.default_rng(0).uniform(-2, 2, (points, 4))
    return source, adp.OnlineLearner(source.problem, **settings)


def published_step() -> Job:
    untrained, data = _published("linear_tracking")[1], np.load("law.npz")
    signals = list(zip(data["x"], data["xd"], strict=True))

    def run() -> np.ndarray:
        learner = copy.deepcopy(untrained)
        for x, xd in signals:
            learner.step(x, xd)
        return learner.signals["critic"]

    return Job(run, critic_error, len(signals))


def published_run(name: str = "linear_tracking", points: int | None = None) -> Job:
    source, untrained = _published(name, points)

    def score(run: adp.Simulation) -> dict[str, float]:
        return critic_error(run.signals["critic"][-1]) if name == "linear_tracking" else {"cost": run.cost}

    return Job(lambda: adp.simulate(source.plant, copy.deepcopy(untrained), source.x0, 20), score)


def default_steps(name: str, cpu: bool, steps: int = 10_000) -> Job:
    """The default law, given g alone, with each step timed."""
    from adpkit._native.function import Function

    source, clock = case(name), time.thread_time if cpu else time.perf_counter
    plant = source.plant
    move = Function.of(lambda x, u: runge_kutta(lambda z: plant.rate(z, u), x, _PERIOD), plant.n, plant.m)
    untrained = adp.OnlineLearner(source.problem, dt=_PERIOD, g=plant.g)

    def run() -> tuple[np.ndarray, str]:
        learner, x, times = copy.deepcopy(untrained), source.x0, np.empty(steps)
        for k in range(steps):
            start = clock()
            u = learner.step(x)
            times[k] = clock() - start
            x = move(x, u)
        return times, learner.status

    def score(result: tuple[np.ndarray, str]) -> dict[str, Any]:
        times, status = result
        median, slow, worst = np.quantile(1e6 * times, [0.5, 0.999, 1])
        spread = f"{median:.0f} µs (median), {slow:.0f} (99.9%), {worst:.0f} (worst)"
        return {"step": spread, "late share": float(np.mean(times > _PERIOD)), "status": status}

    return Job(run, score, steps)
