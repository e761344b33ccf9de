"""A problem as the solver sees it: its linear part, its kind, and the equations of one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.lqr import lqr, sampled
from adpkit._errors import LearningError
from adpkit._model import greedy, sampling
from adpkit._model.dynamics import ErrorDynamics, Linear
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem

_FAINT = 1e-4  # The share of q that is added as a quadratic where q has none.
_SHIFT = 0.05  # Of the rates in the region: the discount that lets Riccati pass a mode that stands still.
_TIME_CONSTANTS = 8


def evaluate(expression: ca.SX, symbol: ca.SX, points: Array) -> Array:
    """A row of ``expression`` for each row of ``points``, without the cost of compiling."""
    return ca.Function("evaluate", [symbol], [ca.densify(ca.vec(expression))])(points.T).full().T


@dataclass(frozen=True)
class Regulator:
    """LQR, or the nearest thing to it: then ``refusal`` says why there is none, and ``added`` joins ``Q``."""

    P: Array
    K: Array
    added: Array
    refusal: LearningError | None = None


class Task:
    """With ``held``, the input is held for the problem's period; otherwise it is continuous.

    A run's ``state`` is ``e``, then ``xd`` if targets vary, the discount's weight if there is one, and the
    cost. That cost is the integral of the Bellman error of ``e' P e``, which is the run's cost less ``e' P e``
    at its start. It is zero on a linear plant, so coarse steps and an early end spoil only the nonlinear part.
    """

    def __init__(self, plant: Plant, problem: Problem, held: bool = False) -> None:
        self.plant, self.problem, self.n, self.m = plant, problem, plant.n, plant.m
        self.dynamics, self.period = ErrorDynamics.of(plant, problem), problem.dt if held else None
        self.linear, self.limits = self.dynamics.linearise(), problem.limits(plant.m)
        self.e = ca.SX.sym("e", self.n)
        self.xd = ca.SX(problem.target) if problem.is_fixed else ca.SX.sym("xd", self.n)
        self.weight = ca.SX.sym("weight") if problem.discount else ca.SX(1)
        self.point = self.e if problem.is_fixed else ca.vertcat(self.e, self.xd)
        self.state = ca.vertcat(self.point, *[self.weight] * bool(problem.discount), ca.SX.sym("cost"))
        self.steady = self.dynamics.steady_input(self.xd)
        self.regulator = self.regulator_for(self.period)
        self.quadratic = ca.bilin(ca.DM(self.regulator.P), self.e, self.e)
        self.poles = np.linalg.eigvals(self.linear.A - self.linear.B @ self.regulator.K)

    def regulator_for(self, period: float | None) -> Regulator:
        problem, linear = self.problem, self.linear
        try:
            P, K = lqr(linear, problem.scale, problem.discount, period, self.plant.states)
            return Regulator(P, K, np.zeros_like(P))
        except LearningError as error:
            refusal = error
        # Away from the target, q may see a mode and g may reach it, though their linear parts do not.
        errors = sampling.inside(problem.region, 32 * self.n)
        costs, slopes = problem.q.graph(errors.T).full().T, problem.q.jacobian().graph(errors.T).full()
        slopes = slopes.reshape(errors.shape) / np.sqrt(4 * len(errors) * (costs + 1e-9 * problem.typical_cost))
        added = _FAINT * slopes.T @ slopes
        linear = _with_finite_weight(linear, added)
        for shift in (0.0, _SHIFT * self.natural_rate)[: 2 if self._is_reached_only_further_out(errors) else 1]:
            try:
                return Regulator(*lqr(linear, problem.scale, problem.discount + shift, period), added, refusal)
            except LearningError:
                continue
        raise refusal

    def _is_reached_only_further_out(self, errors: Array) -> bool:
        """Whether it may be: only a nonlinear plant can reach a mode that its linearisation does not."""
        x = ca.SX.sym("x", self.n)
        slopes = evaluate(ca.horzcat(ca.jacobian(self.plant.f(x), x), self.plant.g(x)), x, errors + self.problem.target)
        return bool(np.ptp(slopes, axis=0).any())

    @cached_property
    def natural_rate(self) -> float:
        """How fast the errors in the region change, under the drift and an input of typical size."""
        x, size = ca.SX.sym("x", self.n), ca.DM(self.problem.input_scale(self.m))
        speed = ca.fabs(self.plant.rate(x, ca.SX(self.linear.ud))) + ca.fabs(self.plant.g(x)) @ size
        states = self.problem.target + sampling.inside(self.problem.region, 32)
        return float((evaluate(speed, x, states) / self.problem.scale).mean())

    @cached_property
    def limit_tolerance(self) -> Array:
        """A steady input this near to a limit rests on it, but for rounding."""
        return 1e-6 * self.problem.input_scale(self.m)

    @cached_property
    def untraced(self) -> bool:
        return any(part.untraced for part in (self.plant.f, self.plant.g, self.problem.q, self.problem.R))

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """Whether LQR is exactly optimal: its value leaves no Bellman error, and its input meets no limit."""
        problem, (P, K) = self.problem, (self.regulator.P, self.regulator.K)
        if self.regulator.refusal or self.keeps_error or np.isfinite(self.limits).any():
            return False
        x = self.e + self.xd
        pull = self.plant.g(x).T @ ca.DM(P) @ self.e - problem.input_weight(x, self.m) @ ca.DM(K) @ self.e
        errors = ca.vertcat(self.rates(self.steady - ca.DM(K) @ self.e)[-1], pull * ca.DM(problem.input_scale(self.m)))
        states = self.states_at(sampling.covering(problem.region, 64), problem.sample_targets(64))
        return bool(np.abs(evaluate(errors, self.state, states)).max() < 1e-6 * problem.typical_cost)

    @cached_property
    def keeps_error(self) -> bool:
        """Whether the best loop leaves an error: to save discounted input, or between samples of a reference."""
        problem = self.problem
        if not problem.discount:
            return self.period is not None and problem.reference is not None
        drift = self.plant.f.once(problem.target) / problem.scale
        return not problem.is_fixed or np.abs(drift).max() > 1e-9 * self.natural_rate

    @cached_property
    def is_pinned(self) -> bool:
        """Whether LQR's gain is the optimal one at zero error, so that the solver must leave it alone."""
        return self.problem.is_fixed and not self.keeps_error and self.regulator.refusal is None

    @cached_property
    def time_constant(self) -> float:
        decay = -self.poles.real.max()
        return 1 / (decay if decay > 1e-6 * self.natural_rate else _SHIFT * self.natural_rate)

    @cached_property
    def horizon(self) -> float:
        """When a run ends, if it never comes to rest."""
        if not self.keeps_error:
            return np.inf
        problem, settling = self.problem, _TIME_CONSTANTS * self.time_constant
        fading = _TIME_CONSTANTS / problem.discount if problem.discount else 0.0
        if problem.reference is not None:
            fading = min(fading, 3 * settling + 6 * np.pi / problem.reference.rates.min(initial=np.inf))
        return max(settling, fading)

    @cached_property
    def input_weight(self) -> ca.SX:
        """What a departure from the best input costs in unit time. A held one costs more than ``R``."""
        R = self.problem.input_weight(self.e + self.xd, self.m)
        if self.period is None:
            return R
        linear = _with_finite_weight(self.linear)
        step = sampled(linear, self.period, self.problem.discount)
        extra = (step.R + step.B.T @ self.regulator.P @ step.B) / self.period - linear.R
        return R + ca.sparsify(ca.SX(extra + np.diag(np.maximum(-extra.diagonal(), 0))))

    def within_limits(self, u: ca.SX) -> ca.SX:
        """The input that loses least beside ``u``."""
        return greedy.minimise(ca.SX(self.m, 1), u, self.input_weight, self.limits)

    def error_rate(self, u: ca.SX) -> ca.SX:
        rate = self.dynamics.error_rate(self.e, self.xd, u)
        if self.problem.discount:
            return rate
        # What no input balances is rounding, misfit or the motion of a target given at run time: not ours to remove.
        return rate - self.dynamics.error_rate(ca.SX(self.n, 1), self.xd, self.steady)

    def rates(self, u: ca.SX) -> ca.SX:
        """Of ``state``, under the whole input ``u``."""
        problem, e, rate = self.problem, self.e, self.error_rate(u)
        running = self.dynamics.running_cost(e, self.xd, u) + ca.bilin(ca.sparsify(ca.DM(self.regulator.added)), e, e)
        bellman = running + ca.dot(ca.gradient(self.quadratic, e), rate) - problem.discount * self.quadratic
        target = [problem.target_rate(self.xd)] * (not problem.is_fixed)
        fading = [-problem.discount * self.weight] * bool(problem.discount)
        return ca.densify(ca.vertcat(rate, *target, *fading, self.weight * bellman))

    def of_signals(self, expression: ca.SX, *symbols: ca.SX) -> Callable[..., ca.SX]:
        """An expression of ``point`` and ``symbols``, as a function of ``x``, ``xd`` and their values."""
        function = ca.Function("of_point", [self.point, *symbols], [expression])
        return lambda x, xd, *values: function(ca.vertcat(x - xd, xd)[: self.point.numel()], *values)

    def states_at(self, errors: Array, targets: Array) -> Array:
        """Rows of ``state`` for runs that start here."""
        points = errors if self.problem.is_fixed else np.hstack([errors, targets])
        return np.hstack([points, np.ones((len(errors), int(bool(self.problem.discount)))), np.zeros((len(errors), 1))])

    def quadratic_at(self, states: Array) -> Array:
        errors = states[:, : self.n]
        return np.einsum("ki,ki->k", errors @ self.regulator.P, errors)

    def weight_at(self, states: Array) -> Array:
        return states[:, -2] if self.problem.discount else np.ones(len(states))

    def linear_at(self, target: Array) -> Linear:
        return _with_finite_weight(self.dynamics.linearise(target), self.regulator.added)


def _with_finite_weight(linear: Linear, added: Array | float = 0.0) -> Linear:
    """A ``q`` that comes to a point at the target has no quadratic part there."""
    return linear._replace(Q=np.nan_to_num(linear.Q, posinf=0, neginf=0) + added)
