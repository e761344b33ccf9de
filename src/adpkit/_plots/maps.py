"""Functions and points over one or two coordinates of a box."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from adpkit._arrays import Array
from adpkit._plots.canvas import PLAIN, legend


@dataclass(frozen=True)
class Plane:
    """One or two coordinates: their ``names``, and a ``(low, high)`` for each."""

    names: Sequence[str]
    box: Array

    def grid(self, points: int = 81) -> Array:
        """Shape (points, 1) or (points, points, 2)."""
        return np.stack(np.meshgrid(*(np.linspace(low, high, points) for low, high in self.box)), axis=-1)

    def label(self, ax: Any, title: str) -> None:
        ax.set_title(title, fontsize="medium", **PLAIN)
        for setter, name in zip((ax.set_xlabel, ax.set_ylabel), self.names, strict=False):
            setter(name, **PLAIN)


def draw_function(ax: Any, plane: Plane, values: Array, title: str, *, signed: bool) -> None:
    """``values`` on ``plane.grid()``, as a curve or as contours."""
    grid = np.moveaxis(plane.grid(), -1, 0)
    if len(grid) == 1:
        ax.plot(grid[0], values)
        ax.grid(True, alpha=0.3)
    else:
        filled = ax.contourf(*grid, np.ma.masked_invalid(values), levels=14, cmap="RdBu_r" if signed else "viridis")
        ax.figure.colorbar(filled, ax=ax)
    plane.label(ax, title)


def draw_starts(ax: Any, plane: Plane, starts: Array, settled: np.ndarray, visited: Array) -> None:
    """Rows of the plane's coordinates: the starts that were tried, over the points that a log visited."""
    from matplotlib.patches import Rectangle

    kinds = [
        ("the log", visited, {"marker": ".", "color": "0.65", "s": 12}),
        ("settles", starts[settled], {"marker": "o", "color": "#0b7a75", "s": 9}),
        ("fails", starts[~settled], {"marker": "x", "color": "#cf222e", "s": 22}),
    ]
    flat, shown = len(plane.box) == 1, {}
    for level, (name, points, style) in enumerate(kinds):
        if len(points):
            shown[name] = ax.scatter(points[:, 0], np.full(len(points), level) if flat else points[:, 1], **style)
    (left, right), (low, high) = [*plane.box, (-0.5, 2.5)][:2]
    shown["region"] = ax.add_patch(Rectangle((left, low), right - left, high - low, fill=False, linestyle="--"))
    if flat:
        ax.set_yticks([])
    plane.label(ax, f"{settled.sum()} of {len(settled)} starts settle")
    legend(ax, list(shown.values()), list(shown))
