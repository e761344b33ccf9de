"""A log as linear equations in a model's coefficients, one for each window."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.library import affine_terms
from adpkit._identify.regression import Normal
from adpkit._identify.survey import Survey
from adpkit._identify.terms import Term, evaluate
from adpkit._logs.log import Log
from adpkit._logs.windows import Windows, runs_within, window_blocks
from adpkit._native.function import Function

BLOCK_ROWS = 4096
TERMS_AT_ONCE = 128
_ALL = slice(None)
ROUNDS = 20  # At most, of correcting the rates and fitting them again.


@dataclass(frozen=True)
class Equations:
    """``rates = table(terms) @ coefficients`` over the windows of ``logs``, for the fitted states."""

    survey: Survey
    logs: Sequence[Log]
    width: int
    known_g: Function | None = None
    correction: Callable[[float], Array] | None = None  # For each time step: undoes the trapezoid rule's error.

    # What has been worked out for these logs and this width. It does not depend on the two fields above.
    memo: dict[Any, Any] = field(default_factory=dict, repr=False)

    def at(self, width: int) -> "Equations":
        return self if width == self.width else replace(self, width=width, memo={})

    def of(self, survey: Survey) -> "Equations":
        return replace(self, survey=survey, logs=survey.sample, memo={})

    def noisier(self, sign: int) -> "Equations":
        """With the sensors' noise added once more: what that does to a fit, the first lot did."""
        if sign not in self.memo:
            twins = dict(zip(map(id, self.logs), self.survey.noisier[sign], strict=True))
            blocks = [block.on(twins[id(block.log)]) for block, _ in self.blocks]
            self.memo[sign] = {"blocks": [(b, self.survey.step_states(b.log, b.rows)) for b in blocks]}
        return replace(self, logs=self.survey.noisier[sign], memo=self.memo[sign])

    def corrected(self, delay: float, known: Array | None = None) -> "Equations":
        """With the trapezoid rule's error undone, for a plant whose true rates are ``known``, or else are fitted."""
        survey, plain = self.survey, replace(self, correction=None)
        table = self.table(affine_terms(survey, survey.moving_inputs), delay) * (self.ages >= delay)[:, None]
        fitter = (table @ Normal(table.T @ table).solve(np.eye(table.shape[1], len(survey.spread), -1))).T
        rates = plain.measured_rates() if known is None else known
        seen = {dt: (fitter[:, rows] @ rates[rows]).T for dt, rows in self._by_step.items()}
        curvature = _curvature(seen, survey.first.positions_only, ROUNDS * (known is None))
        if curvature is None:
            return plain
        return replace(self, correction=cache(partial(_correction, curvature, survey.first.positions_only)))

    def first(self, windows: int) -> "Equations":
        """The first blocks alone, with at least so many windows if there are."""
        blocks = []
        for block in self._blocks_of(self.logs):
            blocks.append(block)
            if (windows := windows - len(block[0])) <= 0:
                break
        return replace(self, memo={"blocks": blocks})

    def stream(self) -> Iterator["Equations"]:
        """The equations of each block of the whole log, which may be too long to hold at once."""
        for block in self._blocks_of(self.survey.logs):
            yield replace(self, logs=self.survey.logs, memo={"blocks": [block]})

    @property
    def blocks(self) -> list[tuple[Windows, Array]]:
        """Each block of windows, with the state in the middle of its steps."""
        return self._kept("blocks", lambda: list(self._blocks_of(self.logs)))

    @property
    def ages(self) -> Array:
        return self._kept("ages", lambda: self.joined(lambda block, _: _ages(block)))

    def __len__(self) -> int:
        return len(self.ages)

    def joined(self, compute: Callable[[Windows, Array], Array]) -> Array:
        """What ``compute`` gives for each block and its states, end to end."""
        return np.concatenate([compute(block, x) for block, x in self.blocks])

    def table(self, terms: Sequence[Term], delay: float, windows: Array | slice = _ALL) -> Array:
        """The terms' means, ``(windows, terms)``, a term at a time in memory."""
        table = np.array(self.work_out(terms, delay)).reshape(len(terms), len(self))
        return (table[:, windows] if isinstance(windows, slice) else table.compress(windows, axis=1)).T

    def work_out(self, terms: Sequence[Term], delay: float) -> list[Array]:
        """Each term's means, which are kept."""
        keys = [(term, None if term.input is None else delay) for term in terms]
        missing = [key for key in keys if key not in self.memo]
        for start in range(0, len(missing), TERMS_AT_ONCE):
            group = missing[start : start + TERMS_AT_ONCE]
            means = self.joined(partial(_means, [term for term, _ in group], delay))
            self.memo.update(zip(group, np.ascontiguousarray(means.T), strict=True))
        return [self.memo[key] for key in keys]

    def measured_rates(self) -> Array:
        """``(windows, fitted states)``."""
        rates = self._kept("rates", lambda: self.joined(lambda block, _: window_rates(block, block.x)))
        if self.correction is None:
            return rates
        corrected = np.empty_like(rates)
        for dt, rows in self._by_step.items():
            corrected[rows] = rates[rows] @ self.correction(dt).T
        return corrected

    def rates(self, delay: float) -> Array:
        """What the terms must explain: the measured rates, less a known input's part."""
        if (g := self.known_g) is None:
            return self.measured_rates()
        known = self.joined(lambda block, x: block.over_steps(np.einsum("kij,kj->ki", g(x), block.inputs(delay))))
        return self.measured_rates() - known[:, self.survey.fitted]

    @property
    def _by_step(self) -> dict[float, Array]:
        """The windows at each time step: logs may differ in their rates."""

        def grouped() -> dict[float, Array]:
            steps = self.joined(lambda block, _: np.full(len(block), float(f"{block.log.dt:.6g}")))
            return {dt: np.flatnonzero(steps == dt) for dt in np.unique(steps)}

        return self._kept("steps", grouped)

    def _blocks_of(self, logs: Sequence[Log]) -> Iterator[tuple[Windows, Array]]:
        for block in window_blocks(logs, self.width, rows=max(BLOCK_ROWS, 4 * self.width)):
            yield block, self.survey.step_states(block.log, block.rows)

    def _kept(self, name: str, compute: Callable[[], Any]) -> Any:
        if name not in self.memo:
            self.memo[name] = compute()
        return self.memo[name]


