"""The true optimum from one start, by Radau collocation and IPOPT."""

from dataclasses import dataclass, field
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_positive, as_vector
from adpkit._control.controller import Controller
from adpkit._control.simulate import simulate
from adpkit._design.lqr import lqr
from adpkit._errors import InputError, LearningError, Reason
from adpkit._model import sampling
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant, check_plant
from adpkit._model.problem import Problem, check_problem
from adpkit._model.target import resolve_target
from adpkit._progress import progress

_POINTS = np.array(ca.collocation_points(3, "radau"))
_SLOPES, _, _QUADRATURE = (part.full() for part in ca.collocation_coeff(_POINTS.tolist()))
_FIRST_INTERVALS, _MOST_REFINEMENTS = 40, 6
_TIME_CONSTANTS = 8  # In the first horizon.
_QUIET = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 500, "tol": 1e-9}}


@dataclass(frozen=True)
class Optimum:
    """The least cost from one start, and the path that has it.

    Attributes
    ----------
    cost : float
    change : float
        The share by which the cost moved on the last, finer and longer, mesh.
    t : array, shape (points,)
    x, xd : array, shape (points, n)
    u : array, shape (points, m)
    """

    cost: float
    change: float
    t: Array = field(repr=False)
    x: Array = field(repr=False)
    xd: Array = field(repr=False)
    u: Array = field(repr=False)


def optimum(
    plant: Plant,
    problem: Problem,
    x0: Any,
    *,
    xd0: Any = None,
    guess: Controller | None = None,
    tolerance: float = 1e-4,
) -> Optimum:
    """The least cost that any input can reach from ``x0``, to tell how far a controller is from optimal.

    The input is not held, and the plant's delay and sensor play no part. The search is local.

    Parameters
    ----------
    plant : Plant
    problem : Problem
    x0 : array, shape (n,)
    xd0 : array, shape (n,), optional
        The first target, if not the problem's.
    guess : Controller, optional
        The search starts from its run. By default it starts from a straight approach to the target.
    tolerance : float
        The mesh is refined, and the horizon lengthened, until the cost changes by less than this share.

    Raises
    ------
    LearningError
        If no path to the target is found, or the cost does not converge.

    Examples
    --------
    >>> plant = Plant(lambda x: [x[0]], lambda x: [[1]], states=1, inputs=1)
    >>> print(f"{optimum(plant, Problem(Q=1, R=1, region=[(-1, 1)]), [1]).cost:.4f}")
    2.4142
    """
    check_plant(plant)
    check_problem(problem)
    if not isinstance(guess, Controller | None):
        raise InputError("guess must be a Controller; Controller.from_function wraps your own law.")
    problem, _ = resolve_target(plant, problem)
    x0, tolerance = as_vector(x0, "x0", plant.n), as_positive(tolerance, "tolerance")
    xd0 = problem.target if xd0 is None else as_vector(xd0, "xd0", plant.n)
    if problem.reference is None:
        resolve_target(plant, problem.replace(setpoint=xd0))
    program = _Program(plant, problem, x0, xd0)
    horizon = _TIME_CONSTANTS / program.slowest
    best = program.first_guess(horizon, guess)
    with progress("Finding the optimum", _MOST_REFINEMENTS) as tick:
        for level in range(_MOST_REFINEMENTS):
            best = program.solve(program.mesh(horizon * 1.4**level, _FIRST_INTERVALS * 2**level), best)
            if best.change <= tolerance:
                return best
            tick()
    message = f"The optimum ({best.cost:.6g}) still moves by {best.change:.1e} on the finest mesh. Raise tolerance."
    first, last = np.linalg.norm([x0 - xd0, best.x[-1] - best.xd[-1]] / problem.scale, axis=1)
    if not problem.discount and last > first / 10:
        message = (
            f"No path to the target was found: the best one ends at x = {best.x[-1]}. "
            "Start nearer, widen input_limits, or give a controller that gets there as guess=."
        )
    raise LearningError(Reason.NO_CONVERGENCE, message, {"optimum": best})


