"""A log as linear equations in a model's coefficients, one for each window."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.survey import Survey
from adpkit._identify.terms import Term, evaluate
from adpkit._logs.log import Log
from adpkit._logs.windows import Windows, runs_within, window_blocks
from adpkit._native.function import Function

BLOCK_ROWS = 4096
TERMS_AT_ONCE = 128


@dataclass(frozen=True)
class Equations:
    """``rates = table(terms) @ coefficients`` over the windows of ``logs``, for the fitted states."""

    survey: Survey
    logs: Sequence[Log]
    width: int
    known_g: Function | None = None
    correction: Array | None = None  # Undoes the trapezoid rule's error: see `trapezoid_correction`.

    def at(self, width: int) -> "Equations":
        return replace(self, width=width)

    def stream(self) -> Iterator[tuple[Windows, Array]]:
        """Each block of windows, with the state in the middle of its steps."""
        for block in window_blocks(self.logs, self.width, rows=max(BLOCK_ROWS, 4 * self.width)):
            yield block, self.survey.step_states(block.log, block.rows)

    @cached_property
    def blocks(self) -> list[tuple[Windows, Array]]:
        return list(self.stream())

    @cached_property
    def ages(self) -> Array:
        return np.concatenate([ages(block) for block, _ in self.blocks])

    def __len__(self) -> int:
        return sum(len(block) for block, _ in self.blocks)

    def __call__(self, terms: Sequence[Term], delay: float) -> tuple[Array, Array]:
        """The table ``(windows, terms)`` and the rates ``(windows, fitted states)``."""
        tables, rates = zip(*self.parts(self.blocks, terms, delay), strict=True)
        return np.concatenate(tables), np.concatenate(rates)

    def parts(
        self, blocks: Iterable[tuple[Windows, Array]], terms: Sequence[Term], delay: float
    ) -> Iterator[tuple[Array, Array]]:
        for block, x in blocks:
            u = block.inputs(delay)
            groups = (terms[k : k + TERMS_AT_ONCE] for k in range(0, len(terms), TERMS_AT_ONCE))
            table = np.hstack([block.over_steps(evaluate(group, x, u)) for group in groups])
            rates = measured_rates(block)
            if self.correction is not None:
                rates = rates @ self.correction.T
            if self.known_g is not None:
                rates = rates - block.over_steps(np.einsum("kij,kj->ki", self.known_g(x), u))[:, self.survey.fitted]
            yield table, rates


def ages(block: Windows) -> Array:
    """The time from the start of each window's run to its own. No input is known from before that."""
    firsts = np.array([run.start for run in runs_within(block.log, block.rows)])
    own = firsts[np.searchsorted(firsts, block.rows.start + block.starts, side="right") - 1]
    return block.t[block.starts] - block.log.t[own] + 1e-6 * block.log.dt


def measured_rates(block: Windows) -> Array:
    return block.second_derivative(block.x) if block.log.positions_only else block.derivative(block.x)


def trapezoid_correction(slopes: Array, dt: float, positions_only: bool) -> Array:
    """The matrix that turns measured rates into true ones, for a plant whose fitted Jacobian is ``slopes``.

    The trapezoid rule sees a mode ``s`` as ``tanh(s dt / 2) * 2 / dt``; this is the series of its inverse.
    """
    square = (slopes[:, : len(slopes)] if positions_only else slopes @ slopes) * dt**2 / 4
    radius = np.abs(np.linalg.eigvals(square)).max()
    if radius > 0.8:  # A mode faster than the sampling: the series would diverge.
        return np.eye(len(slopes))
    series = sum(np.linalg.matrix_power(square, k) / (2 * k + 1) for k in range(16))
    return np.linalg.matrix_power(series, 2 if positions_only else 1)
