"""The checks and figures beside settling: margins, sensor noise, cost, critic, and the log's part."""

from dataclasses import dataclass, field, replace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._control.report import Check, Report
from adpkit._control.runs import Record, Runs
from adpkit._design.loop import deploy, design_model
from adpkit._design.lqr import lqr_controller
from adpkit._errors import LearningError, Reason
from adpkit._identify.prediction import Prediction
from adpkit._model import sampling
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.greedy import clip
from adpkit._native.function import Function
from adpkit._verify.margins import LinearLoop
from adpkit._verify.settling import Settling
from adpkit._verify.trial import ESCAPE, TOLERANCE

_LEAST_MODULUS = 0.15  # On a fitted model: an error of 15% at one frequency must not destabilise the loop.
_LARGEST_JITTER = 1 / 3  # Of the region, so that three deviations stay inside it.
_LARGEST_MISFIT = 0.5  # Of a rate, beyond what the sensors' noise accounts for.
_NEAR = 0.25  # Of the region, in every state: how far from the log's samples counts as covered.


@dataclass
class Draft:
    """A report while it is being put together."""

    checks: list[Check] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    sections: dict[str, list[str]] = field(default_factory=dict)
    evidence: dict[str, list[Any]] = field(default_factory=dict)

    def say(self, heading: str, *lines: str, **figures: Any) -> None:
        self.sections.setdefault(heading, []).extend(lines)
        self.figures.update({name: float(value) for name, value in figures.items()})

    @property
    def is_passing(self) -> bool:
        return all(check.passed for check in self.checks)

    def finish(self) -> Report:
        return Report(**vars(self))


def add_margins(draft: Draft, settling: Settling) -> None:
    controller, plant, runs = settling.controller, settling.plant, settling.trial.runs
    companion = len(settling.starts.errors)
    loop = LinearLoop(controller, plant, runs.loop_arguments(companion), runs.now[companion, : plant.n])
    # Frozen at one instant of a moving target, or stuck in friction, the linearisation proves nothing.
    is_telling = controller.problem.reference is None and not plant.friction
    growth = loop.growth_rate()
    if is_telling and growth * settling.time_constant > 1e-3:
        detail = f"The loop is unstable at the target: a mode grows at the rate {growth:.3g}."
        remedy = "Give that mode's states a weight in Q, shorten dt, or lower the discount."
        draft.checks.append(Check("Margins", False, detail, Reason.DOES_NOT_SETTLE, remedy))
        return
    margins = loop.margins(settling.time_constant)
    draft.say(
        "Margins",
        f"Gain: from {margins.gain_down:.2g} to {margins.gain_up:.3g} times the model's.",
        f"Phase: {margins.phase:.0f} degrees." if np.isfinite(margins.phase) else "Phase: no crossover.",
        f"Further delay: {margins.delay:.3g}, at a period of {controller.dt:.3g}.",
        gain_margin_down=margins.gain_down,
        gain_margin_up=margins.gain_up,
        phase_margin=margins.phase,
        delay_margin=margins.delay,
        modulus_margin=margins.modulus,
    )
    if settling.fitted:
        detail = (
            f"The loop's Nyquist curve passes {margins.modulus:.2f} from -1; a fitted model needs {_LEAST_MODULUS}."
        )
        remedy = "Raise R for a gentler loop, or shorten dt or the delay."
        draft.checks.append(_check("Margins", margins.modulus >= _LEAST_MODULUS, detail, Reason.THIN_MARGIN, remedy))


