"""Joining tables' blocks into one log's arrays, with a break wherever time does not run on."""

from collections.abc import Callable, Iterator

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._logs.read.numbers import CellError
from adpkit._logs.read.stamps import Clock
from adpkit._logs.read.table import BLOCK_ROWS, Block, Table


def read_values(table: Table, columns: list[int], clock: Clock | None) -> Iterator[tuple[Block, list[Array]]]:
    """Each block with its columns as floats. With a ``clock``, the first column is time."""
    for block in table.blocks(columns):
        table.numbers.learn(block.columns)
        values: list[Array] = []
        for column, cells in zip(columns, block.columns, strict=True):
            try:
                values.append((clock if clock and not values else table.numbers).read(cells))
            except CellError as error:
                raise InputError(f"{table.place(block.lines[error.row], column)}: {error}") from None
        yield block, values


class Recording:
    """The arrays of a log while it is read. They grow in place, so the peak is little more than the log itself."""

    def __init__(self, measured: int, dt: float | None, time_scale: float) -> None:
        self.measured, self.dt, self.time_scale = measured, dt, time_scale
        self.rows = 0
        self.breaks: list[int] = []
        self.notes: list[str] = []
        self.stamped = False
        self._step = 0.0
        self._buffers = bytearray(), bytearray(), bytearray()

    def arrays(self) -> tuple[Array, Array, Array]:
        t, x, u = (np.frombuffer(buffer).reshape(self.rows, -1) for buffer in self._buffers)
        return t[:, 0], x, u

    def add(self, table: Table, columns: list[int], tick: Callable[[], None]) -> None:
        """Append a table's rows. ``columns`` are those of time (unless ``dt`` is given), ``x`` and ``u``."""
        clock = None if self.dt else Clock(table.numbers)
        missing, order, seen = _Missing(table, columns), _Order(table, columns[0]), 0
        first_row, first_break = self.rows, len(self.breaks)
        self.breaks.append(self.rows)
        for block, values in read_values(table, columns, clock):
            count = len(block.lines)
            table.check_size(self.rows + count)
            kept = missing.rows_kept(block, values)
            t = (seen + np.arange(count)) * self.dt if self.dt else values.pop(0)
            restarts = np.searchsorted(kept, block.restarts).tolist()
            if len(kept) < count:
                t, values = t[kept], [column[kept] for column in values]
                self.breaks += (self.rows + np.flatnonzero(np.diff(kept, prepend=-1, append=count) > 1)).tolist()
            restarts += order.restarts(t, restarts, block, kept)
            self.breaks += [self.rows + row for row in restarts]
            self._append(t if not clock or clock.stamped else t * self.time_scale, values)
            seen += count
            tick()
        self.stamped |= bool(clock and clock.stamped)
        edges = [*sorted(self.breaks[first_break:]), self.rows]
        if self.rows - first_row < 2 or np.diff(edges).max() < 2:
            raise InputError(
                f"{table.label} has no two complete rows in succession. {' '.join(missing.notes())}".strip()
            )
        self._check_rate(table, first_row)
        self.notes += missing.notes() + order.notes() + table.notes

    def _check_rate(self, table: Table, first_row: int) -> None:
        """A log has one nominal step, beside which each step of a slower file would be a gap."""
        step = float(np.median(np.abs(np.diff(self.arrays()[0][first_row : first_row + BLOCK_ROWS]))))
        self._step = self._step or step
        if not self._step / 1.5 <= step <= self._step * 1.5:
            raise InputError(
                f"{table.label} has a time step of {step:g}, but the first log has {self._step:g}. "
                "Read each on its own, and pass the list of logs on."
            )

    def _append(self, t: Array, values: list[Array]) -> None:
        for buffer, columns in zip(self._buffers, ([t], values[: self.measured], values[self.measured :]), strict=True):
            buffer.extend(np.column_stack(columns).ravel().view(np.uint8).data)
        self.rows += len(t)


class _Missing:
    """Finds the rows that lack a value, and counts them."""

    def __init__(self, table: Table, columns: list[int]) -> None:
        self.table, self.columns = table, columns
        self.count, self.first = 0, ""

    def rows_kept(self, block: Block, values: list[Array]) -> np.ndarray:
        present = np.array([np.isfinite(column) for column in values])
        whole = present.all(axis=0)
        if not self.count and not whole.all():
            row = int(whole.argmin())
            self.first = self.table.place(block.lines[row], self.columns[present[:, row].argmin()])
        self.count += int(np.count_nonzero(~whole))
        return np.flatnonzero(whole)

    def notes(self) -> list[str]:
        rows = f"{self.count} rows with missing values, the first" if self.count > 1 else "a row with a missing value"
        return [f"Left out, and split at, {rows} at {self.first}."] if self.count else []


class _Order:
    """Checks that time increases. Going back to its start begins a new run; any other step back is an error."""

    def __init__(self, table: Table, column: int) -> None:
        self.table, self.column = table, column
        self.start, self.last, self.count, self.first = np.nan, -np.inf, 0, ""

    def restarts(self, t: Array, announced: list[int], block: Block, kept: np.ndarray) -> list[int]:
        if np.isnan(self.start) and len(t):
            self.start = t[0]
        before = np.r_[self.last, t]
        before[announced] = -np.inf
        self.last = before[-1]
        rows = np.flatnonzero(t <= before[:-1]).tolist()
        for row in rows:
            place = self.table.place(block.lines[kept[row]], self.column)
            elapsed = before[row] - self.start
            if elapsed <= 0 or t[row] - self.start > 1e-3 * elapsed:
                remedy = "Remove the row; or if the clock is coarser than the sampling, give dt= in place of time=."
                raise InputError(
                    f"{place}: time must increase, but {t[row]:.15g} follows {before[row]:.15g}. "
                    + (remedy if t[row] == before[row] else "Put the rows in order, or give each run its own file.")
                )
            self.count, self.first = self.count + 1, self.first or place
        return rows

    def notes(self) -> list[str]:
        return (
            [f"Split into {self.count + 1} runs where time starts again, first at {self.first}."] if self.count else []
        )
