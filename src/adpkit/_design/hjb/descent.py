"""Gauss-Newton descent on the mean logarithm of the simulated costs, which is policy iteration made monotone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.law import Advice, Policy
from adpkit._design.hjb.regression import Fit, Growth, solve
from adpkit._design.hjb.rollout import Rollout, Simulator
from adpkit._design.hjb.starts import Starts

_CEILING = 30  # Times a run's last cost: past it, the run has failed.
_SHRINK, _SHRINKS = 0.75, 12
_CAUTION = 2e-4  # The weight of keeping the policy as it is all over the region, beside that of the runs.
_LEAST_STEP_GAIN = 5e-5
_LEAST_TERM_GAIN = 3e-6
_BRINK = 0.05  # A gap.
_LOST = 0.3  # What losing an optional run adds to the logarithm of its cost.


@dataclass(frozen=True)
class Trial:
    """A policy with its runs."""

    simulator: Simulator
    policy: Policy
    starts: Starts
    rollout: Rollout

    @classmethod
    def settled(cls, simulator: Simulator, policy: Policy, starts: Starts, ceilings: Array | float = np.inf) -> "Trial":
        """With each start drawn towards the target until its run settles."""
        rollout = simulator.run(policy, starts.states, ceilings)
        failed, reach = np.isinf(rollout.costs), starts.reach.copy()
        if not failed.any():
            return cls(simulator, policy, starts, rollout)
        for attempt in range(_SHRINKS):
            reach[failed] *= _SHRINK ** (1 + attempt // 4)
            limits = np.broadcast_to(ceilings, len(reach))[failed]
            failed[failed] = np.isinf(simulator.run(policy, starts.at(reach).states[failed], limits).costs)
            if not failed.any():
                break
        reach[~starts.required & (reach < starts.reach)] *= _SHRINK  # Clear of the brink, where nothing asks for it.
        return cls(simulator, policy, starts.at(reach), simulator.run(policy, starts.at(reach).states, ceilings))

    @property
    def ceilings(self) -> Array:
        return _CEILING * self.rollout.costs

    @property
    def ceiling(self) -> float:
        """For runs from other starts."""
        costs = self.ceilings[np.isfinite(self.ceilings)]
        return float(costs.max()) if len(costs) else np.inf

    @cached_property
    def variables(self) -> Array:
        return self.policy.variables_at(self.rollout.states)

    @cached_property
    def advice(self) -> Advice:
        return self.policy.advice(self.rollout.states, self.variables, self.rollout.pulls)

    @cached_property
    def spans(self) -> Array:
        """Each sample's discounted time, over the cost of its run."""
        rollout = self.rollout
        return rollout.spans * self.simulator.task.weight_at(rollout.states) / rollout.costs[rollout.runs]

    @cached_property
    def gaps(self) -> Array:
        """For each run, the share of its cost that exact policy improvement would save: about its gap."""
        return np.bincount(self.rollout.runs, self.spans * self.advice.gain, len(self.starts.reach))

    @cached_property
    def shares(self) -> Array:
        """Each run's part in the objective. An optional run on the brink of failing must not steer the rest."""
        shares = self.starts.shares / np.where(self.starts.required, 1, 1 + (self.gaps / _BRINK) ** 2)
        return shares / shares.sum()

    @cached_property
    def fit(self) -> Fit:
        """The Gauss-Newton problem. Samples that ask for more than they can get are trusted less."""
        advice, runs = self.advice, self.rollout.runs
        root = np.sqrt(self.spans * self.shares[runs])
        asked = (advice.wishes**2).sum(0)
        doubt = np.sqrt(np.clip(asked / (advice.gain + 1e-300), 1, 100) * np.maximum(self.gaps, 1)[runs])
        own = Fit(advice.slopes * (root * doubt), advice.wishes * (root / doubt), self.variables)
        states = self.starts.full
        variables = self.policy.variables_at(states)
        slopes = self.policy.advice(states, variables, np.zeros((len(states), self.rollout.pulls.shape[1]))).slopes
        weight = np.sqrt(_CAUTION * np.median(np.bincount(runs, self.spans)[np.unique(runs)]) / len(states))
        return own.joined(Fit(weight * slopes, np.zeros(slopes.shape[1:]), variables))

    def change(self, costs: Array) -> float:
        """In the objective, if the runs had these costs."""
        counted = np.isfinite(self.rollout.costs)
        changes = np.log(costs[counted] / self.rollout.costs[counted])
        changes = np.where(self.starts.required[counted], changes, np.minimum(changes, _LOST))
        return float(self.shares[counted] @ changes)

    def with_policy(self, policy: Policy) -> "Trial":
        return Trial.settled(self.simulator, policy, self.starts, self.ceilings)

    def grown(self, growth: Growth, most: int) -> "Trial":
        """With more terms, whose weights are zero."""
        polynomial = growth.grow(self.fit, self.policy.polynomial, most, _LEAST_TERM_GAIN)
        trial = Trial(
            self.simulator, Policy(self.policy.law, polynomial, self.policy.bounds), self.starts, self.rollout
        )
        vars(trial)["fit"] = self.fit
        return trial

    def widened(self) -> "Trial":
        """With the required starts that were drawn in moved back out, as far as they now settle."""
        reach, short = self.starts.reach.copy(), (self.starts.reach < 1) & self.starts.required
        for share in 1, 1 / 2, 1 / 4, 1 / 8, 1 / 16:
            if not short.any():
                break
            further = np.where(short, reach + share * (1 - reach), reach)
            costs = self.simulator.run(self.policy, self.starts.at(further).states[short], self.ceilings[short]).costs
            gained = np.flatnonzero(short)[np.isfinite(costs)]
            reach[gained], short[gained] = further[gained], False
        if (reach == self.starts.reach).all():
            return self
        return Trial.settled(self.simulator, self.policy, self.starts.at(reach), self.ceilings)


def descend(trial: Trial, steps: int) -> Trial:
    """Near the limits the cost curves more than Gauss-Newton's matrix says, so BFGS adds what the steps showed."""
    length, last = 1.0, None
    secants: list[tuple[Array, Array]] = []
    for _ in range(steps * bool(trial.policy.polynomial.terms)):
        matrix, right = trial.fit.normal(trial.policy.polynomial.terms)
        if last is not None:
            secants.append((last[0], last[1] - right))
        for move, turn in secants:
            push = matrix @ move
            if move @ turn > move @ push:
                matrix = matrix + np.outer(turn, turn) / (move @ turn) - np.outer(push, push) / (move @ push)
        step = solve(matrix, right)
        promise = float(step @ right)
        if promise < _LEAST_STEP_GAIN:
            break
        found = _search(trial, step, promise, min(1.0, 4 * length))
        if found is None:
            break
        before, trial, length = trial.starts, found[0].widened(), found[1]
        last = (length * step, right) if trial.starts is before else None
    return trial


def _search(trial: Trial, step: Array, promise: float, length: float) -> tuple[Trial, float] | None:
    """Shorten the step until the cost falls by a fair part of what its slope promises."""
    while length > 1e-3 and 4 * length * promise > _LEAST_STEP_GAIN:
        policy = trial.policy.moved(length * step)
        rollout = trial.simulator.run(policy, trial.starts.states, trial.ceilings)
        change = trial.change(rollout.costs)
        if change < -0.1 * length * promise:
            lost = (np.isinf(rollout.costs) & np.isfinite(trial.rollout.costs)).any()
            return trial.with_policy(policy) if lost else Trial(trial.simulator, policy, trial.starts, rollout), length
        length *= float(np.clip(length * promise / (change + 2 * length * promise), 0.25, 0.6))
    return None
