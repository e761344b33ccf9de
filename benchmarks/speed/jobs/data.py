"""The inputs of the jobs, made untimed and saved in the working folder."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import adpkit as adp
from adpkit._model.dynamics import ErrorDynamics, Linear
from adpkit.benchmarks import Benchmark
from benchmarks.speed.jobs.common import runge_kutta

_SEED = 41


def case(name: str, size: Sequence[int] = ()) -> Benchmark:
    return adp.benchmarks.PROBLEMS[name](*size, **{"seed": _SEED} if size else {})


def read(path: str) -> tuple[adp.Log, Benchmark]:
    """What ``log`` saved, and the problem that it is from."""
    data = np.load(path)
    return adp.Log(data["t"], data["x"], data["u"]), case(str(data["name"]), data["size"].tolist())


def fill_compiler_cache() -> None:
    """Cold times are for a machine on which adpkit has run before."""
    tracking, pendulum = case("linear_tracking"), case("pendulum")
    for settings in adp.benchmarks.published_law(tracking.name), {"dt": 0.001, "g": tracking.plant.g}:
        adp.simulate(tracking.plant, adp.OnlineLearner(tracking.problem, **settings), tracking.x0, 0.01)
    adp.solve(pendulum.plant, pendulum.problem)
    for route in adp.learn, adp.off_policy:
        route(pendulum.log(), pendulum.problem)


def log(name: str, rows: int, noise: float, size: Sequence[int] = ()) -> str:
    """A log at 100 Hz. With it go another one and its true rates, to score a fit by."""
    source, path = case(name, size), f"{name}{''.join(f'_{k}' for k in size)}_{rows}_{noise}.npz"
    piece = source.log(min(rows, 100_000) / 100, seed=_SEED)
    if rows < len(piece):
        x, u = piece.x[:rows], piece.u[:rows]
    else:  # A very long log repeats the exploration, as a rig on test would, under fresh noise.
        policy = adp.Controller.from_function(source.logging_policy, source.problem, inputs=source.plant.m, dt=0.01)
        signal = np.resize((piece.u - policy(piece.x))[:-1], (rows, source.plant.m))
        run = adp.simulate(source.plant, policy, piece.x[0], rows / 100, excitation=signal)
        x, u = run.x[:rows], run.u[:rows]
    x = x + noise * x.std(0) * np.random.default_rng(_SEED).standard_normal(x.shape)
    other = source.log(seed=_SEED + 1)
    extras = {"other_x": other.x, "other_u": other.u, "other_rates": source.plant.rate(other.x, other.u)}
    linear, t = _linear(source), np.arange(rows) / 100
    weights = {"Q": (linear.Q + linear.Q.T) / 2, "R": linear.R}  # python-control allows no rounding in the symmetry.
    np.savez(path, name=name, size=np.array(size, int), t=t, x=x, u=u, **weights, **extras)
    return path


def mild_converse() -> Benchmark:
    """Mild enough for OpenControl's default value basis, which has few of the quartic terms."""
    return adp.benchmarks.converse(10, 3, _SEED, nonlinearity=0.3)


def ten_states() -> None:
    """120 runs of 0.4 s, shape (runs, samples, signals), with a smooth input, as OpenControl's integrals assume.

    On one long run from one start, which visits few directions, OpenControl's iteration diverges.
    """
    source, t, rng = mild_converse(), np.arange(41) / 100, np.random.default_rng(_SEED)
    tones, phases = rng.uniform(0.2, 12, (2, 120, 3, 4))

    def applied(time: float) -> np.ndarray:
        return np.sin(tones * time + phases).sum(-1)

    def rate(z: np.ndarray) -> np.ndarray:
        return np.c_[source.plant.rate(z[:, :-1], applied(z[0, -1])), np.ones(len(z))]

    steps = [np.c_[rng.uniform(*source.problem.region.T, (120, 10)), np.zeros(120)]]
    for _ in range(400):
        steps.append(runge_kutta(rate, steps[-1], 0.001))
    x, u = np.stack(steps[::10], axis=1)[..., :-1], np.stack([applied(time) for time in t], axis=1)
    np.savez("ten_states.npz", t=t, x=x, u=u, q=source.problem.q(x), R=_linear(source).R)


def _linear(source: Benchmark) -> Linear:
    return ErrorDynamics.of(source.plant, source.problem).linearise()


def law() -> None:
    """The published law's settings, 5 s of its signals, and a history stack with exact rates."""
    tracking, settings = case("linear_tracking"), adp.benchmarks.published_law("linear_tracking")
    run = adp.simulate(tracking.plant, adp.OnlineLearner(tracking.problem, **settings), tracking.x0, 5)
    stack = np.hstack([run.x[::501], tracking.plant.f(run.x[::501])])
    np.savez("law.npz", points=settings["points"], x=run.x, xd=run.xd, stack=stack)
    Path("law.json").write_text(json.dumps(dataclasses.asdict(settings["law"])))


def diesel() -> None:
    engine = case("diesel_opencontrol")
    np.savez("diesel.npz", *_linear(engine)[:3], engine.x0)
