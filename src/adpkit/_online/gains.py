"""The gains of the published law."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from adpkit._arrays import Array, as_array, as_positive
from adpkit._errors import InputError

RATES = ("eta_c1", "eta_c2", "eta_a1", "eta_a2", "beta", "nu", "k", "k_theta", "gamma_max")
_MOST_SAMPLES = 10_000


@dataclass(frozen=True, kw_only=True)
class ActorCritic:
    """The law of Kamalapurkar, Andrews, Walters and Dixon (2017), in their notation.

    The defaults are the gains of their simulation. They suit that plant and its units, and no other.

    Parameters
    ----------
    eta_c1, eta_c2 : float
        The critic's gains on the Bellman error at the plant's state, and at the extrapolation points.
    eta_a1, eta_a2 : float
        The rates at which the actor follows the critic, and leaks.
    beta, nu : float
        The forgetting rate of the critic's gain matrix, and the gain of the normalisation.
    gamma0 : float or array, shape (terms, terms)
        The critic's first gain matrix. A number is a multiple of the identity.
    gamma_max : float
        The norm above which that matrix is frozen.
    k, k_theta : float
        The identifier's gains on its state error, and on the history stack.
    gamma_theta : float or array, shape (drift terms, drift terms)
        The identifier's gain matrix.
    stack_size : int
        The number of samples in the history stack; at least the number of drift terms.
    critic0, actor0 : float or array, shape (terms,)
        The first weights.
    window : int
        The periods over which a sample's derivative is smoothed. Noisy sensors need more.
    stack_threshold : float, optional
        The ``history_rank`` at which ``initial`` hands over. By default, a hundredth of the rank
        that one sample in the region adds on average.
    points_threshold : float, optional
        The ``points_rank`` below which new points are drawn. By default, only when rank is all but lost.

    Examples
    --------
    >>> ActorCritic(eta_c2=2.5, critic0=5).eta_c1
    0.5
    """

    eta_c1: float = 0.5
    eta_c2: float = 10.0
    eta_a1: float = 10.0
    eta_a2: float = 0.001
    beta: float = 0.1
    nu: float = 0.005
    gamma0: Any = 1000.0
    gamma_max: float = 1e5
    k: float = 500.0
    k_theta: float = 1.0
    gamma_theta: Any = 1.0
    stack_size: int = 10
    critic0: Any = 10.0
    actor0: Any = 10.0
    window: int = 8
    stack_threshold: float | None = None
    points_threshold: float | None = None

    def __post_init__(self) -> None:
        for name in (*RATES, "stack_threshold", "points_threshold"):
            if name in RATES or getattr(self, name) is not None:
                object.__setattr__(self, name, as_positive(getattr(self, name), name, or_zero=name != "k"))
        for name in "gamma0", "gamma_theta", "critic0", "actor0":
            object.__setattr__(self, name, as_array(getattr(self, name), name).tolist())
        for name, least in ("stack_size", 1), ("window", 2):
            count = as_positive(getattr(self, name), name)
            if count % 1 or not least <= count <= _MOST_SAMPLES:
                raise InputError(f"{name} must be a whole number from {least} to {_MOST_SAMPLES}, not {count:g}.")
            object.__setattr__(self, name, int(count))
        for name in "gamma0", "gamma_theta":
            self.gain_matrix(name, len(np.atleast_1d(getattr(self, name))))

    def weights(self, name: str, size: int) -> Array:
        value = np.asarray(getattr(self, name))
        if value.shape not in ((), (size,)):
            raise InputError(f"{name} must be one number, or {size} (one for each value term), not {value.shape}.")
        return value * np.ones(size)

    def gain_matrix(self, name: str, size: int) -> Array:
        value = np.asarray(getattr(self, name))
        if value.shape not in ((), (size,), (size, size)):
            raise InputError(f"{name} must be one number, or ({size}, {size}) to match its basis, not {value.shape}.")
        gain = value if value.ndim == 2 else value * np.eye(size)
        if not np.allclose(gain, gain.T, atol=1e-9 * np.abs(gain).max()) or np.linalg.eigvalsh(gain)[0] <= 0:
            raise InputError(f"{name} must be symmetric and positive definite.")
        return (gain + gain.T) / 2
