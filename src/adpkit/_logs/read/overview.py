"""A first look at a file whose columns have no roles yet."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._logs.read.numbers import CellError
from adpkit._logs.read.stamps import Clock
from adpkit._logs.read.table import Block, Table
from adpkit._plots.series import BUCKETS, Panel, draw_series, extreme_rows

MOST_DRAWN = 18


@dataclass
class Column:
    """Running figures of one column. ``problem`` says why it is not numbers, if it is not."""

    name: str
    clock: Clock
    rows: int = 0
    missing: int = 0
    low: float = np.inf
    high: float = -np.inf
    problem: str = ""
    steps: Array = field(default_factory=lambda: np.empty(0))  # Those of the longest block.

    def add(self, cells: pa.Array, block: Block, table: Table) -> Array:
        self.rows += len(cells)
        if not self.problem:
            try:
                values = self.clock.read(cells)
            except CellError as error:
                self.problem = f"{table.row_word} {block.lines[error.row]} holds {str(cells[error.row])!r:.40}"
        if self.problem:
            return np.full(len(cells), np.nan)
        finite = values[np.isfinite(values)]
        self.missing += len(values) - len(finite)
        self.low, self.high = float(finite.min(initial=self.low)), float(finite.max(initial=self.high))
        self.steps = max(self.steps, np.diff(finite), key=len)
        return values

    @property
    def is_numeric(self) -> bool:
        return not self.problem and self.missing < self.rows


class Overview:
    """Every named column's range, and a thinned copy to draw. Memory does not grow with the file's rows.

    Where the columns differ in length, the time step and the picture are of the longest.
    """

    def __init__(self, table: Table, time: str | None, dt: float | None, time_scale: float) -> None:
        self.time, self.step, self.label = None if time is None else table.find(time), dt, table.label
        self.columns = {i: Column(name, Clock(table.numbers)) for i, name in enumerate(table.names) if name}
        for group in table.of_one_length():
            self._read(table, [i for i in group if i in self.columns])
        self.rows = max(column.rows for column in self.columns.values())
        if self.time is not None:
            clock = self.columns[self.time]
            if not clock.is_numeric or not len(clock.steps) or self.time not in self._drawn:
                raise InputError(
                    f"{table.heading}: {clock.name!r} is not the time of each row. {clock.problem}".strip()
                )
            scale = 1.0 if clock.clock.stamped else time_scale
            self.step = scale * float(np.median(clock.steps))
            self._values[:, self._drawn.index(self.time)] *= scale
            if self.step <= 0:
                raise InputError(f"{table.heading}: {clock.name!r} stands still or falls; give dt= in place of time=.")

    def _read(self, table: Table, group: list[int]) -> None:
        kept, seen = [], 0
        for block in table.blocks(group):
            table.numbers.learn(block.columns)
            values = [self.columns[i].add(cells, block, table) for i, cells in zip(group, block.columns, strict=True)]
            matrix = np.column_stack([*values, seen + np.arange(len(block.lines))])
            seen += len(matrix)
            table.check_size(seen)
            kept.append(_thinned(matrix))
            if len(kept) > 8:
                kept = [_thinned(np.vstack(kept))]
        self._drawn, self._values = group, np.vstack(kept or [np.empty((0, len(group) + 1))])

    def plot(self, ax: Any = None) -> Any:
        values = dict(zip(self._drawn, self._values.T, strict=False))
        t = self._values[:, -1] * (self.step or 1) if self.time is None else values.pop(self.time)
        series = [Panel(self.columns[i].name, column) for i, column in values.items() if self.columns[i].is_numeric]
        if not series:
            raise InputError(f"{self.label} has no column of numbers to draw.")
        starts = np.flatnonzero(np.diff(t, prepend=np.inf) < 0)
        return draw_series(
            t, series[:MOST_DRAWN], ax, starts=np.union1d(starts, 0), time_name="time" if self.step else "row"
        )


def _thinned(matrix: Array) -> Array:
    return matrix[np.unique(extreme_rows(matrix, BUCKETS))]
