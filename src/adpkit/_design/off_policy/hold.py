"""The policy for an input that is held for a period, and so acts half a period late."""

import numpy as np

from adpkit._design.off_policy.equations import Equations
from adpkit._design.off_policy.iteration import Solution, rms, solve_scaled


def for_held_input(equations: Equations, solution: Solution, period: float) -> Solution:
    """With the slope that the middle of the period will have, predicted from the slope's own rate in the log.

    That rate is fitted as ``drift' terms + push (mu - k)``, where ``k`` is the greedy input before any limit.
    """
    task, bases, used = equations.task, equations.bases, equations.pieces
    rates = equations.derivative(solution.slope(piece.e, piece.xd) for piece in used)
    pairs = zip(used, equations.slopes(solution.weights), strict=True)
    off_policy = (piece.mu + np.linalg.solve(piece.R, slope[..., None])[..., 0] / 2 for piece, slope in pairs)
    table, terms = np.hstack([equations.mean([equations.actor]), equations.mean(off_policy)]), len(bases.actor)
    gram, fits = table.T @ table, []
    for rate in rates.T:
        fit, ridge = np.zeros(len(gram)), np.r_[bases.actor.is_higher, np.zeros(task.m)] * gram.diagonal()
        for _ in range(3):  # The prior on the higher terms follows the size of the lower ones.
            fit = solve_scaled(gram, ridge, table.T @ rate)
            ridge[:terms] = rms(rate - table @ fit) ** 2 * bases.actor.prior(fit[:terms])
        fits.append(fit)
    drift, push = np.split(np.array(fits), [terms], axis=1)
    change = np.linalg.solve(np.eye(task.m) + period / 4 * push @ np.linalg.inv(task.R), period / 2 * drift)
    critic, actor = bases.split(solution.weights)
    return Solution.of(bases, critic, actor + change.T)
