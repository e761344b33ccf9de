"""Rows of cells under a header, as text files and workbooks hold them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from adpkit._errors import InputError
from adpkit._logs.read.numbers import Numbers, is_number
from adpkit._logs.read.stamps import is_stamp
from adpkit._logs.read.table import Block, Table, matches, split_unit

HEAD_LINES = 1000
SAMPLE_LINES = 40
COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?])|%|//)[#%/\s]*")  # A spreadsheet's #N/A is a value.
_UNITS = re.compile(r"\[.*\]|\(.*\)|-*|units?|([kmµun]?(s|m|g|V|A|N|Nm|W|Pa|Hz|rad)|sec|deg|rpm|%|.?C)(/s\S*)?")


@dataclass(frozen=True)
class Layout:
    """Where the table lies. Lines count from 1."""

    header: list[str]
    first_line: int
    width: int  # The cells in a usual row, of which ``sample`` is one.
    sample: list[str]
    widest: int
    header_line: int = 0
    units: Sequence[str] = ()
    header_rows: Sequence[list[str]] = ()  # As they are written, since they may come again before another run.


class Sheet(Table):
    """A table that was found among titles, comments and empty rows."""

    def __init__(self, label: str, layout: Layout, numbers: Numbers) -> None:
        units = [unit.strip("[]()- ") for unit in layout.units] + [""] * len(layout.header)
        names = [
            f"{name} [{unit}]" if name and unit and not split_unit(name)[1] else name
            for name, unit in zip(layout.header, units, strict=False)
        ]
        super().__init__(label, names, numbers)
        self.layout = layout

    @property
    def heading(self) -> str:
        return self.place(self.layout.header_line) if self.layout.header_line else f"{self.label}, which has no header"

    def gather(self, rows: Iterable[tuple[int, list[Any]]], columns: list[int]) -> Block:
        """Numbered rows as a block. A row with too few cells counts as missing, since no cell of it can be placed."""
        count = len(self.names)
        least, blank = min(self.layout.width, len(trimmed(self.names))), [""] * count
        kept: list[list[Any]] = []
        lines, restarts = [], []
        for line, cells in rows:
            first = cells[0] if cells else ""
            if isinstance(first, str) and not first[:1].isdigit():
                texts = trimmed([str(cell).strip("\ufeff \t") for cell in cells])
                if texts in self.layout.header_rows:
                    restarts.append(len(kept))
                    continue
                if not texts or COMMENT.match(first):
                    continue
            if len(cells) > count and len(trimmed(cells)) > count:
                raise InputError(
                    f"{self.place(line)}, column {count + 1}: the row has {len(trimmed(cells))} cells, but the header "
                    f"names {count}. Name every column, and do not use the separator inside a name or a number."
                )
            kept.append(blank if len(cells) < least else cells if len(cells) >= count else cells + blank)
            lines.append(line)
        return Block([self.column([cells[i] for cells in kept]) for i in columns], lines, restarts)

    def column(self, cells: list[Any]) -> pa.Array:
        return pa.array(cells, pa.string())


def find_layout(
    rows: list[list[str]], wanted: Sequence[str], names_in: Callable[[int, int], list[str]] | None = None
) -> Layout | None:
    """The table in a file's first rows, or None if they hold no numbers.

    ``names_in(row, width)`` splits a row as a header, where that differs from splitting it as data.
    """
    filled = [i for i, cells in enumerate(rows) if any(cells) and not COMMENT.match(cells[0])]
    votes: Counter[tuple[int, ...]] = Counter()
    for i in reversed(filled[-SAMPLE_LINES:]):
        votes[value_columns(rows[i])] += len(value_columns(rows[i]))
    if not votes.total():
        return None
    valued = votes.most_common(1)[0][0]
    usual = _first_usual(rows, filled, valued)
    data = [rows[i] for i in filled[-SAMPLE_LINES:] if value_columns(rows[i]) == valued]
    width = Counter(map(len, data)).most_common(1)[0][0]

    def names(i: int) -> list[str]:
        return names_in(i, len(trimmed(data[0]))) if names_in else uncommented(rows[i])

    def fitness(i: int) -> tuple[int, ...]:
        cells = names(i)
        named = {cell for j, cell in enumerate(cells) if cell and j in valued and not is_value(cell)}
        found = sum(bool(matches(name, cells)) for name in wanted) * bool(named)
        return found > 1 or 2 * len(named) > len(valued), found, not _is_units(cells), len(named), i

    best = max(range(usual), key=fitness, default=None)
    shape = width, data[0], max(len(rows[i]) for i in filled if i >= usual)
    if best is None or not fitness(best)[0]:
        return Layout([f"column{j + 1}" for j in range(width)], usual + 1, *shape)
    first = next((i for i in filled if i > best and value_columns(rows[i])), usual)
    units = names(best + 1) if best + 1 < first and _is_units(names(best + 1)) else []
    header = names(best)
    header = header[: max(len(trimmed(header)), len(trimmed(data[0])))]
    written = [trimmed(cells) for cells in rows[best : best + 1 + any(units)]]
    return Layout(header, first + 1, *shape, best + 1, units, written)


def _first_usual(rows: list[list[str]], filled: list[int], valued: tuple[int, ...]) -> int:
    """The first row with values in the usual columns and more values below it, which a line of settings lacks."""
    alike = ((k, i) for k, i in enumerate(filled) if value_columns(rows[i]) == valued)
    return next((i for k, i in alike if all(value_columns(rows[j]) for j in filled[k : k + 3])), filled[-1])


def is_value(cell: str) -> bool:
    return len(cell) < 100 and (is_number(cell) or is_stamp(cell) or cell.lower() == "nan")


def value_columns(cells: list[str]) -> tuple[int, ...]:
    return tuple(i for i, cell in enumerate(cells) if is_value(cell))


def trimmed(cells: list[Any]) -> list[Any]:
    """Without the empty cells that trailing separators leave."""
    return cells[: max((i + 1 for i, cell in enumerate(cells) if str(cell).strip()), default=0)]


def uncommented(cells: list[str]) -> list[str]:
    mark = COMMENT.match(cells[0]) if cells else None
    return [cells[0][mark.end() :], *cells[1:]] if mark else cells


def _is_units(cells: list[str]) -> bool:
    return 2 * sum(bool(_UNITS.fullmatch(cell)) for cell in cells) > len(cells)
