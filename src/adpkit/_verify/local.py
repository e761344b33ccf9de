"""What the linearisation at the target says about how fast, and how closely, a loop can settle."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._native.function import Function

BAND = 0.01  # Of the region's size.


def _closed_loop(controller: Controller, plant: Plant) -> Array:
    """``A - B K`` while sliding, with each state measured by the region."""
    problem = controller.problem
    linear = ErrorDynamics.of(plant, problem).linearise()
    A = linear.A - linear.B @ controller.K
    for term in plant.friction:
        A[term.state, term.state] += (
            term.size / term.width * (1 - np.tanh(problem.target[term.state] / term.width) ** 2)
        )
    return np.nan_to_num(A * problem.scale / problem.scale[:, None])


def time_constant(controller: Controller, plant: Plant, x: Array, xd: Array) -> float:
    """That of the slowest mode, or where no mode decays, the time in which the states ``x`` change."""
    # For so few points the interpreter is quicker than compiling.
    rate = Function.of(controller.problem.target_rate, plant.n).graph(xd.T)
    u = controller.policy.graph(x.T, xd.T, rate)
    moves = Function.of(plant.rate, plant.n, plant.m).graph(x.T, u).full().T
    speed = np.abs(moves / controller.problem.scale).max(1)
    typical = np.median(speed[np.isfinite(speed)]) if np.isfinite(speed).any() else 0
    natural = 1 / typical if typical else controller.dt
    decay = -np.linalg.eigvals(_closed_loop(controller, plant)).real
    decay = decay[decay > 1e-6 / natural]
    return max(1 / decay.min() if decay.size else natural, plant.delay)


def settling_band(controller: Controller, plant: Plant) -> Array:
    """For each state, 1% of the region and the dead band that dry friction leaves."""
    scale = controller.problem.scale
    band = np.full(plant.n, BAND)
    compliance = np.linalg.pinv(_closed_loop(controller, plant), rcond=1e-9) if plant.friction else None
    for term in plant.friction:
        assert compliance is not None
        band += np.abs(compliance[:, term.state]) * term.size / scale[term.state]
        band[term.state] += term.width / scale[term.state]
    return np.minimum(band, 0.25) * scale


def unavoidable_offset(controller: Controller, plant: Plant) -> float:
    """How far the target lies from any state that ``plant`` can hold, as a share of the region."""
    problem = controller.problem
    dynamics, scale = ErrorDynamics.of(plant, problem), problem.scale
    linear = dynamics.linearise()
    left = ca.evalf(dynamics.error_rate(ca.SX(plant.n, 1), ca.SX(problem.target), ca.SX(linear.ud))).full().ravel()
    # Inputs are nearly free to move, so what moves the state is what no input can balance.
    moves = np.c_[linear.A * scale, 1e3 * linear.B * problem.input_scale(plant.m)] / scale[:, None]
    return float(np.abs(np.linalg.lstsq(moves, left / scale, rcond=1e-10)[0][: plant.n]).max())
