"""What every format is opened as: named columns that arrive in blocks."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from adpkit._errors import InputError
from adpkit._logs.read.numbers import Numbers

MAX_ROWS = 100_000_000
BLOCK_ROWS = 1 << 16
_UNIT = re.compile(r"(?<=\S)\s*(?:\[(?!\d+\])([^\[]*)\]|\((?!\d+\))([^(]*)\)|\s/\s?(\S+)|/([mµu]?s|rad|deg|[VAN]))$")


@dataclass(frozen=True)
class Block:
    """Consecutive rows. ``lines`` numbers them as the user would; a new run begins at each row in ``restarts``."""

    columns: Sequence[pa.Array]
    lines: Sequence[int]
    restarts: Sequence[int] = ()


class Table(ABC):
    """One source. ``groups`` gives the columns of each matrix, which may be asked for by its own name."""

    row_word = "row"

    def __init__(self, label: str, names: Sequence[str], numbers: Numbers) -> None:
        self.label, self.names, self.numbers = label, list(names), numbers
        self.groups: dict[str, list[int]] = {}
        self.notes: list[str] = []

    @abstractmethod
    def blocks(self, columns: list[int]) -> Iterator[Block]: ...

    def of_one_length(self) -> list[list[int]]:
        """The columns, in groups that can be read together. The longest come last."""
        return [list(range(len(self.names)))]

    def place(self, line: int, column: int | None = None) -> str:
        where = f"{self.label}, {self.row_word} {line}"
        return where if column is None else f"{where}, column {column + 1} ({self.names[column]!r})"

    def find(self, name: str) -> int:
        found = matches(name, self.names)
        if len(found) > 1:
            rivals = " or ".join(f"column {i + 1} ({self.names[i]!r})" for i in found)
            raise InputError(f"{self.heading}: {name!r} could be {rivals}. Give the exact name, or rename one.")
        if not found:
            listed = ", ".join(repr(name) for name in self.names if name)
            raise InputError(f"{self.heading}: there is no column {name!r}. The columns are {listed}.")
        return found[0]

    @property
    def heading(self) -> str:
        """Where the names are."""
        return self.label

    def check_size(self, rows: float) -> None:
        if rows > MAX_ROWS:
            raise InputError(f"{self.label} takes the log past its limit of {MAX_ROWS:,} rows. Cut or decimate it.")


def split_unit(name: str) -> tuple[str, str]:
    """``"theta [rad]"`` as ``("theta", "rad")``."""
    found = _UNIT.search(name)
    return (name[: found.start()], found.group(found.lastindex or 0).strip()) if found else (name, "")


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The closest fits among ``names``. Letter case counts before it is ignored, since t and T often both occur."""
    wanted, tidy = _tidy(wanted), [_tidy(name) for name in names]
    bare = [split_unit(name)[0] for name in tidy]
    for fold in (str, str.casefold):
        for key, keys in ((wanted, tidy), (wanted, bare), (split_unit(wanted)[0], tidy)):
            if found := [i for i, name in enumerate(keys) if name and fold(name) == fold(key)]:
                return found
    return []


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split()).strip("'")
