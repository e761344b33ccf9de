"""Controllers as python-control's systems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._control.loop import LoopGraph
from adpkit._errors import InputError
from adpkit._model.problem import Problem
from adpkit._native.function import Function


def policy_system(law: Function, problem: Problem, target: bool, **labels: Any) -> Any:
    """``law`` maps ``(x, xd)`` to ``u``. A reference that is not fed in runs as the system's state."""
    import control

    n, reference = problem.n, None if target else problem.reference

    def output(t: float, moved: Array, signals: Array, params: Any) -> Array:
        xd = signals[n:] if target else problem.target + (moved if reference else 0)
        return law(signals[:n], xd)

    if reference is None:
        return control.nlsys(None, output, dt=None, **labels)
    return control.nlsys(lambda t, moved, *_: reference.h(reference.initial + moved), output, states=n, **labels)


def loop_system(loop: LoopGraph, dt: float, target: bool, **labels: Any) -> Any:
    """Its state is the memory less its first value, so that python-control's default of zero starts the loop."""
    import control

    own, measured, n = loop.step.sizes[:3]

    def step(moved: Array, signals: Array) -> Array:
        xd = signals[measured:] if target else np.zeros(n)
        result = loop.step(loop.memory + moved, signals[:measured], xd, np.zeros(n), [target, 0])
        if result[-1]:
            raise InputError(f"The controller was given {signals}, which is not finite or is far from its region.")
        return result

    def output(t: float, moved: Array, signals: Array, params: Any) -> Array:
        return step(moved if own else np.empty(0), signals)[own:-1]

    if not own:
        return control.nlsys(None, output, dt=dt, **labels)
    return control.nlsys(
        lambda t, moved, signals, _: step(moved, signals)[:own] - loop.memory, output, states=own, dt=dt, **labels
    )


def as_labels(names: Sequence[str]) -> list[str]:
    """python-control keeps the dot for ``system.signal``."""
    return [name.replace(".", "_") for name in names]
