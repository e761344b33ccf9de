"""A controller from a log."""

from collections.abc import Sequence
from typing import Any

from adpkit._control.controller import Controller
from adpkit._identify.identify import identify
from adpkit._logs.log import Log, as_logs
from adpkit._model.problem import Problem
from adpkit._workflows.pipeline import require_problem
from adpkit._workflows.solve import solve


def learn(
    log: Log | Sequence[Log],
    problem: Problem,
    *,
    drift_basis: Any = None,
    terms: Any = None,
    g: Any = None,
    delay: float | None = None,
    value_basis: Any = None,
    initial: Any = None,
    seed: int = 0,
) -> Controller:
    """A near-optimal controller from a log, checked on every model that the log allows."""
    logs = as_logs(log)
    require_problem(problem)
    problem.check_sizes(len(logs[0].states), len(logs[0].inputs))
    problem = problem.replace(dt=problem.dt or logs[0].dt)
    plant = identify(logs, terms=terms, drift_basis=drift_basis, g=g, delay=delay, problem=problem, seed=seed)
    return solve(plant, problem, value_basis=value_basis, initial=initial, seed=seed)
