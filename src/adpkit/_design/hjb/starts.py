"""The starts of the runs that the policy is tuned on."""

from dataclasses import dataclass, replace

import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.task import Task, evaluate
from adpkit._model import sampling

_SPARE = 1.01  # Required starts are tried a little further out, for the hold and the starts in between.
_OPTIONAL = 0.15  # The weight of a start from which the problem does not ask the loop to settle.


@dataclass(frozen=True)
class Starts:
    """Rows of ``full`` are states. A run starts ``reach`` of the way to one from the state ``origin``."""

    full: Array
    origin: Array
    required: Array
    reach: Array

    @classmethod
    def draw(cls, task: Task, count: int, seed: int) -> "Starts":
        """Most cover the region at several sizes, or surround the problem's ``starts``; a few lie outside."""
        problem, rng = task.problem, np.random.default_rng(seed)
        errors, required = _SPARE * sampling.covering(problem.region, count, seed), np.ones(count, bool)
        # Without LQR, nothing else makes the policy good near the target.
        errors[-count // 4 :] *= rng.uniform(0.2, 1, (count // 4, 1)) ** (3 if task.regulator.refusal else 1)
        outside = np.arange(count // 16) + count // 2
        errors[outside], required[outside] = 1.4 * errors[outside], False
        if problem.starts is not None:
            given = rng.permutation(problem.starts)
            given = np.vstack([given, _SPARE * given])[: count // 2]
            near = np.resize(given, (count // 2, task.n)) * rng.uniform(0.5, 1, (count // 2, 1))
            near += 0.03 * problem.scale * rng.standard_normal(near.shape)
            errors = np.vstack([given, near[len(given) :], rng.permutation(errors)[: count // 2] * 0.7])
            required = np.arange(count) < len(given)
        # A one-sided region has a corner on the target, where a run has no cost to improve on.
        errors[~errors.any(1)] = problem.region.mean(1)
        full = task.states_at(errors, _targets(task, count, seed))
        origin, order = task.states_at(np.zeros((1, task.n)), problem.target[None]), rng.permutation(count)
        return cls(full[order], origin, required[order], np.ones(count))

    @property
    def states(self) -> Array:
        return self.origin + self.reach[:, None] * (self.full - self.origin)

    @property
    def shares(self) -> Array:
        """Each run's part in the objective. Where few starts are required, they have a third of it."""
        emphasis = max(1, _OPTIONAL * (~self.required).sum() / 2 / max(self.required.sum(), 1))
        weights = np.where(self.required, emphasis, _OPTIONAL)
        return weights / weights.sum()

    @property
    def shortfall(self) -> float:
        """Zero once every required run starts where it should."""
        return float((1 - self.reach[self.required]).sum())

    def at(self, reach: Array) -> "Starts":
        return replace(self, reach=reach)

    def joined(self, other: "Starts", rows: Array) -> "Starts":
        parts = ("full", "required", "reach")
        return replace(self, **{key: np.concatenate([getattr(self, key), getattr(other, key)[rows]]) for key in parts})


def _targets(task: Task, count: int, seed: int) -> Array:
    """Those whose steady input is beyond the limits cannot be held, and give way to the problem's own."""
    problem = task.problem
    targets = problem.sample_targets(count, seed)
    if problem.is_fixed or problem.discount:
        return targets
    steady = evaluate(task.steady, task.xd, targets)
    is_held = (np.abs(steady - steady.clip(*task.limits.T)) <= task.limit_tolerance).all(1, keepdims=True)
    return np.where(is_held, targets, problem.target)
