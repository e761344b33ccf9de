"""Gauss-Newton descent on the mean logarithm of the simulated costs, which is policy iteration made monotone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb.law import Advice, Policy
from adpkit._design.hjb.regression import Fit, Growth, solve
from adpkit._design.hjb.rollout import Rollout, Simulator
from adpkit._design.hjb.starts import Starts

_CEILING = 10  # Times a run's last cost: past it, the run has failed.
_SHRINK, _SHRINKS = 0.75, 12
_CAUTION = 2e-4  # The weight of keeping the policy as it is all over the region, beside that of the runs.
_LEAST_STEP_GAIN = 5e-5
_THROWN, _CARE = 1.1, 10  # Factors on a run's cost, and then on its part in the curvature.
_FEW = 0.04  # If more runs than this share are thrown, the step was simply too long.
_CLEAR = 1.05  # A start is clear of the brink if the run from this far out settles too.
_EASE = 1.15  # How much faster than its square a start's cost may grow as it moves out.
_LEAST_TERM_GAIN = 3e-6
_BRINK = 0.05  # A gap.
_LOST, _LOST_REQUIRED = 0.3, 2.0  # What losing a run adds to the logarithm of its cost.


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
    def overreach(self) -> Array:
        """For each sample, how many times more it asks for than the limits let it have."""
        return np.clip((self.advice.wishes**2).sum(0) / (self.advice.gain + 1e-300), 1, 1e6)

    @cached_property
    def touchiness(self) -> Array:
        """For each run, one, or more where a full step would promise to save more than its whole cost."""
        return np.sqrt(np.maximum(self.gaps, 1))

    @cached_property
    def shares(self) -> Array:
        """Each run's part in the objective. A run on the brink of failing must not steer the rest."""
        optional = np.where(self.starts.required, 1, 1 + (self.gaps / _BRINK) ** 2)
        shares = self.starts.shares / self.touchiness / optional
        return shares / shares.sum()

    @cached_property
    def fit(self) -> Fit:
        """The Gauss-Newton problem. Samples that ask for more than they can get are trusted less."""
        advice, runs = self.advice, self.rollout.runs
        root, doubt = np.sqrt(self.spans * self.shares[runs]), np.sqrt(self.overreach * self.touchiness[runs])
        own = Fit(advice.slopes * (root * doubt), advice.wishes * (root / doubt), self.variables)
        states = self.starts.full
        variables = self.policy.variables_at(states)
        slopes = self.policy.advice(states, variables, np.zeros((len(states), self.rollout.pulls.shape[1]))).slopes
        weight = np.sqrt(_CAUTION * np.median(np.bincount(runs, self.spans)[np.unique(runs)]) / len(states))
        return own.joined(Fit(weight * slopes, np.zeros(slopes.shape[1:]), variables))

    def fit_with(self, care: Array) -> Fit:
        """With the same slope, and each run's curvature multiplied by its ``care``."""
        fit, root = self.fit, np.sqrt(np.r_[care[self.rollout.runs], np.ones(len(care))])
        return fit._replace(slopes=fit.slopes * root, wishes=fit.wishes / root)

    def change(self, costs: Array) -> float:
        """In the objective, if the runs had these costs."""
        counted = np.isfinite(self.rollout.costs)
        changes = np.log(costs[counted] / self.rollout.costs[counted])
        lost = np.isinf(changes) & self.starts.required[counted]
        worst = np.where(self.starts.required[counted], _LOST_REQUIRED, _LOST)
        # However little a touchy run steers the step, losing it counts in full.
        return float(np.where(lost, self.starts.shares[counted], self.shares[counted]) @ np.minimum(changes, worst))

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

    def widened(self, ease: float = _EASE) -> "Trial":
        """With the required starts that were drawn in moved back out, as far as they settle with ease.

        On the very brink of failing, a run's cost is too sharp to descend on.
        """
        reach, short = self.starts.reach.copy(), (self.starts.reach < 1) & self.starts.required
        if short.any():
            beyond = self.starts.at(np.full(len(reach), _CLEAR)).states[short]
            clear = np.flatnonzero(short)[np.isfinite(self.simulator.run(self.policy, beyond, self.ceiling).costs)]
            reach[clear], short[clear] = 1, False
        for share in 1, 1 / 2, 1 / 4, 1 / 16:
            if not short.any():
                break
            further = np.where(short, reach + share * (1 - reach), reach)
            costs = self.simulator.run(self.policy, self.starts.at(further).states[short], self.ceilings[short]).costs
            gained = np.flatnonzero(short)[costs < (ease * self.rollout.costs * (further / reach) ** 2)[short]]
            reach[gained], short[gained] = further[gained], False
        if (reach == self.starts.reach).all():
            return self
        return Trial.settled(self.simulator, self.policy, self.starts.at(reach), self.ceiling)


def descend(trial: Trial, steps: int) -> Trial:
    """A run that a step throws on to a far costlier route is near a cliff, so later steps disturb it less."""
    length, care, last = 1.0, np.ones(len(trial.starts.reach)), None
    secants: list[tuple[Array, Array]] = []
    for _ in range(steps):
        if not (trial.policy.polynomial.terms and len(trial.rollout.runs)):
            break
        matrix, right = trial.fit_with(care).normal(trial.policy.polynomial.terms)
        if last is not None:
            secants.append((last[0], last[1] - right))
        step = solve(_with_secants(matrix, secants), right)
        promise = float(step @ right)
        if promise < _LEAST_STEP_GAIN:
            break
        found, length, thrown = _search(trial, step, promise, min(1.0, 4 * length))
        care[thrown] *= _CARE
        if found is not None:
            before, trial = trial.starts, found.widened()
            last = (length * step, right) if trial.starts is before else None
        elif thrown.any():
            length, last = 1.0, None
        else:
            break
    return trial


def _with_secants(matrix: Array, secants: list[tuple[Array, Array]]) -> Array:
    """Near the limits the cost curves more than Gauss-Newton's matrix says, so BFGS adds what the steps showed."""
    for move, turn in secants:
        push = matrix @ move
        if move @ turn > move @ push:
            matrix = matrix + np.outer(turn, turn) / (move @ turn) - np.outer(push, push) / (move @ push)
    return matrix


def _search(trial: Trial, step: Array, promise: float, length: float) -> tuple[Trial | None, float, Array]:
    """Shorten the step until the cost falls by a fair part of what its slope promises.

    Also gives the length, and the runs that the shortest failed step threw, if it had to be cut far.
    """
    thrown = np.zeros(len(trial.starts.reach), bool)
    while length > 1e-2 and 4 * length * promise > _LEAST_STEP_GAIN:
        policy = trial.policy.moved(length * step)
        rollout = trial.simulator.run(policy, trial.starts.states, trial.ceilings)
        change, rose = trial.change(rollout.costs), rollout.costs > _THROWN * trial.rollout.costs
        if change < -0.1 * length * promise:
            lost = np.isinf(rollout.costs[rose]).any()
            found = trial.with_policy(policy) if lost else Trial(trial.simulator, policy, trial.starts, rollout)
            return found, length, thrown & (length < 0.2)
        thrown = rose & (rose.mean() < _FEW)
        length *= float(np.clip(length * promise / (change + 2 * length * promise), 0.25, 0.6))
    return None, length, thrown
