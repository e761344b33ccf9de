"""Off-policy learning for a nonlinear plant."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._logs.log import Log
from adpkit.opencontrol._session import Law, Session, default_noise
from adpkit.opencontrol._systems import NonLin, flat

_ONE, _upper = np.ones(1, int), cache(np.triu_indices)


class NonLinController(Session):
    """Learns ``V = Wc @ phi_func(x)`` and ``u = Wa @ psi_func(x)``, for the cost ``q_func(x) + u' R u``.

    ``offPolicy`` returns ``Wc``, shape (len(phi),), and ``Wa``, shape (m, len(psi)).

    Parameters
    ----------
    system : NonLin
    log_dir : str
        Kept, but nothing is written.

    Examples
    --------
    >>> NonLinController.default_psi_func([2, 3])
    array([ 2,  8, 12, 18,  3, 27])
    """

    def __init__(self, system: NonLin, log_dir: str = "results") -> None:
        super().__init__(system, log_dir, NonLin)
        self.dot_x = system.dot_x
        self.setPolicyParam()

    def setPolicyParam(
        self,
        q_func: Callable[[Array], Any] | None = None,
        R: Any = None,
        phi_func: Callable[[Array], Any] | None = None,
        psi_func: Callable[[Array], Any] | None = None,
        u0: Callable[[Array], Any] = lambda x: 0,
        data_eval: float = 0.1,
        num_data: int = 10,
        explore_noise: Callable[[float], Any] = default_noise,
    ) -> None:
        """Set the cost, the bases and the exploration.

        Parameters
        ----------
        q_func, phi_func, psi_func : callable, optional
            The state's cost, and the terms of the value and the policy. By default the ``default_*`` methods.
        R : array, shape (m, m), optional
            By default the identity.
        u0 : callable
            The policy during exploration.
        data_eval : float
        num_data : int
            Exploration lasts for ``num_data * data_eval``.
        explore_noise : callable
            A function of time, added to ``u0(x)``.
        """
        if not callable(u0) or np.size(u0(self.system.x0)) not in (1, self.system.dimension[1]):
            raise InputError("u0 must be a function of the state that gives one value for each input.")
        self._set_exploration(data_eval, num_data, explore_noise)
        self.q_func, self.u0 = q_func or self.default_q_func, u0
        self.phi_func, self.psi_func = phi_func or self.default_phi_func, psi_func or self.default_psi_func
        self.R = np.eye(self.system.dimension[1]) if R is None else R

    def feedback(self, viz: bool = True) -> tuple[Array, Array]:
        """Run ``u0`` alone. Returns ``t_plot_unlearn``, shape (k,), and ``x_plot_unlearn``, shape (k, n).

        Parameters
        ----------
        viz : bool
            Has no effect.
        """
        system, policy = self.system, self._first_policy()
        run = system.run(lambda t, x: system.rate(t, x, policy(x)), system.x0, system.t_sim)
        self.t_plot_unlearn, self.x_plot_unlearn = run
        return run

    def step(self, dot_x: Callable[..., Any], x0: Any, t_span: tuple[float, float]) -> tuple[Array, Array]:
        """The times, shape (k,), and the states, shape (k, n), of a run with no input.

        Parameters
        ----------
        dot_x : callable
            A function of ``(t, x)``.
        x0 : array, shape (n,)
        t_span : tuple of float
        """
        return self.system.run(lambda t, x: flat(dot_x(t, x)), x0, t_span)

    @staticmethod
    def default_psi_func(x: Any) -> Array:
        """Each state, followed by the monomials of degree 3 in which it is the first factor.

        Parameters
        ----------
        x : array, shape (n,)
        """
        factors = np.concatenate((x, _ONE))[_policy_factors(len(x))]
        return factors[0] * factors[1] * factors[2]

    @staticmethod
    def default_phi_func(x: Any) -> Array:
        """Each product of two states, followed by its square.

        Parameters
        ----------
        x : array, shape (n,)
        """
        products = np.outer(x, x)[_upper(len(x))]
        return np.column_stack([products, products * products]).ravel()

    @staticmethod
    def default_q_func(x: Any) -> Any:
        """The sum of squares.

        Parameters
        ----------
        x : array, shape (n,)
        """
        return np.sum(np.square(x), axis=0)

    def _input_shape(self) -> tuple[int, ...]:
        """A single input reaches ``dot_x`` as the script forms it: a number, or an array of one."""
        m = self.system.dimension[1]
        return (m,) if m > 1 or np.ndim(self.u0(self.system.x0) + self.explore_noise(0.0)) else ()

    def _first_policy(self) -> Law:
        zero = np.zeros(self._input_shape())[()]
        return lambda x: zero + self.u0(x)

    def _adopt(self, log: Log, stop_thres: float, max_iter: int) -> tuple[Array, Array]:
        bases = {"value_basis": self.phi_func, "policy_basis": self.psi_func}
        Wc, Wa = self._learn([log], self.q_func, self.R, stop_thres, max_iter, **bases)
        gains = Wa.reshape(*self._input_shape(), -1)
        self._finish(lambda x: gains @ flat(self.psi_func(x)))
        return Wc, Wa


@cache
def _policy_factors(n: int) -> NDArray[np.int_]:
    """Shape (3, terms); the index ``n`` stands for the number one."""
    cubes = np.argwhere(np.fromfunction(lambda i, j, k: (i <= j) & (j <= k), (n, n, n)))
    factors = np.vstack([np.column_stack([np.arange(n), np.full((n, 2), n)]), cubes])
    return factors[np.argsort(factors[:, 0], kind="stable")].T
