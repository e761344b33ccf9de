"""Logs, read as the ``[log]`` settings say."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import adpkit

if TYPE_CHECKING:
    from adpkit._logs.log import Log

_TIME_NAMES = ("time", "timestamp", "t")


def file_options(columns: Mapping[str, Any]) -> dict[str, Any]:
    return {key: columns.get(key) for key in ("sheet", "decimal", "encoding")}


def with_time(columns: dict[str, Any], path: Path) -> dict[str, Any]:
    """``columns``, with the time column if none was named and the file leaves no doubt."""
    from adpkit._logs.read.sources import open_table
    from adpkit._logs.read.table import matches, split_unit

    if "time" in columns or "dt" in columns:
        return columns
    with open_table(path, **file_options(columns)) as table:
        found = [table.names[i] for name in _TIME_NAMES for i in matches(name, table.names)]
    found = [name for name in found if split_unit(name)[0] != "T"]  # More often a temperature.
    return columns | {"time": found[0]} if len(found) == 1 else columns


def read_logs(paths: Sequence[Path], columns: dict[str, Any]) -> "list[Log]":
    return [adpkit.read_log(path, **with_time(columns, path)) for path in paths]
