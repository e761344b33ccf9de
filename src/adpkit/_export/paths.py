"""Users' paths, checked."""

import os
from pathlib import Path
from typing import Any

from adpkit._errors import InputError


def as_path(value: Any, name: str = "path") -> Path:
    """With ``~`` as the home folder, as ``read_log`` takes it."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be text or a Path, not {type(value).__name__}.")
    return Path(os.path.expanduser(value))
