"""`learn` on real rigs' logs and on a simulated positioning stage.

Each controller is stepped as a rig would step it, on a model that owes nothing to adpkit's own fits or simulator.
Set ADPKIT_LOGS to the folder of real logs; without it only the stage runs.
"""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, optimize, signal

import adpkit as adp

Array = np.ndarray
Figures = dict[str, Any]

DISK_PROBLEM = adp.Problem(Q=[10, 0.1], R=1, region=[(-1, 1), (-8, 8)], input_limits=[(-3, 3)])
QUBE_PROBLEM = adp.Problem(
    Q=[10, 10, 0.1, 0.1], R=1, input_limits=[(-10, 10)], region=[(-0.3, 0.3), (-0.1, 0.1), (-1, 1), (-1, 1)]
)
HEATER_PROBLEM = adp.Problem(
    Q=[1, 0], R=0.01, region=[(-30, 10), (-10, 10)], input_limits=[(0, 100)], setpoint={"T1": 50}
)
MOTOR_PROBLEM = adp.Problem(Q=[10, 0.1], R=1, region=[(-1, 1), (-3, 3)], input_limits=[(-10, 10)])
QUBE_STEP, HEATER_STEP = 0.003068, 0.3223


def quantised(x: Array, step: float) -> Array:
    return step * np.round(x / step)


def run(advance: Callable, law: Callable, x0: Any, steps: int, delay: int = 0) -> tuple[Array, Array]:
    """The states and inputs under ``u = law(k, x)`` and ``x = advance(x, u)``, with ``u`` late by whole periods."""
    x, states, inputs, queue = np.array(x0, float), [], [], deque([0.0] * delay)
    for k in range(steps):
        states.append(x)
        inputs.append(np.ravel(law(k, x))[0])
        queue.append(inputs[-1])
        x = advance(x, queue.popleft())
    return np.array(states), np.array(inputs)


@dataclass(frozen=True)
class Axis:
    """One coordinate with true dry friction: it sticks until the rest of its acceleration passes ``breakaway``."""

    acceleration: Callable[[float, float, float], float]
    sliding: float
    breakaway: float
    dt: float
    substeps: int

    def __call__(self, x: Array, u: float) -> Array:
        (place, speed), h = x.tolist(), self.dt / self.substeps
        for _ in range(self.substeps):
            push = self.acceleration(place + h / 2 * speed, speed, u)
            if speed == 0 and abs(push) <= self.breakaway:
                break
            free = speed + h * push
            after = max(free - h * self.sliding, 0.0) if free > 0 else min(free + h * self.sliding, 0.0)
            place, speed = place + h * (speed + after) / 2, after
        return np.array([place, speed])


def held(A: Array, B: Array, dt: float) -> Callable:
    """One period of ``x' = A x + B (u, 1)``."""
    n = len(A)
    step = linalg.expm(np.pad(np.hstack([A, B]), [(0, 2), (0, 0)]) * dt)[:n]
    return lambda x, u: step @ np.r_[x, u, 1]


def smoothed_fit(positions: Array, u: Array, dt: float, cutoff: float) -> tuple[Array, Array]:
    """``A`` and ``B`` of a linear model, by least squares on signals that passed the same low-pass filter."""
    low_pass, p = signal.butter(4, cutoff, fs=1 / dt, output="sos"), positions.shape[1]
    q, u = (signal.sosfiltfilt(low_pass, values, axis=0) for values in (positions, u))
    table = np.column_stack([q[1:-1], (q[2:] - q[:-2]) / (2 * dt), (u[1:-1] + u[:-2]) / 2, np.ones(len(q) - 2)])
    inner = slice(round(3 / cutoff / dt), -round(3 / cutoff / dt))
    rows = np.linalg.lstsq(table[inner], np.diff(q, 2, axis=0)[inner] / dt**2)[0].T
    return np.vstack([np.eye(p, 2 * p, p), rows[:, : 2 * p]]), np.vstack([np.zeros((p, 2)), rows[:, 2 * p :]])


def disk_log(folder: Path) -> adp.Log:
    return adp.read_log(folder / "unbalanced_disk.csv", dt=0.025, positions=["th"], inputs=["u"])


def authors_disk(breakaway: float = 6.06) -> Axis:
    """Gerben I. Beintema's model of his rig."""
    return Axis(lambda th, speed, u: -128.6 * np.sin(th) - 1.333 * speed + 28.14 * u, 6.06, breakaway, 0.025, 25)


