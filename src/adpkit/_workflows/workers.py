"""One function over many arguments, on any executor, with the same answers on each."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import cloudpickle

from adpkit._errors import InputError
from adpkit._threads import one_blas_thread

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_MOST_BATCHES = 512  # Enough to balance a cluster, and few enough that quick calls are not lost in the overhead.


@contextmanager
def pool(executor: Executor | None, workers: int | None, calls: int) -> Iterator[Executor | None]:
    """The caller's executor, left running; or local processes, ended on exit; or None, for this process."""
    if executor is not None:
        if workers is not None or not isinstance(executor, Executor):
            raise InputError("Give either workers= or a concurrent.futures.Executor (Dask: client.get_executor()).")
        yield executor
        return
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"workers must be a whole number of at least 1, not {workers!r}.")
    # Unlike the standard library's, loky's processes do not run the user's script again.
    import loky

    count = int(min(workers or loky.cpu_count(), calls))
    if count < 2:
        yield None
        return
    processes = loky.ProcessPoolExecutor(count, env=_ONE_THREAD)
    try:
        yield processes
    except BaseException:
        processes.shutdown(kill_workers=True)
        raise
    processes.shutdown()


def spread(
    function: Callable[[Any], Any], arguments: Sequence[Any], executor: Executor | None, tick: Callable[[], None]
) -> list[Any]:
    """``function`` of each argument, in order. ``tick`` is called as each is done."""
    with one_blas_thread():
        if executor is not None:
            return _submitted(function, arguments, executor, tick)
        results = []
        for argument in arguments:
            results.append(function(argument))
            tick()
        return results


def _submitted(
    function: Callable[[Any], Any], arguments: Sequence[Any], executor: Executor, tick: Callable[[], None]
) -> list[Any]:
    size, packed = -(-len(arguments) // _MOST_BATCHES), _packed(function)
    batches = [_packed(arguments[first : first + size]) for first in range(0, len(arguments), size)]
    futures = [executor.submit(_run_batch, packed, batch) for batch in batches]
    try:
        for future in as_completed(futures):
            future.result()
            for _ in range(size):
                tick()
        return [result for future in futures for result in pickle.loads(future.result())]
    finally:
        for future in futures:
            future.cancel()


def _run_batch(function: bytes, arguments: bytes) -> bytes:
    with one_blas_thread():
        return _packed(list(map(pickle.loads(function), pickle.loads(arguments))))


def _packed(value: Any) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise InputError(
            f"The work cannot be sent to another process: {error}. Make that object inside the function, "
            "or give workers=1."
        ) from error
