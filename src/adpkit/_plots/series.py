"""Signals against time. A long signal is drawn by its extremes, which looks the same and keeps every spike."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._errors import InputError
from adpkit._plots.canvas import PLAIN, SERIES_SIZE, is_one_axes, legend, panels

BUCKETS = 1000  # About one to a pixel.
POINTS_IN_PANEL = 100_000
MOST_CURVES = 1000
MOST_NAMED_CURVES = 10
PANELS_IN_COLUMN = 6


@dataclass(frozen=True)
class Panel:
    """Curves that share an axis.

    ``values`` has shape (samples, ...). With ``labels``, each curve has its own colour. ``guide`` is
    drawn dashed, and broadcasts against rows of ``values``. A ``held`` signal is drawn in steps.
    """

    name: str
    values: Array
    labels: Sequence[str] = ()
    guide: Array | None = None
    guide_label: str = ""
    held: bool = False
    logarithmic: bool = False
    title: str = ""


def draw_series(
    t: Array,
    series: Sequence[Panel],
    ax: Any = None,
    *,
    only: str | Sequence[str] | None = None,
    starts: Any = (0,),
    time_name: str = "time",
) -> Any:
    """One panel for each of ``series``, or all on ``ax`` if it is one Axes. A run begins at each row in ``starts``."""
    series = _chosen(series, only)
    timeline = _Timeline(t, np.asarray(starts))
    if is_one_axes(ax):
        handles = [_draw(ax, timeline, panel, overlaid=True)[0] for panel in series]
        legend(ax, handles, [panel.name for panel in series], loc="upper right")
        ax.set_xlabel(time_name, **PLAIN)
        return ax
    columns = min(3, -(-len(series) // PANELS_IN_COLUMN))
    axes, rows = panels(ax, len(series), columns, SERIES_SIZE, share_time=True), -(-len(series) // columns)
    for index, (each, panel) in enumerate(zip(axes, series, strict=True)):
        _label(each, panel, _draw(each, timeline, panel, overlaid=False))
        if (index + 1) % rows == 0 or index + 1 == len(series):
            each.set_xlabel(time_name, **PLAIN)
            each.tick_params(labelbottom=True)
    return axes


def extreme_rows(values: Array, buckets: int) -> np.ndarray:
    """For each column of ``values``, the first and last rows and those of each bucket's extremes, in order."""
    if len(values) <= 2 * buckets:
        return np.broadcast_to(np.arange(len(values))[:, None], values.shape)
    rows = [np.zeros(values.shape[1], int), np.full(values.shape[1], len(values) - 1)]
    for start, stop in pairwise(np.linspace(0, len(values), buckets + 1).astype(int)):
        rows += [start + values[start:stop].argmin(0), start + values[start:stop].argmax(0)]
    return np.sort(rows, axis=0)


class _Timeline:
    """Runs laid end to end where their time starts again, with no line across a gap."""

    def __init__(self, t: Array, starts: np.ndarray) -> None:
        self.t, self.starts = t, starts
        self.shifts = np.r_[0, np.cumsum(np.maximum(t[starts[1:] - 1] - t[starts[1:]], 0))]

    def trace(self, values: Array, rows: np.ndarray) -> Array:
        """Shape (2, points): times and values, with NaN between the runs and at the end."""
        are_few = len(self.starts) <= BUCKETS  # More gaps than pixels would leave nothing to see.
        if are_few and len(self.starts) > 1:
            rows = np.union1d(rows, np.r_[self.starts, self.starts[1:] - 1])
        runs = np.searchsorted(self.starts, rows, side="right") - 1
        points = np.array([self.t[rows] + self.shifts[runs], values[rows]])
        points[1, np.abs(points[1]) > 1e100] = np.nan
        return np.insert(points, np.r_[1 + np.flatnonzero(np.diff(runs) * are_few), len(rows)], np.nan, axis=1)

    def traces(self, values: Array) -> list[Array]:
        values = values.reshape(len(values), -1)
        values = values[:, :: -(-values.shape[1] // MOST_CURVES) or 1]
        rows = extreme_rows(values, min(BUCKETS, POINTS_IN_PANEL // (2 * values.shape[1] or 1)))
        return [self.trace(*pair) for pair in zip(values.T, rows.T, strict=True)]


def _chosen(series: Sequence[Panel], only: str | Sequence[str] | None) -> Sequence[Panel]:
    if only is None:
        return series
    named, wanted = {panel.name: panel for panel in series}, [only] if isinstance(only, str) else list(only)
    if not wanted or not all(name in named for name in wanted):
        raise InputError(f"only must name some of {list(named)}, not {only!r}.")
    return [named[name] for name in wanted]


def _draw(ax: Any, timeline: _Timeline, panel: Panel, *, overlaid: bool) -> list[Any]:
    traces = timeline.traces(panel.values)
    style = {"linewidth": 1.2, "drawstyle": "steps-post" if panel.held else "default"}
    if panel.labels and not overlaid and len(traces) <= 3 * MOST_NAMED_CURVES:
        lines = [ax.plot(*trace, **style)[0] for trace in traces]
    else:
        lines = ax.plot(*np.hstack(traces), alpha=max(0.3, len(traces) ** -0.2), **style)
    if panel.guide is not None:
        ends = np.array([0, len(timeline.t) - 1])
        if len(panel.guide) == 1:
            guides = [timeline.trace(np.broadcast_to(level, len(timeline.t)), ends) for level in panel.guide.ravel()]
        else:
            guides = timeline.traces(panel.guide)
        lines += ax.plot(*np.hstack(guides), "--", color=lines[0].get_color() if overlaid else "0.15", linewidth=0.8)
    if not overlaid:
        _frame(ax, panel, traces)
    ax.grid(True, alpha=0.3)
    return lines


def _frame(ax: Any, panel: Panel, traces: list[Array]) -> None:
    if panel.logarithmic and any((trace[1] > 0).any() for trace in traces):
        ax.set_yscale("log", nonpositive="mask")
        top = max(np.nanmax(trace[1]) for trace in traces)
        ax.set_ylim(max(ax.get_ylim()[0], 1e-8 * top), 2 * top)  # Below that, an eigenvalue is rounding error.
    lasting = [trace[1] for trace in traces if np.isfinite(trace[1, -2])]
    if 0 < len(lasting) < len(traces):  # Runs that diverge would flatten those that do not.
        low, high = np.nanmin(np.hstack(lasting)), np.nanmax(np.hstack(lasting))
        if high > low:
            ax.set_ylim(low - (high - low) / 2, high + (high - low) / 2)


def _label(ax: Any, panel: Panel, lines: list[Any]) -> None:
    ax.set_ylabel(panel.name, **PLAIN)
    if panel.title:
        ax.set_title(panel.title, loc="left", fontsize="medium", **PLAIN)
    curves = lines[: len(lines) - (panel.guide is not None)]
    named = (
        list(zip(curves, panel.labels, strict=True)) if len(curves) == len(panel.labels) <= MOST_NAMED_CURVES else []
    )
    named += [(lines[-1], panel.guide_label)] * bool(panel.guide_label)
    if named:
        legend(ax, *zip(*named, strict=True))
