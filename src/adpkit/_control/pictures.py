"""Controllers and simulations as the arrays that are drawn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from adpkit._errors import InputError
from adpkit._plots.canvas import MAP_SIZE, is_one_axes, panels
from adpkit._plots.maps import Plane, draw_function, draw_starts
from adpkit._plots.series import Panel

if TYPE_CHECKING:
    from adpkit._control.controller import Controller
    from adpkit._control.simulate import Simulation

KINDS = ("policy", "value", "starts")


def simulation_panels(run: "Simulation") -> list[Panel]:
    """States with their targets, inputs, the cost, and a learner's signals."""
    many = run.x.ndim == 3
    targets = run.xd[:, :1] if many and (run.xd == run.xd[:, :1]).all() else run.xd
    series = [
        Panel(name, run.x[..., i], guide=targets[..., i], guide_label="target" * (i == 0))
        for i, name in enumerate(run.states)
    ]
    series += [Panel(name, run.u[..., j], held=True) for j, name in enumerate(run.inputs)]
    series.append(Panel("cost", run.accumulated_cost))
    for name, values in run.signals.items():
        labels = [] if many or values.ndim == 1 else [str(list(index)) for index in np.ndindex(values.shape[1:])]
        series += [Panel(name, values, labels, logarithmic="rank" in name)] * bool(values.size)
    return series


def draw_controller(controller: "Controller", ax: Any, only: str | Sequence[str] | None, states: Any) -> Any:
    problem, indices = controller.problem, _indices(controller.states, states)
    suffix = " - target" if problem.target.any() or not problem.is_fixed else ""
    plane = Plane([controller.states[i] + suffix for i in indices], problem.region[indices])
    kinds = KINDS if only is None else [only] if isinstance(only, str) else list(only)
    if not kinds or not set(kinds) <= set(KINDS):
        raise InputError(f"only must name some of {list(KINDS)}, not {only!r}.")
    drawings = [drawing for kind in kinds for drawing in _drawings(controller, kind, plane, indices)]
    if not drawings:
        raise InputError(f"This controller has no {' or '.join(kinds)} to draw; its policy can be drawn.")
    if is_one_axes(ax):
        drawings[0](ax)
        return ax
    axes = panels(ax, len(drawings), 2 if len(drawings) == 4 else min(3, len(drawings)), MAP_SIZE)
    for each, drawing in zip(axes, drawings, strict=True):
        drawing(each)
    return axes


def _drawings(controller: "Controller", kind: str, plane: Plane, indices: list[int]) -> list[Callable[[Any], None]]:
    n, target = controller.problem.n, controller.problem.target
    if kind == "starts":
        evidence = controller.report.evidence
        starts, visited = (np.reshape(evidence.get(key, []), (-1, n))[:, indices] for key in ("starts", "visited"))
        settled = np.array(evidence.get("settled", []), bool)
        return [partial(draw_starts, plane=plane, starts=starts, settled=settled, visited=visited)] * bool(len(starts))
    x = target + plane.grid() @ np.eye(n)[indices]
    if kind == "policy":
        u = controller(x, target)
        slices = {f"policy: {name}": u[..., j] for j, name in enumerate(controller.inputs)}
    else:
        slices = {} if controller.critic is None else {"value": controller.value(x, target)}
    draw = partial(draw_function, plane=plane, signed=kind == "policy")
    return [partial(draw, values=values, title=title) for title, values in slices.items()]


def _indices(names: Sequence[str], states: Any) -> list[int]:
    chosen = list(names[:2]) if states is None else [states] if isinstance(states, str | int) else list(states)
    known = {key: i for i, name in enumerate(names) for key in (name, i)}
    indices = [known[state] for state in chosen if state in known]
    if len(set(indices)) != len(chosen) or len(chosen) not in (1, 2):
        raise InputError(f"states must be one or two of {list(names)}, not {states!r}.")
    return indices