def disk(folder: Path) -> Figures:
    controller = adp.learn(disk_log(folder), DISK_PROBLEM)

    def respond(law: Callable, start: float) -> tuple[Array, Array]:
        return run(authors_disk(), law, [start, 0], 400, delay=1)

    def towards(target: float) -> Callable:
        loop = controller.start()
        return lambda k, x: loop.step(quantised(x[:1], np.pi / 1000), [target, 0])

    def cost(x: Array, u: Array) -> float:
        return np.sum(x**2 @ [10, 0.1] + u**2)

    holds = {target: respond(towards(target), 0) for target in (0.4, -0.4)}
    return {
        "terms": list(controller.plant.coefficients["th_dot"]),
        "friction": sum(term.size for term in controller.plant.friction),
        "delay": controller.plant.delay,
        "cost beside no control": cost(*respond(towards(0), 0.9)) / cost(*respond(lambda k, x: 0, 0.9)),
        "offset": max(np.abs(x[200:, 0] - target).max() for target, (x, _) in holds.items()),
        "offset that friction forces": 6.06 / (128.6 * np.cos(0.4) + 28.14 * controller.K[0, 0]),
        "input's range at rest": max(np.ptp(u[300:]) for _, u in holds.values()),
    }


def qube_log(folder: Path) -> adp.Log:
    return adp.read_log(folder / "qube_pendulum.csv", time="t", positions=["theta", "alpha"], inputs=["plant_input"])


def qube(folder: Path) -> Figures:
    log = qube_log(folder)
    whole, first_half = adp.learn(log, QUBE_PROBLEM), adp.learn(log[:5000], QUBE_PROBLEM)
    rig, loop = held(*smoothed_fit(log.x[5000:], log.u[5000:, 0], 0.002, cutoff=12), 0.002), first_half.start()
    # The arm wanders by several encoder steps, so its mean takes minutes to show an offset of one.
    x, u = run(rig, lambda k, x: loop.step(quantised(x[:2], QUBE_STEP)), [0.1, 0.02, 0, 0], 200_000)
    return {
        "gain": whole.K[0],
        "gain from the first half": first_half.K[0],
        "largest angle after 1 s": np.abs(x[500:, 1]).max(),
        "arm's mean offset": abs(x[2500:, 0].mean()),
        "input's RMS at rest": u[2500:].std(),
    }


def heater_log(folder: Path, name: str) -> adp.Log:
    return adp.read_log(folder / f"heater_{name}.csv", time="Time", states=["T1", "T2"], inputs=["Q1", "Q2"])


def lagging_heater(rates: Array, ambient: Array, gain: float = 1.0) -> Callable:
    """Two heaters that exchange heat, each read by a sensor that lags. The state is the readings, then the heaters."""
    loss, exchange, lag, power = rates
    heaters = np.array([[-loss - exchange, exchange], [exchange, -loss - exchange]])
    A = np.block([[-lag * np.eye(2), lag * np.eye(2)], [np.zeros((2, 2)), heaters]])
    return held(A, np.column_stack([[0, 0, gain * power, 0], -A @ np.tile(ambient, 2)]), 1.0)


def fit_heater(log: adp.Log) -> Array:
    def misfit(rates: Array) -> Array:
        x, _ = run(lagging_heater(rates, log.x[0]), lambda k, x: log.u[k], np.tile(log.x[0], 2), len(log))
        return (x[:, :2] - log.x).ravel()

    return optimize.least_squares(misfit, [0.005, 0.002, 0.05, 0.005], x_scale="jac", xtol=1e-3).x


def heater(folder: Path) -> Figures:
    sine, step = heater_log(folder, "sine"), heater_log(folder, "step")
    problem = HEATER_PROBLEM.replace(input_limits=[(0, 100)] * 2)
    controller, rates = adp.learn(sine, problem), fit_heater(sine)
    model = controller.plant

    def replay(x: Array, u: float) -> Array:
        return x + model.rate(x + model.rate(x, [u, 0]) / 2, [u, 0])

    def hold(gain: float) -> Array:
        loop, rig = controller.start(), lagging_heater(rates, sine.x[0], gain)
        return run(rig, lambda k, x: loop.step(quantised(x[:2], HEATER_STEP)), np.tile(sine.x[0], 2), 2000)[0][:, 0]

    predicted, _ = run(replay, lambda k, x: step.u[k], step.x[0], len(step), delay=round(model.delay))
    holds = [hold(0.8), hold(1.2)]
    return {
        "RMS error on the step log": np.sqrt(np.mean((predicted[:, 0] - step.x[:, 0]) ** 2)),
        "offset with the gain 20% off": max(abs(T1[1000:].mean() - 50) for T1 in holds),
        "overshoot from cold": max(T1.max() - 50 for T1 in holds),
        "the step log alone": verdict(step, problem),
    }


def motor_log(folder: Path) -> adp.Log:
    return adp.read_log(folder / "motor_pendulum.csv", time="time", states=["position", "velocity"], inputs=["torque"])


def motor(folder: Path) -> Figures:
    return {"verdict": verdict(motor_log(folder), MOTOR_PROBLEM)}


