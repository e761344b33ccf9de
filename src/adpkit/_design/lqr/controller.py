"""LQR as a controller, and as text."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._design.lqr.period import default_period
from adpkit._design.lqr.riccati import lqr
from adpkit._model.bases import Polynomial, Variables, as_text
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.greedy import clip
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function


def lqr_controller(plant: Plant, problem: Problem, dt: float | None = None) -> Controller:
    """``u = ud - K e``, clipped, from the linearisation at the target, for an input held for ``dt``.

    Without a period, given here or in the problem, the gain is the continuous one.
    """
    dynamics, dt = ErrorDynamics.of(plant, problem), dt or problem.dt
    P, K = lqr(dynamics.linearise(), problem.scale, problem.discount, dt, plant.states)

    def policy(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return clip(dynamics.steady_input(xd, xd_dot) - ca.DM(K) @ (x - xd), problem.limits(plant.m))

    return Controller(
        problem=problem,
        dt=dt or default_period(plant, problem),
        states=plant.states,
        inputs=plant.inputs,
        policy=Function.of(policy, plant.n, plant.n, plant.n),
        critic=Function.of(lambda x, xd: ca.bilin(ca.DM(P), x - xd, x - xd), plant.n, plant.n, shape=()),
        plant=plant,
        method="LQR",
        equations=linear_equations(plant, P, K),
    )


def linear_equations(plant: Plant, P: Array, K: Array) -> tuple[str, ...]:
    """The value, then each input, as text."""
    errors = Variables.of_error(ca.SX.sym("e", plant.n), ca.SX.sym("xd", plant.n), plant.states)
    value = as_text((2 * P - np.diag(P.diagonal()))[np.triu_indices(plant.n)], Polynomial(2).expand(errors).names)
    laws = (
        f"{name} = steady input + ({as_text(-row, errors.names[: plant.n])})"
        for name, row in zip(plant.inputs, K, strict=True)
    )
    return f"V = {value}", *laws
