"""``adpkit inspect``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adpkit
from adpkit._errors import InputError, LearningError
from adpkit._files import write_atomically
from adpkit._progress import progress
from adpkit.cli import console, options, settings
from adpkit.cli.logs import file_options, with_time
from adpkit.cli.options import flag
from adpkit.cli.outputs import check_outputs

if TYPE_CHECKING:
    from adpkit._logs.read.overview import Column, Overview


@settings.flags_of("log")
def inspect(
    path: Annotated[Path, typer.Argument(metavar="LOG", help="Text, .mat, .npz, .xlsx or .parquet.")],
    *,
    plot: Annotated[Path | None, flag(value="FILE", text="The picture. By default LOG.plot.png, here.")] = None,
    no_plot: Annotated[bool, typer.Option("--no-plot", help="Write no picture.")] = False,
    force: options.Force = False,
    as_json: options.Json = False,
    **flags: Any,
) -> int:
    """Show a log's columns, rate and excitation, and draw it.

    With the states (or positions) and inputs named, it also fits a model, and says whether the log is enough.

    \b
    Examples:
      adpkit inspect run.csv
      adpkit inspect run.csv --time t --positions angle --inputs volts
    """
    from adpkit._plots.canvas import as_png

    files = {} if no_plot else {"plot": plot or Path(f"{path.stem}.plot.png")}
    if files and files["plot"].suffix.lower() != ".png":
        raise InputError(f"The picture is a PNG, so --plot must end in .png, unlike {plot}.")
    check_outputs(files, [path, flags["config"]], force)
    columns = with_time(settings.gather(flags)["log"], path)
    log = adpkit.read_log(path, **columns) if {"states", "positions", "inputs"} & set(columns) else None
    overview, notes = _overview(path, columns)
    step = overview.step if log is None else log.dt
    facts: dict[str, Any] = {"rows": overview.rows, "dt": step, "rate": 1 / step if step else None}
    facts |= {"columns": list(map(_describe, overview.columns.values())), "notes": notes if log is None else log.notes}
    rate = (
        f"at a step of {step:.4g} ({1 / step:.4g} to a unit of time)" if step else "with no time: give --time or --dt"
    )
    lines = [f"{path}: {overview.rows:,} rows, {rate}.", *facts["notes"], "", _table(facts["columns"]), ""]
    if log is None:
        lines.append("To judge the excitation, name the --inputs, and the --states or --positions.")
    else:
        text, judged = _judge(log)
        lines.append(text)
        facts |= judged
    if files:
        write_atomically(files["plot"], as_png((overview if log is None else log).plot))
    return console.finish(console.in_shell_terms("\n".join(lines)), facts, as_json, files)


def _overview(path: Path, columns: dict[str, Any]) -> "tuple[Overview, list[str]]":
    from adpkit._arrays import as_positive
    from adpkit._logs.read.overview import Overview
    from adpkit._logs.read.reader import seconds_in
    from adpkit._logs.read.sources import open_table

    wanted = [name for key in ("time", "states", "positions", "inputs") for name in _listed(columns.get(key, []))]
    dt = as_positive(columns["dt"], "--dt") if "dt" in columns else None
    with progress("Reading"), open_table(path, wanted, **file_options(columns)) as table:
        return Overview(table, columns.get("time"), dt, seconds_in(columns.get("time_unit"))), table.notes


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else names


def _describe(column: "Column") -> dict[str, Any]:
    remark = f"not numbers: {column.problem}" if column.problem else "" if column.is_numeric else "empty"
    low, high = (column.low, column.high) if column.is_numeric else (None, None)
    remark = remark or "never changes" * (low == high)
    return {"name": column.name, "min": low, "max": high, "missing": column.missing, "remark": remark}


def _table(columns: list[dict[str, Any]]) -> str:
    cells = [[f"{v:.6g}" if isinstance(v, float) else "" if v is None else str(v) for v in c.values()] for c in columns]
    return console.table([["column", "min", "max", "missing", ""], *cells])


def _judge(log: "adpkit.Log") -> tuple[str, dict[str, Any]]:
    facts: dict[str, Any] = {"duration": log.duration, "runs": len(log.runs)}
    try:
        plant = adpkit.identify(log)
    except LearningError as error:
        message = console.in_shell_terms(str(error))
        facts |= {"enough": False, "reason": error.reason, "message": message}
        return f"Not enough to learn from ({error.reason}). {message}", facts
    excitation = dict(zip(log.inputs, plant.excitation.share, strict=True))
    unexplained = dict(zip(plant.held_out.states, plant.held_out_error, strict=True))
    facts |= {"enough": True, "excitation": excitation, "unexplained": unexplained, "delay": plant.delay}
    return str(plant), facts | {"equations": plant.equations.splitlines()}