def verdict(log: adp.Log, problem: adp.Problem) -> str:
    try:
        return adp.learn(log, problem).report.verdict
    except adp.LearningError as refusal:
        return f"{refusal.reason}: {refusal}"


@dataclass(frozen=True)
class Stage:
    """A linear motor's carriage, in SI units, that is to follow a sine."""

    mass: float = 2.0
    viscous: float = 8.0
    dry: float = 3.0
    offset: float = 1.2
    encoder: float = 1e-6
    amplitude: float = 0.01
    rate: float = 2 * np.pi
    tolerance: float = 1e-3
    force: float = 40.0
    dt: float = 0.001

    def follow(self, law: Callable, x0: Any, steps: int) -> tuple[Array, Array]:
        def acceleration(place: float, speed: float, u: float) -> float:
            return (u + self.offset - self.viscous * speed) / self.mass

        axis = Axis(acceleration, self.dry / self.mass, self.dry / self.mass, self.dt, 4)
        return run(axis, lambda k, x: np.clip(law(k, x), -self.force, self.force), x0, steps)

    def log(self, seed: int) -> adp.Log:
        """Ten seconds under a PD loop, with a wandering target and an added force."""
        t, phases = np.arange(10_000) * self.dt, np.random.default_rng(seed).uniform(0, 2 * np.pi, (2, 3))
        target = self.amplitude * np.sin(np.outer(t, [2.1, 4.9, 8.3]) + phases[0]).sum(1)
        added = self.force / 20 * np.sin(np.outer(t, [19, 43, 71]) + phases[1]).sum(1)
        seen = deque([target[0]] * 5, maxlen=5)

        def law(k: int, x: Array) -> float:
            seen.append(quantised(x[0], self.encoder))
            return self.mass * (900 * (target[k] - seen[-1]) - 40 * (seen[-1] - seen[0]) / (4 * self.dt)) + added[k]

        x, u = self.follow(law, [target[0], 0], len(t))
        return adp.Log(t, quantised(x[:, :1], self.encoder), u, positions=["x"], inputs=["force"])

    def problem(self) -> adp.Problem:
        sine = adp.Reference(lambda xd: [xd[1], -(self.rate**2) * xd[0]], initial=[0, self.amplitude * self.rate])
        return adp.Problem(
            error_tolerance=[self.tolerance, 100 * self.tolerance],
            input_tolerance=self.force / 4,
            region=[(-2 * self.tolerance, 2 * self.tolerance), (-0.1, 0.1)],
            input_limits=[(-self.force, self.force)],
            reference=sine,
        )


def stage(rig: Stage = Stage(), seed: int = 0) -> Figures:  # noqa: B008
    """The baseline has the same weights, an offset in its fit, and the true speed, which adpkit must estimate."""
    log, problem, t = rig.log(seed), rig.problem(), np.arange(4000) * rig.dt
    xd = rig.amplitude * np.column_stack([np.sin(rig.rate * t), rig.rate * np.cos(rig.rate * t)])
    A, B = smoothed_fit(log.x, log.u[:, 0], rig.dt, cutoff=30)
    R = np.array([[(rig.force / 4) ** -2]])
    K = (B[:, :1].T @ linalg.solve_continuous_are(A, B[:, :1], problem.Q, R) / R)[0]
    feedforward = (-(rig.rate**2) * xd[:, 0] - xd @ A[1] - B[1, 1]) / B[1, 0]
    loop = adp.learn(log, problem).start()

    def error(law: Callable) -> float:
        return np.sqrt(np.mean((rig.follow(law, [0, 0], len(t))[0] - xd)[1000:, 0] ** 2))

    ours = error(lambda k, x: loop.step(quantised(x[:1], rig.encoder)))
    linear = error(lambda k, x: feedforward[k] - K @ (x - xd[k]))
    return {"RMS error": ours, "that of a linear fit with LQR": linear, "ratio": ours / linear}


OTHER_STAGES = {
    "a coarse encoder": Stage(encoder=1e-5),
    "soft weights": Stage(tolerance=1e-2),
    "a slow sine": Stage(rate=1.5),
    "a quick sine": Stage(rate=20, amplitude=0.005),
    "light friction": Stage(dry=0.8, offset=-0.3),
    "heavy friction": Stage(mass=1, dry=6),
}


def show(name: str, figures: Figures) -> None:
    print(name)
    for label, value in figures.items():
        print(f"  {label:32}", f"{value:.3g}" if isinstance(value, float) else value)


def main() -> None:
    np.set_printoptions(precision=3)
    if "ADPKIT_LOGS" in os.environ:
        for rig in disk, qube, heater, motor:
            show(rig.__name__, rig(Path(os.environ["ADPKIT_LOGS"])))
    show("stage", stage())
    for name, other in OTHER_STAGES.items():
        show(f"stage with {name}", stage(other))


if __name__ == "__main__":
    main()
