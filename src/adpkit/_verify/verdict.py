"""The verdict: every check, in order, as one report."""

import dataclasses
import textwrap

import numpy as np

from adpkit._control.controller import Controller
from adpkit._control.report import Report
from adpkit._errors import LearningError, Reason
from adpkit._model.plant import Plant
from adpkit._threads import one_blas_thread
from adpkit._verify import data, performance, robustness
from adpkit._verify.draft import Draft
from adpkit._verify.reach import check_reach
from adpkit._verify.settling import Settling

_LONGEST_LINE = 360


@one_blas_thread()
def judge(controller: Controller, plant: Plant, *, seed: int = 0) -> Report:
    """Check the deployed loop on ``plant`` and, if it was fitted, on the other models that its data allow."""
    others = getattr(plant, "alternatives", ())
    held_out, visited = getattr(plant, "held_out", None), getattr(plant, "visited", None)
    draft = Draft()
    if held_out is not None:
        remedy = "Check the columns and the period, log every state that matters, or add terms to the model."
        draft.checks.append(data.fit_check("Model fit", held_out, remedy))
    with np.errstate(all="ignore"):
        settling = Settling(controller, plant, bool(others), seed)
        # A model that is not to be believed in the region is the first cause of whatever the loop does on it.
        if draft.is_passing and held_out is not None and visited is not None:
            starts = settling.starts.with_companions()[0]
            draft.checks.append(check_reach(controller.problem, starts, [plant, *others], visited, held_out))
        draft.checks.append(settling.check())
        if draft.is_passing:
            robustness.add_margins(draft, settling)
        if draft.is_passing and others:
            draft.checks.append(settling.check_others(others))
        if draft.is_passing:
            robustness.add_sensor_noise(draft, settling, seed)
            performance.add_critic(draft, settling)
            performance.add_cost(draft, settling)
            if (gain := getattr(getattr(plant, "excitation", None), "feedback", None)) is not None:
                performance.add_logged_cost(draft, settling, gain)
        if visited is not None:
            data.add_coverage(draft, settling, visited)
    draft.figures["passing_share"] = settling.passing_share
    draft.evidence |= {"starts": settling.starts.errors.tolist(), "settled": settling.trial.settled.tolist()}
    draft.evidence |= {"failed_on": settling.failed_on} if settling.failed_on else {}
    _describe(draft, controller, plant)
    return draft.finish()


def certified(controller: Controller, plant: Plant, *, seed: int = 0) -> Controller:
    """``controller`` with its report, if it passes."""
    report = judge(controller, plant, seed=seed)
    judged = dataclasses.replace(controller, verdict=report)
    if not report.passed:
        failure = report.failures[0]
        partial = {"report": report, "plant": plant, "controller": judged}
        raise LearningError(failure.reason or Reason.DOES_NOT_SETTLE, f"{failure.detail} {failure.remedy}", partial)
    return judged


def _describe(draft: Draft, controller: Controller, plant: Plant) -> None:
    draft.say("Model", *str(getattr(plant, "equations", "")).splitlines())
    ending = " ... (the whole is in controller.equations)"
    draft.say(
        "Equations", *(textwrap.shorten(line, _LONGEST_LINE, placeholder=ending) for line in controller.equations)
    )
    problem = controller.problem
    functions = [plant.f, plant.g, problem.q, problem.R, controller.policy, *filter(None, [controller.critic])]
    functions += [problem.reference.h] if problem.reference else []
    slow = dict.fromkeys(why for function in functions for why in function.untraced)
    draft.say(
        "Notes",
        *dict.fromkeys([*getattr(plant, "notes", ()), *controller.notes]),
        *(f"{why}. It runs as a Python callback, which is slower." for why in slow),
    )
