"""CSV, TSV and space-separated text. Arrow parses regular blocks; the others are read row by row."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from adpkit._errors import InputError
from adpkit._logs.read.numbers import MISSING, Numbers, flags, is_number
from adpkit._logs.read.sheet import (
    COMMENT,
    HEAD_LINES,
    SAMPLE_LINES,
    Layout,
    Sheet,
    find_layout,
    is_value,
    trimmed,
    uncommented,
)
from adpkit._logs.read.table import Block

BLOCK_CHARACTERS = 1 << 22
MAX_LINE = 1 << 17
_FIRST_BLOCK = 1 << 13  # Read row by row, to learn the decimal mark.
_PART = 1 << 16
_THREAD_BYTES = 1 << 18
_SEPARATORS = ";\t,| "
_SPACED_NAME = re.compile(r'"([^"]*)"|(\S+(?:\s+\[[^\]]*\]|\s+\([^)]*\))?)')
_SPACED_STAMP = re.compile(r"(?<=[-/.]\d\d)[ \t]+(?=\d\d?:\d\d)|(?<=[-/.]\d{4})[ \t]+(?=\d\d?:\d\d)")
_REMARK = re.compile(r"(?i)comment|note|remark|event|mark")
_FRACTION = re.compile(r"[.,eE].*")


class TextTable(Sheet):
    row_word = "line"

    def __init__(self, path: Path, wanted: Sequence[str], decimal: str | None, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        with self._open() as file:
            head = [line.rstrip("\n") for line in islice(self._lines(file), HEAD_LINES)]
        if head and "\0" in head[0]:
            raise InputError(
                f'{path} is not {encoding} text. Give its encoding, such as encoding="utf-16", '
                "or save it as CSV, MAT, NPZ, XLSX or Parquet."
            )
        self.separator = max(_SEPARATORS, key=lambda separator: _digits_read(head, separator))
        layout = _layout(head, self.separator, wanted)
        # Between spaces, a date and its clock time are two cells, which may go under one name.
        self._joins_stamps = self.separator == " " and layout is not None and len(layout.header) < layout.width
        if self._joins_stamps:
            layout = _layout([_SPACED_STAMP.sub("T", line) for line in head], " ", wanted)
        if layout is None:
            raise InputError(f"{path} has no rows of numbers in its first {HEAD_LINES} lines. Is it the right file?")
        super().__init__(str(path), layout, Numbers(decimal, usual="," if self.separator == ";" else "."))
        self._check_header()
        if len(head) == HEAD_LINES:  # Rows may grow longer, so only a file far past the limit is refused unread.
            self.check_size(path.stat().st_size / (4 * max(map(len, head[-SAMPLE_LINES:])) + 4))

    def blocks(self, columns: list[int]) -> Iterator[Block]:
        line, recent = self.layout.first_line, ""
        for text in self._pieces():
            whole, end, last = text.rpartition("\n") if not text.endswith("\n") else (text, "", "")
            whole, last = whole + end, last.rstrip("\0\x1a")  # What a loss of power or an old editor leaves.
            recent = (recent + whole[-_FIRST_BLOCK:])[-_FIRST_BLOCK:]
            count = int(np.count_nonzero(np.frombuffer(whole.encode(), np.uint8) == ord("\n")))  # Quicker than `count`.
            if last.strip() and self._is_cut(last, recent.split("\n")[1:-1]):
                self.notes.append(f"{self.place(line + count)} is cut off, and was left out.")
            elif last:
                whole, count = f"{whole}{last}\n", count + 1
            whole = _SPACED_STAMP.sub("T", whole) if self._joins_stamps else whole
            whole = _squeezed(whole) if self.separator == " " else whole
            yield from self._parsed(whole, range(line, line + count), columns)
            line += count

    def _parsed(self, text: str, lines: range, columns: list[int]) -> Iterator[Block]:
        """Irregular text is tried again in parts, so that a stray comment slows only the rows around it."""
        if lines.start > self.layout.first_line and (regular := self._regular(text, lines, columns)):
            yield regular
        # A cell in quotes may span lines, and an open decimal mark is best judged on the whole.
        elif '"' in text or not self.numbers.decimal or len(parts := _parts(text)) < 4:
            yield self.gather(self._rows(text, lines.start), columns)
        else:
            for part in parts:
                count = part.count("\n")
                yield from self._parsed(part, lines[:count], columns)
                lines = lines[count:]

    def _check_header(self) -> None:
        """More names than cells may mean that a name holds the separator, which would shift the names after it."""
        header, width = self.layout.header, self.layout.width
        unfilled = [name for name in header[self.layout.widest :] if not _REMARK.match(name)]
        if unfilled or (self.separator == " " and len(header) != width):
            raise InputError(
                f"{self.heading}: the header has {len(header)} names, but line {self.layout.first_line} has "
                f"{width} cells. Give each column one name, in quotes if it holds the separator."
            )

    def _open(self) -> TextIO:
        return self.path.open(encoding=self.encoding, errors="replace")

    def _lines(self, file: TextIO) -> Iterator[str]:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise self._long_line()
            yield line

    def _long_line(self) -> InputError:
        return InputError(f"{self.path} has a line of over {MAX_LINE:,} characters. Save one sample to a line.")

    def _pieces(self) -> Iterator[str]:
        """The data, cut at line ends outside quotes."""
        with self._open() as file:
            lines, size = self._lines(file), _FIRST_BLOCK
            for _ in range(self.layout.first_line - 1):
                next(lines)
            while text := file.read(size):
                parts = [text, next(lines, "")]
                quotes = sum(part.count('"') for part in parts if '"' in part)
                while quotes % 2 and len(parts) < HEAD_LINES:
                    parts.append(next(lines, ""))
                    quotes += parts[-1].count('"')
                yield "".join(parts)
                size = min(8 * size, BLOCK_CHARACTERS)

    def _rows(self, text: str, first_line: int) -> Iterator[tuple[int, list[str]]]:
        lines = [line.replace('"', "") if COMMENT.match(line) else line for line in text.split("\n")]
        reader = csv.reader(
            (f"{line}\n" for line in lines), delimiter=self.separator, skipinitialspace=True, strict=True
        )
        line = first_line
        try:
            for cells in reader:
                yield line, cells
                line = first_line + reader.line_num
        except csv.Error as error:
            if len(lines[line - first_line]) >= MAX_LINE:
                raise self._long_line() from None
            raise InputError(f"{self.place(line)}: a quote is out of place ({error}). Close or remove it.") from None

    def _regular(self, text: str, lines: range, columns: list[int]) -> Block | None:
        """The block, if each line is empty or a full row of plain numbers."""
        if any(mark[0] in text and re.search(rf"\n *{mark}", "\n" + text) for mark in ("#", "%", "//")):
            return None
        if max(columns) >= len(self.layout.sample) or ('"' in text and text.count('"') % 2):
            return None
        number = pa.float64() if self.numbers.decimal else pa.int64()
        kinds = {str(i): number if is_number(self.layout.sample[i]) else pa.string() for i in columns}
        # Arrow's threads get a buffer of its own, since they may let go of it while Python is shutting down.
        data = pa.array([text], pa.large_string()).buffers()[2]
        share = data.size + 1 if '"' in text else _THREAD_BYTES  # A cell in quotes may span lines.
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=[str(i) for i in range(self.layout.width)], block_size=share),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=kinds,
                    include_columns=list(kinds),
                    null_values=MISSING,
                    strings_can_be_null=True,
                    decimal_point=self.numbers.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = [table[str(i)].combine_chunks() for i in columns]
        if all(c.null_count for c in cells) and np.all([flags(c.is_null()) for c in cells], axis=0).any():
            return None  # Perhaps a row of bare separators, which is no missing value.
        if len(table) == len(lines):
            return Block(cells, lines)
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        filled = lines.start + np.flatnonzero(np.diff(ends, prepend=-1) > 1)
        return Block(cells, filled.tolist()) if len(filled) == len(table) else None

    def _is_cut(self, last: str, before: list[str]) -> bool:
        """Whether a last line with no line end has fewer cells, or clearly fewer digits, than those before it."""
        cells = trimmed(_split(last, self.separator))
        rows = [row for line in before[-SAMPLE_LINES:] if (row := trimmed(_split(line, self.separator)))]
        if not rows or not cells or COMMENT.match(last):
            return False
        if len(cells) < min(map(len, rows)) or last.count('"') % 2:
            return True
        if not all(is_number(row[-1]) for row in rows):
            return False
        if not is_number(cells[-1]):
            return is_number(cells[-1] + "0")
        *lengths, length = (len("".join(_FRACTION.findall(row[-1]))) for row in [*rows, cells])
        return len(rows) >= SAMPLE_LINES // 4 and length < 2 * min(lengths) - max(lengths)


def _parts(text: str) -> list[str]:
    """Cut at the first line end after each ``_PART`` characters."""
    parts, start = [], 0
    while start < len(text):
        end = text.find("\n", start + _PART) + 1 or len(text)
        parts.append(text[start:end])
        start = end
    return parts


def _layout(head: list[str], separator: str, wanted: Sequence[str]) -> Layout | None:
    rows = [_split(line, separator) for line in head]
    return find_layout(rows, wanted, lambda row, width: _split_header(head[row], separator, width))


def _split(line: str, separator: str) -> list[str]:
    line = line.replace("\t", " ").strip() if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _split_header(line: str, separator: str, width: int) -> list[str]:
    """A header that was typed behind a comment mark need not use the data's separator."""
    (bare,) = uncommented([line])
    bare = bare if bare == line else re.sub(r"^\w+:\s+", "", bare)  # As in "# Columns: t, x, u".
    spaced = [quoted or plain for quoted, plain in _SPACED_NAME.findall(bare)]
    own = spaced if separator == " " else uncommented(_split(line, separator))
    if separator != " " and bare == line:
        return own
    others = [_split(bare, mark) for mark in _SEPARATORS[:-1]] + [spaced, re.split(r"\s{2,}", bare.strip())]
    return next((names for names in others if len(names) == width), own)


def _digits_read(lines: list[str], separator: str) -> int:
    """How many digits of the last lines fall in cells that are values."""
    filled = [line for line in lines if any(map(str.isdigit, line))][-SAMPLE_LINES // 4 :]
    rows = ([cell for cell in _split(line, separator) if is_value(cell)] for line in filled)
    return sum(sum(map(str.isdigit, "".join(values))) for values in rows if len(values) > 1)


def _squeezed(text: str) -> str:
    """One space between cells, and none at the ends of a line."""
    codes = np.frombuffer(text.replace("\t", " ").encode(), np.uint8)
    spare = codes == ord(" ")
    spare[:-1] &= spare[1:] | (codes[1:] == ord("\n"))
    return codes[~spare].tobytes().replace(b"\n ", b"\n").lstrip(b" ").decode()
