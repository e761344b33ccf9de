"""Who gets the cores.

BLAS's threads spin while they wait, which makes many small products tens of times slower on a busy machine. So BLAS
is held to one thread while adpkit works, and large jobs are shared among Python's threads, which sleep.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_WORTH_SHARING = 2e7  # Multiplications.
_lock, _limits = threading.Lock(), ExitStack()
_users: list[None] = []


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be found.

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it is lifted only when the last of its users has left."""
    with _lock:
        if not _users:
            _limits.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limits.close()


def is_worth_sharing(work: float) -> bool:
    return work >= _WORTH_SHARING


def shared_out(function: Callable[[_Item], _Result], items: Iterable[_Item], work: float) -> Iterator[_Result]:
    """Like ``map``, but on every core if an item takes enough ``work``. The items are made in the caller's thread."""
    if not is_worth_sharing(work):
        return map(function, items)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        futures = [pool.submit(copy_context().run, function, item) for item in items]
    return (future.result() for future in futures)


@contextmanager
def meanwhile(task: Callable[[], object], work: float) -> Iterator[None]:
    """Get ahead with a ``task`` that keeps its own result, if it takes enough ``work``. Errors do not wait."""
    pool = ThreadPoolExecutor(1)
    running = [pool.submit(copy_context().run, task)] if is_worth_sharing(work) else []
    pool.shutdown(wait=False)
    yield
    wait(running)  # An error of the task's is raised again where its result is asked for.