class _Program:
    """The problem on a mesh, in errors and inputs that are scaled by the region and the weights."""

    def __init__(self, plant: Plant, problem: Problem, x0: Array, xd0: Array) -> None:
        self.plant, self.problem, self.x0, self.xd0 = plant, problem, x0, xd0
        self.dynamics, self.effort = ErrorDynamics.of(plant, problem), problem.input_scale(plant.m)
        linear = self.dynamics.linearise(xd0)
        try:
            self.P, gain = lqr(linear, problem.scale, problem.discount)
            rates = np.linalg.eigvals(linear.A - linear.B @ gain)
            self.slowest = problem.discount or -rates.real.max()
            self.fastest = max(np.abs(rates).max(), self.slowest)
        except LearningError:
            # With no LQR the approach is slower than any exponential, and the end has no value to stand for it.
            x = xd0 + sampling.covering(problem.region, 32)
            speeds = (np.abs(plant.f(x)) + np.abs(plant.g(x)) @ self.effort) / problem.scale
            self.P, self.fastest = 0 * linear.A, speeds.max(1).mean()
            self.slowest = problem.discount or self.fastest / 100

    def mesh(self, horizon: float, intervals: int) -> Array:
        """Fine where the transient is fast, and coarse along its tail."""
        stretch = np.arcsinh(horizon * self.fastest / 4)
        return horizon * np.sinh(stretch * np.linspace(0, 1, intervals + 1)) / np.sinh(stretch)

    def first_guess(self, horizon: float, guess: Controller | None) -> Optimum:
        if guess is not None:
            every = max(1, round(0.1 / self.fastest / guess.dt))
            run = simulate(self.plant, guess, self.x0, min(horizon, 1e5 * guess.dt), xd0=self.xd0, every=every)
            if not run.diverged:
                return Optimum(np.inf, np.inf, run.t, run.x, run.xd, run.u)
        t = self.mesh(horizon, _FIRST_INTERVALS)
        e = np.exp(-np.sqrt(self.slowest * self.fastest) * t)[:, None] * (self.x0 - self.xd0)
        steady = np.tile(self.dynamics.linearise(self.xd0).ud, (len(t), 1))
        return Optimum(np.inf, np.inf, t, e, 0 * e, steady)

    def solve(self, mesh: Array, before: Optimum) -> Optimum:
        problem, n, m, steps = self.problem, self.plant.n, self.plant.m, np.diff(mesh)
        t = (mesh[:-1, None] + steps[:, None] * _POINTS).ravel()
        xd, unit = self._targets(t), np.r_[problem.scale, self.effort]
        z = ca.MX.sym("z", n + m, len(t))
        rates, running = self._point().map(len(t))(z, xd.T)
        path = ca.horzcat((self.x0 - self.xd0) / problem.scale, z[:n, :])
        defects = path @ _differences(len(steps)) - rates @ ca.diag(ca.DM(np.repeat(steps, 3)))
        weights, end = np.outer(steps, _QUADRATURE).ravel() * np.exp(-problem.discount * t), z[:n, -1] * problem.scale
        cost = running @ ca.DM(weights) + np.exp(-problem.discount * t[-1]) * ca.bilin(ca.DM(self.P), end, end)
        size = before.cost if 0 < before.cost < np.inf else problem.typical_cost / self.fastest

        solver = ca.nlpsol("optimum", "ipopt", {"x": ca.vec(z), "f": cost / size, "g": ca.vec(defects)}, _QUIET)
        start = np.array([np.interp(t, before.t, row) for row in np.c_[before.x - before.xd, before.u].T]).T / unit
        low, high = np.tile((np.vstack([[(-np.inf, np.inf)] * n, problem.limits(m)]) / unit[:, None]).T, len(t))
        found = solver(x0=start.ravel(), lbx=low, ubx=high, lbg=0, ubg=0)
        if not solver.stats()["success"]:
            message = f"IPOPT found no optimum ({solver.stats()['return_status']}). Give a controller as guess=."
            raise LearningError(Reason.NO_CONVERGENCE, message)
        values, least = found["x"].full().reshape(len(t), n + m) * unit, float(found["f"] * size)
        change = abs(least - before.cost) / max(least, 1e-6 * problem.typical_cost / self.fastest)
        return Optimum(least, float(change), t, values[:, :n] + xd, xd, values[:, n:])

    def _point(self) -> ca.Function:
        e, u, xd = (ca.SX.sym("z", size) for size in (self.plant.n, self.plant.m, self.plant.n))
        signals = e * self.problem.scale, xd, u * self.effort
        outputs = self.dynamics.error_rate(*signals) / self.problem.scale, self.dynamics.running_cost(*signals)
        return ca.Function("point", [ca.vertcat(e, u), xd], list(map(ca.densify, outputs)))

    def _targets(self, t: Array) -> Array:
        reference = self.problem.reference
        return np.tile(self.xd0, (len(t), 1)) if reference is None else reference.at(t, self.xd0)


def _differences(intervals: int) -> ca.DM:
    """Maps the start and the values at the points to each point's slope, times its interval's length."""
    rows, columns = np.indices(_SLOPES.shape).reshape(2, 1, -1) + 3 * np.arange(intervals)[:, None]
    values = ca.DM(np.tile(_SLOPES.ravel(), intervals))
    return ca.DM.triplet(rows.ravel().tolist(), columns.ravel().tolist(), values, 3 * intervals + 1, 3 * intervals)
