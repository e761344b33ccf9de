"""Whether a log can speak for a region that it did not visit.

The other models differ only by terms in the library. Far beyond the log, a term outside it could do anything,
which matters most where the controller alone holds the plant up.
"""

from collections.abc import Sequence

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.report import Check
from adpkit._errors import Reason
from adpkit._identify.prediction import Prediction
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem

# Times the log's own extent, in the state that it covers best. A fit that already bends there carries less far.
_FURTHEST_IF_LINEAR, _FURTHEST = 4.0, 3.0
_LARGEST_UNSEEN = 0.5  # A cubic term that hides in the fit's error may grow to this share of a rate.
_DAMPED, _DECAYS = 0.5, 3.0  # A damping ratio; and time constants within the log.


def check_reach(problem: Problem, starts: Array, models: Sequence[Plant], visited: Array, fit: Prediction) -> Check:
    """``starts`` are rows of the state, and the first of ``models`` is the best fit."""
    centre, extent = (visited.max(0) + visited.min(0)) / 2, np.ptp(visited, axis=0) / 2
    reach = np.abs(starts - centre).max(0) / extent
    reach = reach[np.ptp(starts, axis=0) > 0] if np.ptp(starts, axis=0).any() else reach
    precision = fit.error.max() / np.sqrt(len(fit.t))
    furthest = _FURTHEST_IF_LINEAR if _is_linear(models[0]) else _FURTHEST
    excess = max(reach.min() / furthest, reach.max() * np.cbrt(precision / _LARGEST_UNSEEN))
    detail = f"The starts lie up to {reach.max():.2g} times as far out as the log went"
    if excess <= 1 or reach.max() <= 1:
        return Check("Reach", True, f"{detail}.")
    if all(_calms_itself(model, problem, np.ptp(fit.t)) for model in models):
        return Check("Reach", True, f"{detail}, on a plant that comes to rest by itself.")
    detail += ", further than its fit can speak for, and the plant may not come to rest by itself."
    remedy = f"Record a log that moves across the region, or shrink the region to under {0.8 / excess:.0%} of its size."
    return Check("Reach", False, detail, Reason.UNCERTAIN_MODEL, remedy)


def _is_linear(model: Plant) -> bool:
    x, u = ca.SX.sym("x", model.n), ca.SX.sym("u", model.m)
    return bool(ca.is_linear(model.rate(x, u), ca.vertcat(x, u)))


def _calms_itself(model: Plant, problem: Problem, duration: float) -> bool:
    """Whether each mode is well damped, or was watched for long enough to die out."""
    poles = np.linalg.eigvals(ErrorDynamics.of(model, problem).linearise().A)
    return bool((-poles.real > np.minimum(_DAMPED * np.abs(poles), _DECAYS / duration)).all())
