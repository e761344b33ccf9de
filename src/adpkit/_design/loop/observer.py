"""The estimate of the state and of a constant load, as expressions."""

from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.loop.flow import constant
from adpkit._design.loop.local import Local
from adpkit._design.loop.tuning import Gains

_FAR = 0.5  # Regions from the target.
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
    """It takes its first measurement for the state, at rest, and estimates the load once ``settling`` has passed.

    Its gains go from ``near`` on the target, where noise matters most, to ``far``, where the model errs most.
    """

    def __init__(self, near: Gains, far: Gains, local: Local, settling: int) -> None:
        self.n, self.measured = near.filter.shape
        self.near, self.far, self.local, self.settling = near, far, local, settling
        self.sizes = (self.measured, self.n, self.measured * bool(near.integral_rate), 1)

    def correct(self, predicted: Estimate, y: ca.SX, error: ca.SX, integrating: ca.SX) -> Estimate:
        local, p, (near, far) = self.local, self.measured, (self.near, self.far)
        remoteness = ca.fmin(ca.sumsqr(error / (_FAR * local.scale)), 1)

        def gain(at_target: Array, away: Array, units: Array) -> ca.SX:
            units = units[:, None] / local.scale[:p]
            return constant(at_target * units) + remoteness * constant((away - at_target) * units)

        innovation = y - predicted.anchor - predicted.offset[:p]
        is_running = ca.logic_and(predicted.age > 0, ca.norm_inf(innovation / local.scale[:p]) < _LOST)
        correction = gain(near.filter, far.filter, local.scale) @ innovation
        if p == self.n:  # Until the filter has its full memory, the mean of the samples so far is better.
            newest = ca.fmax(1 / (predicted.age + 1) - 1 / (self.settling / 4 + 1), 0)
            correction += newest * (innovation - correction)
        offset, load = ca.vertcat(-innovation, predicted.offset[p:, 0]) + correction, predicted.load
        mature = self.settling + np.ceil(local.delay)
        if near.integral_rate:
            gated = innovation * integrating * (predicted.age > mature)
            offset += gain(near.state, far.state, local.scale) @ gated
            load = load + gain(near.load, far.load, local.scale[-p:] / local.dt) @ gated
        offset, age = (ca.if_else(is_running, part, 0) for part in (offset, ca.fmin(predicted.age, mature + 0.5)))
        return Estimate(y, offset, ca.if_else(is_running, load, predicted.load), age + 1)


def _padded(column: ca.SX, rows: int) -> ca.SX:
    return ca.vertcat(column, ca.SX(rows - column.numel(), 1))
