"""A problem's target, made into one that the plant can hold."""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError, LearningError, Reason
from adpkit._model import sampling
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._model.weights import check_input_weight
from adpkit._native.function import Function

# Unbalanced rates are measured beside the rates in the region, and distances beside its size.
_EXACT = 1e-6
_FITTED_IMBALANCE = 0.05
_FITTED_DISTANCE = 0.2


def resolve_target(
    plant: Plant, problem: Problem, *, fitted: bool = False, near: Array | None = None
) -> tuple[Problem, list[str]]:
    """The problem with a whole, feasible target, and notes for the report.

    A ``fitted`` model rarely matches a target exactly, so its set-point may move a little, and a refusal is
    a ``LearningError``. The search for states that the set-point leaves out starts from ``near``.
    """
    problem.check_sizes(plant.n, plant.m)
    asked, given = _requested(plant.states, problem, near)
    _check_finite(plant, problem, asked)
    balance = _Balance(plant, problem, asked)
    if problem.is_partial:
        asked = balance.complete(asked, np.where(given, 0.0, 1.0))
        problem = problem.replace(setpoint=asked)
    if not problem.is_fixed:
        check_input_weight(problem.R, problem.sample_targets(32) + sampling.covering(problem.region, 32))
    if problem.discount:
        return problem, []
    notes = []
    if fitted and problem.reference is None and balance.imbalance(asked[None]).max() > _EXACT:
        found = balance.nearest(asked, np.where(given, 1.0, 100.0))
        distance = (np.abs(found - asked) / problem.scale)[given].max(initial=0)
        if distance <= _FITTED_DISTANCE:
            problem = problem.replace(setpoint=found)
            moved = ", ".join(f"{name} = {value:.4g}" for name, value in zip(plant.states, found, strict=True))
            notes.append(f"The nearest target that the model can hold is {moved}, {distance:.2%} of the region away.")
    targets = problem.replace(targets=None).sample_targets(64) if problem.reference else problem.target[None]
    tolerance = _FITTED_IMBALANCE if fitted and problem.reference else _EXACT
    fault = _fault(plant, problem, balance, targets, tolerance)
    if fault and fitted:
        raise LearningError(Reason.INFEASIBLE_TARGET, fault, {"plant": plant})
    if fault:
        raise InputError(fault)
    return problem, notes


def nearest_holdable(plant: Plant, problem: Problem, targets: Array) -> Array:
    """For each row of ``targets``, the nearest state at which some input keeps the plant still."""
    balance = _Balance(plant, problem, problem.target)
    return np.array([balance.nearest(target, np.ones(plant.n)) for target in targets])


def _requested(names: Sequence[str], problem: Problem, near: Array | None) -> tuple[Array, Array]:
    """The target, and which of its states the user gave."""
    if not problem.is_partial:
        return problem.target, np.ones(problem.n, bool)
    target, given = np.zeros(problem.n) if near is None else np.array(near, float), np.zeros(problem.n, bool)
    for key, value in problem.setpoint.items():
        if key not in (*names, *range(problem.n)):
            raise InputError(f"setpoint names {key!r}, but the states are {list(names)}.")
        i = names.index(key) if key in names else int(key)
        if given[i]:
            raise InputError(f"setpoint gives {names[i]} twice, by name and by index; keep one.")
        target[i], given[i] = value, True
    return target, given


def _check_finite(plant: Plant, problem: Problem, target: Array) -> None:
    if problem.is_partial:
        return
    states = np.vstack([target, target + sampling.inside(problem.region, 32)])
    for name, function in ("f", plant.f), ("g", plant.g):
        bad = ~np.isfinite(function.graph(states.T).full().T.reshape(len(states), -1)).all(1)
        if bad.any():
            raise InputError(
                f"{name} is NaN or infinite at x = {states[bad][0]}; mend it, shrink the region, or move the "
                f"target from {target} with setpoint=."
            )


