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

REACH = "Reach"
# Times the log's own extent, in the state that it covers best. A fit that already bends there carries less far,
# and so does a log that has swept its range only a few times.
_FURTHEST_IF_LINEAR, _FURTHEST, _FURTHEST_BY_SWEEP = 4.0, 3.0, 0.4
_LARGEST_UNSEEN = 0.5  # A cubic term that hides in the fit's error may grow to this share of a rate.
# A brief log traces a line through the states, and does not fill their range. Its limit holds in every state.
_FEWEST_SWEEPS, _FURTHEST_IF_BRIEF, _MISFIT_IF_BRIEF = 4, 1.5, 0.05
_DAMPED, _DECAYS = 0.5, 3.0  # A damping ratio; and time constants within the log.


def check_reach(problem: Problem, starts: Array, models: Sequence[Plant], visited: Array, fit: Prediction) -> Check:
    """``starts`` are rows of the state, and the first of ``models`` is the best fit."""
    reach = _reach(starts, visited)
    sweeps, error = _sweeps(visited), fit.error.max()
    is_brief, unseen = sweeps < _FEWEST_SWEEPS, reach * np.cbrt(error / np.sqrt(len(fit.t)) / _LARGEST_UNSEEN)
    furthest = min(_FURTHEST_IF_LINEAR if _is_linear(models[0]) else _FURTHEST, _FURTHEST_BY_SWEEP * sweeps)
    excess = max(unseen.max(), reach.max() / _FURTHEST_IF_BRIEF if is_brief else reach.min() / furthest)
    detail = f"The starts lie up to {reach.max():.2g} times as far out as the log went"
    is_loose = is_brief and error > _MISFIT_IF_BRIEF
    if not is_loose and (excess <= 1 or reach.max() <= 1):
        return Check(REACH, True, f"{detail}.")
    if unseen.min() <= 1 and all(_calms_itself(model, problem, np.ptp(fit.t), is_brief) for model in models):
        return Check(REACH, True, f"{detail}, on a plant that comes to rest by itself.")
    remedy = "Record a longer log, which crosses the region many times"
    if is_loose:
        detail = f"The log sweeps its range under {_FEWEST_SWEEPS} times, and its fit leaves {error:.0%} unexplained."
    else:
        detail += f", further than {'so brief a log' if is_brief else 'its fit'} can speak for."
        remedy += f", or shrink the region to under {0.8 / excess:.0%} of its size"
    return Check(REACH, False, detail, Reason.UNCERTAIN_MODEL, f"{remedy}.")


def is_far_beyond(problem: Problem, starts: Array, model: Plant, visited: Array, fit: Prediction) -> bool:
    """Whether, in any state, so much is unseen that the log's other models may all fall short of the truth."""
    furthest = max(_FURTHEST, _FURTHEST_BY_SWEEP * _sweeps(visited))
    return _reach(starts, visited).max() > furthest and not _calms_itself(model, problem, np.ptp(fit.t), False)


def _reach(starts: Array, visited: Array) -> Array:
    """For each state in which the starts differ, how many times as far out they lie as the log went."""
    centre, extent = (visited.max(0) + visited.min(0)) / 2, np.ptp(visited, axis=0) / 2
    reach = np.abs(starts - centre).max(0) / extent
    return reach[np.ptp(starts, axis=0) > 0] if np.ptp(starts, axis=0).any() else reach


def _sweeps(visited: Array) -> int:
    """The most times that any state goes from well below its mean to well above it, or back."""
    apart = (visited - visited.mean(0)) / visited.std(0)
    return max(int(np.count_nonzero(np.diff(np.sign(state[np.abs(state) > 0.5])))) for state in apart.T)


def _is_linear(model: Plant) -> bool:
    x, u = ca.SX.sym("x", model.n), ca.SX.sym("u", model.m)
    return bool(ca.is_linear(model.rate(x, u), ca.vertcat(x, u)))


def _calms_itself(model: Plant, problem: Problem, duration: float, is_brief: bool) -> bool:
    """Whether each mode was watched for long enough to die out, or is well damped in a log that is not brief."""
    poles = np.linalg.eigvals(ErrorDynamics.of(model, problem).linearise().A)
    is_damped = (-poles.real > _DAMPED * np.abs(poles)) & (not is_brief)
    return bool((is_damped | (-poles.real > _DECAYS / duration)).all())
