"""The linear-quadratic regulator."""

from adpkit._design.lqr.controller import linear_equations, lqr_controller
from adpkit._design.lqr.period import default_period, period_for, round_period
from adpkit._design.lqr.riccati import lqr, sampled

__all__ = ["default_period", "linear_equations", "lqr", "lqr_controller", "period_for", "round_period", "sampled"]
