"""python-control's systems as the arguments of a plant."""

from collections.abc import Callable, Mapping
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._native.function import Function
from adpkit._native.trace import trace

Update = Callable[[float, Array, Array], Any]
_MAGNITUDES = np.logspace(-3, 4, 15)  # The units are unknown, so the form is tested at every size of signal.
_ROUNDING = 1e-7


def plant_arguments(system: Any, params: Mapping[str, Any] | None) -> dict[str, Any]:
    import control

    if not isinstance(system, control.NonlinearIOSystem):
        raise InputError(
            f"Give a StateSpace or a NonlinearIOSystem whose states you measure, not a {type(system).__name__}."
        )
    if not system.isctime():
        raise InputError("This system is in discrete time, but a plant is x' = f(x) + g(x) u; give a continuous one.")
    if not system.nstates or not system.ninputs:
        raise InputError("The system must declare at least one state and one input (states=, inputs=).")
    n, m, names = system.nstates, system.ninputs, {"states": system.state_labels, "inputs": system.input_labels}
    if isinstance(system, control.StateSpace):
        A, B = (ca.sparsify(ca.SX(matrix)) for matrix in (system.A, system.B))
        return {"f": Function.of(lambda x: A @ x, n), "g": Function.of(lambda x: B, n, shape=(n, m)), **names}
    update = _update(system, system.params | dict(params or {}))
    rate = trace(lambda x, u: update(0.0, x, u), [n, m], (n,), "the system's update function")
    f = Function.of(lambda x: rate(x, ca.SX(m, 1)), n)
    g = Function.of(lambda x: rate.jacobian(1)(x, ca.SX(m, 1)), n, shape=(n, m))
    parts = _by_differences(update, m) if rate.untraced else {"f": f, "g": g}
    _check_form(update, system.state_labels, m)
    return parts | names


def _update(system: Any, params: dict[str, Any]) -> Update:
    import control

    # The bare function can be traced, which the wrapper around it would prevent.
    function = system.dynamics if isinstance(system, control.InterconnectedSystem) else system.updfcn
    return lambda t, x, u: function(t, x, u, params)


def _by_differences(update: Update, m: int) -> dict[str, Any]:
    def f(x: Array) -> Array:
        return np.ravel(update(0.0, x, np.zeros(m)))

    def g(x: Array) -> Array:
        return np.column_stack([np.ravel(update(0.0, x, u)) for u in np.eye(m)]) - f(x)[:, None]

    return {"f": f, "g": g}


def _check_form(update: Update, states: list[str], m: int) -> None:
    """A function is affine if, on any line, it is linear between the ends."""
    rng = np.random.default_rng(0)
    for size in np.repeat(_MAGNITUDES, 4):
        x = rng.choice(_MAGNITUDES) * rng.uniform(rng.choice([-1, 0]), 1, len(states))
        a, b = size * rng.uniform(-1, 1, (2, m))
        calls = (0.0, a), (0.0, b), (0.0, 0.3 * a + 0.7 * b), (size, a)
        try:
            with np.errstate(all="ignore"):
                rates = np.array([np.ravel(update(t, x.copy(), u.copy())) for t, u in calls], float)
        except (ArithmeticError, ValueError):
            continue  # The point is outside the model's domain.
        at_a, at_b, between, later = np.where(np.isfinite(rates), rates, np.nan)
        allowed = _ROUNDING * (np.abs(at_a) + np.abs(at_b))
        if (varies := np.abs(later - at_a) > allowed).any():
            raise InputError(
                f"The rate of {states[np.argmax(varies)]} depends on time, but a plant is x' = f(x) + g(x) u. "
                "Leave that term out, or make what varies a state."
            )
        if (curved := np.abs(0.3 * at_a + 0.7 * at_b - between) > allowed).any():
            raise InputError(
                f"The system is not affine in the input: the rate of {states[np.argmax(curved)]} is not of the form "
                "f(x) + g(x) u. Move any saturation to the problem's input_limits, take the nonlinear term as "
                "the input, or make the input a state and command its rate."
            )
