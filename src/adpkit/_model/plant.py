"""The system to be controlled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_names, as_positive, as_spreads, as_vector
from adpkit._errors import InputError
from adpkit._model.from_control import plant_arguments
from adpkit._native.function import Function
from adpkit._native.trace import trace

MAX_STATES = 50


@dataclass(frozen=True)
class Sensor:
    """What the rig measures: the whole state, or the positions that make up its first half.

    Parameters
    ----------
    positions_only : bool
        Whether the speeds are unmeasured.
    noise : float or array, shape (measured,)
        Standard deviation of each measurement's error, quantisation included.
    quantum : float or array, shape (measured,)
        Each measurement's step, or zero.
    """

    positions_only: bool = False
    noise: Any = 0.0
    quantum: Any = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.positions_only, bool | np.bool_):
            raise InputError(f"positions_only must be True or False, not {self.positions_only!r}; give noise= by name.")

    def measured(self, n: int) -> int:
        return n // 2 if self.positions_only else n


@dataclass(frozen=True)
class Friction:
    """Says that row ``state`` of ``f`` holds the term ``-size * tanh(x[state] / width)``.

    Parameters
    ----------
    state : int
        The index of a speed.
    size, width : float
        The deceleration while sliding, and the speed over which it changes sign.
    """

    state: int
    size: float
    width: float


class _OfState(Function):
    """``f`` or ``g``. Users call them, so a state of the wrong size is bad input. The rest is ``function``'s."""

    def __init__(self, function: Function) -> None:
        self._function, self.sizes, self.shape = function, function.sizes, function.shape

    graph = property(attrgetter("_function.graph"))
    kernel = property(attrgetter("_function.kernel"))
    untraced = property(attrgetter("_function.untraced"))

    def __reduce__(self) -> tuple[Any, ...]:
        return _OfState, (self._function,)

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != 1:
            raise InputError("A plant's f and g take the state alone; plant.rate(x, u) takes the input too.")
        x, (n,) = arguments[0], self.sizes
        if not isinstance(x, ca.SX) and (x := np.atleast_1d(x)).shape[-1] != n:
            raise InputError(
                f"x has shape {x.shape}, but the plant has {n} states. Give one state as shape ({n},), "
                f"or many as rows, (..., {n})."
            )
        return self._function(x)


class Plant:
    """The plant ``x' = f(x) + g(x) u``.

    Parameters
    ----------
    f, g : callable
        NumPy functions of one state, shape (n,), that return shapes (n,) and (n, m).
    states, inputs : int or list of str
        Counts or names.
    delay : float
        The time that an input takes to act.
    sensor : Sensor, optional
        What is measured. By default the whole state, exactly.
    friction : list of Friction
        The dry friction that ``f`` holds, for the loop to feed forward.

    Examples
    --------
    >>> plant = Plant(lambda x: [x[1], -np.sin(x[0])], lambda x: [[0], [2]], states=2, inputs=["torque"])
    >>> plant.rate([0, 1], [0.5])
    array([1., 1.])
    """

    def __init__(
        self,
        f: Callable[..., Any],
        g: Callable[..., Any],
        *,
        states: int | Sequence[str],
        inputs: int | Sequence[str],
        delay: float = 0.0,
        sensor: Sensor | None = None,
        friction: Sequence[Friction] | Friction = (),
    ) -> None:
        self.states, self.inputs = as_names(states, "states", "x"), as_names(inputs, "inputs", "u")
        self.n, self.m = len(self.states), len(self.inputs)
        as_names(self.states + self.inputs, "The list of states and inputs", "")
        if max(self.n, self.m) > MAX_STATES:
            raise InputError(f"A plant has at most {MAX_STATES} states and inputs; reduce the model's order.")
        self.f = _OfState(trace(f, [self.n], (self.n,), "f"))
        self.g = _OfState(trace(g, [self.n], (self.n, self.m), "g"))
        self.delay = as_positive(delay, "delay", or_zero=True)
        self.sensor = sensor or Sensor()
        self.friction = tuple(friction) if isinstance(friction, Iterable) else (friction,)
        if not isinstance(self.sensor, Sensor) or not all(isinstance(term, Friction) for term in self.friction):
            raise InputError("sensor must be a Sensor(...), and friction a list of Friction(...).")
        if self.sensor.positions_only and self.n % 2:
            raise InputError("With positions alone, the state must be the positions and then their speeds.")
        for name in "noise", "quantum":
            as_spreads(getattr(self.sensor, name), f"The sensor's {name}", self.sensor.measured(self.n))
        for term in self.friction:
            if not isinstance(term.state, int | np.integer) or not 0 <= term.state < self.n:
                raise InputError(f"A Friction's state must be an index from 0 to {self.n - 1}, not {term.state!r}.")
            as_vector(term.size, "A Friction's size", 1)
            as_positive(term.width, "A Friction's width")

    @staticmethod
    def from_control(system: Any, params: Mapping[str, Any] | None = None, **options: Any) -> "Plant":
        """The plant of a python-control system, with its names. The system's outputs are not used.

        Parameters
        ----------
        system : control.StateSpace or control.NonlinearIOSystem
            In continuous time, and affine in the input.
        params : dict, optional
            Values in place of the system's own.
        **options
            Further arguments of `Plant`, such as ``delay``.

        Examples
        --------
        >>> import control
        >>> Plant.from_control(control.ss(-1, 2, 1, 0, states="speed", inputs="volts"))
        Plant(states=['speed'], inputs=['volts'])
        """
        return Plant(**plant_arguments(system, params) | options)

    def rate(self, x: Any, u: Any) -> Array:
        """``f(x) + g(x) u`` for ``x`` of shape (..., n) and ``u`` of shape (..., m), or for CasADi symbols."""
        if isinstance(x, ca.SX):
            return self.f(x) + self.g(x) @ u
        x, u = (np.atleast_1d(np.asarray(signal, dtype=float)) for signal in (x, u))
        if (x.shape[-1], u.shape[-1]) != (self.n, self.m):
            raise InputError(
                f"x and u must have shapes (..., {self.n}) and (..., {self.m}), not {x.shape} and {u.shape}."
            )
        return self.f(x) + (self.g(x) @ u[..., None])[..., 0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}(states={list(self.states)}, inputs={list(self.inputs)})"


def check_plant(plant: Any) -> None:
    if not isinstance(plant, Plant):
        kind = type(plant).__name__
        remedy = " For a log, call learn or identify." * (kind == "Log")
        raise InputError(f"plant must be a Plant(f, g, states=, inputs=), not {kind}.{remedy}")
