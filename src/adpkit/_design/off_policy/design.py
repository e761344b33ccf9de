"""From a task to controllers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._design.off_policy import terms
from adpkit._design.off_policy.equations import Weighting
from adpkit._design.off_policy.hold import for_held_input
from adpkit._design.off_policy.iteration import Stop
from adpkit._design.off_policy.law import Domain, controller
from adpkit._design.off_policy.pieces import Sample
from adpkit._design.off_policy.search import Fit, Search
from adpkit._design.off_policy.task import Task
from adpkit._errors import LearningError
from adpkit._threads import one_blas_thread

_INNER_SHARE = 0.25


def designs(
    task: Task,
    *,
    value_basis: Any = None,
    policy_basis: Any = None,
    initial: Controller | None = None,
    width: int | None = None,
) -> Iterator[Controller]:
    """At least one unchecked controller: the best on held-out data, and then ever more cautious ones."""
    for search, fit in _fits(Sample(task, width), Stop(), value_basis, policy_basis, initial):
        yield from _controllers(search, fit)


@one_blas_thread()
def weights(task: Task, stop: Stop, value_basis: Any, policy_basis: Any, initial: Any = None) -> tuple[Array, Array]:
    """``Wc`` and ``Wa`` of ``V = Wc @ value_basis`` and the continuous policy ``Wa @ policy_basis``."""
    solution = next(_fits(Sample(task), stop, value_basis, policy_basis, initial))[1].solution
    critic, actor = solution.bases.split(solution.weights)
    return critic, task.gains(actor)


def _fits(
    sample: Sample, stop: Stop, value_basis: Any, policy_basis: Any, initial: Any
) -> Iterator[tuple[Search, Fit]]:
    sample.check_excitation(sample.widths(sample.task.n * (1 + sample.task.m))[0])
    even, refusals = Weighting(sample.spread), []
    # Where the bases cannot describe the whole log, they may still describe its part near the target.
    inner = Weighting(sample.spread, float(np.quantile(even.distance(sample.errors), _INNER_SHARE)) or np.inf)
    for weighting in even, inner:
        search = Search(sample, weighting, stop, initial)
        try:
            yield from ((search, fit) for fit in search.fits(terms.ladder(sample.task, value_basis, policy_basis)))
        except LearningError as refusal:
            refusals.append(refusal)
    if len(refusals) == 2:
        raise refusals[0]


def _controllers(search: Search, fit: Fit) -> Iterator[Controller]:
    task, bases = search.task, fit.solution.bases
    period = task.problem.dt or task.logs[0].dt
    solution = for_held_input(search.equations(bases, fit.width), search.on_whole_log(fit), period)
    summary = (
        f"Fitted {len(bases.critic)} value terms and {len(bases.actor)} policy terms over windows of "
        f"{fit.width} steps; the held-out Bellman error is {fit.error:.2%} of the running cost."
    )
    notes = ["The fit rests on the part of the log nearest to the target."] * (search.weighting.focus < np.inf)
    logged = Domain.around(search.sample.errors, task.problem.scale)
    widest = logged.widened(fit, task)
    yield controller(solution, widest, period, (summary, *notes))
    if widest.reach > 1 and bases.actor.is_curved:
        yield controller(solution, logged, period, (summary, *notes, "Higher terms stop growing where the log ends."))