class _Balance:
    """What is left of the error's rate on the target, once the steady input has done what it can."""

    def __init__(self, plant: Plant, problem: Problem, centre: Array) -> None:
        dynamics, self.scale = ErrorDynamics.of(plant, problem), problem.scale
        zero = ca.SX(plant.n, 1)
        self.steady = Function.of(dynamics.steady_input, plant.n)
        self.left = Function.of(lambda xd: dynamics.error_rate(zero, xd, self.steady(xd)) / self.scale, plant.n)
        states = centre + sampling.inside(problem.region, 32)
        rates = np.abs(plant.f.graph(states.T).full().T) / self.scale
        push = np.abs(plant.g.once(centre)) @ problem.input_scale(plant.m) / self.scale
        rates = np.nan_to_num(rates, posinf=0).mean(0)
        # A row's own rates set its scale; a row with no drift borrows from the input, or from the others.
        self.rates = np.maximum(rates, 1e-3 * max(rates.max(), np.nan_to_num(push).max())) + 1e-300

    def imbalance(self, targets: Array) -> Array:
        return np.nan_to_num(np.abs(self.left.graph(targets.T).full().T) / self.rates, nan=np.inf)

    def complete(self, start: Array, freedom: Array) -> Array:
        """``nearest``, tried from further out too: ``f`` may be flat or undefined where the search starts."""
        found = []
        for regions in 0, 1, -1, 3, -3, 10, -10, 100, -100:
            found.append(self.nearest(start + regions * freedom * self.scale, freedom))
            if self.imbalance(found[-1][None]).max() <= _EXACT:
                return found[-1]
        sizes = self.imbalance(np.array(found)).max(1)
        return found[np.argmax(sizes <= 1.01 * sizes.min())]

    def nearest(self, start: Array, freedom: Array) -> Array:
        """Damped Gauss-Newton steps of least length, each state moving in proportion to its ``freedom``."""
        slope, reach, x = self.left.jacobian(), freedom * self.scale, start
        for _ in range(50):
            size, rows = np.linalg.norm(self.imbalance(x[None])), slope.once(x) / self.rates[:, None]
            if size < 1e-4 * _EXACT or not np.isfinite(rows).all():
                break
            left, gains, right = np.linalg.svd(rows * reach)
            inverse = np.where(gains > _EXACT, 1 / np.maximum(gains, _EXACT), 0)
            step = -reach * (right.T @ (inverse * (left.T @ (self.left.once(x) / self.rates))))
            trials = x + 0.5 ** np.arange(12)[:, None] * step
            better = np.linalg.norm(self.imbalance(trials), axis=1) < size
            if not better.any():
                break
            x = trials[np.argmax(better)]
        return x


def _fault(plant: Plant, problem: Problem, balance: _Balance, targets: Array, tolerance: float) -> str | None:
    goal = "follow the reference" if problem.reference else "hold the set-point"
    if problem.reference is None and problem.setpoint is None:
        goal += ", which is the origin unless setpoint= gives another"
    imbalance = balance.imbalance(targets)
    if imbalance.max() > tolerance:
        k, i = np.unravel_index(np.argmax(imbalance), imbalance.shape)
        miss = balance.left.once(targets[k])[i] * problem.scale[i]
        return (
            f"The plant cannot {goal}: at xd = {targets[k]}, no input balances the equation of "
            f"{plant.states[i]} (it is off by {miss:.3g}). Choose a target that fits that equation, leave "
            "states out of a set-point to have them solved for, or give discount= to come as near as pays."
        )
    steady, limits = balance.steady.graph(targets.T).full().T, problem.limits(plant.m)
    excess = np.maximum(limits[:, 0] - steady, steady - limits[:, 1]) / problem.input_scale(plant.m)
    if excess.max() > tolerance:
        k, j = np.unravel_index(np.argmax(excess), excess.shape)
        return (
            f"The plant cannot {goal}: at xd = {targets[k]} it needs {plant.inputs[j]} = {steady[k, j]:.4g}, "
            f"beyond the limits {limits[j].tolist()}. Choose an easier target, or give discount=."
        )
    return None
