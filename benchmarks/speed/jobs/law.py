"""Peers for the published law on ``linear_tracking``: one pure statement of it, for NumPy and for JAX.

Points lie along the last axis, what depends on them alone is worked out once, and the history stack is given.
The smallest products are written as sums, which XLA fuses.
"""

import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import critic_error

_DT, _STEPS = 0.001, 20_000
_A, _B, _H = np.array([[-1, 1], [-0.5, -0.5]]), np.array([0.0, 1]), np.array([[-1.0, 1], [-2, 1]])


def _features(xp: Any, e: Any, xd: Any) -> tuple[Any, ...]:
    (a, b), (c, d), zero = e, xd, 0 * e[0]
    h1, h2 = d - c, d - 2 * c
    slope1, slope2 = xp.array([2 * a, zero, b, c, zero, d, zero]), xp.array([zero, 2 * b, a, zero, d, zero, c])
    along_reference = xp.array([zero, zero, zero, a * h1, b * h2, a * h2, b * h1])
    return a, b, a + c, b + d, slope1, slope2, along_reference - slope1 * h1, 10 * (a * a + b * b)


def _law(xp: Any) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """``(state, x, xd) -> (state, u)``, and the first state. Gamma stays below its bound, so that is not tested."""
    data, c = np.load("law.npz"), SimpleNamespace(**json.loads(Path("law.json").read_text()))
    points, (states, rates) = np.ascontiguousarray(data["points"].T), np.hsplit(data["stack"], 2)
    fixed, gram, moment = _features(np, points[:2], points[2:]), states.T @ states, states.T @ rates
    share = c.eta_c2 / points.shape[1]

    def bellman(features: tuple[Any, ...], critic: Any, actor: Any, gamma: Any, theta: Any) -> tuple[Any, ...]:
        e1, e2, x1, x2, slope1, slope2, known, q = features
        mu = -0.5 * (actor @ slope2)
        omega = slope1 * (theta[0, 0] * x1 + theta[1, 0] * x2) + known
        omega = omega + slope2 * (theta[0, 1] * e1 + theta[1, 1] * e2 + mu)
        scaled, along = gamma @ omega, critic @ omega
        weight = 1 / (1 + c.nu * (scaled * omega).sum(0))
        return mu, scaled, weight, (along + q + mu * mu) * weight, -0.5 * mu * along * weight

    def step(state: tuple[Any, ...], x: Any, xd: Any) -> tuple[tuple[Any, ...], Any]:
        critic, actor, gamma, theta, estimate = state
        here = _features(xp, x - xd, xd)
        mu, scaled, weight, error, push = bellman(here, *state[:4])
        _, all_scaled, _, errors, pushes = bellman(fixed, *state[:4])
        u, miss = mu + ((_H[1] - theta[:, 1]) * xd).sum(), x - estimate
        follow = c.eta_a1 * (critic - actor) - c.eta_a2 * actor
        return (
            critic - _DT * (c.eta_c1 * error * scaled + share * (all_scaled @ errors)),
            actor + _DT * (follow + c.eta_c1 * push * here[5] + share * (fixed[5] @ pushes)),
            gamma + _DT * (c.beta * gamma - c.eta_c1 * weight**2 * scaled[:, None] * scaled),
            theta
            + _DT * c.gamma_theta * (x[:, None] * miss + c.k_theta * (moment - (gram[:, :, None] * theta).sum(1))),
            estimate + _DT * ((x[:, None] * theta).sum(0) + _B * u + c.k * miss),
        ), u

    return step, (np.full(7, c.critic0), np.full(7, c.actor0), c.gamma0 * np.eye(7), np.zeros((2, 2)), data["x"][0])


def _stepping(step: Callable[..., Any], first: Any, critic: Callable[[Any], Any]) -> Job:
    data = np.load("law.npz")
    signals = list(zip(data["x"], data["xd"], strict=True))

    def run() -> Any:
        state = first
        for x, xd in signals:
            state, u = step(state, x, xd)
            np.asarray(u)
        return critic(state)

    return Job(run, critic_error, len(signals))


def numpy_step() -> Job:
    return _stepping(*_law(np), lambda state: state[0])


def _jax() -> Any:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # The caller needs each result at once.
    return jax


def jax_step() -> Job:
    from jax.flatten_util import ravel_pytree

    jax = _jax()
    step, first = _law(jax.numpy)
    packed, unpack = ravel_pytree(first)  # One array is the quickest to pass.

    def packed_step(state: Any, x: Any, xd: Any) -> tuple[Any, Any]:
        state, u = step(unpack(state), x, xd)
        return ravel_pytree(state)[0], u

    return _stepping(jax.jit(packed_step), packed, lambda state: state[:7])


def jax_scan() -> Job:
    jax, data = _jax(), np.load("law.npz")
    (step, first), x0, xd0 = _law(jax.numpy), data["x"][0], data["xd"][0]

    def period(carried: Any, _: None) -> tuple[Any, Any]:
        state, x, xd = carried
        state, u = step(state, x, xd)
        return (state, x + _DT * ((_A * x).sum(1) + _B * u), xd + _DT * ((_H * xd).sum(1))), (state[0], state[1], x, u)

    run = jax.jit(lambda carried: jax.lax.scan(period, carried, length=_STEPS)[1])
    return Job(lambda: jax.block_until_ready(run((first, x0, xd0))), lambda kept: critic_error(kept[0][-1]))
