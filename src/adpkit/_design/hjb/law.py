"""The form of the policy: LQR and a correction that fades outside the region, within the limits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.polynomial import Sparse
from adpkit._design.hjb.task import Task
from adpkit._design.hjb.variables import MARGIN, Coordinates
from adpkit._model import greedy
from adpkit._model.bases import Terms, Variables, as_basis
from adpkit._native.kernel import Kernel

_SATURATED = 0.1  # A saturated input has no slope; this share of its free one keeps steps from being wild there.
_MOST_STRAIN = 100


class Advice(NamedTuple):
    """What each sample asks of the polynomial's outputs: a change ``d`` with ``slopes d = wishes``.

    Shapes are (outputs, m, samples) and (m, samples), in the root of the cost rate. ``gain`` is the rate at which
    the best input within the limits would save cost.
    """

    slopes: Array
    wishes: Array
    gain: Array
    u: Array


class Law:
    """The input as an expression of the polynomial's outputs, which are the correction itself.

    With a ``value_basis`` they are instead its weights, and the policy is greedy for that value.
    """

    def __init__(self, task: Task, points: Array, value_basis: Any = None) -> None:
        self.task, self.variables = task, Coordinates(task, points, errors_only=value_basis is not None)
        self.basis = None if value_basis is None else _expanded(task, value_basis)
        self.outputs = ca.SX.sym("a", task.m if self.basis is None else len(self.basis.names))
        self.bounds = ca.SX.sym("bounds", self.variables.count)
        self.linear_input = task.steady - ca.DM(task.regulator.K) @ task.e
        self.wanted = self.linear_input + self.variables.fade(self.bounds) * self.correction(self.outputs)
        self.u = task.within_limits(self.wanted)

    def correction(self, outputs: ca.SX) -> ca.SX:
        task = self.task
        if self.basis is None:
            return outputs * ca.DM(task.problem.input_scale(task.m))
        slope = task.plant.g(task.e + task.xd).T @ ca.gradient(ca.dot(self.basis.values, outputs), task.e)
        best = task.dynamics.free_input(task.xd) - greedy.solve_definite(task.input_weight, slope) / 2
        return best - self.linear_input

    def blank(self) -> "Policy":
        polynomial = Sparse(self.outputs.numel(), self.variables.count)
        constants = [(i, ()) for i in range(polynomial.outputs)] * (self.basis is not None)
        return Policy(self, polynomial.extended(constants), np.full(self.variables.count, MARGIN))

    @cached_property
    def variables_kernel(self) -> Kernel:
        return Kernel([self.task.state], [self.variables.clipped(self.bounds)], [self.bounds])

    @cached_property
    def slopes(self) -> ca.SX:
        """Stands for the outputs' slopes in the variables, laid out as ``Sparse.table`` does."""
        return ca.SX.sym("slopes", self.outputs.numel() * self.variables.count)

    def jacobian(self, expression: ca.SX) -> ca.SX:
        """Of ``expression`` in the run's state, through the outputs too."""
        state, slopes = self.task.state, ca.reshape(self.slopes, self.outputs.numel(), -1)
        direct = ca.vertcat(ca.jacobian(expression[:-1], state), ca.jacobian(expression[-1], state))
        if self.basis is not None:
            return direct
        outputs = ca.jacobian(slopes @ self.variables.clipped(self.bounds), state)
        return direct + ca.jacobian(expression, self.outputs) @ outputs

    @cached_property
    def advice_kernel(self) -> Kernel:
        """From ``[state, outputs, pull]``, where ``pull`` is the run's adjoint, or with a held input ``dJ/du``."""
        task, m = self.task, self.task.m
        u, free = ca.SX.sym("u", m), ca.SX.sym("free", m)
        pull = ca.SX.sym("pull", m if task.period else task.state.numel())
        slope = pull / task.period if task.period else ca.gradient(ca.dot(pull, task.rates(u)), u)
        slope, weight, bounded = slope / task.weight, task.input_weight, task.within_limits(free)
        passed, root = ca.jacobian(bounded, free), ca.chol((weight + weight.T) / 2)
        # Leaving a limit costs dearly where the cost presses hard on it and the policy only just reaches it.
        blocked = ca.SX.eye(m) - passed
        pressure = ca.norm_2(root @ greedy.solve_definite(weight, blocked.T @ slope)) / 2
        strain = pressure / (ca.norm_2(root @ (free - u)) + pressure / _MOST_STRAIN + 1e-100)
        loose = passed + _SATURATED * ca.fmax(strain, 1) * blocked
        change = greedy.minimise(slope, u, weight, task.limits) - u
        gain = -ca.dot(slope, change) - ca.bilin(weight, change, change)
        wishes = -root @ greedy.solve_definite(weight, passed.T @ slope) / 2
        slopes = root @ loose @ ca.jacobian(self.wanted, self.outputs)
        parts = ca.substitute([slopes.T, wishes, gain, u], [u, free], [ca.densify(self.u), ca.densify(self.wanted)])
        return Kernel([task.state, self.outputs, pull], parts, [self.bounds])


@dataclass(frozen=True)
class Policy:
    """A law with its numbers: the polynomial, and the bounds at which its variables are clipped."""

    law: Law
    polynomial: Sparse
    bounds: Array

    def moved(self, step: Array) -> "Policy":
        return replace(self, polynomial=self.polynomial.moved(step))

    def correction(self) -> ca.SX:
        """What it adds to LQR's input."""
        variables, bounds = self.law.variables, ca.DM(self.bounds)
        return variables.fade(bounds) * self.law.correction(self.polynomial.expression(variables.clipped(bounds)))

    def covering(self, states: Array) -> "Policy":
        """With bounds that are clear of these states."""
        reach = np.abs(self.law.variables_kernel(states, np.full_like(self.bounds, np.inf))).max(0, initial=0)
        return replace(self, bounds=np.where(reach > self.bounds, MARGIN * reach, self.bounds))

    def variables_at(self, states: Array) -> Array:
        """A row for each variable, and a column for each state."""
        return np.ascontiguousarray(self.law.variables_kernel(states, self.bounds).T)

    def advice(self, states: Array, variables: Array, pulls: Array) -> Advice:
        polynomial, m = self.polynomial, self.law.task.m
        table = self.law.advice_kernel(np.hstack([states, polynomial.at(variables).T, pulls]), self.bounds).T
        slopes, wishes, gain, u = np.split(np.nan_to_num(table), np.cumsum([polynomial.outputs * m, m, 1]))
        return Advice(slopes.reshape(polynomial.outputs, m, -1), wishes, np.maximum(gain[0], 0), u)


def _expanded(task: Task, value_basis: Any) -> Terms:
    xd = ca.SX.sym("xd", task.n)
    terms = as_basis(value_basis).expand(Variables.of_error(task.e, xd, task.plant.states))
    return Terms(ca.substitute(terms.values, xd, task.xd), terms.names)
