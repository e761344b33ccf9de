"""Spreadsheets."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa

from adpkit._errors import InputError
from adpkit._logs.read.numbers import Numbers
from adpkit._logs.read.sheet import HEAD_LINES, Layout, Sheet, find_layout
from adpkit._logs.read.table import BLOCK_ROWS, Block, matches


class Worksheet(Sheet):
    def __init__(self, label: str, rows: list[list[Any]], layout: Layout, decimal: str | None) -> None:
        super().__init__(label, layout, Numbers(decimal))
        self.rows = rows

    def blocks(self, columns: list[int]) -> Iterator[Block]:
        for start in range(self.layout.first_line - 1, len(self.rows), BLOCK_ROWS):
            yield self.gather(enumerate(self.rows[start : start + BLOCK_ROWS], start + 1), columns)

    def column(self, cells: list[Any]) -> pa.Array:
        if all(isinstance(cell, float | int) or cell == "" for cell in cells):
            return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
        return super().column([_as_text(cell) for cell in cells])


def open_workbook(path: Path, wanted: Sequence[str], sheet: str | None, decimal: str | None) -> Worksheet:
    """The sheet of that name, or else the only one that holds the wanted columns."""
    from python_calamine import CalamineWorkbook

    tables = {}
    with CalamineWorkbook.from_path(path) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}. Its sheets are {book.sheet_names}.")
        for name in book.sheet_names if sheet is None else [sheet]:
            rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            if layout := find_layout([[_as_text(cell) for cell in row] for row in rows[:HEAD_LINES]], wanted):
                tables[name] = Worksheet(f"{path}, sheet {name!r}", rows, layout, decimal)
    if not tables:
        raise InputError(
            f"{path} has no rows of numbers. If it holds formulas, save it again so that it has their values."
        )
    found = {name: sum(bool(matches(column, table.names)) for column in wanted) for name, table in tables.items()}
    best = [name for name in tables if found[name] == max(found.values())]
    if len(best) > 1 and found[best[0]] == len(wanted):
        raise InputError(f"{path}: the sheets {best} could each be the log. Choose one, as sheet={best[0]!r}.")
    return tables[best[0]]


def _as_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    if isinstance(cell, date) and not isinstance(cell, datetime):  # Midnight arrives as a bare date.
        cell = datetime.combine(cell, time())
    return str(cell).strip().removesuffix(".0" if isinstance(cell, float) else "")
