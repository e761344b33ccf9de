"""Controllers as the records of ``schema``, and back."""

from functools import partial

import casadi as ca
import numpy as np

from adpkit._arrays import as_array, as_names, as_positive
from adpkit._control.controller import Controller
from adpkit._control.loop import LoopBody, LoopGraph
from adpkit._control.report import Check, Report
from adpkit._errors import InputError, Reason
from adpkit._export.saved.graphs import Deferred, decode_function, encode_function
from adpkit._export.saved.models import Record, decode_plant, decode_problem, encode_plant, encode_problem


def encode_controller(controller: Controller) -> Record:
    loop = controller.loop
    return vars(controller) | {
        "problem": encode_problem(controller.problem),
        "model": controller.plant and encode_plant(controller.plant),
        "loop": {
            "direct": controller.body is None,
            "memory": loop.memory,
            "step": encode_function(loop.step, "the loop"),
        },
        "policy": encode_function(controller.policy, "the policy"),
        "value": controller.critic and encode_function(controller.critic, "the value"),
        "report": _encode_report(controller.report),
    }


def decode_controller(data: Record) -> Controller:
    states, inputs = as_names(data["states"], "states", "x"), as_names(data["inputs"], "inputs", "u")
    n, m, problem = len(states), len(inputs), decode_problem(data["problem"])
    plant = data["model"] and decode_plant(data["model"])
    problem.check_sizes(n, m)
    if plant and (plant.n, plant.m) != (n, m):
        raise InputError("the model's size is not the controller's")
    phase = n if problem.reference else 0
    loop = decode_loop(data["loop"], n, m, phase)
    controller = Controller(
        problem=problem,
        dt=as_positive(data["dt"], "dt"),
        states=states,
        inputs=inputs,
        policy=decode_function(data["policy"], "policy", [n, n, n], (m,)),
        critic=data["value"] and decode_function(data["value"], "value", [n, n], ()),
        plant=plant,
        body=None if data["loop"]["direct"] else _body(loop, m, phase),
        method=data["method"],
        equations=tuple(data["equations"]),
        notes=tuple(data["notes"]),
        verdict=_decode_report(data["report"]),
    )
    vars(controller)["loop"] = loop  # The graph that was checked runs, however this version would build one.
    return controller


def decode_loop(data: Record, n: int, m: int, phase: int = 0) -> LoopGraph:
    memory = as_array(data["memory"], "the loop's memory")
    measured = n // 2 if data["step"]["arguments"][1:2] == [n / 2] else n
    if len(memory) < phase:
        raise InputError("the loop's memory has no room for the reference")
    sizes = len(memory), measured, n, n, 2
    return LoopGraph(decode_function(data["step"], "the loop", sizes, (len(memory) + m + 1,)), memory)


def _body(loop: LoopGraph, m: int, phase: int) -> LoopBody:
    """The loop without its reference, for a copy of the controller with another problem or report."""
    own = len(loop.memory) - phase
    step = Deferred(partial(_inner_step, loop), (own, *loop.step.sizes[1:-1]), (own + m,))
    return LoopBody(step, loop.memory[:own])


def _inner_step(loop: LoopGraph, memory: ca.SX, *signals: ca.SX) -> ca.SX:
    own = memory.numel()
    result = ca.densify(loop.step(ca.vertcat(memory, loop.memory[own:]), *signals, np.ones(2)))
    inner, _, u, status = ca.vertsplit(result, [0, own, len(loop.memory), result.numel() - 1, result.numel()])
    return ca.vertcat(inner, u + ca.if_else(status, np.inf, 0))


def _encode_report(report: Report) -> Record:
    sections = [{"heading": heading, "lines": lines} for heading, lines in report.sections.items()]
    return vars(report) | {"checks": [vars(check) for check in report.checks], "sections": sections}


def _decode_report(data: Record) -> Report:
    reasons = {reason.value: reason for reason in Reason}
    checks = [Check(**check | {"reason": reasons.get(check["reason"])}) for check in data["checks"]]
    sections = {section["heading"]: section["lines"] for section in data["sections"]}
    return Report(checks, data["figures"], sections, data["evidence"])
