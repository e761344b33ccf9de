"""Whether the deployed loop settles, on the design's model and on every other that the log allows."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import call

import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._control.report import Check
from adpkit._control.runs import World
from adpkit._errors import Reason
from adpkit._model.plant import Plant
from adpkit._model.target import nearest_holdable
from adpkit._threads import shared_out
from adpkit._verify import local
from adpkit._verify.trial import MOST_STEPS, Starts, Trial, begin, run_trial
from adpkit._verify.worlds import Worlds

_STARTS, _STARTS_ON_OTHERS, _TARGETS = 63, 19, 8
_AHEAD = 2  # Times the last error that a lost run recorded.
_SHARES = (1.0, 0.7, 0.5, 0.3, 0.1, 0.03)
# Offsets as shares of the region: where no input can hold the target, and where a fitted model meets a
# moving target, which no loop follows exactly.
_UNAVOIDABLE_FACTOR, _LARGEST_OFFSET, _FITTED_TRACKING = 4, 0.25, 0.1


class Settling:
    """The trial on ``plant`` is run at once, and is the evidence for the other checks too."""

    def __init__(self, controller: Controller, plant: Plant, fitted: bool, seed: int) -> None:
        self.controller, self.plant, self.fitted = controller, plant, fitted
        self.starts = _choose_starts(controller, plant, seed)
        self.time_constant = local.time_constant(controller, plant, *self.starts.with_companions())
        self.band = local.settling_band(controller, plant)
        self._worlds = Worlds(controller.problem)
        self.world = self._worlds.of(plant, charged=True)
        self.trial = self._try(self.world, self.starts, thorough=True)
        self.worst_offset = self.trial.offset
        self.passing_share = 1.0
        self.failed_on: list[int] = []  # Of the other models, the last that shrank that share comes first.

    def check(self) -> Check:
        name, count = "Settling", len(self.starts.errors)
        fault = self._fault(self.trial)
        if fault is None:
            return Check(name, True, f"The loop settles from all {count} starts.")
        if self.trial.runs.steps > MOST_STEPS and not self.trial.diverged.any():
            self.passing_share, remedy = 0.0, "Give a longer dt, or raise Q for a quicker loop."
            detail = f"The loop is still on its way after {MOST_STEPS:,} periods, where the checks end."
            return Check(name, False, detail, Reason.DOES_NOT_SETTLE, remedy)
        self.passing_share = self._largest_share(self.world, self.starts, below=1.0)
        remedy = self._smaller_region() or self._remedy_at_the_target()
        return Check(name, False, f"The loop {fault}.", Reason.DOES_NOT_SETTLE, remedy)

    def check_others(self, models: Sequence[Plant]) -> Check:
        name, starts, first_fault = "Other models", self.starts.only(self._hardest()), None
        worlds = [self._worlds.of(model, charged=False) for model in models]
        trials = shared_out(call, (self._prepared(world, starts) for world in worlds), self._work(starts))
        for index, world in enumerate(worlds):
            trial = next(trials) if self.passing_share == 1 else self._try(world, starts.scaled(self.passing_share))
            fault = self._fault(trial)
            if fault is None:
                self.worst_offset = np.maximum(self.worst_offset, trial.offset)
                continue
            first_fault, self.failed_on = first_fault or fault, [index, *self.failed_on]
            self.passing_share = self._largest_share(world, starts, below=self.passing_share)
            if not self.passing_share:
                break
        if first_fault is None:
            return Check(name, True, f"It also settles on the {len(models)} other models that the data allow.")
        detail = f"The data leave the plant too uncertain: on a model that fits them, the loop {first_fault}."
        remedy = f"Record a longer log, with stronger excitation across the region. {self._smaller_region()}"
        return Check(name, False, detail, Reason.UNCERTAIN_MODEL, remedy.strip())

    def _try(self, world: World, starts: Starts, thorough: bool = False) -> Trial:
        return self._prepared(world, starts, thorough)()

    def _prepared(self, world: World, starts: Starts, thorough: bool = False) -> Callable[[], Trial]:
        """With its code compiled, so that any thread can run it."""
        has_own_friction = world.plant is not self.plant and bool(world.plant.friction)
        band = local.settling_band(self.controller, world.plant) if has_own_friction else self.band
        runs = begin(self.controller, world, starts)
        return partial(
            run_trial, self.controller, runs, starts, np.maximum(band, self.band), self.time_constant, thorough
        )

    def _work(self, starts: Starts) -> float:
        """Of one trial, for other threads. A user's Python function is only ever called from the user's own."""
        problem = self.controller.problem
        functions = [self.plant.f, self.plant.g, self.controller.loop.step, *filter(None, [self.controller.critic])]
        if any(function.untraced for function in functions + ([problem.reference.h] if problem.reference else [])):
            return 0
        return self.trial.runs.steps * len(starts.errors) * self.plant.f.graph.n_instructions()

    def _fault(self, trial: Trial) -> str | None:
        if not trial.settled.all():
            worst = np.argmax(trial.diverged) if trial.diverged.any() else np.argmin(trial.settled)
            verb = self._way_of_failing(trial) if trial.diverged.any() else "does not settle"
            count = trial.diverged.sum() or (~trial.settled).sum()
            return (
                f"{verb} from {count} of {len(trial.settled)} starts, such as e = {_text(trial.starts.errors[worst])}"
            )
        scale = self.controller.problem.scale
        if (trial.offset <= self.band).all():
            return None
        excess = (trial.offset - self.band) / scale - self._allowed_offset(trial.runs.world.plant)
        i = int(np.argmax(excess))
        if excess[i] <= 0:
            return None
        return (
            f"keeps an error of {trial.offset[i]:.3g} in {self.controller.states[i]}, "
            f"{trial.offset[i] / scale[i]:.1%} of the region"
        )

    def _way_of_failing(self, trial: Trial) -> str:
        """A run also ends where the model is undefined, as a tank's outflow is below empty."""
        plant, lost = trial.runs.world.plant, np.flatnonzero(trial.diverged)
        last = np.isfinite(trial.record.x[:, lost]).all(2).sum(0) - 1
        x, xd = trial.record.x[last, lost], trial.record.xd[last, lost]
        ahead = (xd + _AHEAD * (x - xd))[last >= 0]
        parts = [part for part in (plant.f, plant.g) if len(ahead) and not part.untraced]  # Python's might raise there.
        has_edge = any(np.isnan(part.graph(ahead.T).full()).any() for part in parts)
        return "diverges, or runs to where f or g is undefined," if has_edge else "diverges"

    def _allowed_offset(self, model: Plant) -> float:
        problem = self.controller.problem
        if problem.discount:
            return 1.0  # A discounted optimum keeps an error; it must stay in the region.
        unavoidable = min(_UNAVOIDABLE_FACTOR * local.unavoidable_offset(self.controller, model), _LARGEST_OFFSET)
        return max(unavoidable, _FITTED_TRACKING * (self.fitted and not problem.is_fixed))

    def _largest_share(self, world: World, starts: Starts, below: float) -> float:
        """The share of the starts' size from which the loop settles, or zero."""
        shares = [share for share in _SHARES if share < below]
        if not shares or self._fault(self._try(world, starts.scaled(shares[-1]))):
            return 0.0
        return next(share for share in shares if not self._fault(self._try(world, starts.scaled(share))))

    def _hardest(self) -> Array:
        """The outermost starts, those that lead furthest on each side of each state, the costliest, and a spread."""
        count, record, scale = len(self.starts.errors), self.trial.record, self.controller.problem.scale
        errors = ((record.x - record.xd) / scale)[:, :count]
        sides, by_cost = np.hstack([errors.max(0), -errors.min(0)]), np.argsort(-self.trial.runs.now[:count, -1])
        outermost = np.argsort(-np.linalg.norm(self.starts.errors / scale, axis=1).round(6), kind="stable")
        furthest = sides.argmax(0)[np.argsort(-sides.max(0))]
        chosen = [*dict.fromkeys(np.r_[outermost[:4], furthest[:6], by_cost[:6]].tolist())]
        rest = [run for run in by_cost.tolist() if run not in chosen]
        return np.array(chosen + rest[:: max(1, -(-len(rest) // (_STARTS_ON_OTHERS - len(chosen))))])

    def _smaller_region(self) -> str:
        problem, share = self.controller.problem, self.passing_share
        if not share:
            return ""
        if problem.starts is not None:
            return f"It does settle from starts {share:.0%} of their size: give smaller ones, or wider input limits."
        region = ", ".join(f"({low:.3g}, {high:.3g})" for low, high in share * problem.region)
        return (
            f"It does settle from {share:.0%} of the region: use region=[{region}], "
            "or name the errors that it must recover from with starts=."
        )

    def _remedy_at_the_target(self) -> str:
        if self.controller.problem.discount:
            return "A discounted optimum need not hold the target: lower the discount, or raise Q."
        if self.trial.settled.all():
            return "Choose a target that the input limits allow, a shorter dt, or integral=True."
        return "It fails even beside the target: shorten dt or the delay, or raise R for a gentler loop."


def _choose_starts(controller: Controller, plant: Plant, seed: int) -> Starts:
    problem = controller.problem
    # Not the design's seed: the check must not be made on the starts that the policy was tuned to.
    errors = problem.sample_starts(_STARTS, seed + 1_000_003)
    if problem.is_fixed:
        return Starts(errors, problem.target[None], np.zeros(len(errors), int))
    targets = problem.sample_targets(_TARGETS + 1, seed + 1_000_003)
    if problem.reference is None and not problem.discount:
        targets = nearest_holdable(plant, problem, targets)
    if problem.starts is not None:
        errors = np.repeat(errors, len(targets), axis=0)
    return Starts(errors, targets, np.arange(len(errors)) % len(targets))


def _text(vector: Array) -> str:
    return f"({', '.join(f'{value:.3g}' for value in vector)})"
