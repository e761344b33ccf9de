"""A log, cut into pieces of bounded length that each have a target and a running cost."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from adpkit._arrays import Array
from adpkit._design.off_policy.task import Task
from adpkit._errors import LearningError, Reason
from adpkit._logs.log import Log
from adpkit._logs.windows import Windows, step_inputs, step_means, window_blocks

_PIECE_ROWS = 8192
_PAIRED_ROWS, _PAIRED_PIECES = 24_000, 32  # A short log is paired with several targets, up to these numbers.
_OVERLAP = 3
_ROWS_WANTED, _ROWS_NEEDED = 4, 2  # Windows for each unknown.
_KEPT_MOTION = 0.75  # Of each state's variance.
_LEAST_EXCITATION = 1e-5  # Of each signal's size: what the other signals must leave unexplained.
_VISITED = 2000


class Piece:
    """``e`` and ``xd`` are at the samples. The rest is at the ``nodes``, where ``mu = u - free``.

    Under a held input the nodes are the middles of the steps, which leaves no residual at all for a linear
    plant. Under a smooth one they are the samples.
    """

    def __init__(self, task: Task, log: Log, first_target: Array) -> None:
        self.task, self.log = task, log
        self.xd = task.targets_along(log, first_target)
        self.e = log.x - self.xd
        self._is_smooth = log.hold == "linear" and not task.delay
        if self._is_smooth:
            self.x, self.nodes, u = log.x, (self.e, self.xd), log.u
        else:
            self.x, self.nodes = step_means(log.x), (step_means(self.e), step_means(self.xd))
            u = step_inputs(log, slice(0, len(log)), task.delay)
        q, self.free, R = np.split(task.costs(*self.nodes), [1, 1 + task.m], axis=1)
        self.q, self.R = q[:, 0], R.reshape(-1, task.m, task.m)
        self.mu = u - self.free
        self._windows: dict[int, Windows | None] = {}

    def windows(self, width: int) -> Windows | None:
        if width not in self._windows:
            blocks = window_blocks([self.log], width, overlap=_OVERLAP, lead=self.task.delay, rows=4 * _PIECE_ROWS)
            self._windows[width] = next(blocks, None)
        return self._windows[width]

    def averager(self, windows: Windows, first: int, nodes: int) -> csr_array:
        """The windows' means of values at so many ``nodes``, of which this piece's begin at ``first``.

        Those of a smooth log lose the trapezoid rule's leading error too.
        """
        matrix = windows.over_steps_matrix
        if self._is_smooth:
            matrix = windows.mean_matrix - self.log.dt**2 / 12 * windows.second_derivative_matrix
        return csr_array(
            (matrix.data, matrix.indices + first + windows.rows.start, matrix.indptr), (len(windows), nodes)
        )

    def greedy(self, slope: Array) -> Array:
        return self.task.improve(slope, self.x, self.free)

    def cost(self, mu: Array) -> Array:
        return self.q + np.einsum("ki,kij,kj->k", mu, self.R, mu)


def pieces(task: Task, logs: Sequence[Log]) -> Iterator[Piece]:
    rows, copies, steps = sum(map(len, logs)), 1, _PIECE_ROWS
    if not task.problem.is_fixed:
        copies = int(np.clip(_PAIRED_ROWS // rows, 1, _PAIRED_PIECES))
        steps = min(steps, -(-rows * copies // _PAIRED_PIECES))
    targets = task.probes[1]
    cuts = (log[start : start + steps + 1] for log in logs for start in range(0, len(log) - 1, steps))
    for index, log in enumerate(cut for cut in cuts for _ in range(copies)):
        yield Piece(task, log, targets[index % len(targets)])


class Sample:
    """The pieces on which every choice is made. ``width``, in steps, fixes the window."""

    def __init__(self, task: Task, width: int | None = None) -> None:
        self.task, self.pieces = task, list(pieces(task, task.sample))
        self.errors, targets = (np.vstack(part) for part in zip(*(p.nodes for p in self.pieces), strict=True))
        self.spread = np.sqrt(np.mean(self.errors**2, axis=0))
        stride = 1 + len(targets) // _VISITED
        self.visited = self.errors[::stride], targets[::stride]
        doublings = max(len(piece.log) for piece in self.pieces).bit_length() - 3
        self._widths = [width] if width else [3 * 2**k for k in range(max(1, doublings))]

    def widths(self, unknowns: int) -> list[int]:
        """Those that leave enough equations."""
        most = self._count(self._widths[0])
        if most < _ROWS_NEEDED * unknowns:
            raise LearningError(
                Reason.TOO_LITTLE_DATA,
                f"The log gives {most} equations, but {unknowns} weights are unknown, which takes at least "
                f"{_ROWS_NEEDED * unknowns}. Record for longer, or give smaller bases or a shorter window.",
            )
        return [width for width in self._widths if self._count(width) >= _ROWS_WANTED * unknowns] or self._widths[:1]

    def first_width(self, unknowns: int) -> int:
        """The widest that leaves enough equations, and most of the motion in every state."""
        return min(self.widths(unknowns)[-1], self._smoothest)

    def check_excitation(self, width: int) -> None:
        signals, log = self._means(width), self.task.logs[0]
        signals -= signals[0]
        signals /= np.linalg.norm(signals, axis=0) + np.finfo(float).tiny
        is_explained = np.abs(np.diagonal(np.linalg.qr(signals, mode="r"))) < _LEAST_EXCITATION
        if is_explained.any():
            raise LearningError(
                Reason.TOO_LITTLE_EXCITATION,
                f"In this log {(log.states + log.inputs)[int(np.argmax(is_explained))]} is constant, or a linear "
                "function of the other signals, so its effect cannot be told from theirs. Add a sum of sines to each "
                "input, with other frequencies for each.",
            )

    def _count(self, width: int) -> int:
        runs = np.array([run.stop - run.start for piece in self.pieces for run in piece.log.runs])
        usable = runs - width - np.ceil(self.task.delay / self.task.logs[0].dt)
        return int(np.ceil(usable.clip(0) / max(1, width // _OVERLAP)).sum())

    @cached_property
    def _smoothest(self) -> int:
        floor, kept = _KEPT_MOTION * np.vstack([piece.x for piece in self.pieces]).var(axis=0), self._widths[0]
        for width in self._widths[1:]:
            if not self._count(width) or (self._means(width)[:, : self.task.n].var(axis=0) < floor).any():
                break
            kept = width
        return kept

    def _means(self, width: int) -> Array:
        """Of the state and the input."""
        blocks = filter(None, (piece.windows(width) for piece in self.pieces))
        return np.vstack([np.hstack([block.mean(block.x), block.over_steps(block.inputs())]) for block in blocks])
