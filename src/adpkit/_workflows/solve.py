"""A controller from a model."""

from typing import Any

from adpkit._control.controller import Controller
from adpkit._model.plant import Plant, check_plant
from adpkit._model.problem import Problem, check_problem
from adpkit._workflows.pipeline import checked_controller


def solve(plant: Plant, problem: Problem, *, value_basis: Any = None, initial: Any = None, seed: int = 0) -> Controller:
    """A near-optimal controller for a model, checked in the loop that will run it.

    The loop compensates the plant's ``delay`` and ``friction``, and has an observer if its ``sensor`` needs one.
    It has integral action if the problem has a ``setpoint`` or ``targets``, unless ``integral=False``.

    Parameters
    ----------
    plant : Plant
        Your own model, or one from ``identify``, which is then treated as ``learn`` treats it.
    problem : Problem
    value_basis : Basis or callable, optional
        The terms of the value function. By default they are chosen.
    initial : Controller or callable, optional
        The policy to improve on. By default LQR.
    seed : int
        Fixes the starts of the design and of the checks.

    Returns
    -------
    Controller
        One that passed the checks; ``.report`` has the evidence.

    Raises
    ------
    InputError
        If the plant and the problem do not fit together, or the plant cannot hold the target.
    LearningError
        If the plant cannot be stabilised, or no design passes the checks.

    Examples
    --------
    >>> plant = Plant(lambda x: [x[0]], lambda x: [[1]], states=1, inputs=1)
    >>> controller = solve(plant, Problem(Q=1, R=1, region=[(-1, 1)], dt=0.001))
    >>> controller.K.round(1), controller.report.passed
    (array([[2.4]]), True)
    """
    check_plant(plant)
    check_problem(problem)
    return checked_controller(plant, problem, value_basis, initial, seed)
