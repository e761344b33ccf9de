"""``adpkit export``."""

from pathlib import Path
from typing import Annotated

import typer

import adpkit
from adpkit.cli import console, options


def export(
    saved: options.Saved,
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write. It is made if need be.")] = Path(),
    name: Annotated[str, typer.Option(metavar="PREFIX", help="The name of the files and the symbols.")] = "ctl",
    precision: Annotated[str, typer.Option(metavar="double|float", help="The C type of every number.")] = "double",
    as_json: options.Json = False,
) -> int:
    """Write a saved controller as C99, with a test program.

    \b
    Examples:
      adpkit export rig.json firmware/
      adpkit export rig.json firmware/ --name arm --precision float

    Only the files of an earlier export are replaced. A controller that fails its checks is refused.
    """
    controller = load_controller(saved)
    paths = adpkit.export_c(controller, folder, name, precision)
    text = (
        f"Call {name}_step once in each period of {controller.dt:g}: "
        f"it takes {', '.join(controller.measured)} and gives {', '.join(controller.inputs)}."
    )
    facts = {"measured": controller.measured, "inputs": controller.inputs, "dt": controller.dt}
    return console.finish(text, facts, as_json, dict(zip(("header", "source", "example"), paths, strict=True)))


def load_controller(path: Path) -> "adpkit.Controller":
    """A saved controller, or what a saved learner has learned so far."""
    loaded = adpkit.load(path)
    return loaded if isinstance(loaded, adpkit.Controller) else loaded.controller()
