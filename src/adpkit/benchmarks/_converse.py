"""Random plants of any size, built around a chosen optimal value (converse HJB)."""

import casadi as ca
import numpy as np
from scipy.linalg import eigh

from adpkit._arrays import Array, as_names, as_positive
from adpkit._control.controller import Controller
from adpkit._control.simulate import simulate
from adpkit._design.lqr import lqr, period_for
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function
from adpkit.benchmarks._benchmark import Benchmark, within

_REGION, _STARTS, _HORIZON = 0.8, 4, 20.0
_GAIN_COST = 0.81  # Below 1, which keeps q positive definite.


def converse(n: int = 3, m: int = 2, seed: int = 0, unstable: bool = False, *, nonlinearity: float = 0.9) -> Benchmark:
    """A cubic plant with a full ``R``, whose optimal value is ``x' P x + sum (c_i . x)^4``.

    With ``p`` the value's gradient, ``f = (S - D) p + B K0 x`` and ``g = B``, and ``q`` is what then solves the
    HJB equation. ``u = -K0 x`` stabilises it from anywhere.

    Parameters
    ----------
    n, m : int
        The numbers of states and inputs.
    seed : int
    unstable : bool
        Whether to draw until the origin is unstable.
    nonlinearity : float
        The length of each ``c_i``.

    Examples
    --------
    >>> converse(4, 2).plant
    Plant(states=['x1', 'x2', 'x3', 'x4'], inputs=['u1', 'u2'])
    """
    n, m = len(as_names(n, "n", "x")), len(as_names(m, "m", "u"))
    rng = np.random.default_rng([seed, n, m])
    P, D, S, B, R, K0 = _draw(rng, n, m, unstable)
    C = rng.normal(size=(min(n, 3), n))
    C *= as_positive(nonlinearity, "nonlinearity", or_zero=True) / np.linalg.norm(C, axis=1, keepdims=True)

    def slope(x: ca.SX) -> ca.SX:
        return ca.DM(2 * P) @ x + ca.DM(4 * C.T) @ (ca.DM(C) @ x) ** 3

    def state_cost(x: ca.SX) -> ca.SX:
        p, first = slope(x), -ca.DM(K0) @ x
        change = -ca.DM(np.linalg.solve(R, B.T) / 2) @ p - first
        return ca.bilin(ca.DM(D), p, p) - ca.bilin(ca.DM(R), first, first) + ca.bilin(ca.DM(R), change, change)

    def value(x: Array) -> Array:
        return ((x @ P) * x).sum(-1) + ((x @ C.T) ** 4).sum(-1)

    drift = Function.of(lambda x: ca.DM(S - D) @ slope(x) + ca.DM(B @ K0) @ x, n)
    plant = Plant(drift, Function.of(lambda x: ca.SX(ca.DM(B)), n, shape=(n, m)), states=n, inputs=m)
    problem = Problem(Q=Function.of(state_cost, n, shape=()), R=R, region=within(*[_REGION] * n))
    starts = _REGION * rng.uniform(0.5, 1, (_STARTS, n)) * rng.choice([-1, 1], (_STARTS, n))
    return Benchmark(
        f"converse({n}, {m}, seed={seed}{', unstable=True' * unstable})",
        plant,
        problem,
        starts,
        optima=value(starts),
        lqr_costs=_lqr_costs(plant, problem, starts),
        horizon=_HORIZON,
        logging_policy=lambda x: -K0 @ x,
        optimal_value=lambda x: value(np.asarray(x, float)),
    )


def _draw(rng: np.random.Generator, n: int, m: int, unstable: bool) -> tuple[Array, ...]:
    def spread(size: int) -> Array:
        factor = rng.normal(size=(size, size))
        return factor @ factor.T / size

    while True:
        P, D, R = np.eye(n) + spread(n) / 2, (np.eye(n) + spread(n) / 2) / 4, np.eye(m) + spread(m) / 2
        turn, B = rng.normal(size=(n, n)) / (2 * np.sqrt(n)), rng.normal(size=(n, m))
        K0 = np.linalg.solve(R, B.T @ P) + 0.3 * rng.normal(size=(m, n))
        K0 *= np.sqrt(_GAIN_COST / eigh(K0.T @ R @ K0, eigvals_only=True)[-1])
        S = turn - turn.T
        if not unstable or np.linalg.eigvals(2 * (S - D) @ P + B @ K0).real.max() > 0:
            return P, D, S, B, R, K0


def _lqr_costs(plant: Plant, problem: Problem, starts: Array) -> Array:
    linear = ErrorDynamics.of(plant, problem).linearise()
    _, K = lqr(linear, problem.scale)
    dt = period_for(np.abs(np.linalg.eigvals(linear.A - linear.B @ K)).max()) / 5
    controller = Controller.from_function(lambda x: -K @ x, problem, inputs=plant.m, dt=dt)
    return simulate(plant, controller, starts, _HORIZON, every=1000).cost
