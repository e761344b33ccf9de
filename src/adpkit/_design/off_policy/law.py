"""A solution as a controller that stays tame where the log has not been."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._design.off_policy.iteration import Solution
from adpkit._design.off_policy.search import Fit
from adpkit._design.off_policy.task import Task
from adpkit._design.off_policy.terms import Features
from adpkit._model.bases import as_text
from adpkit._native.function import Function

_MOST_DOUBT = 0.2
_WIDENING, _WIDENINGS = 1.25, 10


@dataclass(frozen=True)
class Domain:
    """Where the fitted terms are used as they are: in the ellipsoid ``|axes e| <= reach``, and within ``box``."""

    axes: Array
    box: Array
    reach: float = 1.0

    @classmethod
    def around(cls, errors: Array, scale: Array) -> "Domain":
        """The ellipsoid of the log's own shape that just holds it."""
        _, sizes, directions = np.linalg.svd(errors / scale, full_matrices=False)
        axes = directions / sizes[:, None] / scale
        return cls(axes / np.linalg.norm(errors @ axes.T, axis=1).max(), np.maximum(scale, np.abs(errors).max(axis=0)))

    def excess(self, e: ca.SX) -> ca.SX:
        """The factor by which ``e`` must shrink to lie inside; 1 if it does."""
        squares = ca.vertcat(1, ca.sumsqr(ca.DM(self.axes / self.reach) @ e), (e / self.box) ** 2)
        return ca.sqrt(ca.mmax(squares))

    def widened(self, fit: Fit, task: Task) -> "Domain":
        """As far into the region as the refits agree on the policy."""
        e, xd = task.probes
        radii, domain = np.linalg.norm(e @ self.axes.T, axis=1, keepdims=True), self
        for reach in _WIDENING ** np.arange(1, _WIDENINGS + 1):
            if fit.doubt(e / np.maximum(radii / reach, 1), xd) > _MOST_DOUBT:
                break
            domain = replace(self, reach=reach)
        return domain


def controller(solution: Solution, domain: Domain, period: float, notes: tuple[str, ...]) -> Controller:
    bases, task = solution.bases, solution.bases.task
    problem, log = task.problem, task.logs[0]
    critic, actor = bases.split(solution.weights)
    value, slope = _tamed(bases.critic, critic, domain), _tamed(bases.actor, actor, domain)

    def policy(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return task.best_input(slope(x - xd, xd), x, task.free_input(xd, xd_dot))

    return Controller(
        problem=problem,
        dt=period,
        states=log.states,
        inputs=log.inputs,
        policy=Function.of(policy, task.n, task.n, task.n),
        critic=Function.of(lambda x, xd: value(x - xd, xd), task.n, task.n, shape=()),
        method="off-policy",
        equations=(f"V = {as_text(critic, bases.critic.names)}", *_policy_text(task, actor, bases.actor.names)),
        notes=notes,
    )


def _tamed(features: Features, weights: Array, domain: Domain) -> Callable[[ca.SX, ca.SX], ca.SX]:
    """Beyond the domain, the sum grows along each ray as a linear plant's would, from its value at the edge."""
    n = features.task.n
    fitted = Function.of(lambda e, xd: ca.DM(weights).T @ features.function(e, xd), n, n)

    def tamed(e: ca.SX, xd: ca.SX) -> ca.SX:
        excess, zero = domain.excess(e), ca.SX(n, 1)
        level, tilt = fitted(zero, xd), fitted.jacobian()(zero, xd) @ e
        return level + tilt + excess**features.order * (fitted(e / excess, xd) - level - tilt / excess)

    return tamed if features.is_curved else fitted


def _policy_text(task: Task, actor: Array, names: list[str]) -> list[str]:
    inputs, free = task.logs[0].inputs, "" if task.problem.discount else "steady input + "
    x = ca.SX.sym("x", task.n)
    if ca.depends_on(task.problem.R(x), x):
        slopes = (f"b{j + 1} = {as_text(column, names)}" for j, column in enumerate(actor.T))
        return [f"({', '.join(inputs)}) = {free}(-R(x)^-1 b / 2)", *slopes]
    return [f"{name} = {free}({as_text(row, names)})" for name, row in zip(inputs, task.gains(actor), strict=True)]
