"""A period for a controller whose problem names none."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.lqr.riccati import lqr
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function

_TURN_PER_PERIOD = 0.05  # Radians of the fastest closed-loop mode; holding then adds about 0.02% to the cost.
_TURNS, _HOLD_LOSS = 10, 3e-4  # Over so many turns of a reference, holding may add this share to a run's cost.


def period_for(fastest: float) -> float:
    """A round period that is short beside a loop whose fastest mode has this rate."""
    return round_period(_TURN_PER_PERIOD / fastest)


def round_period(longest: float) -> float:
    """One, two or five times a power of ten."""
    decade = 10.0 ** np.floor(np.log10(longest) + 1e-9)
    return float(f"{decade * max(k for k in (1, 2, 5) if k * decade <= longest * (1 + 1e-6)):.0e}")


def default_period(plant: Plant, problem: Problem) -> float:
    """The problem's period, or one that is short beside LQR's closed loop and the reference."""
    if problem.dt is not None:
        return problem.dt
    linear = ErrorDynamics.of(plant, problem).linearise()
    P, K = lqr(linear, problem.scale, problem.discount, states=plant.states)
    reference = problem.reference.rates.max(initial=0) if problem.reference else 0.0
    period = period_for(max(np.abs(np.linalg.eigvals(linear.A - linear.B @ K)).max(), reference, problem.discount))
    return min(period, _period_for_reference(plant, problem, P)) if reference else period


def _period_for_reference(plant: Plant, problem: Problem, P: Array) -> float:
    """Holding a steady input that moves costs for ever; over many turns it must stay small beside a run's cost."""
    assert problem.reference is not None
    dynamics, xd = ErrorDynamics.of(plant, problem), ca.SX.sym("xd", plant.n)
    slope = ca.jtimes(dynamics.steady_input(xd), xd, ca.densify(problem.target_rate(xd)))
    rate = Function([xd], ca.bilin(problem.input_weight(xd, plant.m), slope, slope) / 3)
    loss = rate.graph(problem.sample_targets(32).T).full().mean() * _TURNS * 2 * np.pi / problem.reference.rates[0]
    cost = P.diagonal() @ problem.scale**2 / 3
    return round_period(np.sqrt(_HOLD_LOSS * cost / loss)) if loss > 0 and cost > 0 else np.inf
