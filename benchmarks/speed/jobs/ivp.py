"""Peers for simulation: SciPy's solve_ivp and python-control. Each way gives shape (times, starts, 3)."""

import time
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import CHECKED_STARTS, GAIN, PERIOD, STARTS, TIMES, pendulum, simulation_error

_ANGLE_GAIN, _SPEED_GAIN = GAIN.tolist()


def _closed_loop(t: float, z: Any) -> list[Any]:
    return pendulum(z, -_ANGLE_GAIN * z[0] - _SPEED_GAIN * z[1])


def _held_run(z: np.ndarray, options: dict[str, Any]) -> np.ndarray:
    def rate(t: float, flat: np.ndarray, u: Any) -> Any:
        return pendulum(flat, u) if z.ndim == 1 else np.concatenate(pendulum(flat.reshape(z.shape), u))

    samples = [z]
    for _ in TIMES[1:]:
        u = -GAIN @ samples[-1][:2]
        solution = solve_ivp(rate, (0, PERIOD), samples[-1].ravel(), args=(u,), first_step=PERIOD, **options)
        samples.append(solution.y[:, -1].reshape(z.shape))
    return np.array(samples)


def held(z0: np.ndarray, **options: Any) -> np.ndarray:
    return np.stack([_held_run(z, options) for z in z0], axis=1)


def held_stacked(z0: np.ndarray, **options: Any) -> np.ndarray:
    return _held_run(z0.T, options).transpose(0, 2, 1)


def continuous(z0: np.ndarray, **options: Any) -> np.ndarray:
    return np.stack([solve_ivp(_closed_loop, TIMES[[0, -1]], z, t_eval=TIMES, **options).y.T for z in z0], axis=1)


def continuous_stacked(z0: np.ndarray, **options: Any) -> np.ndarray:
    def rate(t: float, flat: np.ndarray) -> np.ndarray:
        return np.concatenate(_closed_loop(t, flat.reshape(3, -1)))

    return solve_ivp(rate, TIMES[[0, -1]], z0.T.ravel(), t_eval=TIMES, **options).y.reshape(3, len(z0), -1).T


def python_control(z0: np.ndarray, method: str, **tolerances: float) -> np.ndarray:
    import control

    system = control.nlsys(lambda t, z, u, params: _closed_loop(t, z), states=3, inputs=0)
    options = {"solve_ivp_method": method, "solve_ivp_kwargs": tolerances}
    return np.stack([control.input_output_response(system, TIMES, 0, z, **options).states.T for z in z0], axis=1)


_COUNTS = {"held": CHECKED_STARTS, "continuous": 100, "python_control": 10}


def starts(way: str, method: str, tolerance: float, count: int | None = None) -> Job:
    z0 = np.pad(STARTS[: count or _COUNTS.get(way)], [(0, 0), (0, 1)])

    def score(z: np.ndarray) -> dict[str, Any]:
        return {"error": simulation_error(z[..., :2], way.startswith("held")), "by": f"{method} at {tolerance:.0e}"}

    return Job(lambda: globals()[way](z0, method=method, rtol=tolerance, atol=tolerance), score, len(z0) / len(STARTS))


def quickest(way: str, error: float) -> dict[str, Any]:
    """The quickest method within ``error``, at its loosest tolerance."""
    stacked, found = way.endswith("stacked"), []
    # Over one period a step of RK45 is enough, and LSODA would form a dense Jacobian of the stacked system.
    for method in ["RK45"] if way.startswith("held") else ["RK45", "DOP853"] + ["LSODA"] * (not stacked):
        for tolerance in 10.0 ** -np.arange(5, 13, 0.5):
            job, start = starts(way, method, tolerance, None if stacked else CHECKED_STARTS), time.process_time()
            z, seconds = job.run(), time.process_time() - start
            if job.score(z)["error"] <= error:
                found.append((seconds, method, tolerance))
                break
    return dict(zip(("method", "tolerance"), min(found)[1:], strict=True))
