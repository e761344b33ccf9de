"""Designs or trials over a grid, as a table."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from adpkit._control.controller import Controller
from adpkit._control.report import Report
from adpkit._control.simulate import Simulation
from adpkit._errors import InputError, LearningError, Reason
from adpkit._model.sampling import check_seed
from adpkit._progress import progress
from adpkit._workflows.workers import pool, spread

if TYPE_CHECKING:
    import pandas as pd

MAX_ROWS = 1_000_000
BAD_INPUT = "bad_input"
Point = dict[str, Any]


def sweep(
    function: Callable[..., Any],
    grid: Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]] | None = None,
    *,
    trials: int | None = None,
    seed: int = 0,
    keep: bool = False,
    executor: Executor | None = None,
    workers: int | None = None,
) -> "pd.DataFrame":
    """Call ``function`` at every point of a grid, in parallel. A refusal is a row like any other.

    Parameters
    ----------
    function : callable
        Takes a point's values by keyword. Returns a Controller, a Report, a Simulation, a dict of columns, or any
        other value, which goes in the column ``"value"``.
    grid : dict of lists, or list of dicts
        Every combination of the lists, or just the points given.
    trials : int, optional
        Repeat each point so many times, passing a different ``seed=`` to each.
    seed : int
        The first trial's seed.
    keep : bool
        Whether to add what each call returned, or its error, as the column ``"result"``.
    executor : concurrent.futures.Executor, optional
        Where to run, in place of local processes.
    workers : int, optional
        How many local processes; by default one for each core. With 1, all runs in this process.

    Returns
    -------
    pandas.DataFrame
        A row for each call, in the grid's order: the point, ``passed``, ``reason``, ``message`` and the figures.

    Examples
    --------
    >>> sweep(lambda a, b: {"product": a * b}, {"a": [1, 2], "b": [10]}, workers=1)[["a", "b", "product"]]
       a   b  product
    0  1  10       10
    1  2  10       20
    """
    import pandas as pd

    if not callable(function):
        raise InputError(f"sweep takes a function first, not {type(function).__name__}.")
    check_seed(seed)
    points = _points(grid, trials, seed)
    with pool(executor, workers, len(points)) as running, progress("Sweeping", len(points)) as tick:
        outcomes = spread(partial(_outcome, function, keep), points, running, tick)
    if all(outcome["reason"] == BAD_INPUT for outcome in outcomes):
        raise InputError(f"Every point of the sweep is bad input. At the first: {outcomes[0]['message']}")
    # A figure that has a parameter's name must not hide the parameter.
    rows = (
        point | {f"{key}_result" if key in point else key: value for key, value in outcome.items()}
        for point, outcome in zip(points, outcomes, strict=True)
    )
    return pd.DataFrame(rows)


def _points(grid: Any, trials: int | None, seed: int) -> list[Point]:
    if trials is not None and not (isinstance(trials, int | np.integer) and 1 <= trials <= MAX_ROWS):
        raise InputError(f"trials must be a whole number from 1 to {MAX_ROWS}, not {trials!r}.")
    if isinstance(grid, Mapping):
        axes = [_listed(values, f"grid[{name!r}]") for name, values in grid.items()]
        _check_count(math.prod(map(len, axes)))
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]
    else:
        points = [{}] if grid is None else _listed(grid, "grid")
    if not all(isinstance(point, Mapping) and all(isinstance(key, str) for key in point) for point in points):
        raise InputError("grid must be a dict of lists or a list of dicts, keyed by the function's arguments.")
    if trials and any("seed" in point for point in points):
        raise InputError("trials= passes seed to the function, so the grid cannot hold a seed too.")
    repeats = [{"seed": seed + k} for k in range(trials)] if trials else [{}]
    _check_count(len(points) * len(repeats))
    return [{**point, **repeat} for point in points for repeat in repeats]


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        raise InputError(f"{name} must be a list of values, not {values!r}.")
    return list(itertools.islice(values, MAX_ROWS + 1))


def _check_count(rows: int) -> None:
    if not 1 <= rows <= MAX_ROWS:
        raise InputError(f"A sweep has from 1 to {MAX_ROWS} rows, but this grid gives {rows}.")


def _outcome(function: Callable[..., Any], keep: bool, point: Point) -> Point:
    try:
        result = function(**point)
    except (LearningError, InputError) as error:
        result = error
    except Exception as error:
        error.add_note(f"In the sweep, at {point}.")
        raise
    return {"passed": True, "reason": "", "message": "", **_columns(result), **({"result": result} if keep else {})}


def _columns(result: Any) -> Point:
    match result:
        case LearningError():
            return _failure(result.reason, result)
        case InputError():
            return _failure(BAD_INPUT, result)
        case Controller():
            return _columns(result.report)
        case Report(passed=True):
            return result.figures
        case Report():
            reason = result.failures[0].reason if result.failures else "unchecked"
            return _failure(reason, result.verdict) | result.figures
        case Simulation():
            lost = np.sum(result.diverged)
            failure = _failure(Reason.DOES_NOT_SETTLE, f"{lost} of {np.size(result.cost)} runs diverged.")
            return (failure if lost else {}) | {"cost": float(np.mean(result.cost))}
        case Mapping():
            return dict(result)
    return {"value": result}


def _failure(reason: object, message: object) -> Point:
    return {"passed": False, "reason": str(reason), "message": str(message)}
