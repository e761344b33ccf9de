"""adpkit's routes to a model or a controller."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import adpkit as adp
from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import PERIOD, rate_error
from benchmarks.speed.jobs.data import case, mild_converse, read


def _gap(source: Any, controller: adp.Controller) -> dict[str, float]:
    return {"gap": max(source.gap(controller, start) for start in range(len(source.starts)))}


def _law_gap(source: Any, law: Callable[[np.ndarray], Any]) -> dict[str, float]:
    return _gap(source, adp.Controller.from_function(law, source.problem, inputs=source.plant.m, dt=PERIOD))


def solve(name: str, size: Sequence[int] = (), degree: int | None = None) -> Job:
    source, basis = case(name, size), adp.Polynomial(degree) if degree else None
    return Job(lambda: adp.solve(source.plant, source.problem, value_basis=basis), lambda found: _gap(source, found))


def from_log(route: str, path: str) -> Job:
    """``identify``, ``learn`` or ``off_policy``, with nothing chosen for it."""
    (log, source), function = read(path), getattr(adp, route)
    own = {"log MB": (log.t.nbytes + log.x.nbytes + log.u.nbytes) / 1e6}
    if route == "identify":
        return Job(lambda: function(log, problem=source.problem), lambda plant: rate_error(plant.rate, path) | own)
    return Job(lambda: function(log, source.problem), lambda controller: _gap(source, controller) | own)


def or_refusal(route: str, path: str) -> Job:
    """The same, where a refusal is an answer too."""
    job = from_log(route, path)

    def run() -> Any:
        try:
            return job.run()
        except adp.LearningError as refusal:
            return refusal

    return Job(
        run, lambda found: {"refused as": f"`{found.reason}`"} if isinstance(found, Exception) else job.score(found)
    )


def identify_polynomial(path: str, degree: int) -> Job:
    log = read(path)[0]
    return Job(
        lambda: adp.identify(log, drift_basis=adp.Polynomial(degree), delay=0), lambda fit: rate_error(fit.rate, path)
    )


def score_gain(path: str, K: list[list[float]]) -> dict[str, float]:
    return _law_gap(read(path)[1], lambda x: -np.array(K) @ x)


def _value_terms(x: np.ndarray) -> list[Any]:
    return [term for a, b in itertools.combinations_with_replacement(x, 2) for term in (a * b, (a * b) ** 2)]


def _policy_terms(x: np.ndarray) -> list[Any]:
    """In OpenControl's order: each state, then the cubes that begin with it."""
    pairs = itertools.combinations_with_replacement
    return [term for i, a in enumerate(x) for term in (a, *(a * b * c for b, c in pairs(x[i:], 2)))]


def off_policy_in_given_bases() -> Job:
    data, source = np.load("ten_states.npz"), mild_converse()
    logs = [adp.Log(data["t"], x, u, hold="linear") for x, u in zip(data["x"], data["u"], strict=True)]
    bases = {"value_basis": _value_terms, "policy_basis": _policy_terms}
    return Job(lambda: adp.off_policy(logs, source.problem, **bases), lambda controller: _gap(source, controller))


def score_opencontrol() -> dict[str, float]:
    actor = np.load("actor.npy")
    return _law_gap(mild_converse(), lambda x: actor @ np.array(_policy_terms(x)))


def sweep(workers: int | None) -> Job:
    source, weights = case("van_der_pol"), np.geomspace(0.3, 3, 8)

    def design(R: float) -> adp.Controller:
        return adp.solve(source.plant, source.problem.replace(R=R))

    return Job(
        lambda: adp.sweep(design, {"R": weights}, workers=workers), lambda table: {"passed": int(table["passed"].sum())}
    )