def _means(terms: Sequence[Term], delay: float, block: Windows, x: Array) -> Array:
    has_input = any(term.input is not None for term in terms)  # A delayed input takes time to work out.
    return block.over_steps(evaluate(terms, x, block.inputs(delay * has_input)))


def _ages(block: Windows) -> Array:
    """The time from the start of each window's run to its own. No input is known from before that."""
    firsts = np.array([run.start for run in runs_within(block.log, block.rows)])
    own = firsts[np.searchsorted(firsts, block.rows.start + block.starts, side="right") - 1]
    return block.t[block.starts] - block.log.t[own] + 1e-6 * block.log.dt


def window_rates(block: Windows, values: Array) -> Array:
    return block.second_derivative(values) if block.log.positions_only else block.derivative(values)


def _curvature(seen: Mapping[float, Array], positions_only: bool, rounds: int) -> Array | None:
    """``seen`` has each time step's part of the Jacobian that fits the rates."""

    def squared(slopes: Array) -> Array:
        return slopes[:, : len(slopes)] if positions_only else slopes @ slopes

    curvature = squared(np.sum([*seen.values()], axis=0))
    if np.abs(np.linalg.eigvals(curvature)).max() * max(seen) ** 2 / 4 > 0.8:
        return None  # A mode is faster than the sampling.
    for _ in range(rounds):
        parts = [_correction(curvature, positions_only, dt) @ slopes for dt, slopes in seen.items()]
        before, curvature = curvature, squared(np.sum(parts, axis=0))
        if abs(np.trace(curvature - before)) <= 1e-4 * abs(np.trace(curvature)):
            break
    return curvature


def _correction(curvature: Array, positions_only: bool, dt: float) -> Array:
    """The matrix that turns measured rates into true ones.

    The trapezoid rule sees a mode ``s`` as ``s tanh(z) / z``, where ``z = s dt / 2``. This is ``z / tanh(z)``.
    """
    one, square = np.eye(len(curvature)), curvature * dt**2 / 4
    fraction = 9 * one
    for odd in 7, 5, 3, 1:
        fraction = odd * one + np.linalg.solve(fraction, square)
    return fraction @ fraction if positions_only else fraction
