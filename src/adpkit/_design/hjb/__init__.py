"""The near-optimal controller for a known model."""

from typing import Any

from adpkit._control.controller import Controller
from adpkit._design.lqr import lqr_controller
from adpkit._model.plant import Plant
from adpkit._model.problem import Problem


def design(
    plant: Plant, problem: Problem, *, value_basis: Any = None, initial: Any = None, seed: int = 0
) -> Controller:
    """An unchecked controller for a problem whose target is resolved."""
    return lqr_controller(plant, problem)
