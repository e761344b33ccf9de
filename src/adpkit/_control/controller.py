"""What every route returns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_names, as_points, as_positive
from adpkit._control.loop import Loop, LoopBody, LoopGraph, Stepper
from adpkit._control.pictures import draw_controller
from adpkit._control.report import Report
from adpkit._control.to_control import as_labels, loop_system, policy_system
from adpkit._errors import InputError
from adpkit._model.greedy import clip
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._native.function import Function
from adpkit._native.trace import arity, trace


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Controller:
    """A feedback law with its value function, its loop and its verdict.

    ``solve``, ``learn``, ``off_policy``, ``OnlineLearner.controller`` and ``load`` make one.

    Attributes
    ----------
    problem : Problem
        The problem, with its whole target.
    dt : float
        The period at which ``start().step`` must be called.
    states, inputs : tuple of str
    policy : Function
        ``(x, xd, xd_dot) -> u``: the whole input, limits applied.
    critic : Function or None
        ``(x, xd) -> V``.
    plant : Plant or None
        The model that it was designed on, if any.
    body : LoopBody or None
        The loop around the policy; None runs the policy on the measured state.
    method : str
        The route that made it.
    equations : tuple of str
        The value and the policy as text.
    notes : tuple of str
        What the design has to tell, for the report.
    verdict : Report or callable or None
        The report, or a function of this controller that works it out when it is first read.
    """

    problem: Problem
    dt: float
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    policy: Function
    critic: Function | None = None
    plant: Plant | None = None
    body: LoopBody | None = None
    method: str = "given"
    equations: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    verdict: Report | Callable[["Controller"], Report] = field(default_factory=lambda: Report([]))

    @classmethod
    def from_function(
        cls,
        policy: Callable[..., Any],
        problem: Problem,
        *,
        inputs: int | Sequence[str],
        dt: float | None = None,
    ) -> "Controller":
        """Your own law as a controller, to simulate, verify or compare.

        Parameters
        ----------
        policy : callable
            A NumPy function ``u(x)`` or ``u(x, xd)``. Its result is clipped to the input limits.
        problem : Problem
        inputs : int or list of str
        dt : float, optional
            The period, if the problem gives none.

        Examples
        --------
        >>> problem = Problem(Q=[1, 1], R=1, region=[(-1, 1)] * 2, input_limits=[(-2, 2)], dt=0.01)
        >>> Controller.from_function(lambda x: -3 * x[0] - x[1], problem, inputs=1)([1, 0])
        array([-2.])
        """
        if not isinstance(problem, Problem):
            raise InputError(f"problem must be a Problem, not {type(problem).__name__}.")
        names, n = as_names(inputs, "inputs", "u"), problem.n
        problem.check_sizes(n, len(names))
        if problem.is_partial or (dt or problem.dt) is None:
            raise InputError("Your own policy needs a period (dt=), and a setpoint with every state in a list.")
        count = min(arity(policy), 2)
        law, limits = trace(policy, [n] * count, (len(names),), "policy"), problem.limits(len(names))
        return cls(
            problem=problem,
            dt=as_positive(dt or problem.dt, "dt"),
            states=as_names(n, "states", "x"),
            inputs=names,
            policy=Function.of(lambda *signals: clip(law(*signals[:count]), limits), n, n, n),
        )

    def __call__(self, x: Any, xd: Any = None) -> Array:
        """The whole input, limits applied: ``x`` of shape (..., n) gives (..., m). It has no memory."""
        x, xd = signals = self._arguments(x, xd)
        if x.ndim == xd.ndim == 1:
            return self._on_target.kernel.at(np.concatenate(signals))
        return self._on_target(x, xd)

    def value(self, x: Any, xd: Any = None) -> Array:
        """The predicted cost to go: ``x`` of shape (..., n) gives (...)."""
        if self.critic is None:
            raise InputError("This controller was given as a function, so it has no value; simulate it instead.")
        return self.critic(*self._arguments(x, xd))

    @property
    def K(self) -> Array:
        """The gain at zero error, shape (m, n): ``u = ud - K e`` near the target."""
        target = self.problem.target
        return 0.0 - Function.of(lambda x: self._on_target(x, target), self.problem.n).slope_at(target)

    @cached_property
    def report(self) -> Report:
        """The verdict, with its evidence."""
        return self.verdict if isinstance(self.verdict, Report) else self.verdict(self)

    @property
    def measured(self) -> tuple[str, ...]:
        """The names of what ``start().step`` takes."""
        return self.states[: self.loop.step.sizes[1]]

    def start(self) -> Loop:
        """A new loop with memory: call its ``step`` once a period."""
        return Loop(self.loop)

    def to_control(self, *, sampled: bool = False, target: bool = False, name: str | None = None) -> Any:
        """A python-control system, with this controller's signal names, for ``interconnect``.

        Parameters
        ----------
        sampled : bool
            False gives the policy, from the whole state. True gives the deployed loop, from what the rig
            measures, in discrete time with the period ``dt``.
        target : bool
            Whether ``xd`` follows as further inputs, named ``<state>_target``.
        name : str, optional
            The system's name.
        """
        signals = [*(self.measured if sampled else self.states), *(f"{x}_target" for x in self.states if target)]
        labels = {"inputs": as_labels(signals), "outputs": as_labels(self.inputs), "name": name}
        if sampled:
            return loop_system(self.loop, self.dt, target, **labels)
        return policy_system(self._on_target, self.problem, target, **labels)

    def plot(self, ax: Any = None, *, only: str | Sequence[str] | None = None, states: Any = None) -> Any:
        """Draw slices of the policy and the value, and the starts that settle over the log's coverage.

        Parameters
        ----------
        ax : Axes, array of Axes or Figure, optional
            Where to draw; one Axes gets the first panel. By default a new figure. The axes are returned.
        only : {"policy", "value", "starts"} or a list of them, optional
        states : list of str, optional
            The one or two states whose errors vary, by default the first two. The others stay on target.
        """
        return draw_controller(self, ax, only, states)

    @cached_property
    def loop(self) -> LoopGraph:
        body = self.body or LoopBody.without_memory(self.policy)
        return LoopGraph.around(body, self.problem, self.dt, len(self.inputs))

    def stepper(self, columns: int) -> Stepper:
        return self.loop.stepper(columns)

    @cached_property
    def _on_target(self) -> Function:
        def law(x: ca.SX, xd: ca.SX) -> ca.SX:
            return self.policy(x, xd, self.problem.target_rate(xd))

        return Function.of(law, self.problem.n, self.problem.n)

    def _arguments(self, x: Any, xd: Any) -> tuple[Array, Array]:
        problem = self.problem
        if xd is None and problem.reference is not None:
            raise InputError("This controller follows a reference: give xd, or let start().step advance it.")
        x, xd = _as_states(x, "x", problem.n), problem.target if xd is None else _as_states(xd, "xd", problem.n)
        if xd.ndim > 1 and x.ndim > 1 and xd.shape != x.shape:
            raise InputError(f"xd must be one target or have the shape of x, {x.shape}, not {xd.shape}.")
        return x, xd

    def __repr__(self) -> str:
        return f"Controller({self.method}, states={list(self.states)}, inputs={list(self.inputs)}, dt={self.dt:g})"


def _as_states(value: Any, name: str, n: int) -> Array:
    """`as_points`, whose checks would take longer than the policy does on one sound point."""
    is_point = type(value) is np.ndarray and value.shape == (n,) and value.dtype.char == "d"
    return value if is_point and math.isfinite(sum(value.tolist())) else as_points(value, name, n)
