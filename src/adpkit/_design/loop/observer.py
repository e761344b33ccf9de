"""The estimate of the state and of a constant load, as expressions."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._design.loop.flow import constant
from adpkit._design.loop.local import Local
from adpkit._design.loop.tuning import Gains

_LOST = 10.0  # Regions between a measurement and its prediction, at which the observer starts afresh.


class Estimate(NamedTuple):
    """The state is ``anchor + offset``, where the anchor is the last measurement, with zero for the speeds.

    Kept apart, a period's small change is not rounded away beside a large state in single precision.
    ``age`` counts the periods since the start, for as long as that matters.
    """

    anchor: ca.SX
    offset: ca.SX
    load: ca.SX
    age: ca.SX

    @property
    def state(self) -> ca.SX:
        return _padded(self.anchor, self.offset.numel()) + self.offset

    @property
    def whole_load(self) -> ca.SX:
        """The load on every row; those of unmeasured speeds' positions have none."""
        return ca.vertcat(ca.SX(self.offset.numel() - self.load.numel(), 1), self.load)


class Observer:
    """It takes its first measurement for the state, at rest, and estimates the load once ``settling`` has passed."""

    def __init__(self, gains: Gains, local: Local, settling: int) -> None:
        self.n, self.measured = gains.filter.shape
        self.gains, self.local, self.settling = gains, local, settling
        self.sizes = (self.measured, self.n, self.measured * bool(gains.integral_rate), 1)

    def correct(self, predicted: Estimate, y: ca.SX, integrating: ca.SX) -> Estimate:
        gains, local, p = self.gains, self.local, self.measured
        innovation = y - predicted.anchor - predicted.offset[:p]
        is_running = ca.logic_and(predicted.age > 0, ca.norm_inf(innovation / local.scale[:p]) < _LOST)
        correction = constant(local.in_units(gains.filter)) @ innovation
        if p == self.n:  # Until the filter has its full memory, the mean of the samples so far is better.
            newest = ca.fmax(1 / (predicted.age + 1) - 1 / (self.settling / 4 + 1), 0)
            correction += newest * (innovation - correction)
        offset, load = ca.vertcat(-innovation, predicted.offset[p:, 0]) + correction, predicted.load
        if gains.integral_rate:
            mature = self.settling + np.ceil(local.delay)
            gated = innovation * integrating * (predicted.age > mature)
            offset += constant(local.in_units(gains.state)) @ gated
            load = load + constant(gains.load * local.scale[-p:, None] / local.scale[:p] / local.dt) @ gated
        age = ca.fmin(predicted.age, self.settling + np.ceil(local.delay) + 0.5)
        offset, age = (ca.if_else(is_running, part, 0) for part in (offset, age))
        return Estimate(y, offset, ca.if_else(is_running, load, predicted.load), age + 1)


def _padded(column: ca.SX, rows: int) -> ca.SX:
    return ca.vertcat(column, ca.SX(rows - column.numel(), 1))
