"""The error dynamics, the steady input, the greedy policy and the Bellman terms, as expressions."""

from collections.abc import Callable
from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._model import greedy
from adpkit._model.allocation import allocate
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function


class Linear(NamedTuple):
    """``e' = A e + B mu``, with the running cost ``e' Q e + mu' R mu``, about the input ``ud``."""

    A: Array
    B: Array
    Q: Array
    R: Array
    ud: Array


class ErrorDynamics:
    """A model under a problem. ``u`` is always the whole input, and ``xd_dot`` defaults to ``h(xd)``.

    ``f`` and ``g`` map a CasADi vector to an expression, which may hold further symbols, such as the
    weights that an online identifier estimates.
    """

    def __init__(self, f: Callable[[ca.SX], ca.SX], g: Callable[[ca.SX], ca.SX], m: int, problem: Problem) -> None:
        self.f, self.g, self.n, self.m, self.problem = f, g, problem.n, m, problem

    @classmethod
    def of(cls, plant: Plant, problem: Problem) -> "ErrorDynamics":
        problem.check_sizes(plant.n, plant.m)
        return cls(plant.f, plant.g, plant.m, problem)

    def steady_input(self, xd: ca.SX, xd_dot: ca.SX | None = None) -> ca.SX:
        """The input that comes nearest to keeping the plant on the target; the cheapest, if several do."""
        xd = ca.SX(xd)
        wanted = (self.problem.target_rate(xd) if xd_dot is None else xd_dot) - self.f(xd)
        rows, sizes = ca.diag(ca.SX(1 / self.problem.scale)), self.problem.input_scale(self.m)
        columns = ca.diag(ca.SX(sizes))
        # Under a discount the steady input is never applied by itself, so the limits do not bear on it.
        limits = np.tile([-np.inf, np.inf], (self.m, 1)) if self.problem.discount else self.problem.limits(self.m)
        return columns @ allocate(rows @ self.g(xd) @ columns, rows @ wanted, limits / sizes[:, None])

    def free_input(self, xd: ca.SX, xd_dot: ca.SX | None = None) -> ca.SX:
        """The input that costs nothing: the steady input, or zero under a discount."""
        return ca.SX(self.m, 1) if self.problem.discount else self.steady_input(xd, xd_dot)

    def error_rate(self, e: ca.SX, xd: ca.SX, u: ca.SX) -> ca.SX:
        return self.f(e + xd) + self.g(e + xd) @ u - self.problem.target_rate(ca.SX(xd))

    def running_cost(self, e: ca.SX, xd: ca.SX, u: ca.SX, xd_dot: ca.SX | None = None) -> ca.SX:
        mu = u - self.free_input(xd, xd_dot)
        return self.problem.q(e) + ca.dot(mu, self.problem.input_weight(e + xd, self.m) @ mu)

    def greedy(self, e: ca.SX, xd: ca.SX, gradient: ca.SX, xd_dot: ca.SX | None = None) -> ca.SX:
        """The best input within the limits, for a value whose gradient in ``e`` is the column ``gradient``."""
        R, limits = self.problem.input_weight(e + xd, self.m), self.problem.limits(self.m)
        return greedy.minimise(self.g(e + xd).T @ gradient, self.free_input(xd, xd_dot), R, limits)

    def omega(self, sigma: ca.SX, e: ca.SX, xd: ca.SX, u: ca.SX) -> ca.SX:
        """The discounted rate of the terms ``sigma``, so that the Bellman error is ``W' omega + running_cost``.

        ``e`` is a symbol; ``xd`` is a symbol or a constant.
        """
        omega = ca.jtimes(sigma, e, ca.densify(self.error_rate(e, xd, u))) - self.problem.discount * sigma
        if self.problem.reference is not None and ca.SX(xd).is_symbolic():
            omega += ca.jtimes(sigma, xd, ca.densify(self.problem.target_rate(xd)))
        return omega

    def linearise(self, xd: Array | None = None) -> Linear:
        """At zero error from ``xd``, by default the problem's target."""
        xd = self.problem.target if xd is None else xd
        at = ca.SX(xd)
        ud = self.steady_input(at)
        A = Function.of(lambda e: self.error_rate(e, at, ud), self.n).slope_at(np.zeros(self.n))
        B, R, ud = (ca.evalf(part).full() for part in (self.g(at), self.problem.input_weight(at, self.m), ud))
        if not all(np.isfinite(part).all() for part in (A, B, ud)):
            raise InputError(f"f or g is NaN, infinite or not differentiable at the target {xd}; smooth it there.")
        return Linear(A, B, self.problem.Q, R, ud.ravel())
