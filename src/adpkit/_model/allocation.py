"""The least input that has a wanted effect."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._model.greedy import clip, solve_definite

_RIDGE = 1e-12  # Keeps the input finite where the gain loses rank.
_TINY = 1e-30  # And where it vanishes. It is a normal number in single precision too.
_SATURATED_RIDGE = 1e-6  # Saturation often costs rank, and single precision must bear that.
_MOST_ROUNDS = 3


def allocate(gain: ca.SX, wanted: ca.SX, limits: Array) -> ca.SX:
    """The least ``u`` that brings ``gain u`` nearest to ``wanted``.

    Where there are inputs to spare, what a saturated one cannot give passes to the others. The result is
    beyond ``limits`` if that is not enough.
    """
    rows, columns = (sorted(set(places)) for places in gain.sparsity().get_triplet())
    spare = len(columns) - len(rows)
    if spare <= 0 or ca.sprank(gain) < len(rows):
        gram = gain.T @ gain
        gram += (_RIDGE * ca.trace(gram) + _TINY) * ca.SX.eye(len(limits))
        # A constant gain is inverted here, which leaves no division for each step.
        return solve_definite(gram, gain.T) @ wanted if gain.is_constant() else solve_definite(gram, gain.T @ wanted)
    # Here gain' gain is singular, and solving with it would fill the spare directions with rounding.
    gain, wanted, every = gain[rows, :], wanted[rows], ca.SX.ones(len(limits))

    def completed(u: ca.SX, is_free: ca.SX, ridge: float) -> ca.SX:
        usable = gain @ ca.diag(is_free)
        gram = usable @ usable.T + ca.diag(ridge * ca.sum2(gain**2) + _TINY)
        return u + usable.T @ solve_definite(gram, wanted - gain @ u)

    u = completed(0 * every, every, _RIDGE)
    # An input that saturates stays so for a round. That may prove wrong, so the next round frees it again.
    for _ in range(min(len(rows) + 1, _MOST_ROUNDS) if np.isfinite(limits).any() else 0):
        is_free = every
        for _ in range(spare + 1):
            is_free = is_free * (clip(u, limits) == u)
            u = completed(clip(u, limits), is_free, _SATURATED_RIDGE)
        u = completed(clip(u, limits), every, _RIDGE)
    return u
