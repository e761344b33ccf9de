"""The settings with which the published online law was simulated by its authors."""

import itertools
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._model.bases import Custom
from adpkit._online.gains import ActorCritic
from adpkit.benchmarks._tracking import cosine_tracking, linear_tracking


def published_law(name: str) -> dict[str, Any]:
    """The keyword arguments of ``OnlineLearner`` that give the published law on a benchmark.

    The bases, points and gains are those of Kamalapurkar, Andrews, Walters and Dixon, IEEE TNNLS 28(3), 2017,
    and for the cosine plant of Kamalapurkar, Rosenfeld and Dixon, Automatica 74, 2016.

    Parameters
    ----------
    name : str
        ``"linear_tracking"``, ``"cosine_tracking"`` or ``"cosine_tracking_wide"``.

    Examples
    --------
    >>> settings = published_law("linear_tracking")
    >>> settings["points"].shape, settings["law"].eta_c2
    ((275, 4), 10.0)
    """
    if name not in _SETTINGS:
        raise InputError(f"There are published settings for {list(_SETTINGS)}, but not for {name!r}.")
    return {"dt": 0.001, **_SETTINGS[name]()}


def _linear() -> dict[str, Any]:
    def value(e: Array, xd: Array) -> list[Any]:
        return [e[0] ** 2, e[1] ** 2, e[0] * e[1], e[0] * xd[0], e[1] * xd[1], e[0] * xd[1], e[1] * xd[0]]

    grid = np.linspace(-2, 2, 5)
    orbit = [2 * np.array([np.sin(t), np.sin(t) + np.cos(t)]) for t in np.linspace(0.1, 2 * np.pi, 11)]
    return {
        "g": linear_tracking().plant.g,
        "drift_basis": lambda x: [x[0], x[1]],
        "value_basis": Custom(value, ["e1^2", "e2^2", "e1 e2", "e1 xd1", "e2 xd2", "e1 xd2", "e2 xd1"]),
        "points": np.array([[e1, e2, *xd] for xd, e1, e2 in itertools.product(orbit, grid, grid)]),
        "law": ActorCritic(),
    }


def _cosine() -> dict[str, Any]:
    def drift(x: Array) -> list[Any]:
        return [x[0], x[1], x[1] * (1 - (np.cos(2 * x[0]) + 2) ** 2)]

    def value(e: Array, xd: Array) -> list[Any]:
        (e1, e2), (xd1, xd2) = e**2, xd**2
        return [e1, e2, e1 * xd1, e2 * xd2, e2 * xd1, e1 * xd2, e[0] * e[1]]

    names = ["e1^2", "e2^2", "e1^2 xd1^2", "e2^2 xd2^2", "e2^2 xd1^2", "e1^2 xd2^2", "e1 e2"]
    return {
        "g": cosine_tracking().plant.g,
        "drift_basis": Custom(drift, ["x1", "x2", "x2 (1 - (cos(2 x1) + 2)^2)"]),
        "value_basis": Custom(value, names),
        "points": np.array(list(itertools.product([-2.0, 0.0, 2.0], repeat=4))),
        "law": ActorCritic(
            eta_c1=0.1, eta_c2=2.5, eta_a1=1, eta_a2=0.01, beta=0.3, gamma0=5000, k_theta=2, critic0=5, actor0=3
        ),
    }


_SETTINGS = {"linear_tracking": _linear, "cosine_tracking": _cosine, "cosine_tracking_wide": _cosine}
