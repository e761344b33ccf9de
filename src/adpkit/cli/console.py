"""What a command prints, for people or as JSON, and its exit code."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from adpkit._errors import LearningError

if TYPE_CHECKING:
    from adpkit._control.report import Report

DONE, BAD_INPUT, REFUSED = 0, 2, 3
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_ARGUMENT = re.compile(
    r"(?<=[ (])(time_unit|time|states|positions|inputs|angles|sheet|decimal|encoding|region|setpoint|starts|targets"
    r"|input_limits|delay|dt|discount|integral|precision)=(?:True|(\[\(.*?\)\]|\{.*?\}|[\"'].*?[\"']|))"
)
_PERIOD = re.compile(r"\b(shorten|shorter|longer) dt\b")  # The problem's; --dt is the log's.
_WHERE_THE_SIGNAL_IS = re.compile(r" The signal is in this error's \.partial\S*")


def say(text: str, stream: TextIO | None = None) -> None:
    """Print ``text``. Names from a file cannot steer the terminal, nor fail to encode."""
    stream = stream or sys.stdout
    text = _CONTROL_CHARACTER.sub(lambda found: repr(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def finish(text: str, data: Mapping[str, Any], as_json: bool, files: Mapping[str, Path], code: int = DONE) -> int:
    if as_json:
        status = {DONE: "ok", BAD_INPUT: "bad_input", REFUSED: "refused"}[code]
        say(json.dumps(_plain({"status": status, **data, "files": files}), indent=2))
    else:
        say("\n\n".join(filter(None, [text, "\n".join(f"Wrote {path}" for path in files.values())])))
    return code


def reject(message: str, as_json: bool) -> int:
    say(f"Error: {in_shell_terms(message)}", sys.stderr)
    return finish("", {"message": in_shell_terms(message)}, True, {}, BAD_INPUT) if as_json else BAD_INPUT


def refuse(error: LearningError, as_json: bool, files: Mapping[str, Path] | None = None) -> int:
    message, report = in_shell_terms(str(error)), error.partial.get("report")
    say(f"Refused ({error.reason}): {message}", sys.stderr)
    data = {"reason": error.reason, "message": message, "report": report and report_data(report)}
    return finish(in_shell_terms(str(report or "")), data, as_json, files or {}, REFUSED)


def report_data(report: "Report") -> dict[str, Any]:
    return {key: value for key, value in report.to_dict().items() if key != "evidence"}


def in_shell_terms(message: str) -> str:
    """With the library's arguments spelled as flags."""
    return _ARGUMENT.sub(_as_flag, _PERIOD.sub(r"\1 --period", _WHERE_THE_SIGNAL_IS.sub("", message)))


def _as_flag(found: re.Match[str]) -> str:
    name, value = found.groups("")
    if value.startswith("["):
        value = ",".join(":".join(pair) for pair in re.findall(r"\((.*?), (.*?)\)", value))
    elif value.startswith("{"):
        value = re.sub("[{}'\"]", "", value).replace(": ", "=").replace(", ", ",")
    is_followed = value or found.string[found.end() :][:1] not in " .,;)"
    return f"--{name.replace('_', '-')}{' ' * bool(is_followed)}{value}"


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _plain(value: Any) -> Any:
    """JSON has no infinity, so a number that is not finite becomes null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
