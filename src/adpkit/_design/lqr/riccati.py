"""The Riccati equation, for a continuous input or a held one."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from adpkit._arrays import Array, as_names
from adpkit._errors import LearningError, Reason
from adpkit._model.dynamics import Linear

_ROUNDING = 1e-10  # Beside the fastest rate, a slower mode stands still and a weaker coupling is none.


class Sampled(NamedTuple):
    """One period with the input held: ``e+ = A e + B mu``, costing ``e' Q e + 2 e' N mu + mu' R mu``."""

    A: Array
    B: Array
    Q: Array
    R: Array
    N: Array


def lqr(
    linear: Linear, scale: Array, discount: float = 0.0, dt: float | None = None, states: Sequence[str] = ()
) -> tuple[Array, Array]:
    """``P`` and ``K`` of ``V = e' P e`` and ``mu = -K e``, with ``mu`` held for ``dt`` if that is given.

    ``scale`` is each error's typical size, and ``states`` names them in a refusal.
    """
    n, Q = len(scale), linear.Q * np.outer(scale, scale)
    A, B = linear.A * scale / scale[:, None], linear.B / scale[:, None]
    cost = np.trace(Q) or np.diag(linear.R).max() * np.sum(A**2) / (np.sum(B**2) or 1) or 1.0
    effort = np.sqrt(cost / linear.R.diagonal())
    B, Q, R = B * effort, Q / cost, linear.R * np.outer(effort, effort) / cost
    rate = np.linalg.norm(np.hstack([A, B])) + discount or 1.0
    unit = Linear(A / rate, B / rate, Q, R, linear.ud)
    modes = _Modes(unit.A, discount / rate / 2, rate, states or as_names(n, "states", "x"))
    modes.check(unit.B, Q)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", linalg.LinAlgWarning)
            P, K = _continuous(unit, discount / rate) if dt is None else _held(unit, discount / rate, dt * rate)
    except (linalg.LinAlgError, ValueError):
        raise modes.out_of_reach(modes.least_reached(unit.A, unit.B)[1], dt) from None
    return (P + P.T) / 2 * cost / rate / np.outer(scale, scale), K * effort[:, None] / scale


def _continuous(linear: Linear, discount: float) -> tuple[Array, Array]:
    A = linear.A - discount / 2 * np.eye(len(linear.A))
    P = linalg.solve_continuous_are(A, linear.B, linear.Q, linear.R)
    K = np.linalg.solve(linear.R, linear.B.T @ P)
    if not np.linalg.eigvals(A - linear.B @ K).real.max() < 0:
        raise linalg.LinAlgError
    return P, K


def _held(linear: Linear, discount: float, dt: float) -> tuple[Array, Array]:
    with np.errstate(over="ignore", invalid="ignore"):
        A, B, Q, R, N = sampled(linear, dt, discount)
    P = linalg.solve_discrete_are(A, B, Q, R, s=N)
    K = np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + N.T)
    if not np.abs(np.linalg.eigvals(A - B @ K)).max() < 1:
        raise linalg.LinAlgError
    return P, K


def sampled(linear: Linear, dt: float, discount: float = 0.0) -> Sampled:
    """The exact equivalent of holding the input. A discount shrinks ``A`` and ``B``."""
    n, size = len(linear.A), sum(linear.B.shape)
    flow = np.vstack([np.hstack([linear.A, linear.B]), np.zeros((size - n, size))]) - discount / 2 * np.eye(size)
    # Van Loan's exponential overflows on a stiff plant, so it covers a short span, which is then doubled.
    doublings = int(np.ceil(np.log2(max(np.linalg.norm(flow) * dt, 1))))
    both = np.block([[-flow.T, linalg.block_diag(linear.Q, linear.R)], [np.zeros_like(flow), flow]])
    both = linalg.expm(both * dt / 2**doublings)
    step = both[size:, size:]
    cost = step.T @ both[:size, size:]
    for _ in range(doublings):
        step, cost = step @ step, cost + step.T @ cost @ step
    cost = (cost + cost.T) / 2
    return Sampled(step[:n, :n], step[:n, n:], cost[:n, :n], cost[n:, n:], cost[:n, n:])


class _Modes:
    """Hautus's tests on the modes of ``A`` that outlast the discount's ``decay``; ``rate`` is the unit of both."""

    def __init__(self, A: Array, decay: float, rate: float, states: Sequence[str]) -> None:
        self.A, self.rate, self.states = A, rate, states
        poles = np.linalg.eigvals(A)
        self.poles = poles[poles.real >= min(decay - _ROUNDING, poles.real.max())]
        self.any_lasts = poles.real.max() >= decay - _ROUNDING

    def check(self, B: Array, Q: Array) -> None:
        if not self.any_lasts:
            return
        reach, mode = self.least_reached(self.A, B)
        if reach < _ROUNDING:
            raise self.out_of_reach(mode)
        weights, directions = np.linalg.eigh(Q)
        seen, mode = self.least_reached(self.A.T, directions[:, weights > 1e-14])
        if seen < _ROUNDING:
            raise LearningError(
                Reason.NOT_STABILISABLE,
                f"The cost does not see {mode}, which does not die out by itself, so the cheapest controller "
                "would leave it alone (Q is not detectable). Give one of those states a weight in Q.",
            )

    def least_reached(self, A: Array, B: Array) -> tuple[float, str]:
        tests = [np.linalg.svd(np.hstack([A - pole * np.eye(len(A)), B])) for pole in self.poles]
        worst = int(np.argmin([test.S[-1] for test in tests]))
        pole, shares = self.poles[worst] * self.rate, np.abs(tests[worst].U[:, -1])
        names = ", ".join(name for name, share in zip(self.states, shares, strict=True) if share > shares.max() / 3)
        real = pole.real if abs(pole.real) > _ROUNDING * self.rate else 0.0
        place = f"{real:.4g}" + f" ± {abs(pole.imag):.4g}j" * bool(pole.imag)
        return tests[worst].S[-1], f"the mode at {place} (in {names})"

    def out_of_reach(self, mode: str, dt: float | None = None) -> LearningError:
        if dt is None:
            cause, remedy = "no input reaches", "Check g, add an actuator, or choose another target."
        else:
            cause, remedy = f"an input held for dt = {dt:g} cannot steer", "Choose a shorter period."
        message = f"The plant cannot be stabilised: {cause} {mode}, which does not die out by itself. {remedy}"
        return LearningError(Reason.NOT_STABILISABLE, message)
