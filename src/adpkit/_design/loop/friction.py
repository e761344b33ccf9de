"""Dry friction, taken out of the model and treated as a load."""

import casadi as ca
import numpy as np

from adpkit._design.loop.local import Local
from adpkit._model.plant import Plant
from adpkit._native.function import Function

# The narrowest band is the smaller of these shares: of the offset that friction can hold, and of the region.
_OF_DEAD_BAND, _OF_REGION = 0.25, 0.002
_FREE_CROSSINGS = 2  # An ordinary transient makes as many.


def friction_load(plant: Plant, x: ca.SX) -> ca.SX:
    """The part of ``f(x)`` that is dry friction."""
    load = ca.SX(plant.n, 1)
    for term in plant.friction:
        load[term.state] -= term.size * ca.tanh(x[term.state] / term.width)
    return load


def design_model(plant: Plant) -> Plant:
    """``plant`` without its dry friction, whose steep slope at rest would pass for a strong damper."""
    if not plant.friction:
        return plant
    drift = Function.of(lambda x: plant.f(x) - friction_load(plant, x), plant.n)
    return Plant(drift, plant.g, states=plant.states, inputs=plant.inputs, delay=plant.delay, sensor=plant.sensor)


class RestingBand:
    """Tells when friction holds the plant so near a still target that more integration would only start a slip.

    A plant that breaks away harder than it slides hunts across its target. So the band widens with each crossing,
    up to the offset that friction can hold, and narrows again for a new target or a large error. The memory is,
    for each state that friction can hold off target, the side it was last on, its crossings, and its target.
    """

    def __init__(self, plant: Plant, local: Local, integrates: bool) -> None:
        self.friction, dead_band = plant.friction, np.zeros(plant.n)
        for term in plant.friction if integrates else ():
            compliance = np.linalg.solve(np.eye(plant.n) - local.closed_loop, local.period[1][:, term.state])
            dead_band += np.abs(compliance) * term.size * local.dt / local.scale[term.state]
        self.held = np.flatnonzero(dead_band > 1e-6 * dead_band.max()).tolist()
        quantum = np.zeros(plant.n)
        quantum[: plant.sensor.measured(plant.n)] = plant.sensor.quantum
        narrowest = np.maximum(np.minimum(_OF_DEAD_BAND * dead_band, _OF_REGION) * local.scale, quantum)
        self.narrowest, self.widest = narrowest[self.held], np.maximum(dead_band * local.scale, narrowest)[self.held]
        self.size = 3 * len(self.held)

    def step(self, memory: ca.SX, error: ca.SX, xd: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The next memory, and whether to integrate."""
        if not self.held:
            return memory, ca.SX(1)
        (side, crossings, last_target), error = ca.vertsplit(memory, len(self.held)), error[self.held]
        band = ca.fmin(self.narrowest * (1 + ca.fmax(crossings - _FREE_CROSSINGS, 0)) ** 2, self.widest)
        is_outside = ca.fabs(error) > band
        is_new = ca.logic_or(ca.fabs(xd[self.held] - last_target) > self.narrowest, ca.fabs(error) > 2 * self.widest)
        crossings = ca.if_else(is_new, 0, crossings + is_outside * (side * error < 0))
        side, last_target = ca.if_else(is_outside, ca.sign(error), side), ca.if_else(is_new, xd[self.held], last_target)
        is_sliding = [ca.fabs(xd[term.state]) > term.width / 100 for term in self.friction]
        return ca.vertcat(side, crossings, last_target), ca.sum1(ca.vertcat(is_outside, *is_sliding)) > 0
