"""The HJB equation along a log, averaged over smooth windows. Neither ``f`` nor ``g`` appears in it.

With the slope ``b = g' grad V``, the logged input ``mu`` and a policy ``k`` (both less the free input), it is

    dV/dt - discount V + b' (k - mu) + q + k' R k = 0
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from adpkit._arrays import Array
from adpkit._design.off_policy.pieces import Piece
from adpkit._design.off_policy.terms import Bases
from adpkit._threads import is_worth_sharing, shared_out

Rows = Array | slice  # Some by number, or ALL.
ALL = slice(None)
_NEAREST = 0.2  # Closer to the target than this, a window gains little more weight.
_ROUNDING = 1e-12
_BLOCKS = 4  # Of rows, for as many cores.


class Weighting(NamedTuple):
    """Makes windows near the target count too, though the value and its noise are small there.

    ``spread`` is each error's typical size. Beyond the distance ``focus``, windows fade out.
    """

    spread: Array
    focus: float = np.inf

    def distance(self, e: Array) -> Array:
        return np.mean((e / self.spread) ** 2, axis=1)

    def __call__(self, distance: Array) -> Array:
        return 1 / (distance + _NEAREST) / (1 + distance / self.focus) ** 2


class Equations:
    """A weighted row for each window of ``width`` steps. A policy is a (nodes, m) array for each of ``pieces``."""

    def __init__(self, pieces: Sequence[Piece], bases: Bases, width: int, weighting: Weighting) -> None:
        self.bases, self.width, self.task = bases, width, bases.task
        self.pieces = [piece for piece in pieces if piece.windows(width)]
        self._windows = [windows for piece in pieces if (windows := piece.windows(width))]
        self.actor = np.vstack([bases.actor.function(*piece.nodes) for piece in self.pieces])
        self._firsts = list(accumulate((len(piece.x) for piece in self.pieces[:-1]), initial=0))
        triples = zip(self.pieces, self._windows, self._firsts, strict=True)
        plain = vstack([piece.averager(windows, first, len(self.actor)) for piece, windows, first in triples], "csr")
        weight = weighting(plain @ np.concatenate([weighting.distance(piece.nodes[0]) for piece in self.pieces]))
        plain.data *= np.repeat(weight, np.diff(plain.indptr))
        self._weight, self._averager = weight[:, None], plain
        parts = [
            (windows.mean(values), windows.derivative(values))
            for piece, windows in zip(self.pieces, self._windows, strict=True)
            for values in [bases.critic.function(piece.e[windows.rows], piece.xd[windows.rows])]
        ]
        self.level, rise = (self._weight * np.vstack(part) for part in zip(*parts, strict=True))
        self.rate = rise - self.task.problem.discount * self.level

    def mean(self, by_node: Iterable[Array]) -> Array:
        """The rows for a (nodes, columns) array for each piece."""
        return self._averager @ np.vstack(list(by_node))

    def derivative(self, by_sample: Iterable[Array]) -> Array:
        """The rows for the rate of a (samples, columns) array for each piece."""
        pairs = zip(self._windows, by_sample, strict=True)
        return self._weight * np.vstack([w.derivative(values[w.rows]) for w, values in pairs])

    def values(self, weights: Array) -> Array:
        return self.level @ self.bases.split(weights)[0]

    def slopes(self, weights: Array) -> list[Array]:
        return np.split(self.actor @ self.bases.split(weights)[1], self._firsts[1:])

    def greedy(self, weights: Array) -> list[Array]:
        return [piece.greedy(slope) for piece, slope in zip(self.pieces, self.slopes(weights), strict=True)]

    def costs(self, policy: list[Array]) -> list[Array]:
        return [piece.cost(k) for piece, k in zip(self.pieces, policy, strict=True)]

    def under(self, policy: list[Array]) -> tuple[Array, Array]:
        """``inputs`` and ``cost`` such that ``[rate, actor_times(inputs)] @ weights + cost = 0`` evaluates it."""
        cost = self.mean(cost[:, None] for cost in self.costs(policy))[:, 0]
        return np.vstack([k - piece.mu for piece, k in zip(self.pieces, policy, strict=True)]), cost

    def actor_times(self, inputs: Array, rows: Rows = ALL) -> Array:
        """The means of each input times each of the actor's terms, with no table of those products at the nodes."""
        m = self.task.m
        own = self._for_each_input if isinstance(rows, slice) else self._averager[np.repeat(rows, m)]
        weights = own.data * inputs[own.indices, np.repeat(np.arange(own.shape[0]) % m, np.diff(own.indptr))]
        return (csr_array((weights, own.indices, own.indptr), own.shape) @ self.actor).reshape(own.shape[0] // m, -1)

    @cached_property
    def _for_each_input(self) -> csr_array:
        return self._averager if self.task.m == 1 else self._averager[np.repeat(np.arange(len(self.rate)), self.task.m)]

    def actor_sum(self, inputs: Array, weights: Array) -> Array:
        """``actor_times(inputs) @ weights`` for every row, without that table."""
        return self._averager @ np.einsum("ki,ki->k", inputs, self.actor @ weights.reshape(self.task.m, -1).T)

    def fastest_rate(self) -> float:
        sizes = np.linalg.norm(self.level, axis=0)
        return float(np.max(np.linalg.norm(self.rate, axis=0)[sizes > 0] / sizes[sizes > 0]))

    @cached_property
    def explained_rate(self) -> Array:
        """The part of ``rate`` that the windows' means explain: an instrument for it.

        Sensor noise in the rates would shrink a least-squares value. A symmetric window's mean and its
        derivative are orthogonal, so the noise in the one says nothing of the noise in the other.
        """
        logged, q = np.vstack([piece.mu for piece in self.pieces]), self.mean(p.q[:, None] for p in self.pieces)

        def sums(rows: Rows) -> tuple[Array, Array, Array]:
            means = np.hstack([self.level[rows], self.actor_times(logged, rows), q[rows]])
            return means, means.T @ means, means.T @ self.rate[rows]

        work = len(q) * self.bases.unknowns**2 / _BLOCKS
        blocks: Sequence[Rows] = np.array_split(np.arange(len(q)), _BLOCKS) if is_worth_sharing(work) else [ALL]
        means, *parts = zip(*shared_out(sums, blocks, work), strict=True)
        gram, moment = (reduce(np.add, part) for part in parts)
        size = np.sqrt(gram.diagonal())[:, None] + np.finfo(float).tiny
        weights = np.linalg.solve(gram / size / size.T + _ROUNDING * np.eye(len(gram)), moment / size) / size
        return np.vstack(list(shared_out(lambda block: block @ weights, means, work)))
