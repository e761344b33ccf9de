"""What is measured. Each module imports only what its own side needs, so that cold times and memory are its own."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Job(NamedTuple):
    """``run`` is timed, and counts as ``calls`` units of work. ``score`` turns its result into figures, untimed."""

    run: Callable[[], Any]
    score: Callable[[Any], dict[str, Any]] = lambda result: {}
    calls: float = 1
