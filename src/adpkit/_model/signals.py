"""Whether two things speak of the same signals, in the same order."""

from collections.abc import Sequence
from typing import Any

from adpkit._arrays import as_names
from adpkit._errors import InputError


def check_signals(owner: str, own: Any, given: Any) -> None:
    """Each has ``states`` and ``inputs``. Names may differ, but one that both use must be in the same place."""
    for kind, prefix in ("states", "x"), ("inputs", "u"):
        ours, theirs = getattr(own, kind), getattr(given, kind)
        if len(ours) != len(theirs) or _is_shuffled(ours, theirs, prefix):
            raise InputError(f"The {owner}'s {kind} are {list(ours)}, not {list(theirs)}; give the same, in order.")


def _is_shuffled(ours: Sequence[str], theirs: Sequence[str], prefix: str) -> bool:
    if set(ours) != set(theirs) and as_names(len(ours), "", prefix) in (ours, theirs):
        return False  # Signals that were only counted may meet names such as x0, x1.
    return any(name in ours and ours.index(name) != i for i, name in enumerate(theirs))
