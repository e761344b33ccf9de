"""From a model to a checked controller: the steps that ``solve`` and ``learn`` share."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from adpkit._control.controller import Controller
from adpkit._design.loop import Tuning, deploy
from adpkit._errors import InputError, LearningError, Reason
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._verify.verdict import certified


def require(value: Any, kind: type, name: str, remedy: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be a {kind.__name__}, not {type(value).__name__}. {remedy}")


def require_problem(problem: Any) -> None:
    require(problem, Problem, "problem", "Make one with Problem(Q=, R=, region=).")


def named_states(plant: Plant, problem: Problem) -> tuple[int, ...]:
    keys = problem.setpoint if problem.is_partial else ()
    return tuple(i for i, name in enumerate(plant.states) if name in keys or i in keys)


def first_that_passes(designed: Controller, plant: Plant, tuning: Tuning, seed: int) -> Controller:
    return certified(deploy(designed, plant, tuning), plant, seed=seed)
