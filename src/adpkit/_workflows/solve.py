"""A controller from a model."""

import dataclasses
from typing import Any

from adpkit._control.controller import Controller
from adpkit._design import hjb
from adpkit._design.loop import Tuning, design_model
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem
from adpkit._model.target import resolve_target
from adpkit._progress import progress
from adpkit._workflows.pipeline import first_that_passes, named_states, require, require_problem


def solve(plant: Plant, problem: Problem, *, value_basis: Any = None, initial: Any = None, seed: int = 0) -> Controller:
    """A near-optimal controller for a known plant, checked in the loop that will run it."""
    require(plant, Plant, "plant", "Make one with Plant(f, g, states=, inputs=), or give a log to learn.")
    require_problem(problem)
    fitted = hasattr(plant, "held_out_error")
    near = plant.visited.mean(0) if fitted else None
    resolved, notes = resolve_target(design_model(plant), problem, fitted=fitted, near=near)
    wanted = problem.integral
    if wanted is None:
        wanted = not problem.discount and (fitted or problem.setpoint is not None or problem.targets is not None)
    tuning = Tuning(
        integral=float(wanted), named=named_states(plant, problem), model_error=getattr(plant, "held_out_error", 0.0)
    )
    with progress("Designing the controller"):
        designed = hjb.design(design_model(plant), resolved, value_basis=value_basis, initial=initial, seed=seed)
        designed = dataclasses.replace(designed, notes=(*getattr(plant, "notes", ()), *notes, *designed.notes))
        return first_that_passes(designed, plant, tuning, seed)
