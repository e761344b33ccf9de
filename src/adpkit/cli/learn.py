"""``adpkit learn``."""

import csv
import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adpkit
from adpkit._errors import InputError, LearningError
from adpkit._files import write_atomically
from adpkit.cli import console, options, settings
from adpkit.cli.logs import read_logs
from adpkit.cli.options import flag
from adpkit.cli.outputs import check_outputs

if TYPE_CHECKING:
    from adpkit._identify.experiment import Experiment
    from adpkit._logs.log import Log


@settings.flags_of("log", "problem", "learn")
def learn(
    logs: Annotated[list[Path], typer.Argument(metavar="LOG", help="One or more logs of the same rig.")],
    *,
    output: Annotated[
        Path | None, flag("--output", "-o", value="FILE", text="By default LOG.controller.json, here.")
    ] = None,
    report: Annotated[Path | None, flag(value="FILE", text="The HTML report. By default beside the output.")] = None,
    force: options.Force = False,
    as_json: options.Json = False,
    **flags: Any,
) -> int:
    """Learn a controller from a log, and write it with its report.

    \b
    Examples:
      adpkit learn run.csv --time t --positions angle --inputs volts \\
          -Q 10,0.1 -R 1 --region 1,8 --input-limits 3 -o rig.json
      adpkit learn run.csv --config rig.toml

    \b
    The same settings as rig.toml:
      [log]
      time = "t"
      positions = ["angle"]
      inputs = ["volts"]
      [problem]
      Q = [10, 0.1]
      R = 1
      region = [[-1, 1], [-8, 8]]
      input_limits = [[-3, 3]]

    A refusal (exit code 3) writes the report and any proposed experiment, but no controller.
    """
    chosen = settings.gather(flags)
    output = output or Path(f"{logs[0].stem}.controller.json")
    stem = output.stem.removesuffix(".controller")
    files = {"controller": output, "report": report or output.parent / f"{stem}.report.html"}
    experiment = output.parent / f"{stem}.experiment.csv"
    check_outputs(files | {"experiment": experiment}, [*logs, flags["config"]], force)
    if {"time", "dt"} <= set(chosen["log"]):
        raise InputError("Give --time or --dt, not both: each times the log. The controller's own period is --period.")
    route, arguments = _route(chosen["learn"])
    data = read_logs(logs, chosen["log"])
    problem, title = _problem(chosen["problem"], data[0]), ", ".join(path.name for path in logs)
    try:
        controller = route(data, problem, **arguments)
    except LearningError as error:
        del files["controller"]
        remark = ""
        if "experiment" in error.partial:
            files["experiment"] = write_atomically(experiment, _as_csv(error.partial["experiment"]))
            remark = f"The signal to record is in {experiment}."
        if output.exists():
            remark += f" {output} is from an earlier run, and was left as it was."
        told = LearningError(
            error.reason, f"{console.in_shell_terms(str(error))} {remark.strip()}".strip(), error.partial
        )
        adpkit.write_report(told, files["report"], log=data, title=title)
        return console.refuse(told, as_json, files)
    adpkit.write_report(controller, files["report"], log=data, title=title)
    adpkit.save(controller, output)
    facts = {key: getattr(controller, key) for key in ("states", "measured", "inputs", "dt", "K")}
    return console.finish(
        str(controller.report), facts | {"report": console.report_data(controller.report)}, as_json, files
    )


def _route(chosen: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    arguments = dict(chosen)
    method = arguments.pop("method", "model").replace("_", "-")
    if method not in ("model", "off-policy"):
        raise InputError(f"--method must be model or off-policy, not {method!r}.")
    if method == "off-policy" and "delay" in arguments:
        raise InputError("--delay goes with --method model, which compensates for it.")
    if arguments.get("seed", 0) < 0:
        raise InputError("--seed must be zero or more.")
    return adpkit.learn if method == "model" else adpkit.off_policy, arguments


def _problem(chosen: dict[str, Any], log: "Log") -> "adpkit.Problem":
    needs = {"-Q": ("Q", "error_tolerance"), "-R": ("R", "input_tolerance"), "--region": ("region",)}
    lacking = [name for name, keys in needs.items() if not any(key in chosen for key in keys)]
    signals = f"The states are {', '.join(log.states)}; the inputs are {', '.join(log.inputs)}."
    if lacking:
        raise InputError(f"Give {' and '.join(lacking)}, or a --config file that has them. {signals}")
    try:
        problem = adpkit.Problem(**chosen)
        problem.check_sizes(len(log.states), len(log.inputs))
    except InputError as error:
        message = str(error)
        if message.startswith(("region", "input_limits", "targets")):
            message += " In a flag, a range is low:high, and commas separate the signals."
        raise InputError(f"{re.sub('^dt ', '--period ', message)} {signals}") from None
    return problem


def _as_csv(experiment: "Experiment") -> str:
    text = io.StringIO()
    use = "add this to the controller's output" if experiment.closed_loop else "apply this as the input"
    text.write(f"# adpkit experiment: {use}\n")
    names = [f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name for name in experiment.inputs]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["time", *names])  # A spreadsheet would run a name that starts like a formula.
    writer.writerows([f"{value:.9g}" for value in (t, *u)] for t, u in zip(experiment.t, experiment.u, strict=True))
    return text.getvalue()
