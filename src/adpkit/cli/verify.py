"""``adpkit verify``."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

import adpkit
from adpkit._errors import InputError
from adpkit.cli import console, options, settings
from adpkit.cli.export import load_controller
from adpkit.cli.logs import read_logs
from adpkit.cli.options import flag
from adpkit.cli.outputs import check_outputs


@settings.flags_of("log")
def verify(
    saved: options.Saved,
    logs: Annotated[list[Path] | None, typer.Argument(metavar="LOG", help="New logs of the rig.")] = None,
    *,
    report: Annotated[Path | None, flag(value="FILE", text="Write an HTML report.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
    **flags: Any,
) -> int:
    """Check a saved controller on a new log, or on its own model.

    The columns are those that the controller was learned from, unless others are named.

    \b
    Examples:
      adpkit verify rig.json today.csv --report today.html
      adpkit verify rig.json --json

    The exit code is 3 if a check fails.
    """
    files = {"report": report} if report else {}
    check_outputs(files, [saved, *(logs or []), flags["config"]], force)
    controller, columns = load_controller(saved), settings.gather(flags)["log"]
    data = read_logs(logs, _with_names(columns, controller)) if logs else None
    against = data or controller.plant
    if against is None:
        raise InputError(f"{saved} holds no model to check on. Give a log: adpkit verify {saved} LOG.")
    result = adpkit.verify(controller, against)
    if report:
        title = f"{saved.name} against {', '.join(path.name for path in logs or []) or 'its own model'}"
        adpkit.write_report(dataclasses.replace(controller, verdict=result, plant=None), report, log=data, title=title)
    facts = {"reason": result.failures[0].reason, "message": result.verdict} if result.failures else {}
    code = console.DONE if result.passed else console.REFUSED
    return console.finish(
        console.in_shell_terms(str(result)), facts | {"report": console.report_data(result)}, as_json, files, code
    )


def _with_names(columns: dict[str, Any], controller: "adpkit.Controller") -> dict[str, Any]:
    role = "states" if controller.measured == controller.states else "positions"
    measured = {} if {"states", "positions"} & set(columns) else {role: controller.measured}
    return {"inputs": controller.inputs} | measured | columns
