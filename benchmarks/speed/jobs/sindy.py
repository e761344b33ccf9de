"""The peer for identification: PySINDy's weak form, and python-control's LQR on its result."""

import itertools
from typing import Any

import numpy as np
import pysindy

from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import rate_error

_STATES = 4


class _Library(pysindy.PolynomialLibrary):
    """Every monomial of the four states up to cubes, then the inputs. The weak form takes no GeneralizedLibrary."""

    def _combinations(self, n_features: int, *options: Any, **named: Any) -> Any:
        monomials = (itertools.combinations_with_replacement(range(_STATES), degree) for degree in range(4))
        return itertools.chain(*monomials, ((i,) for i in range(_STATES, n_features)))


def _fit(data: dict[str, np.ndarray], half_width: float, threshold: float) -> Any:
    t, x, u = data["t"], data["x"], data["u"]
    at_samples = (u + np.vstack([u[:1], u[:-1]])) / 2  # A held input acts half a step late.
    windows = round(t[-1] / half_width)  # They cover the log twice over.
    np.random.seed(0)
    library = pysindy.WeakPDELibrary(_Library(3), 0, t, K=windows, H_xt=half_width)
    return pysindy.SINDy(pysindy.STLSQ(threshold, alpha=0), library).fit(x, t=t, u=at_samples)


def _error(weights: np.ndarray, path: str) -> dict[str, float]:
    def rate(x: np.ndarray, u: np.ndarray) -> np.ndarray:
        return np.asarray(_Library(3).fit_transform(np.hstack([x, u]))) @ weights.T

    return rate_error(rate, path)


def tune(path: str) -> dict[str, float]:
    """Of the settings within a tenth of the least error, those with the fewest windows."""
    data = dict(np.load(path))
    settings = itertools.product([0.1, 0.2, 0.4, 0.8], [0.0, 0.05])
    errors = {pair: _error(_fit(data, *pair).coefficients(), path)["error"] for pair in settings}
    half_width, threshold = max(pair for pair, error in errors.items() if error <= 1.1 * min(errors.values()))
    return {"half_width": half_width, "threshold": threshold}


def weak_form(path: str, **settings: float) -> Job:
    data = dict(np.load(path))
    return Job(lambda: _fit(data, **settings), lambda model: _error(model.coefficients(), path))


def to_lqr(path: str, **settings: float) -> Job:
    import control

    data = dict(np.load(path))
    n, m = data["x"].shape[1], data["u"].shape[1]

    def run() -> np.ndarray:
        weights = _fit(data, **settings).coefficients()
        return control.lqr(weights[:, 1 : 1 + n], weights[:, -m:], data["Q"], data["R"])[0]

    return Job(run, lambda K: {"K": K.tolist()})
