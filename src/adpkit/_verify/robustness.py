"""Whether a loop that settles has margins, and bears its sensor's noise."""

import numpy as np

from adpkit._control.report import Check
from adpkit._control.runs import Record, Runs
from adpkit._errors import Reason
from adpkit._verify.draft import Draft, check_that
from adpkit._verify.margins import LinearLoop
from adpkit._verify.settling import Settling
from adpkit._verify.trial import ESCAPE, TOLERANCE

_LEAST_MODULUS = 0.15  # On a fitted model: an error of 15% at one frequency must not destabilise the loop.
_LARGEST_JITTER = 1 / 3  # Of the region, so that three deviations stay inside it.


def add_margins(draft: Draft, settling: Settling) -> None:
    controller, plant, runs = settling.controller, settling.plant, settling.trial.runs
    companion = len(settling.starts.errors)
    loop = LinearLoop(controller, plant, runs.loop_arguments(companion), runs.now[companion, : plant.n])
    # Frozen at one instant of a moving target, or stuck in friction, the linearisation proves nothing.
    is_telling = controller.problem.reference is None and not plant.friction
    growth = loop.growth_rate()
    if is_telling and growth * settling.time_constant > 1e-3:
        detail = f"The loop is unstable at the target: a mode grows at the rate {growth:.3g}."
        remedy = "Give that mode's states a weight in Q, shorten dt, or lower the discount."
        draft.checks.append(Check("Margins", False, detail, Reason.DOES_NOT_SETTLE, remedy))
        return
    margins = loop.margins(settling.time_constant)
    draft.say(
        "Margins",
        f"Gain: from {margins.gain_down:.2g} to {margins.gain_up:.3g} times the model's.",
        f"Phase: {margins.phase:.0f} degrees." if np.isfinite(margins.phase) else "Phase: no crossover.",
        f"Further delay: {margins.delay:.3g}, at a period of {controller.dt:.3g}.",
        gain_margin_down=margins.gain_down,
        gain_margin_up=margins.gain_up,
        phase_margin=margins.phase,
        delay_margin=margins.delay,
        modulus_margin=margins.modulus,
    )
    if settling.fitted:
        detail = (
            f"The loop's Nyquist curve passes {margins.modulus:.2f} from -1; a fitted model needs {_LEAST_MODULUS}."
        )
        remedy = "Raise R for a gentler loop, or shorten dt or the delay."
        draft.checks.append(
            check_that("Margins", margins.modulus >= _LEAST_MODULUS, detail, Reason.THIN_MARGIN, remedy)
        )


def add_sensor_noise(draft: Draft, settling: Settling, seed: int) -> None:
    controller, plant, sensor = settling.controller, settling.plant, settling.plant.sensor
    sensed, taken = sensor.measured(plant.n), len(controller.measured)
    if sensed < taken:
        draft.say("Notes", "The loop takes speeds that this rig does not measure. The checks gave it exact ones.")
    if not np.any(sensor.noise) and not np.any(sensor.quantum):
        return
    total, quantum = (
        np.r_[np.ones(sensed) * value, np.zeros(plant.n)][:taken] for value in (sensor.noise, sensor.quantum)
    )
    noise = np.sqrt(np.maximum(total**2 - quantum**2 / 12, 0))
    x0, xd0 = settling.starts.with_companions()
    runs = Runs(
        settling.world, controller, x0, xd0, noise=noise, quantum=quantum, seed=seed, tolerance=TOLERANCE, escape=ESCAPE
    )
    lead = settling.trial.runs.steps - settling.trial.last_stretch[0]
    runs.advance(lead, lead + 1)
    tail = Record.split(runs.advance(*settling.trial.last_stretch), plant.n, plant.m)
    clean = Record(*(signal[-len(tail.x) :] for signal in settling.trial.record))
    spread = np.sqrt(np.mean((tail.x - clean.x) ** 2, axis=(0, 1)))
    jitter = np.nan_to_num(spread / controller.problem.scale, nan=np.inf)
    i = int(np.argmax(jitter))
    effect = f"moves {controller.states[i]} by {jitter[i]:.1%} of the region (RMS)"
    detail = f"With the sensor's noise and steps, the loop {effect if np.isfinite(jitter[i]) else 'diverges'}."
    remedy = "Use a finer sensor, a higher R or a region that is larger beside the noise."
    draft.checks.append(check_that("Sensor", jitter[i] <= _LARGEST_JITTER, detail, Reason.DOES_NOT_SETTLE, remedy))
    if controller.problem.is_fixed and np.isfinite(jitter[i]):
        moves = ", ".join(
            f"{name} by {rms:.3g}" for name, rms in zip(controller.inputs, (tail.u - clean.u).std((0, 1)), strict=True)
        )
        draft.say("Behaviour", f"At rest, sensor noise moves {moves} (RMS).", jitter=jitter[i])
