"""The choice of the bases and the window, on stretches of the log that each fit leaves out."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from adpkit._arrays import Array
from adpkit._design.off_policy.equations import Equations, Weighting
from adpkit._design.off_policy.iteration import Solution, Step, Stop, converge, folds_of, rms
from adpkit._design.off_policy.pieces import Sample, pieces
from adpkit._design.off_policy.terms import Bases, quadratic
from adpkit._errors import LearningError

_EXACT = 1e-4  # A held-out residual, beside the running cost, that leaves further terms nothing to explain.
_CERTAIN = 0.03  # A doubt in the policy that costs too little to look for a better window.
_CLEAR_GAIN = 0.9


@dataclass(frozen=True, eq=False)
class Fit:
    """A converged solution, with rows of weights the size of its error."""

    solution: Solution
    width: int
    errors: Array
    held_out: Array
    scatter: float

    @classmethod
    def of(cls, step: Step) -> "Fit":
        held_out, errors = step.validate()
        return cls(step.next, step.equations.width, errors, held_out / step.cost, step.scatter)

    @property
    def error(self) -> float:
        """The held-out Bellman error, as a share of the running cost."""
        return rms(self.held_out)

    def doubt(self, e: Array, xd: Array) -> float:
        """The policy's standard error at these points, as a share. Its square is about the cost it adds."""
        bases, task = self.solution.bases, self.solution.bases.task
        effort = task.problem.input_scale(task.m) / 2 / np.sqrt(task.problem.typical_cost)
        actor = bases.actor.function(e, xd)
        own, *errors = (
            np.sum((actor @ bases.split(w)[1] * effort) ** 2) for w in [self.solution.weights, *self.errors]
        )
        return float(np.sqrt(np.mean(errors) / (own + task.costs(e, xd)[:, 0].sum())))


class Search:
    """``initial(x, xd)`` is a first policy, which gives the whole input."""

    def __init__(
        self, sample: Sample, weighting: Weighting, stop: Stop, initial: Callable[[Array, Array], Array] | None = None
    ) -> None:
        self.sample, self.task, self.weighting, self.stop, self.initial = sample, sample.task, weighting, stop, initial

    def fits(self, ladder: Iterable[Bases]) -> list[Fit]:
        """Each rung that beat those below it on held-out data, the best first."""
        found: list[Fit] = []
        refusals = []
        for bases in ladder:
            try:
                fit = self._fit(bases, found[0] if found else self._guide(bases))
            except LearningError as refusal:
                refusals.append(refusal)
                continue
            if not found or self._beats(fit, found[0]):
                found.insert(0, fit)
            if fit.error < _EXACT:
                break
        if not found:
            raise refusals[0]
        return [self._retuned(found[0]), *found[1:]]

    def on_whole_log(self, fit: Fit) -> Solution:
        """One more step, summed piece by piece over all of a log that is longer than its sample."""
        solution, task = fit.solution, self.task
        if sum(map(len, task.logs)) <= sum(map(len, task.sample)):
            return solution
        gram, moment = np.zeros((len(solution.weights),) * 2), np.zeros(len(solution.weights))
        for piece in pieces(task, task.logs):
            if piece.windows(fit.width):
                step = Step(Equations([piece], solution.bases, fit.width, self.weighting), solution)
                gram += step.gram
                moment += step.moment
        return solution.moved(gram, moment, fit.scatter)

    def equations(self, bases: Bases, width: int) -> Equations:
        return Equations(self.sample.pieces, bases, width, self.weighting)

    def _guide(self, bases: Bases) -> Fit | None:
        """The quadratic fit, where it is far smaller, so that the large one needs only its last few steps."""
        if bases.unknowns > self.task.n * (self.task.n + 1 + 2 * self.task.m):
            with suppress(LearningError):
                return self._fit(quadratic(self.task), None)
        return None

    def _fit(self, bases: Bases, guide: Fit | None) -> Fit:
        width = self.sample.first_width(bases.unknowns)
        self.sample.check_excitation(width)
        equations = self.equations(bases, width)
        start = self._from_nothing(equations) if guide is None else self._from_guide(equations, guide.solution)
        return Fit.of(converge(equations, *start, self.stop))

    def _from_nothing(self, equations: Equations) -> tuple[Solution, list[Array], float]:
        """The first value, policy and pull. From a positive definite value, iteration finds the stabilising one."""
        bases, used, fastest = equations.bases, equations.pieces, equations.fastest_rate()
        height = 4 * np.concatenate(equations.costs([piece.mu for piece in used])).mean() / fastest
        bowl = bases.critic.fit(height * self.weighting.distance(self.task.probes[0]))
        start = Solution.of(bases, bowl, np.zeros((len(bases.actor), self.task.m)))
        if self.initial is None:
            return start, equations.greedy(start.weights), 2 * fastest
        return start, [self.initial(piece.x, piece.nodes[1]) - piece.free for piece in used], 0.0

    def _from_guide(self, equations: Equations, guide: Solution) -> tuple[Solution, list[Array], float]:
        bases, probes = equations.bases, self.task.probes
        start = Solution.of(bases, bases.critic.fit(guide.value(*probes)), bases.actor.fit(guide.slope(*probes)))
        return start, [piece.greedy(guide.slope(*piece.nodes)) for piece in equations.pieces], 0.0

    def _beats(self, fit: Fit, other: Fit) -> bool:
        if other.width != fit.width:
            other = self._at_width(other, fit.width)
        gains = np.bincount(folds_of(len(fit.held_out)), other.held_out**2 - fit.held_out**2)
        return bool(gains.mean() > gains.std() / np.sqrt(len(gains) - 1))

    def _retuned(self, fit: Fit) -> Fit:
        """With the window whose policy, over the region, depends least on which stretch is left out."""
        bases, probes = fit.solution.bases, self.task.probes
        doubt, widths = fit.doubt(*probes), self.sample.widths(bases.unknowns)
        others = [width for width in widths if width != fit.width and fit.width / 2 <= width <= 4 * fit.width]
        if doubt < _CERTAIN or not others:
            return fit
        doubts = [self._at_width(fit, width).doubt(*probes) for width in others]
        if min(doubts) < _CLEAR_GAIN * doubt:
            equations = self.equations(bases, others[int(np.argmin(doubts))])
            with suppress(LearningError):
                return Fit.of(converge(equations, fit.solution, equations.greedy(fit.solution.weights), 0, self.stop))
        return fit

    def _at_width(self, fit: Fit, width: int) -> Fit:
        return Fit.of(Step(self.equations(fit.solution.bases, width), fit.solution))
