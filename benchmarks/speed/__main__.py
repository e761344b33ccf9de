"""Measure adpkit beside its peers, and print Markdown tables."""

import argparse
import inspect
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.speed import interfaces, scaling, targets
from benchmarks.speed.runner import ROOT, JobError, Measurement, Runner
from benchmarks.speed.tables import Findings, Verdict, duration, measurements_table, verdicts_table

Row = Callable[[Runner], Findings]
GROUPS = {"targets": targets.ROWS, "interfaces": interfaces.ROWS, "scaling": scaling.ROWS}
ROWS: dict[str, Row] = {row.__name__: row for group in GROUPS.values() for row in group}


def parse() -> argparse.Namespace:
    names = "\n".join(f"  {name}: {' '.join(row.__name__ for row in group)}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed",
        description=__doc__,
        epilog=f"groups and their rows:\n{names}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", help="groups or rows to run (default: all)")
    parser.add_argument("--environments", type=Path, default=ROOT / ".peers", help="where the peers are installed")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    if unknown := set(options.rows) - {*GROUPS, *ROWS}:
        parser.error(f"no such row: {', '.join(sorted(unknown))}. Choose from\n{names}")
    return options


def report(row: Row, runner: Runner) -> list[Verdict]:
    """Print one row's table. What was measured before a failure is kept."""
    print(f"\n## {row.__name__}\n\n{inspect.getdoc(row)}\n", flush=True)
    found: list[Measurement | Verdict] = []
    try:
        found.extend(row(runner))
    except JobError as error:
        found.append(Verdict(row.__name__, f"failed: {error}", met=False))
    print(measurements_table(item for item in found if isinstance(item, Measurement)), flush=True)
    return [item for item in found if isinstance(item, Verdict)]


def main() -> int:
    options, start = parse(), time.perf_counter()
    rows = dict.fromkeys(row for name in options.rows or GROUPS for row in GROUPS.get(name) or [ROWS[name]])
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(options.environments.resolve(), Path(scratch), options.cpu)
        clock = "CPU time" if options.cpu else "Wall-clock time"
        print(f"# Speed\n\n{clock} on {os.cpu_count()} cores of {runner.call('system.describe')}.")
        runner.call("data.fill_compiler_cache")
        verdicts = [verdict for row in rows for verdict in report(row, runner)]
        if verdicts:
            print(f"\n## Verdicts\n\n{verdicts_table(verdicts)}")
        for name in sorted(runner.used):
            print(f"\nThe environment `{name}`: {runner.call('system.describe', name)}.")
    print(f"\nThe run took {duration(time.perf_counter() - start)}.")
    return any(verdict.met is False for verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
