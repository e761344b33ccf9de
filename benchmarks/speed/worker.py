"""One call in a process of its own. The request is JSON in the argument, and the answer is the last line printed."""

import importlib
import json
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.speed.jobs import Job

_WARM_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.5, 3, 100
_TOO_LONG_TO_REPEAT = 5.0
_MEGABYTE = 1e6 if sys.platform == "darwin" else 1e6 / 1024  # In the unit of ru_maxrss.


def usage() -> list[resource.struct_rusage]:
    return [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]


def cpu_seconds() -> float:
    return sum(used.ru_utime + used.ru_stime for used in usage())


def timed(job: Job, clock: Callable[[], float], start: float) -> dict[str, Any]:
    def once() -> tuple[float, Any]:
        before = clock()
        result = job.run()
        return clock() - before, result

    first, result = once()
    cold, memory = clock() - start, max(used.ru_maxrss for used in usage()) / _MEGABYTE
    times, fewest = ([first], 1) if first > _TOO_LONG_TO_REPEAT else ([], _FEWEST_RUNS)
    while len(times) < fewest or (sum(times) < _WARM_SECONDS and len(times) < _MOST_RUNS):
        seconds, result = once()
        times.append(seconds)
    return {"cold": cold, "warm": statistics.median(times) / job.calls, "memory": memory, "figures": job.score(result)}


def main() -> None:
    name, arguments, cpu = json.loads(sys.argv[1])
    clock = cpu_seconds if cpu else time.perf_counter
    start = clock()
    module, function = name.split(".")
    answer = getattr(importlib.import_module(f"benchmarks.speed.jobs.{module}"), function)(**arguments)
    print("\n" + json.dumps(timed(answer, clock, start) if isinstance(answer, Job) else answer))


if __name__ == "__main__":
    main()
