"""On-policy and off-policy learning for a linear plant."""

from collections.abc import Callable
from typing import Any

import numpy as np

from adpkit._arrays import Array, as_array
from adpkit._design.lqr import lqr
from adpkit._design.off_policy import Stop
from adpkit._errors import InputError
from adpkit._logs.log import Log
from adpkit._model.bases import Polynomial
from adpkit._model.dynamics import Linear
from adpkit._model.problem import Problem
from adpkit.opencontrol._session import Law, Session, default_noise
from adpkit.opencontrol._systems import LTI, Refusal


class LTIController(Session):
    """Learns ``u = -K x`` and ``V = x' P x``, for the cost ``x' Q x + u' R u``.

    Each way to learn returns ``K``, shape (m, n), and ``P``, shape (n, n).

    Parameters
    ----------
    system : LTI
    log_dir : str
        Kept, but nothing is written.

    Examples
    --------
    >>> K, P = LTIController(LTI([[-1]], [1])).offPolicy()
    >>> K.round(3)
    array([[0.414]])
    """

    def __init__(self, system: LTI, log_dir: str = "results") -> None:
        super().__init__(system, log_dir, LTI)
        self.model, self.A, self.B, self.dimension = system.model, system.A, system.B, system.dimension
        self.K0, self.Q, self.R = np.zeros(self.B.T.shape), *map(np.eye, self.dimension)
        self._set_exploration(0.1, 10, default_noise)

    def setPolicyParam(
        self,
        K0: Any = None,
        Q: Any = None,
        R: Any = None,
        data_eval: float = 0.1,
        num_data: int = 10,
        explore_noise: Callable[[float], Any] = default_noise,
    ) -> None:
        """Set the cost and the exploration.

        Parameters
        ----------
        K0 : array, shape (m, n), optional
            The gain during exploration, which must stabilise the plant. By default zero.
        Q, R : array, shape (n, n) and (m, m), optional
            By default the identity.
        data_eval : float
        num_data : int
            A batch of exploration lasts for ``num_data * data_eval``.
        explore_noise : callable
            A function of time, added to the input.
        """
        K0 = np.zeros(self.B.T.shape) if K0 is None else np.atleast_2d(as_array(K0, "K0"))
        if K0.shape != self.B.T.shape:
            raise InputError(f"K0 must have shape {self.B.T.shape}, not {K0.shape}.")
        if (growth := np.linalg.eigvals(self.A - self.B @ K0).real.max()) >= 0:
            raise InputError(f"K0 leaves a pole at {growth:.3g}; give a K0 that stabilises the plant.")
        self._set_exploration(data_eval, num_data, explore_noise)
        self.K0, self.Q, self.R = K0, *self._weights(Q, R)

    def LQR(self, Q: Any = None, R: Any = None) -> tuple[Array, Array]:
        """``K``, shape (m, n), and ``P``, shape (n, n), from the Riccati equation.

        Parameters
        ----------
        Q, R : array, shape (n, n) and (m, m), optional
            By default the identity.
        """
        n, m = self.dimension
        P, K = lqr(Linear(self.A, self.B, *self._weights(Q, R), np.zeros(m)), np.ones(n))
        return K, P

    def onPolicy(self, stop_thres: float = 1e-3, viz: bool = True) -> tuple[Array, Array]:
        """Explore in batches, each under the latest gain. Returns ``K`` and ``P``.

        Parameters
        ----------
        stop_thres : float
            The change of ``P`` at which exploration ends, if ``t_sim`` has not ended first.
        viz : bool
            Has no effect.
        """
        self._restart()
        K, P, logs, is_done = self.K0, np.full(self.A.shape, np.inf), [], False
        while not is_done:
            logs.append(self._explore(_law(K)))
            is_done = self.t_plot[-1] > self.system.t_sim[1] - self.system.max_step / 2
            try:
                before, (K, P) = P, self._improved(logs, K, stop_thres, Stop().steps)
            except Refusal:
                if is_done:
                    raise
                continue  # The next batch may supply what is missing.
            is_done = is_done or float(np.linalg.norm(P - before)) < stop_thres
        self._finish(_law(K))
        return K, P

    def step(self, x0: Any, u: Callable[..., Any], t_span: tuple[float, float]) -> tuple[Array, Array]:
        """The times, shape (k,), and the states, shape (k, n), under a law of your own.

        Parameters
        ----------
        x0 : array, shape (n,)
        u : callable
            A function of ``(t, x)``.
        t_span : tuple of float
        """
        return self.system.run(lambda t, x: self.system.rate(t, x, u(t, x)), x0, t_span)

    def _first_policy(self) -> Law:
        return _law(self.K0)

    def _adopt(self, log: Log, stop_thres: float, max_iter: int) -> tuple[Array, Array]:
        K, P = self._improved([log], self.K0, stop_thres, max_iter)
        self._finish(_law(K))
        self.Kopt = K
        return K, P

    def _weights(self, Q: Any, R: Any) -> tuple[Array, Array]:
        n, m = self.dimension
        problem = Problem(Q=1 if Q is None else Q, R=1 if R is None else R, region=[(-1, 1)] * n)
        problem.check_sizes(n, m)
        weight = problem.R.once(problem.target)
        return problem.Q, weight if weight.ndim == 2 else weight * np.eye(m)

    def _improved(self, logs: list[Log], K: Array, stop_thres: float, max_iter: int) -> tuple[Array, Array]:
        choices = {"value_basis": Polynomial(2), "policy_basis": Polynomial(1), "initial": lambda x, xd: -x @ K.T}
        value, policy = self._learn(logs, self.Q, self.R, stop_thres, max_iter, **choices)
        upper = np.zeros(self.A.shape)
        upper[np.triu_indices(len(upper))] = value
        return -policy, (upper + upper.T) / 2


def _law(K: Array) -> Law:
    return (-K).dot
