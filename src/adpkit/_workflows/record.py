"""A log of a simulated plant under a policy and an exploration signal."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from adpkit._arrays import Array, as_positive, as_spreads, as_vector
from adpkit._control.controller import Controller
from adpkit._control.simulate import Simulation, simulate
from adpkit._errors import InputError
from adpkit._identify.experiment import SLOW_PERIODS, STEPS_IN_FASTEST_PERIOD, Experiment
from adpkit._logs.log import Log
from adpkit._model.plant import Plant, check_plant
from adpkit._model.problem import Problem, check_problem
from adpkit._model.sampling import check_seed
from adpkit._model.target import resolve_target

_TRIALS = 12
_MOST_SAMPLES = 10**8
_REACH = 1.0, 1.3  # The largest error that a default signal aims for, beside the region's size.


def record(
    plant: Plant,
    policy: Controller | Callable[..., Any] | None = None,
    duration: float = 30.0,
    dt: float | None = None,
    *,
    problem: Problem | None = None,
    x0: Any = None,
    excitation: Any = None,
    amplitude: Any = None,
    band: tuple[float, float] | None = None,
    noise: Any = 0.0,
    seed: int = 0,
) -> Log:
    """Simulate ``u = policy(x) + excitation(t)``, clipped and held between samples, and return the log.

    Parameters
    ----------
    plant : Plant
        Its delay acts, and its sensor decides whether positions alone are logged, and how coarsely.
    policy : Controller or callable, optional
        A controller, or a NumPy function ``u(x)`` or ``u(x, xd)``. By default the input is the signal alone.
    duration : float
    dt : float, optional
        The time step. By default the controller's, the problem's or 0.01.
    problem : Problem, optional
        Gives the target, the input limits and the region. By default the controller's.
    x0 : array, shape (n,), optional
        By default the target.
    excitation : callable or array, optional
        A function of time, or shape (steps, m). By default a sum of sines, with other tones for each input.
    amplitude : float or array, shape (m,), optional
        The default signal's peak. By default it is sized by trial runs to fill the region, or 1 with no problem.
    band : tuple of float, optional
        Its lowest and highest frequency, in cycles per unit of time. By default as wide as the log can hold.
    noise : float or array, shape (measured,)
        The standard deviation of the noise in the logged signals. The policy acts on the true state.
    seed : int
        Fixes the signal's phases and the noise.

    Examples
    --------
    >>> plant = Plant(lambda x: [x[0]], lambda x: [[1]], states=1, inputs=1)
    >>> record(plant, lambda x: -3 * x, duration=5, noise=0.01)
    <Log of 501 samples, step 0.01: states x1; inputs u1>
    """
    check_plant(plant)
    if excitation is not None and (amplitude is not None or band is not None):
        raise InputError("amplitude and band shape the default signal; give them or excitation, not both.")
    sized = amplitude is None and (problem is not None or isinstance(policy, Controller))
    check_seed(seed)
    start = None if x0 is None else as_vector(x0, "x0", plant.n)
    controller = _as_controller(plant, policy, _whole_problem(plant, policy, problem, start), dt)
    problem, dt, duration = controller.problem, controller.dt, as_positive(duration, "duration")
    start = problem.target if start is None else start
    if duration / dt > _MOST_SAMPLES:
        raise InputError(f"A duration of {duration:g} is over {_MOST_SAMPLES:.0e} steps of {dt:g}; shorten it.")
    band = _band(band, duration, dt)

    def run(signal: Any) -> Simulation:
        return simulate(plant, controller, start, duration, excitation=signal)

    if excitation is not None:
        result = run(excitation)
    else:
        unit = Experiment(plant.inputs, "", True, np.zeros(plant.m), np.ones(plant.m), band, duration, dt, seed).u
        if sized:
            result = _filling_region(run, unit, problem)
        else:
            result = run(unit * as_spreads(1.0 if amplitude is None else amplitude, "amplitude", plant.m))
    if result.diverged:
        raise InputError("The plant diverged while it was recorded; give a policy that stabilises it, or less signal.")
    return _measured(plant, result, noise, seed)


def _measured(plant: Plant, run: Simulation, noise: Any, seed: int) -> Log:
    """What the plant's sensor logs of a run, with this much noise."""
    count = plant.sensor.measured(plant.n)
    x = run.x[:, :count]
    x = x + as_spreads(noise, "noise", count) * np.random.default_rng([seed, 1]).standard_normal(x.shape)
    quantum = as_spreads(plant.sensor.quantum, "quantum", count)
    x = np.where(quantum > 0, quantum * np.round(x / np.where(quantum > 0, quantum, 1)), x)
    names: dict[str, Any] = {"positions" if plant.sensor.positions_only else "states": plant.states[:count]}
    return Log(run.t, x, run.u.copy(), inputs=plant.inputs, **names)


