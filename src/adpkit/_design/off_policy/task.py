"""A problem as off-policy learning sees it: costs and limits, with no plant."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._logs.log import Log
from adpkit._model import greedy, sampling
from adpkit._model.bases import Variables
from adpkit._model.problem import Problem
from adpkit._native.function import Function

_PROBES = 256
_LONGEST_STEP = 8  # Of the log's usual step. A longer one is a gap, which no window spans.


@dataclass(frozen=True)
class Task:
    """``steady(xd, xd_dot)`` is the input that costs nothing; None stands for zero.

    ``logs`` is all the data, and ``sample`` a part of bounded size on which the choices are made.
    ``targets`` are rows of ``xd`` to learn for, in place of the problem's.
    """

    problem: Problem
    logs: Sequence[Log]
    sample: Sequence[Log]
    steady: Function | None = None
    delay: float = 0.0
    seed: int = 0
    targets: Array | None = None

    @property
    def n(self) -> int:
        return self.problem.n

    @property
    def m(self) -> int:
        return len(self.logs[0].inputs)

    @cached_property
    def R(self) -> Array:
        """At the target."""
        return ca.evalf(self.problem.input_weight(self.problem.target, self.m)).full()

    def gains(self, actor: Array) -> Array:
        """The policy's weights, shape (m, terms), for the slope's, shape (terms, m), where ``R`` is constant."""
        return -np.linalg.solve(self.R, actor.T) / 2

    def free_input(self, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return ca.SX(self.m, 1) if self.steady is None else self.steady(xd, xd_dot)

    def best_input(self, slope: ca.SX, x: ca.SX, free: ca.SX) -> ca.SX:
        """Within the limits, where the value rises by ``slope`` for each unit of input."""
        return greedy.minimise(slope, free, self.problem.input_weight(x, self.m), self.problem.limits(self.m))

    @cached_property
    def costs(self) -> Function:
        """``(e, xd) -> [q, free input, R row by row]``."""

        def build(e: ca.SX, xd: ca.SX) -> ca.SX:
            target = ca.SX(self.problem.target) if self.problem.is_fixed else xd  # A constant leaves less to compile.
            free = self.free_input(target, self.problem.target_rate(target))
            return ca.vertcat(self.problem.q(e), free, ca.vec(self.problem.input_weight(e + xd, self.m)))

        return Function.of(build, self.n, self.n)

    @cached_property
    def improve(self) -> Function:
        """``(slope, x, free input) -> mu``: the greedy input, less the free one."""
        return Function.of(lambda slope, x, free: self.best_input(slope, x, free) - free, self.m, self.n, self.m)

    def variables(self, lowest: int) -> Variables:
        """``lowest`` is a polynomial's least degree; a discount lets every degree in."""
        e, xd = ca.SX.sym("e", self.n), ca.SX.sym("xd", self.n)
        return Variables.of_error(e, xd, self.logs[0].states, 0 if self.problem.discount else lowest)

    @cached_property
    def probes(self) -> tuple[Array, Array]:
        """Errors that fill the region, and a target for each."""
        count = max(_PROBES, 2 * self.n**2)
        targets = self.problem.sample_targets(count, self.seed) if self.targets is None else self.targets
        return sampling.inside(self.problem.region, count, self.seed), np.resize(targets, (count, self.n))

    def targets_along(self, log: Log, first: Array) -> Array:
        """``xd`` at each of the log's times. The logged plant ignores it, so any ``first`` gives true equations."""
        if self.problem.reference is None:
            return np.broadcast_to(first, log.x.shape)
        steps = np.clip(np.diff(log.t), 0, _LONGEST_STEP * log.dt)
        return np.vstack([first, self.problem.reference.stepped(first, steps)])
