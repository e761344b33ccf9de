"""Dry friction, taken out of the model and treated as a load."""

import casadi as ca

from adpkit._model.plant import Plant
from adpkit._native.function import Function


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
