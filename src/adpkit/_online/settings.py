"""What a learner was given, checked, as plain data and engine functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array, as_names, as_points, as_positive
from adpkit._control.controller import Controller
from adpkit._control.loop import LoopGraph
from adpkit._errors import InputError
from adpkit._logs.log import Log
from adpkit._model.bases import Variables, as_basis
from adpkit._model.problem import Problem
from adpkit._model.signals import check_signals
from adpkit._native.function import Function
from adpkit._native.trace import trace
from adpkit._online.gains import ActorCritic

MAX_STATES = 20
MAX_TERMS = 300
MAX_POINTS = 100_000


@dataclass(frozen=True, kw_only=True)
class Settings:
    """With its state, this is all that a learner is. What is None is chosen automatically, or absent."""

    problem: Problem
    dt: float
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    g: Function | None
    drift_basis: Function | None  # Of x.
    drift_names: tuple[str, ...]
    value_basis: Function | None  # Of (e, xd).
    value_names: tuple[str, ...]
    points: Array | None
    law: ActorCritic | None
    initial: LoopGraph | None
    probing: float
    seed: int

    def __post_init__(self) -> None:
        self.problem.check_sizes(self.n, self.m)
        if self.n > MAX_STATES or max(len(self.drift_names), len(self.value_names)) > MAX_TERMS:
            raise InputError(f"A learner takes up to {MAX_STATES} states, and {MAX_TERMS} terms in each basis.")
        if self.problem.is_partial:
            raise InputError("A learner has no model to complete the setpoint from; give every state, in a list.")
        if not isinstance(self.law, ActorCritic | None):
            raise InputError(f"law must be None or an ActorCritic(...), not {self.law!r}.")
        if self.law is not None and self.g is None:
            raise InputError("The published law needs g. Give it, or leave law out to have g learned too.")

    def to_dict(self) -> dict[str, Any]:
        parts = {"law": self.law and vars(self.law).copy(), "initial": self.initial and vars(self.initial).copy()}
        return vars(self) | parts

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Settings":
        values = {field.name: data[field.name] for field in fields(cls)}
        values |= {name: tuple(data[name]) for name in ("states", "inputs", "drift_names", "value_names")}
        values["law"] = data["law"] and ActorCritic(**data["law"])
        values["initial"] = data["initial"] and LoopGraph(**data["initial"])
        values["points"] = None if data["points"] is None else _points(data["points"], data["problem"])
        return cls(**values)

    @property
    def n(self) -> int:
        return len(self.states)

    @property
    def m(self) -> int:
        return len(self.inputs)


def checked_settings(
    problem: Problem,
    dt: float | None,
    *,
    g: Any,
    drift_basis: Any,
    value_basis: Any,
    points: Any,
    logs: Sequence[Log],
    law: ActorCritic | None,
    initial: Any,
    states: Any,
    inputs: Any,
    probing: float,
    seed: int,
) -> Settings:
    if not isinstance(problem, Problem):
        raise InputError(f"problem must be a Problem, not {type(problem).__name__}.")
    if dt is None and problem.dt is None:
        raise InputError("Give dt, the period at which step will be called.")
    n, dt = problem.n, as_positive(problem.dt if dt is None else dt, "dt")
    named = logs[0] if logs else initial if isinstance(initial, Controller) else None
    g = None if g is None else trace(g, [n], None, "g")
    states = as_names((named.states if named else n) if states is None else states, "states", "x")
    inputs = as_names(
        (named.inputs if named else _input_count(problem, g)) if inputs is None else inputs, "inputs", "u"
    )
    problem.check_sizes(len(states), len(inputs))
    for log in logs:
        if log.positions_only or (log.x.shape[1], log.u.shape[1]) != (n, len(inputs)):
            raise InputError(f"history must hold all {n} states (speeds too) and {len(inputs)} inputs.")
        check_signals("learner", SimpleNamespace(states=states, inputs=inputs), log)
    x, e, xd = (ca.SX.sym(name, n) for name in ("x", "e", "xd"))
    drift, drift_names = _expanded(drift_basis, Variables.of_state(x, states))
    value, value_names = _expanded(value_basis, Variables.of_error(e, xd, states, 0 if problem.discount else 2))
    return Settings(
        problem=problem,
        dt=dt,
        states=states,
        inputs=inputs,
        g=None if g is None else trace(g, [n], (n, len(inputs)), "g"),
        drift_basis=drift,
        drift_names=drift_names,
        value_basis=value,
        value_names=value_names,
        points=None if points is None else _points(points, problem),
        law=law,
        initial=None if initial is None else _interim(initial, problem, inputs, dt),
        probing=as_positive(probing, "probing", or_zero=True),
        seed=int(as_positive(seed, "seed", or_zero=True)),
    )


def _input_count(problem: Problem, g: Function | None) -> int:
    if g is not None:
        return max(1, int(np.prod(g.shape)) // problem.n)
    if problem.input_limits is not None:
        return len(problem.input_limits)
    if not problem.R.shape:
        raise InputError("Without g, give inputs: their count or names.")
    return problem.R.shape[0]


def _expanded(basis: Any, variables: Variables) -> tuple[Function | None, tuple[str, ...]]:
    if basis is None:
        return None, ()
    terms = as_basis(basis).expand(variables)
    return Function(variables.groups, terms.values), tuple(terms.names)


def _points(value: Any, problem: Problem) -> Array:
    n = problem.n
    errors_only = problem.is_fixed and as_array(value, "points").shape[-1:] == (n,)
    points = np.atleast_2d(as_points(value, "points", n if errors_only else 2 * n))
    points = points.reshape(-1, points.shape[-1])
    if len(points) > MAX_POINTS or not points[:, :n].any():
        raise InputError(f"points must be up to {MAX_POINTS} rows [e, xd], with some errors that are not zero.")
    return np.hstack([points, np.tile(problem.target, (len(points), 1))]) if errors_only else points.copy()


def _interim(initial: Any, problem: Problem, inputs: tuple[str, ...], dt: float) -> LoopGraph:
    if not isinstance(initial, Controller):
        if not callable(initial):
            raise InputError("initial must be a Controller, or a function u(x) or u(x, xd).")
        initial = Controller.from_function(initial, problem, inputs=inputs, dt=dt)
    if (len(initial.states), len(initial.inputs)) != (problem.n, len(inputs)):
        raise InputError(f"initial must be a controller for {problem.n} states and {len(inputs)} inputs.")
    if initial.body is not None and len(initial.body.memory) and not np.isclose(initial.dt, dt, atol=0):
        raise InputError(f"initial has a loop made for dt = {initial.dt:g}, not {dt:g}; design it for this period.")
    return initial.loop
