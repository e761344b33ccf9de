"""What both controllers do: explore, learn from the log, and run on under the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.interpolate import make_interp_spline

from adpkit._arrays import Array, as_positive
from adpkit._design.off_policy import Stop, Task, weights
from adpkit._errors import InputError, LearningError, Reason
from adpkit._logs.log import Log
from adpkit._model.problem import Problem
from adpkit.opencontrol._systems import Refusal, System

Law = Callable[[Array], Any]
_LOG_TOLERANCE = 1e-9
_COARSEST_STOP = 1e-3
_CONTINUATION_STEPS = 30  # They come before the policy iterations that max_iter counts.


def default_noise(t: float) -> float:
    return 2 * np.sin(100 * t)


class Session(ABC):
    """``t_plot``, shape (k,), and ``x_plot``, shape (k, n), hold the last run: exploration, then the result."""

    def __init__(self, system: System, log_dir: str, kind: type[System]) -> None:
        if not isinstance(system, kind):
            raise InputError(f"{type(self).__name__} takes {kind.__name__}(...), not {type(system).__name__}.")
        self.system, self.log_dir = system, log_dir

    def offPolicy(self, stop_thres: float = 1e-3, max_iter: int = 30, viz: bool = True) -> tuple[Array, Array]:
        """Explore once under the first policy, and learn. Returns ``K`` and ``P``, or ``Wc`` and ``Wa``.

        Parameters
        ----------
        stop_thres : float
            The policy's relative change at which iteration ends; at most 0.001 is used.
        max_iter : int
            The most policy iterations.
        viz : bool
            Has no effect.
        """
        self._restart()
        return self._adopt(self._explore(self._first_policy()), stop_thres, max_iter)

    @abstractmethod
    def _first_policy(self) -> Law: ...

    @abstractmethod
    def _adopt(self, log: Log, stop_thres: float, max_iter: int) -> tuple[Array, Array]:
        """Learn from ``log``, run on under the result, and return its weights."""

    def _set_exploration(self, data_eval: float, num_data: int, explore_noise: Callable[[float], Any]) -> None:
        self.data_eval, self.num_data = as_positive(data_eval, "data_eval"), int(as_positive(num_data, "num_data"))
        if not self.num_data:
            raise InputError(f"num_data must be a count of at least 1, not {num_data!r}.")
        if not callable(explore_noise) or np.size(explore_noise(0.0)) not in (1, self.system.dimension[1]):
            raise InputError("explore_noise must be a function of time that gives one value for each input.")
        self.explore_noise = explore_noise

    def _restart(self) -> None:
        self.t_plot, self.x_plot = np.array(self.system.t_sim[:1], float), self.system.x0[None]

    def _extend(self, t: Array, x: Array) -> None:
        self.t_plot, self.x_plot = np.r_[self.t_plot, t[1:]], np.vstack([self.x_plot, x[1:]])

    def _explore(self, policy: Law) -> Log:
        """The next batch. The input is integrated with the state, which spares calling the script at each sample."""
        system, start, (n, m) = self.system, self.t_plot[-1], self.system.dimension
        noise, rates = lru_cache(1)(self.explore_noise), np.empty(n + m)  # The integrator asks twice at each time.

        def rate(t: float, z: Array) -> Array:
            x = z[:n]
            rates[n:] = u = policy(x) + noise(t)
            rates[:n] = system.rate(t, x, u)
            return rates

        t = system.times(start, start + self.num_data * self.data_eval)
        x, area = np.split(system.solve(rate, np.r_[self.x_plot[-1], np.zeros(m)], t, _LOG_TOLERANCE), [n], axis=1)
        self._extend(t, x)
        return Log(t, x, make_interp_spline(t, area, min(5, len(t) - 1))(t, 1), hold="linear")

    def _learn(
        self, logs: list[Log], Q: Any, R: Any, stop_thres: float, max_iter: int, **choices: Any
    ) -> tuple[Array, Array]:
        """The weights of the value, and those of the policy as shape (m, terms)."""
        reach = np.max([np.abs(log.x).max(axis=0) for log in logs], axis=0)
        problem = Problem(Q=Q, R=R, region=np.outer(np.where(reach > 0, reach, 1), [-1, 1]))
        problem.check_sizes(*self.system.dimension)
        tolerance = min(as_positive(stop_thres, "stop_thres"), _COARSEST_STOP)
        stop = Stop(tolerance, int(as_positive(max_iter, "max_iter")) + _CONTINUATION_STEPS)
        try:
            return weights(Task(problem, logs, logs), stop, **choices)
        except LearningError as error:
            raise Refusal(error.reason, f"{error} Raise num_data, or enrich explore_noise.", error.partial) from None

    def _finish(self, policy: Law) -> None:
        """Run the learned policy for the rest of ``t_sim``, if it holds the origin."""
        system, (start, stop) = self.system, (self.t_plot[-1], self.system.t_sim[1])

        def rate(t: float, x: Array) -> Array:
            return system.rate(t, x, policy(x))

        nudges = 1e-6 * np.abs(self.x_plot).max(axis=0)
        slopes = np.array([rate(start, nudge) - rate(start, -nudge) for nudge in np.diag(nudges)]).T / (2 * nudges)
        poles = np.linalg.eigvals(slopes)
        if poles.real.max() > 1e-6 * np.abs(poles).max():
            raise Refusal(
                Reason.DOES_NOT_SETTLE,
                f"The learned policy leaves a pole at {poles.real.max():.3g}, so it does not stabilise the plant. "
                "Raise num_data, enrich explore_noise, or give other bases.",
            )
        if stop - start > system.max_step / 2:
            self._extend(*system.run(rate, self.x_plot[-1], (start, stop)))
