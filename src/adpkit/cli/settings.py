"""Flags and a TOML file, as the arguments of ``read_log``, ``Problem`` and the routes."""

import json
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import adpkit
from adpkit._errors import InputError

if TYPE_CHECKING:
    from adpkit._logs.log import Log

_TIME_NAMES = ("time", "timestamp", "t")
_RIVALS = [{"time", "dt"}, {"states", "positions"}, {"Q", "error_tolerance"}, {"R", "input_tolerance"}]


def _names(texts: list[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def _angles(texts: list[str]) -> Any:
    turns = (name.partition("=") for name in _names(texts))
    return {name: float(turn) if turn else None for name, _, turn in turns}


def _numbers(text: str) -> Any:
    """``2``, ``1,2``, or rows as ``1,0;0,1``."""
    rows = [[float(cell) for cell in row.split(",")] for row in text.split(";")]
    return rows if len(rows) > 1 else rows[0] if len(rows[0]) > 1 else rows[0][0]


def _ranges(text: str) -> list[list[float]]:
    """``low:high`` for each signal, where ``3`` stands for ``-3:3``."""
    ends = [[float(end) for end in part.split(":", 1)] for part in text.split(",")]
    return [pair if len(pair) == 2 else [-pair[0], pair[0]] for pair in ends]


def _rows(text: str) -> list[list[float]]:
    return [[float(cell) for cell in row.split(",")] for row in text.split(";")]


def _setpoint(text: str) -> Any:
    if "=" not in text:
        return _numbers(text)
    return {name.strip(): float(value) for name, value in (part.rsplit("=", 1) for part in text.split(","))}


@dataclass(frozen=True)
class _Setting:
    """The types that it may have in the file; and, if its flag is text to be parsed, how and an example."""

    types: Any
    parse: Callable[[Any], Any] | None = None
    example: str = ""


_TEXT, _NUMBER, _NAMES = _Setting(str), _Setting(int | float), _Setting(str | list, _names)
_NUMBERS, _RANGES = _Setting(int | float | list, _numbers, "10,0.1"), _Setting(list, _ranges, "-1:2,-8:8 or 1,8")
_SECTIONS = {
    "log": {
        "dt": _NUMBER,
        **dict.fromkeys(["time", "hold", "time_unit", "sheet", "decimal", "encoding"], _TEXT),
        **dict.fromkeys(["states", "positions", "inputs"], _NAMES),
        "angles": _Setting(str | list | dict, _angles, "theta,shaft=4096"),
    },
    "problem": {
        **dict.fromkeys(["Q", "R", "error_tolerance", "input_tolerance"], _NUMBERS),
        **dict.fromkeys(["region", "input_limits", "targets"], _RANGES),
        **dict.fromkeys(["dt", "discount"], _NUMBER),
        "setpoint": _Setting(int | float | list | dict, _setpoint, "T1=50 or 0.4,0"),
        "starts": _Setting(list, _rows, "'0.5,0;-0.5,0'"),
        "integral": _Setting(bool),
    },
    "learn": {"method": _TEXT, "delay": _NUMBER, "seed": _Setting(int)},
}
_FLAG_OF = {("problem", "dt"): "period", ("problem", "Q"): "q", ("problem", "R"): "r"}


def gather(flags: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings of each section: those of the ``config`` file, overridden by the other flags."""
    document = _read(Path(flags["config"])) if flags["config"] else {}
    settings = {}
    for section, known in _SECTIONS.items():
        names = {key: _FLAG_OF.get((section, key), key) for key in known}
        given = {
            key: _parsed(key, known[key], flags[name])
            for key, name in names.items()
            if flags.get(name) not in (None, ())
        }
        replaced = {key for rivals in _RIVALS if rivals & set(given) for key in rivals}
        settings[section] = {
            key: value for key, value in document.get(section, {}).items() if key not in replaced
        } | given
    return settings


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


def _parsed(key: str, setting: _Setting, value: Any) -> Any:
    if setting.parse is None:
        return value
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("[") else setting.parse(value)
    except ValueError:
        raise InputError(
            f"Cannot read {value!r} as --{key.replace('_', '-')}. Write it like {setting.example}."
        ) from None


def _read(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    for section, values in document.items():
        if section not in _SECTIONS or not isinstance(values, dict):
            raise InputError(f"{path}: {section!r} is not a section. Put settings under [log], [problem] or [learn].")
        for key, value in values.items():
            if key not in _SECTIONS[section]:
                raise InputError(f"{path}: [{section}] has no setting {key!r}. It has {', '.join(_SECTIONS[section])}.")
            if not isinstance(value, types := _SECTIONS[section][key].types):
                raise InputError(
                    f"{path}: {key} in [{section}] must be {getattr(types, '__name__', types)}, not {value!r}."
                )
    return document