def add_sensor_noise(draft: Draft, settling: Settling, seed: int) -> None:
    controller, plant, sensor = settling.controller, settling.plant, settling.plant.sensor
    if not np.any(sensor.noise) and not np.any(sensor.quantum):
        return
    measured = len(controller.measured)
    total, quantum = (np.resize(value, sensor.measured(plant.n))[:measured] for value in (sensor.noise, sensor.quantum))
    noise = np.sqrt(np.maximum(total**2 - quantum**2 / 12, 0))
    x0, xd0 = settling.starts.with_companions()
    runs = Runs(
        settling.world, controller, x0, xd0, noise=noise, quantum=quantum, seed=seed, tolerance=TOLERANCE, escape=ESCAPE
    )
    lead = settling.trial.runs.steps - settling.trial.last_stretch[0]
    runs.advance(lead, lead + 1)
    tail = Record.split(runs.advance(*settling.trial.last_stretch), plant.n, plant.m)
    clean = Record(*(signal[-len(tail.x) :] for signal in settling.trial.record))
    spread = np.sqrt(np.mean((tail.x - clean.x) ** 2, axis=(0, 1)))
    jitter = np.nan_to_num(spread / controller.problem.scale, nan=np.inf)
    i = int(np.argmax(jitter))
    effect = f"moves {controller.states[i]} by {jitter[i]:.1%} of the region (RMS)"
    detail = f"With the sensor's noise and steps, the loop {effect if np.isfinite(jitter[i]) else 'diverges'}."
    remedy = "Use a finer sensor, a higher R or a region that is larger beside the noise."
    draft.checks.append(_check("Sensor", jitter[i] <= _LARGEST_JITTER, detail, Reason.DOES_NOT_SETTLE, remedy))
    if controller.problem.is_fixed and np.isfinite(jitter[i]):
        moves = ", ".join(
            f"{name} by {rms:.3g}" for name, rms in zip(controller.inputs, (tail.u - clean.u).std((0, 1)), strict=True)
        )
        draft.say("Behaviour", f"At rest, sensor noise moves {moves} (RMS).", jitter=jitter[i])


def add_cost(draft: Draft, settling: Settling) -> None:
    controller, trial, count = settling.controller, settling.trial, len(settling.starts.errors)
    cost, lqr_cost = trial.runs.now[:count, -1].mean(), _lqr_cost(settling)
    if lqr_cost is None:
        beside = "there is no LQR for this problem"
    elif np.isinf(lqr_cost):
        beside = "LQR diverges from some"
    else:
        beside = (
            f"LQR's is {lqr_cost:.5g}, so {abs(cost / lqr_cost - 1):.1%} {'below' if cost <= lqr_cost else 'above'} it"
        )
    draft.say(
        "Cost", f"Over a time of {trial.durations.sum():.3g}, the starts' mean is {cost:.5g}; {beside}.", cost=cost
    )
    draft.figures |= {} if lqr_cost is None else {"lqr_cost": lqr_cost}
    limits, u = controller.problem.limits(len(controller.inputs)), trial.record.u[:, :count]
    varies = np.ptp(u, axis=(0, 1)) > 0
    saturated = (((u <= limits[:, 0]) | (u >= limits[:, 1])) & varies).any(2).T @ trial.durations
    share = saturated.mean() / trial.durations.sum()
    line = f"An input is saturated for {share:.1%} of the runs' time, and for {saturated.max():.3g} at most in one."
    draft.say("Behaviour", *[line] * (controller.problem.input_limits is not None), saturation=share)
    offset = (settling.worst_offset / controller.problem.scale).max()
    draft.say("Behaviour", f"The steady error is at most {offset:.2%} of the region.", steady_error=offset)


