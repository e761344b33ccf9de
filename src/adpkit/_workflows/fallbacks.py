"""What is tried when the first design fails its checks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._control.report import Report
from adpkit._design.loop import Tuning, design_model
from adpkit._design.lqr import lqr_controller
from adpkit._errors import LearningError, Reason
from adpkit._identify.plant import IdentifiedPlant
from adpkit._model.greedy import clip
from adpkit._model.plant import Plant
from adpkit._native.function import Function
from adpkit._verify.reach import REACH, is_far_beyond
from adpkit._verify.verdict import certified

_CURABLE = (Reason.DOES_NOT_SETTLE, Reason.THIN_MARGIN, Reason.UNCERTAIN_MODEL, Reason.CRITIC_NOT_POSITIVE)
# Between these errors, as shares of the region, another policy may take over: by the largest, or by their RMS.
_OUTSIDE, _EDGE = (0.9, 1.2), (0.5, 0.8)
_REDESIGNS, _NEAR_MISS = 2, 0.3  # A design that settles from this share of the region is worth doing again.


def first_that_passes(
    candidates: Callable[[Sequence[Report]], Iterable[tuple[Controller, str]]], plant: Plant, seed: int
) -> Controller:
    """Each candidate comes with what it has that the first has not. If all fail, the first one's refusal stands.

    ``candidates`` is given a list that grows by the report on each one that fails.
    """
    refusals: list[LearningError] = []
    reports: list[Report] = []
    for candidate, change in candidates(reports):
        why = [f"The first design was refused ({first.reason}), so this one has {change}." for first in refusals[:1]]
        try:
            return certified(replace(candidate, notes=(*why, *candidate.notes)), plant, seed=seed)
        except LearningError as refusal:
            refusals.append(refusal)
            reports.append(refusal.partial["report"])
        if refusals[0].reason not in _CURABLE or _is_beyond_the_log(candidate, plant, reports[0]):
            break
    raise refusals[0]


def _is_beyond_the_log(controller: Controller, plant: Plant, report: Report) -> bool:
    """There a design that is chosen to pass on the other models would only have found a gap between them."""
    if report.failures[0].name == REACH:
        return True
    if "failed_on" not in report.evidence or not isinstance(plant, IdentifiedPlant):
        return False
    starts = controller.problem.target + report.evidence["starts"]
    return is_far_beyond(controller.problem, starts, plant, plant.visited, plant.held_out)


def ever_more_cautious(
    design: Callable[[Plant, int], Controller],
    plant: Plant,
    tuning: Tuning,
    asked_integral: bool | None,
    reports: Sequence[Report],
) -> Iterator[tuple[Controller, Tuning, str]]:
    """Each design to try, with its loop's tuning and what sets it apart from the first.

    ``design`` takes a model, and the number of a set of starts to tune on.
    """
    model = design_model(plant)
    yield (designed := design(model, 0)), tuning, ""
    problem = designed.problem
    # A quicker observer lets more noise through, and wins back the margins of the policy itself.
    tuning = replace(tuning, integral_speed=0.25, noise_budget=10 * tuning.noise_budget)
    calmer = ["slower integral action"] * bool(problem.integral)
    observer = ["lighter filtering"] * bool(np.any(model.sensor.noise) or np.any(model.sensor.quantum))
    loop = [" and ".join(calmer + observer)] * bool(calmer or observer)
    if loop:
        yield designed, tuning, loop[0]
    linear = None
    with suppress(LearningError):  # Not every problem has an LQR.
        linear = None if designed.method == "LQR" else lqr_controller(model, problem, designed.dt)

    def named(policy: Controller, name: str) -> tuple[Controller, Tuning, str]:
        return policy, tuning, ", with ".join([name, *loop])

    if linear:
        yield named(_giving_way(designed, linear, ca.mmax, _OUTSIDE), "LQR's policy outside the region")
    if _NEAR_MISS <= reports[0].figures["passing_share"] < 1:
        yield named(
            _giving_way(designed, _firmer(designed), ca.mmax, _EDGE), "twice the feedback near the region's edge"
        )
        # Where it fails on its own model, the descent may have ended in a poor local optimum.
        if designed.method != "LQR" and "failed_on" not in reports[0].evidence:
            with suppress(LearningError):
                for attempt in range(1, 1 + _REDESIGNS):
                    yield named(design(model, attempt), "a policy tuned on other starts")
    with suppress(LearningError):  # Another model may have no stabilising design at all.
        for other in islice(_nearly_passed(plant, reports), _REDESIGNS * problem.is_fixed):
            policy = design(_level_with(design_model(other), model, problem.target), 0)
            yield named(policy, "a policy designed for one of the other models that the log allows")
    if linear:
        policy = _giving_way(designed, linear, lambda squares: ca.sum1(squares) / problem.n, _EDGE)
        yield named(policy, "LQR's policy near the region's edge")
        yield named(linear, "LQR's policy")
    if problem.integral and asked_integral is None:
        change = " and ".join([*observer, "no integral action: a constant load leaves an offset"])
        yield replace(designed, problem=problem.replace(integral=False)), tuning, change


def _nearly_passed(plant: Plant, reports: Sequence[Report]) -> Iterator[Plant]:
    """For as long as the latest design to reach the other models only just failed on a new one, that model."""
    seen = set()
    while reached := [report for report in reports if "failed_on" in report.evidence]:
        index = reached[-1].evidence["failed_on"][0]
        if index in seen or reached[-1].figures["passing_share"] < _NEAR_MISS:
            return
        seen.add(index)
        yield getattr(plant, "alternatives", ())[index]


def _level_with(other: Plant, model: Plant, target: Array) -> Plant:
    """``other``, with the ``f`` and ``g`` of ``model`` at the target, so that the same input holds it there."""
    f, g = (
        Function.of(
            lambda x, own=own, usual=usual: own(x) + (usual.once(target) - own.once(target)), model.n, shape=own.shape
        )
        for own, usual in ((other.f, model.f), (other.g, model.g))
    )
    return Plant(f, g, states=model.states, inputs=model.inputs, delay=model.delay, sensor=model.sensor)


def _firmer(designed: Controller) -> Controller:
    """An optimal policy bears any rise in its gain, which then holds a plant that runs away faster than its model."""
    limits = designed.problem.limits(len(designed.inputs))

    def policy(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return clip(2 * designed.policy(x, xd, xd_dot) - designed.policy(xd, xd, xd_dot), limits)

    return replace(designed, policy=Function.of(policy, *designed.policy.sizes))


def _giving_way(
    designed: Controller, other: Controller, combined: Callable[[ca.SX], ca.SX], band: tuple[float, float]
) -> Controller:
    """Far out, an optimal policy leans on the part of the model that is least known."""
    problem, (inner, outer) = designed.problem, band

    def policy(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        reach = combined(((x - xd) / problem.scale) ** 2)
        share = ca.fmin(ca.fmax((reach - inner**2) / (outer**2 - inner**2), 0), 1)
        return (1 - share) * designed.policy(x, xd, xd_dot) + share * other.policy(x, xd, xd_dot)

    return replace(designed, policy=Function.of(policy, *designed.policy.sizes))
