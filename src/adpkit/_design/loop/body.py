"""The whole loop around a policy, as one expression."""

import dataclasses
from collections.abc import Iterator

import casadi as ca
import numpy as np

from adpkit._control.controller import Controller
from adpkit._control.loop import LoopBody
from adpkit._design.loop.flow import Flow, Held
from adpkit._design.loop.friction import RestingBand, design_model, friction_load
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
    if plant.delay > MAX_DELAY_PERIODS * controller.dt:
        raise InputError(
            f"The delay of {plant.delay:g} is {plant.delay / controller.dt:.0f} periods, and the limit is "
            f"{MAX_DELAY_PERIODS}. Give the problem a longer dt, such as {plant.delay / 30:.2g}."
        )
    tuning, sensor, n = tuning or Tuning(), plant.sensor, plant.n
    policy, body, notes = controller.policy, None, list(controller.notes)
    if plant.friction:
        policy = Function.of(
            lambda x, xd, rate: _against(controller, plant, x, xd, rate, friction_load(plant, xd)), n, n, n
        )
        notes.append("Dry friction is fed forward from the target's speed.")
    is_ideal = not (sensor.positions_only or np.any(sensor.noise) or np.any(sensor.quantum) or plant.delay)
    if controller.problem.integral or not is_ideal:
        loop = _Loop(controller, plant, tuning)
        size = sum(loop.sizes)
        body = LoopBody(Function.of(loop.step, size, sensor.measured(n), n, n), np.zeros(size))
        notes += loop.notes()
    return dataclasses.replace(controller, policy=policy, plant=plant, body=body, notes=tuple(notes))


def _against(controller: Controller, plant: Plant, x: ca.SX, xd: ca.SX, xd_dot: ca.SX, load: ca.SX) -> ca.SX:
    """The policy's input while ``load`` adds to the plant's rate."""
    problem = controller.problem
    if not problem.discount:
        return controller.policy(x, xd, xd_dot - load)
    # A discounted policy has no steady input through which to cancel the load.
    cancel = ErrorDynamics.of(plant, problem).steady_input(x, plant.f(x) - load)
    return clip(controller.policy(x, xd, xd_dot) + cancel, problem.limits(plant.m))


class _Loop:
    """Its memory holds the next sample's estimate, the resting band, the target's shift and the inputs on their way."""

    def __init__(self, controller: Controller, plant: Plant, tuning: Tuning) -> None:
        self.controller, self.plant, self.problem = controller, plant, controller.problem
        self.model = model = design_model(plant)
        self.local = local = Local.of(controller, model)
        self.dynamics, self.flow = ErrorDynamics.of(model, self.problem), Flow(model, self.problem, local)
        self.equilibrium = Equilibrium(model, self.problem, local, tuning.named)
        shift = self.equilibrium.shift_per_rate * (local.can_bear_loads and not self.problem.discount)
        tuner = Tuner(plant, local, shift, tuning)
        gains = tuner.filter()
        if self.problem.integral and local.can_bear_loads:
            gains = tuner.add_integral(gains)
        self.observer = Observer(gains, tuner.far_from_target(gains), local, tuner.settling_periods(gains))
        self.shifts, self.queued = bool(shift.any()), int(np.ceil(local.delay))
        self.band = RestingBand(plant, local, bool(gains.integral_rate))
        self.sizes = [*self.observer.sizes, self.band.size, plant.n * self.shifts, plant.m * self.queued]

    def step(self, memory: ca.SX, y: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        *estimate, band, shift, queue = ca.vertsplit(memory, np.cumsum([0, *self.sizes]).tolist())
        predicted, delay, half = Estimate(*estimate), self.plant.delay, self.local.dt / 2
        error = predicted.state - xd - (shift if self.shifts else 0)
        band, is_integrating = self.band.step(band, error, xd)
        now = self.observer.correct(predicted, y, error, is_integrating)

        def load(after: float) -> ca.SX:
            # Friction is that of the target's speed: zero at rest, where the estimated speed's sign is noise.
            return now.whole_load + friction_load(self.plant, xd + after * xd_dot)

        waiting = self._waiting(queue, predicted.age, xd, xd_dot - load(0))
        x = now.state + self.flow.change(now.state, waiting, load(delay / 2))
        goal, rate = ahead(self.model, self.problem, xd, xd_dot, delay)
        lead = self._lead(goal, rate)
        if self.shifts:
            shift = self.equilibrium.improve(shift, goal, rate, load(delay + half))
            goal = goal + shift
        u = _against(self.controller, self.model, x, goal, rate + lead, load(delay + half))
        inputs = [*waiting, Held(u, 1.0)]
        acting = [inputs[0], Held(inputs[1].u, 1 - inputs[0].periods)] if waiting else inputs
        following = now._replace(offset=now.offset + self.flow.change(now.state, acting, load(half)))
        return ca.vertcat(*following, band, shift, *(held.u for held in inputs[1:]), u)

    def notes(self) -> Iterator[str]:
        dt, gains, plant = self.local.dt, self.observer.near, self.plant
        if plant.sensor.positions_only or np.any(plant.sensor.noise) or np.any(plant.sensor.quantum):
            job = "estimates the speeds" if plant.sensor.positions_only else "filters the measurements"
            yield f"An observer {job}; it forgets a wrong start within about {max(self.observer.settling, 1) * dt:.2g}."
        if plant.delay:
            yield f"The loop predicts the state across the input's delay of {plant.delay:.3g}."
        if gains.integral_rate:
            yield f"Integral action removes a constant load, with a time constant of {dt / gains.integral_rate:.3g}."
        elif self.problem.integral:
            yield "There is no integral action: at the target, g vanishes or the linearised loop is not stable."

    def _waiting(self, queue: ca.SX, age: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> list[Held]:
        """The inputs that have yet to act, oldest first. At the start, the steady input stands in for them."""
        if not self.queued:
            return []
        resting = clip(self.dynamics.steady_input(xd, xd_dot), self.problem.limits(self.plant.m))
        inputs = [ca.if_else(age > 0, u, resting) for u in ca.vertsplit(queue, self.plant.m)]
        periods = [self.local.delay - self.queued + 1] + [1.0] * (self.queued - 1)
        return list(map(Held, inputs, periods))

    def _lead(self, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        """The rate to ask for besides, so that the steady input is that of the middle of the period it is held for."""
        if self.problem.discount:
            return ca.SX(self.plant.n, 1)
        middle = ahead(self.model, self.problem, xd, xd_dot, self.local.dt / 2)
        return self.model.g(xd) @ (self.dynamics.steady_input(*middle) - self.dynamics.steady_input(xd, xd_dot))