def add_logged_cost(draft: Draft, settling: Settling, gain: Array) -> None:
    """``gain`` is the linear feedback that ran while the log was recorded."""
    controller = settling.controller
    dynamics = ErrorDynamics.of(design_model(settling.plant), controller.problem)

    def law(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return clip(dynamics.steady_input(xd, xd_dot) - ca.DM(gain) @ (x - xd), controller.problem.limits(dynamics.m))

    cost = _mean_cost(settling, replace(controller, policy=Function.of(law, *controller.policy.sizes), body=None))
    line = f"The logged feedback, about K = {np.round(gain, 3).tolist()}, would cost {cost:.5g} on the exact state."
    draft.say("Cost", line, logged_cost=cost)


def _lqr_cost(settling: Settling) -> float | None:
    controller = settling.controller
    model = controller.plant or settling.plant
    try:
        lqr = lqr_controller(design_model(model), controller.problem, controller.dt)
        lqr = lqr if controller.body is None else deploy(lqr, model)
    except LearningError:
        return None
    return _mean_cost(settling, lqr)


def _mean_cost(settling: Settling, controller: Controller) -> float:
    """Of another controller, from the same starts and over the same time."""
    runs = Runs(settling.world, controller, *settling.starts.with_companions(), tolerance=TOLERANCE, escape=ESCAPE)
    runs.advance(settling.trial.runs.steps, settling.trial.runs.steps)
    return float(np.nan_to_num(runs.now[: len(settling.starts.errors), -1].mean(), nan=np.inf))


def add_critic(draft: Draft, settling: Settling) -> None:
    controller, critic, count = settling.controller, settling.controller.critic, len(settling.starts.errors)
    if critic is None:
        return
    record = settling.trial.record
    x, xd = (
        record.x[:, :count].reshape(-1, len(controller.states)),
        record.xd[:, :count].reshape(-1, len(controller.states)),
    )
    away = np.flatnonzero((np.abs(x - xd) > 5 * settling.band).any(1))
    rows = np.r_[np.arange(count), away[:: -(-len(away) // 1000) or 1]]
    dynamics = ErrorDynamics.of(design_model(settling.plant), controller.problem)

    def terms(e: ca.SX, target: ca.SX) -> ca.SX:
        u = controller.policy(e + target, target, controller.problem.target_rate(target))
        value, cost = critic(e + target, target), dynamics.running_cost(e, target, u)
        return ca.vertcat(value, cost, dynamics.omega(value, e, target, u) + cost)

    graph = Function.of(terms, dynamics.n, dynamics.n).graph
    value, cost, bellman = graph((x - xd)[rows].T, xd[rows].T).full()
    error = np.abs(bellman).sum() / cost.sum()
    # A semidefinite cost may leave a value of zero, which a fit can miss by a little.
    is_positive = bool(value.min() >= -1e-3 * np.abs(value).max())
    detail = (
        f"The value is positive along the runs, with a Bellman error of {error:.1%} of the running cost."
        if is_positive
        else f"The value falls to {value.min():.3g} on the runs, though no cost is negative."
    )
    remedy = "Shrink the region, or give a richer log or value_basis."
    draft.checks.append(_check("Critic", is_positive, detail, Reason.CRITIC_NOT_POSITIVE, remedy))
    draft.figures["bellman_error"] = float(error)


def fit_check(name: str, prediction: Prediction, remedy: str) -> Check:
    beyond_noise = np.sqrt(np.maximum(prediction.error**2 - prediction.noise**2, 0))
    detail = f"The model leaves unexplained, on data that it was not fitted to: {prediction}."
    return _check(name, beyond_noise.max() <= _LARGEST_MISFIT, detail, Reason.POOR_MODEL, remedy)


def add_coverage(draft: Draft, settling: Settling, visited: Array) -> None:
    from scipy.spatial import KDTree

    problem, count = settling.controller.problem, len(settling.starts.errors)
    tree = KDTree(visited / problem.scale)

    def covered(states: Array) -> Array:
        return (
            tree.query(np.nan_to_num(states / problem.scale, nan=ESCAPE), p=np.inf, distance_upper_bound=_NEAR)[0]
            < np.inf
        )

    region = covered(problem.sample_targets(512) + sampling.inside(problem.region, 512)).mean()
    record = settling.trial.record
    runs = covered(record.x[:: -(-len(record.x) // 64), :count]).all(0).mean()
    line = f"The log covers {region:.0%} of the region, and {runs:.0%} of the runs stay where it has been."
    draft.say("Model", line, coverage=region, runs_covered=runs)
    draft.evidence["visited"] = (visited[:: -(-len(visited) // 500)] - problem.target).tolist()


def _check(name: str, passed: Any, detail: str, reason: Reason, remedy: str) -> Check:
    return Check(name, True, detail) if passed else Check(name, False, detail, reason, remedy)
