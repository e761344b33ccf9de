"""The model's motion over a span of time, as a small expression.

The linear part is integrated exactly and the rest to second order (exponential Runge-Kutta), so a stiff
plant needs no short steps, and a long queue of inputs costs one matrix-vector product for each.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.loop.local import Local
from adpkit._model import sampling
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem

_BEND_PER_STEP = 0.3  # How far the slope may differ from the target's, times a step's length.
_MOST_STEPS = 8


class Held(NamedTuple):
    """An input that acts for so many periods."""

    u: ca.SX
    periods: float


def constant(matrix: Array) -> ca.SX:
    return ca.sparsify(ca.SX(ca.DM(matrix)))


class Flow:
    def __init__(self, model: Plant, problem: Problem, local: Local) -> None:
        self.model, self.local = model, local
        self._exponentials = cache(local.exponentials)
        self._bend = _bend(model, problem, local)

    def change(self, x: ca.SX, inputs: Sequence[Held], load: ca.SX) -> ca.SX:
        """How far ``x`` moves under ``inputs``, oldest first, with ``load`` added to its rate."""
        change = ca.SX(self.model.n, 1)
        if not inputs:
            return change
        ends = np.cumsum([held.periods for held in inputs])
        steps = int(np.clip(np.ceil(ends[-1] * self._bend / _BEND_PER_STEP), 1, _MOST_STEPS))
        for k in range(steps):
            shares = np.diff(np.r_[0, ends].clip(*ends[-1] / steps * np.array([k, k + 1]))).round(9)
            within = [Held(held.u, share) for held, share in zip(inputs, shares, strict=True) if share]
            change += self._step(x + change, within, load)
        return change

    def _step(self, x: ca.SX, inputs: Sequence[Held], load: ca.SX) -> ca.SX:
        local, span = self.local, sum(held.periods for held in inputs)
        _, steady, ramp = (local.in_units(part) * local.dt for part in self._exponentials(span))
        mean = sum(held.u * (held.periods / span) for held in inputs)
        rate = self.model.rate(x, mean)
        change = constant(steady) @ (rate + load) + self._ripple(inputs, mean)
        if not self._bend:
            return change
        unforeseen = self.model.rate(x + change, mean) - rate - constant(local.in_units(local.A) / local.dt) @ change
        return change + constant(ramp) @ unforeseen

    def _ripple(self, inputs: Sequence[Held], mean: ca.SX) -> ca.SX:
        """The effect of the inputs' departures from their mean."""
        local, effect = self.local, ca.SX(self.model.n, 1)
        since = np.diag(local.scale)
        for held in reversed(inputs if len(inputs) > 1 else []):
            step, push, _ = self._exponentials(held.periods)
            effect += constant(since @ push @ local.B / local.effort) @ (held.u - mean)
            since = since @ step
        return effect


def _bend(model: Plant, problem: Problem, local: Local) -> float:
    """How far the model's slopes stray from the target's within the region, per period; zero if it is linear."""
    x, u = ca.SX.sym("x", model.n), ca.SX.sym("u", model.m)
    if ca.is_linear(model.rate(x, u), ca.vertcat(x, u)):
        return 0.0
    states = problem.sample_targets(16) + sampling.covering(problem.region, 16)
    slope = model.f.jacobian()
    slopes = np.nan_to_num([slope.once(state) for state in states], posinf=0, neginf=0)
    strays = slopes * local.scale / local.scale[:, None] * local.dt - local.A
    return float(np.median(np.linalg.norm(strays, 2, axis=(1, 2)))) + 1e-12
