"""How well a model fits a log, and how much of the region the log covers."""

import numpy as np

from adpkit._arrays import Array
from adpkit._control.report import Check
from adpkit._errors import Reason
from adpkit._identify.prediction import Prediction
from adpkit._model import sampling
from adpkit._verify.draft import Draft, check_that
from adpkit._verify.settling import Settling
from adpkit._verify.trial import ESCAPE

_LARGEST_MISFIT = 0.5  # Of a rate, beyond what the sensors' noise accounts for.
_NEAR = 0.25  # Of the region, in every state: how far from the log's samples counts as covered.


def fit_check(name: str, prediction: Prediction, remedy: str) -> Check:
    beyond_noise = np.sqrt(np.maximum(prediction.error**2 - prediction.noise**2, 0))
    detail = f"The model leaves unexplained, on data that it was not fitted to: {prediction}."
    return check_that(name, beyond_noise.max() <= _LARGEST_MISFIT, detail, Reason.POOR_MODEL, remedy)


def add_coverage(draft: Draft, settling: Settling, visited: Array) -> None:
    from scipy.spatial import KDTree

    problem, count = settling.controller.problem, len(settling.starts.errors)
    tree = KDTree(visited / problem.scale)

    def covered(states: Array) -> Array:
        return (
            tree.query(np.nan_to_num(states / problem.scale, nan=ESCAPE), p=np.inf, distance_upper_bound=_NEAR)[0]
            < np.inf
        )

    region = covered(problem.sample_targets(512) + sampling.inside(problem.region, 512)).mean()
    record = settling.trial.record
    runs = covered(record.x[:: -(-len(record.x) // 64), :count]).all(0).mean()
    line = f"The log covers {region:.0%} of the region, and {runs:.0%} of the runs stay where it has been."
    draft.say("Model", line, coverage=region, runs_covered=runs)
    draft.evidence["visited"] = (visited[:: -(-len(visited) // 500)] - problem.target).tolist()
