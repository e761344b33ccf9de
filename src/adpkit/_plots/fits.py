"""Predictions beside measurements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._plots.canvas import SERIES_SIZE, is_one_axes, panels
from adpkit._plots.series import Panel, draw_series

CLOSE_UP = 120  # Points. With many more, two curves that nearly agree cannot be told apart.


def draw_fit(t: Array, measured: Array, predicted: Array, names: Sequence[str], errors: Array, ax: Any) -> Any:
    """A panel for each column: all of it with the error, and then, if it is long, a close-up of the worst place."""

    def draw(rows: slice, axes: Any, *, close: bool) -> Any:
        series = []
        for name, error, seen, model in zip(names, errors, measured[rows].T, predicted[rows].T, strict=True):
            title = "around the largest error" if rows.start is not None else f"{error:.1%} unexplained"
            if close:
                series.append(Panel(name, seen, ["measured"], model, "predicted", title=title))
            else:
                series.append(Panel(name, np.column_stack([seen, seen - model]), ["measured", "error"], title=title))
        steps = np.diff(t[rows], prepend=-np.inf)
        return draw_series(t[rows], series, axes, starts=np.flatnonzero((steps <= 0) | (steps > 3 * np.median(steps))))

    count = len(names)
    if is_one_axes(ax) or len(t) <= 2 * CLOSE_UP or np.size(ax) == count and np.ndim(ax):
        return draw(slice(None), ax, close=True)
    axes = panels(ax, 2 * count, 2, (0.85 * SERIES_SIZE[0], 1.3 * SERIES_SIZE[1]))
    worst = np.abs((measured - predicted) / (measured.std(axis=0) + np.finfo(float).tiny)).max(axis=1).argmax()
    first = int(np.clip(worst - CLOSE_UP // 2, 0, len(t) - CLOSE_UP))
    draw(slice(None), axes[::2], close=False)
    draw(slice(first, first + CLOSE_UP), axes[1::2], close=True)
    return axes
