"""A controller that learns while it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._control.loop import Stepper, Stepping
from adpkit._logs.log import Log, as_logs
from adpkit._model.problem import Problem
from adpkit._native.callback import PENDING
from adpkit._native.kernel import Routine
from adpkit._online.gainless.law import GainlessLaw
from adpkit._online.gains import ActorCritic
from adpkit._online.law import Law
from adpkit._online.memory import Memory
from adpkit._online.published.law import PublishedLaw
from adpkit._online.settings import Settings, checked_settings
from adpkit._online.snapshot import snapshot

_WEIGHTS = ("drift", "input_gain", "critic", "actor")  # Any other signal is one number.


class OnlineLearner:
    """Learns the drift and the optimal controller of a running plant, from its measured state.

    It fits a model to what it sees, and learns the value function from experience simulated on that model.

    Parameters
    ----------
    problem : Problem
    dt : float, optional
        The period at which ``step`` is called. By default the problem's.
    g : callable, optional
        ``g(x)``, shape (n, m). Without it, it is learned too, with a probing input that fades.
    drift_basis : callable or Basis, optional
        The terms ``s(x)`` of the drift ``theta' s(x)``.
    value_basis : callable or Basis, optional
        The terms ``sigma(e, xd)`` of the value.
    points : array, shape (N, 2 n), optional
        The rows ``[e, xd]`` at which experience is simulated.
    history : Log or list of Log, optional
        Data recorded beforehand.
    law : ActorCritic, optional
        The published law, with its gains. By default a law that has none.
    initial : Controller or callable, optional
        Runs the plant until the history has full rank.
    inputs, states : int or list of str, optional
        Counts or names. ``inputs`` is needed if nothing else tells their number.
    probing : float
        Scales the default law's probing input; zero turns it off.
    seed : int
        Fixes the automatic points and the probing input.

    Attributes
    ----------
    problem, dt, states, inputs
        As given.
    settings : Settings
        All that was given except the history, checked.

    Examples
    --------
    >>> from adpkit import Plant, simulate
    >>> plant = Plant(lambda x: [x[0]], lambda x: [[1]], states=1, inputs=1)
    >>> learner = OnlineLearner(Problem(Q=3, R=1, region=[(-1, 1)]), dt=0.001, g=plant.g)
    >>> run = simulate(plant, learner, [1], duration=5)
    >>> learner.controller().K.round(1)
    array([[3.]])
    """

    def __init__(
        self,
        problem: Problem,
        dt: float | None = None,
        g: Any = None,
        drift_basis: Any = None,
        value_basis: Any = None,
        points: Any = None,
        history: Log | Sequence[Log] | None = None,
        law: ActorCritic | None = None,
        initial: Any = None,
        inputs: int | Sequence[str] | None = None,
        *,
        states: int | Sequence[str] | None = None,
        probing: float = 1.0,
        seed: int = 0,
    ) -> None:
        logs = [] if history is None else as_logs(history)
        settings = checked_settings(
            problem,
            dt,
            g=g,
            drift_basis=drift_basis,
            value_basis=value_basis,
            points=points,
            logs=logs,
            law=law,
            initial=initial,
            states=states,
            inputs=inputs,
            probing=probing,
            seed=seed,
        )
        self._attach(_law_for(settings))
        if logs:
            self._law.study(self._memory, logs)

    def _attach(self, law: Law, memory: Memory | None = None) -> None:
        settings = law.settings
        self._law, self._memory, self.settings = law, (memory or law.first_memory).copy(), settings
        self.problem, self.dt, self.states, self.inputs = (
            settings.problem,
            settings.dt,
            settings.states,
            settings.inputs,
        )
        routine, shared = Routine(law.entry.address, (law, self._memory)), self._memory.records.view(np.float64)
        self._stepper = Stepper(routine, np.empty(0), settings.n, shared, self._shapes)
        self._stepping = Stepping(self._stepper, settings.n, settings.m, "x")
        self._u, self._run = self._stepping.u, self._stepping.run

    def step(self, x: Any, xd: Any = None, xd_dot: Any = None) -> Array:
        """Learn from one measurement, and return the input to hold for the next period, shape (m,).

        The input is finite and within the limits. The learner takes it that this very input is applied.

        Parameters
        ----------
        x : array, shape (n,)
            The measured state.
        xd, xd_dot : array, shape (n,), optional
            The target and its rate. By default the problem's target, and ``h(xd)`` or zero.

        Raises
        ------
        InputError
            If a value is not finite. The learner stays as it was.
        """
        if self._run(x, xd, xd_dot) or PENDING:
            self._stepping.finish(x, xd, xd_dot)
        return self._u.copy()

    def restart(self) -> None:
        """Say that the next measurement does not follow on from the last, as after a pause. Nothing is forgotten."""
        self._memory["streak"][...] = 0

    def controller(self) -> Controller:
        """A snapshot of what has been learned. Its report is worked out when first read, on the learned model."""
        return snapshot(self._law, self._memory.copy())

    @property
    def status(self) -> str:
        """``"ok"``, ``"initial"`` while that controller is in charge, or ``"failed"`` after a dropped update."""
        if self._memory["failed"]:
            return "failed"
        return "initial" if self.settings.initial is not None and not self._memory["ready"][0] else "ok"

    @property
    def failures(self) -> int:
        """How many updates have been dropped."""
        return int(self._memory["failures"])

    @property
    def signals(self) -> dict[str, Any]:
        """The present value of each signal that ``simulate`` records."""
        return {name: self._memory[name].reshape(shape).copy()[()] for name, shape in self._shapes.items()}

    @property
    def drift(self) -> Array:
        """``theta`` of the drift estimate ``theta' s(x)``, shape (drift terms, n)."""
        return self.signals["drift"]

    @property
    def critic(self) -> Array:
        """The value's weights, shape (value terms,)."""
        return self.signals["critic"]

    @property
    def actor(self) -> Array:
        """The weights that the policy uses. Under the default law they are the critic's."""
        return self.signals.get("actor", self.critic)

    @property
    def history_rank(self) -> float:
        """The least eigenvalue of the history's Gram matrix: above zero, the data tell the drift's terms apart."""
        return float(self.signals["history_rank"])

    @property
    def points_rank(self) -> float:
        """The same for the simulated experience and the value's terms."""
        return float(self.signals["points_rank"])

    @property
    def drift_terms(self) -> tuple[str, ...]:
        return self._law.drift.names

    @property
    def value_terms(self) -> tuple[str, ...]:
        return self._law.value.names

    @property
    def points(self) -> Array:
        """The rows ``[e, xd]`` at which experience is now simulated."""
        return self._law.points(self._memory)

    def to_state(self) -> dict[str, Any]:
        """The whole learner as plain data, its problem and engine functions. ``save`` writes this."""
        return {**self.settings.to_dict(), "learned": self._law.state(self._memory)}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "OnlineLearner":
        """The learner that gave ``state``. It goes on exactly as that one would have."""
        learner = cls.__new__(cls)
        learner._attach(_law_for(Settings.from_dict(state)))
        learner._law.restore(learner._memory, state["learned"])
        return learner

    def stepper(self, columns: int) -> Stepper:
        """For ``simulate``, which starts a new run."""
        self.restart()
        return self._stepper

    @property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: self._memory[name].shape if name in _WEIGHTS else () for name in self._law.signals}

    def __copy__(self) -> "OnlineLearner":
        twin = type(self).__new__(type(self))
        twin._attach(self._law, self._memory)
        return twin

    def __deepcopy__(self, memo: Any) -> "OnlineLearner":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_state, (self.to_state(),)

    def __repr__(self) -> str:
        return f"OnlineLearner({self._law.name}, {int(self._memory['steps'])} steps of {self.dt:g}, {self.status})"


def _law_for(settings: Settings) -> Law:
    return GainlessLaw(settings) if settings.law is None else PublishedLaw(settings, settings.law)
