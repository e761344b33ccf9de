"""``adpkit demo``."""

import itertools
import sys
from pathlib import Path
from typing import Annotated

from adpkit._errors import InputError
from adpkit._progress import progress
from adpkit.cli import console, options
from adpkit.cli.options import flag

_HOME = "adpkit-demo"


def demo(
    output: Annotated[Path | None, flag("--output", "-o", value="FOLDER", text=f"By default {_HOME}, here.")] = None,
    as_json: options.Json = False,
) -> int:
    """Run three examples, and compare each cost with the optimum.

    It learns to track online with the published actor-critic law, learns a suspension's controller off-policy,
    and learns a pendulum's from a noisy CSV. The pictures and the CSV go in a new folder: nothing is replaced.

    \b
    Examples:
      adpkit demo
      adpkit demo --output results/
    """
    folder, outcomes = _fresh_folder(output), []
    console.say("The first run also compiles the numerical loops, which are kept for later runs.", sys.stderr)
    from adpkit.cli.showcase import EXAMPLES

    for number, (description, run) in enumerate(EXAMPLES.items(), 1):
        console.say(f"[{number}/{len(EXAMPLES)}] {description}", sys.stderr)
        with progress("Working"):
            outcomes.append(run(folder))
    rows = [
        [
            o.problem,
            o.route,
            *(f"{cost:.6g}" for cost in (o.cost, o.optimum, o.lqr_cost)),
            f"{o.cost / o.optimum - 1:+.2%}",
        ]
        for o in outcomes
    ]
    costs = console.table([["problem", "route", "cost", "optimum", "LQR", "over the optimum"], *rows])
    text = "\n\n".join(["\n" + costs, *(outcome.remark for outcome in outcomes), f"The results are in {folder}."])
    files = {path.name: path for path in sorted(folder.iterdir())}
    return console.finish(text, {"folder": folder, "results": [vars(outcome) for outcome in outcomes]}, as_json, files)


def _fresh_folder(output: Path | None) -> Path:
    """``output`` if it is new or empty; otherwise a numbered folder inside it."""
    parent = output or Path()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        if output and not any(output.iterdir()):
            return output
        names = itertools.chain([_HOME], (f"{_HOME}-{number}" for number in itertools.count(2)))
        folder = parent / next(name for name in names if not (parent / name).exists())
        folder.mkdir()
    except OSError as error:
        raise InputError(
            f"Cannot make a folder in {parent}: {error.strerror}. Give another, as --output FOLDER."
        ) from error
    return folder
