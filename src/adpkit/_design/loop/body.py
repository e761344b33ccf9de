"""The whole loop around a policy, as one expression."""

import dataclasses

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._control.loop import LoopBody
from adpkit._design.loop.flow import Flow, Held
from adpkit._design.loop.friction import design_model, friction_load
from adpkit._design.loop.local import Local
from adpkit._design.loop.observer import Estimate, Observer
from adpkit._design.loop.target import Equilibrium, ahead
from adpkit._design.loop.tuning import Tuner, Tuning
from adpkit._errors import InputError
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.greedy import clip
from adpkit._model.plant import Plant
from adpkit._native.function import Function

MAX_DELAY_PERIODS = 1000


def deploy(controller: Controller, plant: Plant, tuning: Tuning | None = None) -> Controller:
    """``controller``, designed for ``design_model(plant)``, with the loop that ``plant`` needs. It is unchecked."""
    tuning, sensor = tuning or Tuning(), plant.sensor
    if tuning.integral is None:
        tuning = dataclasses.replace(tuning, integral=float(bool(controller.problem.integral)))
    is_ideal = not (sensor.positions_only or np.any(sensor.noise) or np.any(sensor.quantum) or plant.delay)
    if is_ideal and not tuning.integral and not plant.friction:
        return dataclasses.replace(controller, plant=plant, body=None)
    if plant.delay > MAX_DELAY_PERIODS * controller.dt:
        raise InputError(
            f"The delay of {plant.delay:g} is {plant.delay / controller.dt:.0f} periods, and the limit is "
            f"{MAX_DELAY_PERIODS}. Give the problem a longer dt, such as {plant.delay / 30:.2g}."
        )
    loop = _Loop(controller, plant, tuning)
    body = LoopBody(
        Function.of(loop.step, sum(loop.sizes), loop.observer.measured, plant.n, plant.n), np.zeros(sum(loop.sizes))
    )
    return dataclasses.replace(controller, plant=plant, body=body, notes=(*controller.notes, *loop.notes))


class _Loop:
    """Its memory is the next sample's estimate, the target's shift, and the inputs still on their way."""

    def __init__(self, controller: Controller, plant: Plant, tuning: Tuning) -> None:
        self.controller, self.plant, self.problem = controller, plant, controller.problem
        self.model = model = design_model(plant)
        self.local = local = Local.of(controller, model)
        self.dynamics, self.flow = ErrorDynamics.of(model, self.problem), Flow(model, self.problem, local)
        self.equilibrium = Equilibrium(model, self.problem, local, tuning.named)
        shift = self.equilibrium.shift_per_rate * (not self.problem.discount)
        tuner = Tuner(plant, local, shift, tuning)
        gains = tuner.filter()
        if tuning.integral and local.is_stable:
            gains = tuner.add_integral(gains, tuning.integral)
        self.observer = Observer(gains, local, tuner.settling_periods(gains))
        self.shifts = bool(gains.integral_rate and shift.any())
        self.queued = int(np.ceil(local.delay))
        self.sizes = [*self.observer.sizes, plant.n * self.shifts, plant.m * self.queued]
        self.band = _resting_band(plant, local) if gains.integral_rate else None
        self.notes = [
            f"integral {gains.integral_rate / local.dt:.3g} bw {local.bandwidth / local.dt:.3g} settle {self.observer.settling * local.dt:.3g} {tuner.quality(gains)}"
        ]

    def step(self, memory: ca.SX, y: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        *estimate, shift, queue = ca.vertsplit(memory, np.cumsum([0, *self.sizes]).tolist())
        predicted = Estimate(*estimate)
        now = self.observer.correct(
            predicted, y, self._is_integrating(predicted, xd + shift if self.shifts else xd, xd_dot)
        )
        waiting = self._waiting(queue, predicted.age, xd, xd_dot)
        x = now.state
        if waiting:
            x = x + self.flow.change(x, waiting, self._load(now, xd, xd_dot, self.plant.delay / 2))
        goal, rate = ahead(self.model, self.problem, xd, xd_dot, self.plant.delay)
        load = self._load(now, goal, rate, self.local.dt / 2)
        if self.shifts:
            shift = self.equilibrium.improve(shift, goal, rate, load)
            goal = goal + shift
        u = self._input(x, goal, rate, load)
        inputs = [*waiting, Held(u, 1.0)]
        acting = [inputs[0], Held(inputs[1].u, 1 - inputs[0].periods)] if waiting else inputs
        change = self.flow.change(now.state, acting, self._load(now, xd, xd_dot, self.local.dt / 2))
        return ca.vertcat(*now._replace(offset=now.offset + change), shift, *(held.u for held in inputs[1:]), u)

    def _waiting(self, queue: ca.SX, age: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> list[Held]:
        """The inputs that have yet to act, oldest first. At the start, the steady input stands in for them."""
        if not self.queued:
            return []
        resting = clip(self.dynamics.steady_input(xd, xd_dot), self.problem.limits(self.plant.m))
        inputs = [ca.if_else(age > 0, u, resting) for u in ca.vertsplit(queue, self.plant.m)]
        periods = [self.local.delay - self.queued + 1] + [1.0] * (self.queued - 1)
        return list(map(Held, inputs, periods))

    def _load(self, now: Estimate, xd: ca.SX, xd_dot: ca.SX, after: float) -> ca.SX:
        """Friction is that of the target's speed: zero at rest, where the estimated speed's sign is noise."""
        return now.whole_load + friction_load(self.plant, xd + after * xd_dot)

    def _input(self, x: ca.SX, xd: ca.SX, xd_dot: ca.SX, load: ca.SX) -> ca.SX:
        if not self.problem.discount:
            return self.controller.policy(x, xd, xd_dot - load)
        # A discounted policy has no steady input through which to cancel the load.
        cancel = self.dynamics.steady_input(x, -load) - self.dynamics.steady_input(x, 0 * load)
        return clip(self.controller.policy(x, xd, xd_dot) + cancel, self.problem.limits(self.plant.m))

    def _is_integrating(self, predicted: Estimate, goal: ca.SX, xd_dot: ca.SX) -> ca.SX:
        """Stuck beside a still target, integrating would only wind up the next slip."""
        if self.band is None:
            return ca.SX(1)
        return ca.logic_or(ca.norm_inf((predicted.state - goal) / self.band) > 1, ca.norm_inf(xd_dot) > 0)


def _resting_band(plant: Plant, local: Local) -> Array | None:
    if not plant.friction:
        return None
    compliance = np.abs(np.linalg.inv(np.eye(plant.n) - local.closed_loop) @ local.period[1])
    stuck = sum(compliance[:, t.state] * t.size * local.dt / local.scale[t.state] for t in plant.friction)
    p = plant.sensor.measured(plant.n)
    resolution = np.zeros(plant.n)
    resolution[:p] = np.maximum(plant.sensor.quantum, np.multiply(2, plant.sensor.noise))
    band = np.maximum(np.minimum(stuck / 4, 0.005) * local.scale, resolution)
    return np.where(stuck > 1e-6 * stuck.max(), band, np.inf)
