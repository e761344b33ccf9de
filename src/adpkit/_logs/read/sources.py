"""Opening a file or a table in memory, by its kind."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adpkit._errors import InputError
from adpkit._logs.read.arrays import ArrayTable, ParquetTable, open_frame, open_mat, open_npz
from adpkit._logs.read.table import Table
from adpkit._logs.read.text import TextTable
from adpkit._logs.read.workbook import open_workbook


@contextmanager
def open_table(
    source: Any,
    wanted: Sequence[str] = (),
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Iterator[Table]:
    """``source`` as a table. ``wanted`` helps to tell its header from a title, and its sheet from the others."""
    if decimal not in (None, ".", ","):
        raise InputError(f'decimal must be "." or ",", not {decimal!r}.')
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        yield open_frame(source, "The DataFrame", decimal)
    elif isinstance(source, Mapping):
        yield ArrayTable("The dict", source.items(), decimal)
    elif isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        with _blamed_on(path):
            yield _open_file(path, wanted, sheet, decimal, encoding or "utf-8-sig")
    else:
        raise InputError(
            f"path must be a file's name, a DataFrame, a dict of arrays or a list of them, not {source!r:.60}."
        )


def _open_file(path: Path, wanted: Sequence[str], sheet: str | None, decimal: str | None, encoding: str) -> Table:
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"There is no file {path}.")
    match path.suffix.lower():
        case ".mat":
            return open_mat(path, decimal)
        case ".npz":
            return open_npz(path, decimal)
        case ".parquet" | ".pq":
            return ParquetTable(path, decimal)
        case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
            return open_workbook(path, wanted, sheet, decimal)
        case ".pkl" | ".pickle":
            raise InputError(f"{path} is a pickle, which can run code when it is read. Save it as CSV or Parquet.")
    return TextTable(path, wanted, decimal, encoding)


@contextmanager
def _blamed_on(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The formats' libraries raise errors of every kind on a damaged file.
        raise InputError(
            f"Cannot read {path}: {error}. Check that it is whole, and of the kind its name says."
        ) from error
