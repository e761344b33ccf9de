"""A finished controller at work."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import adpkit as adp
from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import GAIN, PERIOD, STARTS, TIMES, close_the_loop, simulation_error
from benchmarks.speed.jobs.data import case, read


def pendulum_loop() -> Job:
    """Its cold time includes the design."""
    pendulum = case("pendulum")
    loop = adp.solve(pendulum.plant, pendulum.problem.replace(dt=PERIOD)).start()
    measurements, cost = close_the_loop(loop.step)
    return Job(lambda: [loop.step(x) for x in measurements], lambda _: {"cost": cost}, len(measurements))


def pendulum_starts() -> Job:
    pendulum = case("pendulum")
    law = adp.Controller.from_function(lambda x: -GAIN @ x, pendulum.problem, inputs=1, dt=PERIOD)
    return Job(
        lambda: adp.simulate(pendulum.plant, law, STARTS, TIMES[-1]),
        lambda runs: {"error": simulation_error(runs.x, held=True)},
    )


def design(name: str, size: list[int]) -> str:
    """Save a controller for the other jobs, so that their cold times leave its design out."""
    source, path = case(name, size), f"{name}.json"
    adp.save(adp.solve(source.plant, source.problem), path)
    return path


def _points(controller: adp.Controller, count: int) -> np.ndarray:
    problem = controller.problem
    return problem.target + np.random.default_rng(0).uniform(*problem.region.T / 2, (count, problem.n))


def _each(function: Callable[[np.ndarray], Any], points: np.ndarray) -> Job:
    rows = list(points)
    return Job(lambda: [function(x) for x in rows], calls=len(rows))


def one_point(path: str) -> Job:
    controller = adp.load(path)
    return _each(controller, _points(controller, 2000))


def million_points(path: str) -> Job:
    controller = adp.load(path)
    points = _points(controller, 10**6)
    return Job(lambda: controller(points))


def loop_step(path: str) -> Job:
    controller = adp.load(path)
    return _each(controller.start().step, _points(controller, 10_000))


def simulate(path: str, starts: int) -> Job:
    controller = adp.load(path)
    x0 = _points(controller, starts)
    return Job(lambda: adp.simulate(controller.plant, controller, x0, 1000 * controller.dt))


def verify(path: str) -> Job:
    controller = adp.load(path)
    return Job(lambda: adp.verify(controller, controller.plant), lambda report: {"passed": report.passed})


def save(path: str) -> Job:
    controller = adp.load(path)
    return Job(lambda: adp.save(controller, "copy.json"), lambda _: {"kB": Path("copy.json").stat().st_size // 1000})


def load(path: str) -> Job:
    return Job(lambda: adp.load(path))


def export_c(path: str) -> Job:
    controller = adp.load(path)
    return Job(lambda: adp.export_c(controller, "firmware"))


def c_step(path: str) -> Job:
    """Cold includes the export and the C compiler."""
    steps, timer = 200_000, Path(__file__).with_name("steps.c")
    adp.export_c(adp.load(path), "firmware")
    subprocess.run(["cc", "-O2", "-Ifirmware", timer, "firmware/ctl.c", "-lm", "-o", "steps"], check=True)
    return Job(lambda: subprocess.run(["./steps", str(steps)], check=True), calls=steps)


def plot(path: str) -> Job:
    """A log's or a controller's picture."""
    return _saved_picture(read(path)[0] if path.endswith(".npz") else adp.load(path))


def plot_starts(path: str) -> Job:
    return _saved_picture(simulate(path, 1000).run())


def _saved_picture(subject: Any) -> Job:
    import matplotlib.pyplot as plt

    def run() -> None:
        subject.plot()
        plt.savefig("picture.png")
        plt.close()

    return Job(run)


def write_report(path: str) -> Job:
    controller = adp.load(path)
    return Job(lambda: adp.write_report(controller, "report.html"))
