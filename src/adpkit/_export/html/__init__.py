"""The report as one HTML file that needs nothing else."""

import base64
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adpkit._control.controller import Controller
from adpkit._control.report import CAVEAT, Report
from adpkit._errors import InputError, LearningError
from adpkit._export.paths import as_path
from adpkit._files import write_atomically
from adpkit._logs.log import Log, as_logs
from adpkit._plots.canvas import as_png
from adpkit._progress import progress

SIGNATURE = "adpkit report"
MOST_LOGS_DRAWN = 6


def write_report(
    result: Controller | Report | LearningError,
    path: str | os.PathLike[str],
    *,
    log: Log | Sequence[Log] | None = None,
    title: str = "Controller report",
) -> Path:
    """Write one self-contained HTML page: the verdict, then the checks, the pictures and the problem.

    Parameters
    ----------
    result : Controller, Report or LearningError
        For a refusal, the page gives the cause, the remedy and whatever had been computed.
    path : str or Path
        A file that is already there is replaced.
    log : Log or list of Log, optional
        The data, to be drawn too.
    title : str

    Examples
    --------
    >>> import tempfile
    >>> from adpkit import Reason
    >>> refusal = LearningError(Reason.TOO_LITTLE_DATA, "Record for longer.")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     "Record for longer." in write_report(refusal, f"{folder}/report.html").read_text()
    True
    """
    import jinja2

    parts, logs = _parts(result), [] if log is None else as_logs(log)
    report, controller = parts.get("report", Report([])), parts.get("controller")
    word, _, explanation = report.verdict.partition(": ")
    if isinstance(result, LearningError):
        word, explanation = f"REFUSED: {result.reason.replace('_', ' ')}", str(result)
    with progress("Drawing the report"):
        pictures = [(*words, base64.b64encode(as_png(draw)).decode()) for *words, draw in _pictures(parts, logs)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = templates.get_template("report.html.jinja").render(
        signature=SIGNATURE,
        title=title,
        word=word,
        explanation=explanation[:1].upper() + explanation[1:],
        passed=report.passed and not isinstance(result, LearningError),
        report=report,
        caveat=CAVEAT,
        pictures=pictures,
        controller=controller,
        tables=_tables(controller) if controller else [],
    )
    return write_atomically(as_path(path), page.encode(errors="replace"))


def _parts(result: Any) -> dict[str, Any]:
    if isinstance(result, LearningError):
        return result.partial
    if isinstance(result, Controller):
        return {"report": result.report, "controller": result, "plant": result.plant}
    if isinstance(result, Report):
        return {"report": result}
    raise InputError(f"write_report takes a Controller, a Report or a LearningError, not {type(result).__name__}.")


def _pictures(parts: dict[str, Any], logs: list[Log]) -> Iterator[tuple[Any, ...]]:
    """A heading, a caption and a function of ``ax`` for each."""
    if controller := parts.get("controller"):
        others = " The other states are on target in the slices; starts and log are projected." * (
            controller.problem.n > 2
        )
        yield "Controller", f"The controller over its region, and the starts that were tried.{others}", controller.plot
    if draw_fit := getattr(parts.get("plant"), "plot", None):
        yield "Model fit", "Each stretch of the log, as predicted by a fit to the others.", draw_fit
    for number, log in enumerate(logs[:MOST_LOGS_DRAWN], 1):
        caption = " ".join([f"{len(log):,} samples at a step of {log.dt:.4g}.", *log.notes])
        yield f"Log {number} of {len(logs)}" if len(logs) > 1 else "Log", caption, log.plot


def _tables(controller: Controller) -> list[list[list[str]]]:
    """Rows of text under a header: one table for the states, and one for the inputs."""
    problem, m = controller.problem, len(controller.inputs)

    def table(kind: str, names: Sequence[str], columns: dict[str, Any]) -> list[list[str]]:
        cells = (
            [" to ".join(f"{number:.4g}" for number in np.atleast_1d(entry)) for entry in column]
            for column in columns.values()
        )
        return [[kind, *columns], *map(list, zip(names, *cells, strict=True))]

    weight = problem.R(problem.target)
    gains = {f"Gain K to {name}": row for name, row in zip(controller.inputs, controller.K, strict=True)}
    states = {"Target": problem.target, "Region of the error": problem.region, "Q (diagonal)": problem.Q.diagonal()}
    inputs = {
        "Limits": problem.limits(m),
        "R (diagonal)": np.diagonal(weight) if weight.ndim == 2 else weight * np.ones(m),
    }
    return [table("State", controller.states, states | gains), table("Input", controller.inputs, inputs)]
