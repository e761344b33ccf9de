"""The arguments of ``read_log``, ``Problem`` and the routes, each both a flag and a key of a TOML file."""

import inspect
import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from adpkit._errors import InputError
from adpkit.cli.options import flag

Command = Callable[..., int]
_RIVALS = [{"time", "dt"}, {"states", "positions"}, {"Q", "error_tolerance"}, {"R", "input_tolerance"}]


def _names(texts: list[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",")]


def _angles(texts: list[str]) -> Any:
    turns = (name.partition("=") for name in _names(texts))
    return {name: float(turn) if turn else None for name, _, turn in turns}


def _numbers(text: str) -> Any:
    """``2``, ``1,2``, or rows as ``1,0;0,1``."""
    rows = _rows(text)
    return rows if len(rows) > 1 else rows[0] if len(rows[0]) > 1 else rows[0][0]


def _ranges(text: str) -> list[list[float]]:
    """``low:high`` for each signal, where ``3`` stands for ``-3:3``, and an end that is left out is open."""
    parts = (part.partition(":") for part in text.split(","))
    return [
        [float(first or "-inf"), float(last or "inf")] if colon else [0 - float(first), float(first)]
        for first, colon, last in parts
    ]


def _rows(text: str) -> list[list[float]]:
    return [[float(cell) for cell in row.split(",")] for row in text.split(";")]


def _setpoint(text: str) -> Any:
    if "=" not in text:
        return _numbers(text)
    return {name.strip(): float(value) for name, value in (part.rsplit("=", 1) for part in text.split(","))}


class _Kind(NamedTuple):
    """The type of its flag; its types in the file, also in words; and how to parse the flag's text, with an example."""

    flag: Any
    types: tuple[type, ...]
    words: str
    parse: Callable[[Any], Any] | None = None
    example: str = ""


_TEXT, _SWITCH = _Kind(str, (str,), "text in quotes"), _Kind(bool, (bool,), "true or false")
_NUMBER, _WHOLE = _Kind(float, (int, float), "a number"), _Kind(int, (int,), "a whole number")
_NAMES = _Kind(list[str], (str, list), 'names, as ["a", "b"]', _names)
_ANGLES = _Kind(list[str], (str, list, dict), "names, or turns as { shaft = 4096 }", _angles, "theta,shaft=4096")
_NUMBERS = _Kind(str, (int, float, list), "numbers, as [10, 0.1]", _numbers, "10,0.1")
_RANGES = _Kind(str, (list,), "ranges, as [[-1, 2], [-8, 8]]", _ranges, "-1:2,-8:8 or 1,8")
_STATE = _Kind(str, (int, float, list, dict), "a state, as [0.4, 0] or { T1 = 50 }", _setpoint, "T1=50 or 0.4,0")
_ROWS = _Kind(str, (list,), "rows, as [[0.5, 0], [-0.5, 0]]", _rows, "'0.5,0;-0.5,0'")


class _Setting(NamedTuple):
    """``value`` and ``text`` are for the help. ``flags`` spells the flag, where that is not just the key."""

    kind: _Kind
    value: str
    text: str
    flags: tuple[str, ...] = ()

    def parameter(self, key: str) -> str:
        return self.flags[-1].lstrip("-").lower() if self.flags else key


