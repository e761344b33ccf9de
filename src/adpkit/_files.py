"""Writing files so that a failure loses nothing."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from adpkit._errors import InputError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> Path:
    """Replace ``path`` with ``content`` whole, or leave it as it was."""
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)  # A private file stays private.
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    return Path(path)