def _whole_problem(plant: Plant, policy: Any, problem: Problem | None, start: Array | None) -> Problem:
    if problem is not None:
        check_problem(problem)
        problem.check_sizes(plant.n, plant.m)
        return resolve_target(plant, problem)[0] if problem.is_partial else problem
    if isinstance(policy, Controller):
        return policy.problem
    # The region only sets the scale by which a run counts as diverged.
    size = np.ones(plant.n) if start is None else np.maximum(np.abs(start), 1)
    return Problem(Q=size**-2, R=1, region=np.c_[-size, size])


def _as_controller(plant: Plant, policy: Any, problem: Problem, dt: float | None) -> Controller:
    if isinstance(policy, Controller):
        if dt is not None and dt != policy.dt and policy.body is not None:
            raise InputError(f"This controller's loop runs every {policy.dt:g}; leave dt out, or design it for {dt:g}.")
        return dataclasses.replace(policy, dt=as_positive(policy.dt if dt is None else dt, "dt"), problem=problem)
    law = (lambda x: np.zeros(plant.m)) if policy is None else policy
    period = as_positive((problem.dt or 0.01) if dt is None else dt, "dt")
    controller = Controller.from_function(law, problem, inputs=plant.inputs, dt=period)
    return dataclasses.replace(controller, states=plant.states)


def _band(band: Any, duration: float, dt: float) -> tuple[float, float]:
    if band is None:
        highest = 1 / (STEPS_IN_FASTEST_PERIOD * dt)
        return min(SLOW_PERIODS / duration, highest / 2), highest
    lowest, highest = as_vector(band, "band", 2)
    if not 0 < lowest <= highest:
        raise InputError(f"band must be two positive frequencies, the lower first, not {band!r}.")
    if highest > 0.5 / dt:
        raise InputError(f"band goes up to {highest:g}, but steps of {dt:g} hold only {0.5 / dt:g}; lower it, or dt.")
    return lowest, highest


def _filling_region(run: Callable[[Array], Simulation], unit: Array, problem: Problem) -> Simulation:
    """The run whose errors just reach the region's edge, if the input limits leave room for that."""
    m = unit.shape[1]
    peak = problem.input_scale(m)
    room = 2 * np.diff(problem.limits(m))[:, 0]  # A larger signal would drown the policy in the clipping.
    too_small, too_large, size = 0.0, np.inf, 1.0
    kept = None
    for _ in range(_TRIALS):
        result = run(unit * np.minimum(size * peak, room))
        # The start's own error is no measure of the signal.
        reach = np.inf if result.diverged else np.abs(result.e[len(result.t) // 4 :] / problem.scale).max()
        if reach > _REACH[1]:
            too_large = size
        else:
            kept, too_small = result, size
            if reach >= _REACH[0] or (size * peak >= room).all():
                break
        size *= np.clip(np.mean(_REACH) / max(reach, 1e-3), 0.25, 30)
        if not too_small < size < too_large:
            size = np.sqrt(too_small * too_large)
    return kept or result
