"""Dry friction, taken out of the model and treated as a load."""

import casadi as ca
import numpy as np

from adpkit._design.loop.local import Local
from adpkit._model.plant import Plant
from adpkit._native.function import Function

# Integral action rests within the smaller of these shares: of the offset that friction can hold, and of the region.
_OF_DEAD_BAND, _OF_REGION = 0.25, 0.005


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


def is_at_rest(plant: Plant, local: Local, error: ca.SX, xd: ca.SX) -> ca.SX:
    """Whether friction holds the plant so near a still target that more integration would only start a slip."""
    if not plant.friction or not local.is_stable:
        return ca.SX(0)
    compliance = np.abs(np.linalg.solve(np.eye(plant.n) - local.closed_loop, local.period[1]))
    dead_band = sum(compliance[:, t.state] * t.size * local.dt / local.scale[t.state] for t in plant.friction)
    resolution, sensor = np.zeros(plant.n), plant.sensor
    resolution[: sensor.measured(plant.n)] = np.maximum(sensor.quantum, np.multiply(2, sensor.noise))
    band = np.maximum(np.minimum(_OF_DEAD_BAND * dead_band, _OF_REGION) * local.scale, resolution)
    held = [error[i] / band[i] for i in range(plant.n) if dead_band[i] > 1e-6 * np.max(dead_band)]
    return ca.norm_inf(ca.vertcat(*held, *(100 * xd[t.state] / t.width for t in plant.friction))) <= 1
