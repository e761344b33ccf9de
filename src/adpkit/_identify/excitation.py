"""How much of each input is its own, and not the state's echo through a feedback loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from adpkit._arrays import Array
from adpkit._identify.candidate import Candidate
from adpkit._identify.feedback import is_filtered_feedback, logged_gain
from adpkit._identify.regression import TINY, Fit
from adpkit._identify.terms import evaluate
from adpkit._logs.windows import Windows, step_means

LEAST_SHARE = 0.01
ABOVE_NOISE = 2.0  # An input's own part must be this many times what the sensors' noise could fake.
LEAST_SIGNIFICANCE = 4.0


@dataclass(frozen=True)
class Excitation:
    """What the log's inputs did. Each array has shape (m,).

    Attributes
    ----------
    inputs : tuple of str
    level : array
        Each input's mean.
    amplitude : array
        The RMS of the part that the state and the other inputs do not explain. Only that identifies ``g``.
    share : array
        That amplitude over the input's whole variation; zero for an input that never changes.
    idle : tuple of int
        The inputs that never change. Their effect is unknown, and the model gives them none.
    feedback : array, shape (m, n), or None
        The gain ``K`` of the loop ``u = -K x + ...`` that was running, where the log shows it.
    """

    inputs: tuple[str, ...]
    level: Array
    amplitude: Array
    share: Array
    idle: tuple[int, ...]
    feedback: Array | None

    @classmethod
    def of(cls, candidate: Candidate) -> "Excitation":
        survey = candidate.equations.survey
        moving, m = survey.moving_inputs, survey.u.shape[1]
        amplitude, share = np.zeros(m), np.zeros(m)
        x, u = _window_signals(candidate)
        noise = _window_signals(candidate.noisier())[0] - x
        for j in moving:
            others = u[:, [k for k in moving if k != j]]
            fit = Fit.of(np.column_stack([x, others, np.ones(len(u))]), u[:, j])
            faked = np.mean((noise @ fit.coefficients[: x.shape[1]]) ** 2)
            if fit.variance > ABOVE_NOISE**2 * faked and not is_filtered_feedback(survey.sample, j):
                amplitude[j] = np.sqrt(fit.variance - faked)
                share[j] = min(1.0, amplitude[j] / (u[:, j].std() + TINY))
        idle = tuple(j for j in range(m) if j not in moving)
        return cls(survey.first.inputs, survey.u.mean(axis=0), amplitude, share, idle, logged_gain(survey.sample))

    @property
    def lacking(self) -> list[int]:
        """The inputs that move, but only as the state or the other inputs dictate."""
        return [j for j, share in enumerate(self.share) if share < LEAST_SHARE and j not in self.idle]

    def shortfall(self) -> str | None:
        """Why ``g`` cannot be found from these inputs, if it cannot."""
        if len(self.idle) == len(self.inputs):
            return f"The input never changes ({', '.join(self.inputs)}), so its effect cannot be told from a constant."
        if not self.lacking:
            return None
        names = ", ".join(self.inputs[j] for j in self.lacking)
        return (
            f"The input follows the state{' or the other inputs' * (len(self.inputs) > 1)} ({names}). Under "
            f"{LEAST_SHARE:.0%} of it stands clear of that and of the noise: too little to show its effect."
        )

    def __str__(self) -> str:
        return "; ".join(
            f"{name} never changes" if j in self.idle else f"{name}: {self.share[j]:.0%} independent of the state"
            for j, name in enumerate(self.inputs)
        )


def effect_shortfall(candidate: Candidate) -> str | None:
    """Why the fit shows no effect of any input, if it shows none."""
    significance = max(_significances(candidate), default=0.0)
    if significance >= LEAST_SIGNIFICANCE:
        return None
    return (
        f"The input's effect does not stand out from the noise: it is {significance:.1f} "
        f"deviations from zero, and {LEAST_SIGNIFICANCE:g} are needed."
    )


def _significances(candidate: Candidate) -> Iterator[float]:
    """Of each term of ``g``, and of each entry's mean over the log: terms that are alike share one effect."""
    survey = candidate.equations.survey
    x, ones = survey.x[:: 1 + len(survey.x) // 200], np.ones((1, survey.u.shape[1]))
    for row, fit, doubt in zip(candidate.rows, candidate.fits, candidate.doubts, strict=True):
        for j in {term.input for term in row.terms} - {None}:
            own = [k for k, term in enumerate(row.terms) if term.input == j]
            views = np.vstack([np.eye(len(own)), evaluate([row.terms[k] for k in own], x, ones).mean(axis=0)])
            yield from np.abs(views @ fit.coefficients[own]) / (np.linalg.norm(views @ doubt[own], axis=1) + TINY)


def motion_shortfall(candidate: Candidate) -> str | None:
    """Why the states' effects cannot be told apart, if they cannot."""
    x = _window_signals(candidate)[0]
    spread, states = x.std(axis=0), np.array(candidate.equations.survey.first.states)
    if np.any(still := spread <= 1e-12 * np.abs(x).max(axis=0)):
        return f"{', '.join(states[still])} never moves, so its effect is unknown."
    _, sizes, directions = np.linalg.svd((x - x.mean(axis=0)) / spread, full_matrices=False)
    if sizes[-1] > 1e-7 * sizes[0]:
        return None
    return (
        f"{', '.join(states[np.abs(directions[-1]) > 0.1])} only move together, so their effects cannot be told apart."
    )


def _window_signals(candidate: Candidate) -> tuple[Array, Array]:
    """The state as a controller would have seen it, and the input."""
    blocks = [block for block, _ in candidate.equations.blocks]
    return np.concatenate(list(map(_seen_state, blocks))), np.concatenate([b.over_steps(b.inputs()) for b in blocks])


def _seen_state(block: Windows) -> Array:
    held = block.log.hold == "zoh"
    x = block.over_steps(block.x[:-1] if held else step_means(block.x))
    if not block.log.positions_only:
        return x
    return np.hstack([x, block.derivative(block.x) - held * block.log.dt / 2 * block.second_derivative(block.x)])
