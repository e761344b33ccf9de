"""Cells as numbers, with a decimal point or a decimal comma."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adpkit._arrays import Array

MISSING = ["", "-", "--", "?", "NA", "N/A", "NaN", "-NaN", "NaT", "<NA>", "null", "None", "Inf", "+Inf", "-Inf"]
MISSING += ["Infinity", "-Infinity", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_WORDS = {"true": "1", "false": "0"} | {word.lower(): None for word in MISSING}
_GROUPING = {".": "[, ']", ",": "[. ']"}
_GRAMMAR = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?$"
    for mark, group in _GROUPING.items()
}
_NUMBER = re.compile("|".join(_GRAMMAR.values()))


class CellError(Exception):
    """A cell that cannot be read. Whoever catches this knows the file and the line."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


class Numbers:
    """Reads one file's numbers. Its decimal mark is fixed by the first cells that allow only one reading.

    ``usual`` is the mark to assume while every cell allows both, as 1.234 does.
    """

    def __init__(self, decimal: str | None, usual: str = ".") -> None:
        self.decimal, self.usual = decimal, usual

    def learn(self, columns: Sequence[pa.Array]) -> None:
        if self.decimal or not (texts := [tidy(cells) for cells in columns if is_text(cells)]):
            return
        cells = pa.concat_arrays(texts)
        point, comma = (_fits(cells, mark).sum() for mark in ".,")
        if point != comma:
            self.decimal = "." if point > comma else ","

    def read(self, cells: pa.Array) -> Array:
        """Floats, with NaN for a missing value."""
        if not is_text(cells):
            if not _is_numeric(cells.type):
                raise CellError(0, f"it holds {cells.type} values, not numbers.")
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        cells, mark = tidy(cells), self.decimal or self.usual
        other = "," if mark == "." else "."
        bad = ~_fits(cells, mark)
        if self.decimal is None:
            bad |= flags(pc.match_substring(cells, other))
        if bad.any():
            row = int(bad.argmax())
            raise CellError(row, self._complaint(cells[row].as_py()))
        cells = pc.replace_substring(pc.replace_substring_regex(cells, _GROUPING[mark], ""), mark, ".")
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def _complaint(self, cell: str) -> str:
        if not is_number(cell):
            return f"{cell!r:.60} is not a number. Correct it, or empty the cell to split the log there."
        if self.decimal is None:
            return f'the mark in {cell!r} could be for decimals or thousands. Give decimal="." or decimal=",".'
        return f"{cell!r} does not use the decimal mark {self.decimal!r} of the other numbers. Correct it."


def is_number(cell: str) -> bool:
    return bool(_NUMBER.match(cell.strip().replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")))


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def tidy(cells: pa.Array) -> pa.Array:
    """Text without padding or typographic characters, with null for a missing value, and 1 and 0 for true and false."""
    cells = cells.cast(pa.string())
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    cells = pc.utf8_trim_whitespace(cells)
    words = pc.index_in(pc.ascii_lower(cells), pa.array(list(_WORDS)))
    return pc.if_else(words.is_valid(), pa.array(_WORDS.values()).take(words), cells)


def flags(mask: pa.Array, missing: bool = False) -> np.ndarray:
    return mask.fill_null(missing).to_numpy(zero_copy_only=False)


def _fits(cells: pa.Array, mark: str) -> np.ndarray:
    return flags(pc.match_substring_regex(cells, _GRAMMAR[mark]), missing=True)


def _is_numeric(kind: pa.DataType) -> bool:
    types = pa.types
    return any(
        test(kind) for test in (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    )
