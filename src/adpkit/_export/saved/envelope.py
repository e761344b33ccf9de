"""The JSON around what is saved: its version, its checksum and its size limit."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adpkit._errors import InputError
from adpkit._files import write_atomically

FORMAT, VERSION = "adpkit", 1
MAX_BYTES = 32 * 2**20
_MOST_CONTAINERS = 2**20  # An empty list takes three bytes in a file, but far more time and memory to parse.
_LIMITS = f"{MAX_BYTES >> 20} MiB and a million lists"


class NeedsFunction(InputError):
    """The file is sound, but a function that it could not hold is missing or wrong."""


def write_file(path: str | os.PathLike[str], content: dict[str, Any]) -> Path:
    document = {"format": FORMAT, "version": VERSION, "sha256": _checksum(content), **content}
    data = json.dumps(document, allow_nan=False, separators=(",", ":")).encode() + b"\n"
    if _is_too_large(data):
        raise InputError(f"The file would be too large to load: the limits are {_LIMITS}. Use smaller bases.")
    return write_atomically(path, data)


def read_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The ``content`` that ``write_file`` was given."""
    data = _first_bytes(path, MAX_BYTES + 1)
    if _is_too_large(data):
        raise InputError(f"{path} is too large to be a saved controller: the limits are {_LIMITS}.")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON ({error})") from None
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise InputError(f"{path} is not a file of adpkit's; give one that save or `adpkit learn` wrote.")
    version, expected = content.pop("version", None), content.pop("sha256", None)
    if type(version) is not int or version < 1:
        raise _damaged(path, "it states no version")
    if version > VERSION:
        raise InputError(f"{path} has format version {version}, newer than this adpkit's {VERSION}; upgrade adpkit.")
    if expected != _checksum(content):
        raise _damaged(path, "its checksum shows that it has changed since it was saved")
    return content


@contextmanager
def decoding(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever the constructors refuse in here, the file is to blame."""
    try:
        yield
    except NeedsFunction as error:
        raise InputError(f"Cannot resume the learner in {path}: {error}") from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise _damaged(path, error) from error


def _checksum(content: dict[str, Any]) -> str:
    """Of the values, so that other indentation, line ends or order of keys do no harm."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def _damaged(path: str | os.PathLike[str], cause: object) -> InputError:
    return InputError(f"{path} is damaged: {str(cause)[:300].rstrip('.')}. Restore it from a copy, or save it again.")


def _is_too_large(data: bytes) -> bool:
    return len(data) > MAX_BYTES or data.count(b"[") + data.count(b"{") > _MOST_CONTAINERS


def _first_bytes(path: str | os.PathLike[str], count: int) -> bytes:
    if not os.path.isfile(path):
        raise InputError(f"There is no file at {path}; check the path.")
    try:
        with Path(path).open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