_SECTIONS = {
    "log": {
        "time": _Setting(_TEXT, "NAME", "The time column. By default one named t, time or timestamp."),
        "dt": _Setting(_NUMBER, "STEP", "In place of --time: the period of the rows."),
        "states": _Setting(_NAMES, "NAMES", "The columns of the whole state, as a,b."),
        "positions": _Setting(_NAMES, "NAMES", "In place of --states, if speeds are not measured."),
        "inputs": _Setting(_NAMES, "NAMES", "The columns of the inputs, as they were applied."),
        "angles": _Setting(_ANGLES, "NAMES", "Columns to unwrap; name=4096 gives the full turn."),
        "hold": _Setting(_TEXT, "zoh|linear", "Inputs are held between rows (default), or smooth."),
        "time_unit": _Setting(_TEXT, "UNIT", "Convert time to seconds from ns, us, ms, min, h or day."),
        "sheet": _Setting(_TEXT, "NAME", "The sheet of a workbook."),
        "decimal": _Setting(_TEXT, ".|,", "The decimal mark, if the numbers leave it open."),
        "encoding": _Setting(_TEXT, "NAME", "The text's encoding, if not UTF-8."),
    },
    "problem": {
        "Q": _Setting(_NUMBERS, "WEIGHTS", "A weight for each state, as 10,0.1.", ("-Q", "--Q")),
        "R": _Setting(_NUMBERS, "WEIGHTS", "One weight, or one for each input.", ("-R", "--R")),
        "error_tolerance": _Setting(_NUMBERS, "SIZES", "In place of -Q: each tolerable error."),
        "input_tolerance": _Setting(_NUMBERS, "SIZES", "In place of -R: each tolerable input."),
        "region": _Setting(_RANGES, "RANGES", "The errors to work over, as -1:2,-8:8; 3 is -3:3."),
        "input_limits": _Setting(_RANGES, "RANGES", "Hard limits on each input, as 0:100."),
        "setpoint": _Setting(_STATE, "STATE", "The state to hold, as T1=50 or 0.4,0."),
        "targets": _Setting(_RANGES, "RANGES", "The set-points to be asked for at run time."),
        "starts": _Setting(_ROWS, "ROWS", "The errors to settle from, as '1,0;-1,0'."),
        "dt": _Setting(_NUMBER, "TIME", "The controller's period. By default the log's.", ("--period",)),
        "discount": _Setting(_NUMBER, "RATE", "Weight the cost by exp(-RATE t)."),
        "integral": _Setting(_SWITCH, "", "Remove the offset that a constant load leaves."),
    },
    "learn": {
        "method": _Setting(_TEXT, "model|off-policy", "Design on a fitted model (default), or not."),
        "delay": _Setting(_NUMBER, "TIME", "The input's delay, if known."),
        "seed": _Setting(_WHOLE, "N", "Fixes the random draws. By default 0."),
    },
}
_CONFIG = _Setting(_Kind(Path, (), ""), "FILE", "A TOML file of settings. Flags override it.", ("-c", "--config"))


def flags_of(*sections: str) -> Callable[[Command], Command]:
    """Offer ``--config`` and these sections' flags in a command that takes them as ``**flags``."""
    offered = [("config", _CONFIG), *(item for section in sections for item in _SECTIONS[section].items())]
    added = [
        inspect.Parameter(
            setting.parameter(key),
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                setting.kind.flag | None, flag(*setting.flags, value=setting.value, text=setting.text)
            ],
        )
        for key, setting in offered
    ]

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        vars(command)["__signature__"] = inspect.Signature(sorted([*added, *own], key=lambda each: each.kind))
        return command

    return decorate


def gather(flags: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The settings of each section: those of the ``config`` file, overridden by the other flags."""
    document = _read(flags["config"]) if flags["config"] else {}
    settings = {}
    for section, known in _SECTIONS.items():
        typed = {key: flags.get(setting.parameter(key)) for key, setting in known.items()}
        given = {key: _parsed(key, known[key], value) for key, value in typed.items() if value is not None}
        replaced = {key for rivals in _RIVALS if rivals & set(given) for key in rivals}
        kept = {key: value for key, value in document.get(section, {}).items() if key not in replaced}
        settings[section] = kept | given
    return settings


def _parsed(key: str, setting: _Setting, value: Any) -> Any:
    kind = setting.kind
    if kind.parse is None:
        return value
    try:
        return json.loads(value) if isinstance(value, str) and value.startswith("[") else kind.parse(value)
    except ValueError:
        name = setting.flags[0] if setting.flags else f"--{key.replace('_', '-')}"
        raise InputError(f"Cannot read {value!r} as {name}. Write it like {kind.example}.") from None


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
            if type(value) not in (kind := _SECTIONS[section][key].kind).types:
                raise InputError(f"{path}: {key} in [{section}] must be {kind.words}, not {value!r}.")
    return document
