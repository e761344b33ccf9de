"""Plants in continuous time, with their simulation settings."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy.integrate import ODEintWarning, odeint

from adpkit._arrays import Array, as_array, as_positive, as_vector
from adpkit._errors import InputError, LearningError, Reason

PLOT_TOLERANCE = 1e-6
_STEP_FREEDOM = 10  # The integrator controls its own error, so its steps may be this many times max_step.
_MOST_POINTS = 10**8


class Refusal(LearningError, ValueError):
    """OpenControl refuses with a ValueError, which scripts may catch."""


class System:
    dimension: Any
    dot_x: Callable[..., Any]

    def setSimulationParam(
        self,
        max_step: float = 1e-3,
        algo: str = "RK45",
        t_sim: tuple[float, float] = (0, 10),
        x0: Any = None,
        sample_time: float = 1e-2,
    ) -> None:
        """Set up the simulation.

        Parameters
        ----------
        max_step, sample_time : float
            The shorter of the two spaces the points of ``t_plot``.
        algo : str
            Kept, but not used: every run is integrated by LSODA.
        t_sim : tuple of float
            The first and the last time.
        x0 : array, shape (n,), optional
            The first state; by default all ones.
        """
        self.max_step, self.sample_time = as_positive(max_step, "max_step"), as_positive(sample_time, "sample_time")
        start, stop = as_vector(t_sim, "t_sim", 2)
        if stop <= start:
            raise InputError(f"t_sim must be (start, stop) with stop after start, not {t_sim!r}.")
        self.algo, self.t_sim = algo, t_sim
        self.x0 = np.ones(self.dimension[0]) if x0 is None else as_vector(x0, "x0", self.dimension[0])

    def integrate(self, x0: Any, u: Any, t_span: tuple[float, float], t_eval: Any = None) -> tuple[Array, Array]:
        """The times, shape (k,), and the states, shape (k, n), under a constant input.

        Parameters
        ----------
        x0 : array, shape (n,)
        u : array, shape (m,)
        t_span : tuple of float
        t_eval : array, shape (k,), optional
            The times wanted, within ``t_span``.
        """
        x0, t_span = self._checked(x0, t_span)
        if np.size(u) not in (1, self.dimension[1]):
            raise InputError(f"u must have one value for each of the {self.dimension[1]} inputs, not {np.size(u)}.")
        t = self.times(*t_span) if t_eval is None else as_array(t_eval, "t_eval")
        return t, self.solve(lambda time, x: self.rate(time, x, u), x0, np.r_[t_span[0], t])[1:]

    def rate(self, t: float, x: Array, u: Any) -> Array:
        rates = flat(self.dot_x(t, x, u))
        if len(rates) != len(x):
            raise InputError(f"dot_x must return {len(x)} rates, not {len(rates)}.")
        return rates

    def times(self, start: float, stop: float) -> Array:
        steps = max(1, round(abs(stop - start) / min(self.max_step, self.sample_time)))
        if steps > _MOST_POINTS:
            raise InputError(f"The run has {steps:.1e} points; the limit is {_MOST_POINTS:.0e}. Lengthen max_step.")
        return np.linspace(start, stop, steps + 1)

    def run(self, rate: Callable[..., Any], x0: Any, t_span: tuple[float, float]) -> tuple[Array, Array]:
        x0, t_span = self._checked(x0, t_span)
        t = self.times(*t_span)
        return t, self.solve(rate, x0, t)

    def _checked(self, x0: Any, t_span: Any) -> tuple[Array, tuple[float, float]]:
        start, stop = as_vector(t_span, "t_span", 2)
        return as_vector(as_array(x0, "x0").ravel(), "x0", self.dimension[0]), (start, stop)

    def solve(self, rate: Callable[..., Any], x0: Array, t: Array, tolerance: float = PLOT_TOLERANCE) -> Array:
        options = {"rtol": tolerance, "atol": 1e-3 * tolerance * (np.abs(x0).max() or 1.0), "mxstep": 100_000}
        with warnings.catch_warnings(action="ignore", category=ODEintWarning), np.errstate(all="ignore"):
            x, log = odeint(rate, x0, t, hmax=_STEP_FREEDOM * self.max_step, tfirst=True, full_output=True, **options)
        if "successful" not in log["message"] or not np.isfinite(x).all():
            raise Refusal(
                Reason.DOES_NOT_SETTLE,
                f"The state diverged between t = {t[0]:g} and {t[-1]:g}. Start nearer to the origin, or explore "
                "under a policy that stabilises the plant.",
            )
        return x


class NonLin(System):
    """The plant ``x' = dot_x(t, x, u)``, which must be affine in ``u`` to be learned.

    Parameters
    ----------
    dot_x : callable
        Returns ``n`` rates. Each may be a number or an array of one number.
    dimension : tuple of int
        ``(n, m)``: the numbers of states and inputs.

    Examples
    --------
    >>> t, x = NonLin(lambda t, x, u: [u - x[0]], (1, 1)).integrate([0], [2], (0, 10))
    >>> x[-1].round(3)
    array([2.])
    """

    def __init__(self, dot_x: Callable[..., Any], dimension: tuple[int, int]) -> None:
        if (
            not callable(dot_x)
            or np.shape(dimension) != (2,)
            or not all(isinstance(k, Integral) and k > 0 for k in dimension)
        ):
            raise InputError("NonLin takes a function dot_x(t, x, u), and dimension = (states, inputs).")
        self.dot_x, self.dimension = dot_x, dimension
        self.setSimulationParam()


class LTI(System):
    """The plant ``x' = A x + B u``.

    Parameters
    ----------
    A : array, shape (n, n)
    B : array, shape (n, m) or (n,)
    C, D : array
        Kept in ``model``; learning uses the whole state.

    Examples
    --------
    >>> LTI([[0, 1], [-1, -1]], [0, 1]).dimension
    [2, 1]
    """

    def __init__(self, A: Any, B: Any, C: Any = 1, D: Any = 0) -> None:
        A, B = np.atleast_2d(as_array(A, "A")), np.atleast_1d(as_array(B, "B"))
        if A.shape != (len(B), len(B)) or B.ndim > 2:
            raise InputError(f"A must have shape (n, n) and B (n, m), not {A.shape} and {B.shape}.")
        self.A, self.B, self.C, self.D = A, B.reshape(len(A), -1), C, D
        self.dimension, self.model_valid = list(self.B.shape), True
        self.model = {"A": self.A, "B": self.B, "C": C, "D": D, "dimension": self.dimension}
        self.setSimulationParam()

    def rate(self, t: float, x: Array, u: Any) -> Array:
        return self.A.dot(x) + self.B.dot(np.asarray(u).ravel())


def flat(values: Any) -> Array:
    """Numbers and arrays, mixed in a list, as one vector."""
    return np.concatenate(values, axis=None) if isinstance(values, list | tuple) else np.asarray(values).ravel()
