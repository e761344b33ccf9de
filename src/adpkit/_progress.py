"""A progress bar for slow work, on a terminal only."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
_screen = threading.Lock()  # The outermost task owns the terminal; those inside it stay silent.


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of ``total`` pieces of work."""
    if not (sys.stderr and sys.stderr.isatty() and _screen.acquire(blocking=False)):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(description, total=total)
    reveal = threading.Timer(QUIET_SECONDS, bar.start)
    reveal.start()
    try:
        yield lambda: bar.advance(task)
    finally:
        reveal.cancel()
        reveal.join()
        if bar.live.is_started:
            bar.stop()
        _screen.release()
