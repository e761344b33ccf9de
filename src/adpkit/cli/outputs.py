"""Which files a command may write."""

import os
from collections.abc import Iterable
from pathlib import Path

from adpkit._errors import InputError

# What the start of each kind of output holds, by which an earlier one is told from a file of the user's.
_SIGNATURES = {
    "controller": b'{"format":"adpkit"',
    "report": b'content="adpkit report"',
    "plot": b"adpkit picture",
    "experiment": b"# adpkit experiment",
}


def check_outputs(outputs: dict[str, Path], inputs: Iterable[Path | None], force: bool) -> None:
    """Before any work: each output must be new or an earlier output of its kind, and is never an input."""
    taken = {Path(os.path.expanduser(path)): "an input" for path in inputs if path}
    for kind, path in outputs.items():
        if os.path.expanduser(path) != str(path):
            raise InputError(f"The shell left the ~ in {path} as it is. Give the {kind}'s whole path.")
        for other, role in taken.items():
            if _is_same(path, other):
                raise InputError(
                    f"{path} is {role} of this command, so the {kind} cannot go there. Choose another name."
                )
        taken[path] = f"the {kind}"
        if blocker := next((folder for folder in path.parents if os.path.isfile(folder)), None):
            raise InputError(f"{blocker} is a file, not a folder, so the {kind} cannot go in it. Choose another place.")
        if not os.path.exists(path):
            continue
        if not os.path.isfile(path):
            raise InputError(f"{path} is not a plain file. Give a file's name for the {kind}.")
        if not force and _SIGNATURES[kind] not in _start(path):
            raise InputError(f"{path} exists, and is no {kind} of adpkit's. Choose another name, or give --force.")


def _is_same(path: Path, other: Path) -> bool:
    if os.path.exists(path) and os.path.exists(other):
        return path.samefile(other)
    return os.path.realpath(path) == os.path.realpath(other)


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(256)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Choose another name.") from error
