"""Axes to draw on, users' names as plain text, and figures as files."""

import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from adpkit._errors import InputError

PLAIN = {"parse_math": False, "usetex": False}  # A "$" in a name starts no formula.
SIGNATURE = "adpkit picture"
SERIES_SIZE, MAP_SIZE = (6.4, 1.5), (4.2, 3.3)  # Inches for each panel.


def panels(ax: Any, count: int, columns: int, size: tuple[float, float], *, share_time: bool = False) -> Any:
    """``count`` axes in a flat array: those of ``ax``, or new ones in ``ax`` if it is a figure, or in a new figure."""
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

    if ax is not None and not isinstance(ax, FigureBase):
        axes = np.array(ax, dtype=object).ravel()
        if len(axes) < count or not all(isinstance(each, Axes) for each in axes):
            raise InputError(f"ax must be one Axes, {count} of them (one for each panel) or a Figure, not {ax!r:.60}.")
        return axes[:count]
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(layout="constrained")
        ax.set_gid(SIGNATURE)
    rows = -(-count // columns)
    if ax.get_gid() == SIGNATURE:  # A figure of the user's keeps its size.
        ax.set_size_inches(size[0] * columns + 0.8, size[1] * rows + 0.7)
    axes = ax.subplots(rows, columns, sharex=share_time, squeeze=False).ravel(order="F" if share_time else "C")
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def is_one_axes(ax: Any) -> bool:
    return hasattr(ax, "plot") and hasattr(ax, "xaxis")


def legend(ax: Any, handles: Sequence[Any], labels: Sequence[str], **placement: Any) -> None:
    """A legend to the right of the axes, where it hides nothing."""
    placement = placement or {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": -(-len(labels) // 6)}
    box = ax.legend(handles, ["-"] * len(labels), fontsize="small", frameon=False, **placement)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)


def as_png(draw: Callable[..., Any]) -> bytes:
    """What ``draw(ax=figure)`` draws. It opens no window, and leaves pyplot's figures alone."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure, file = Figure(layout="constrained", dpi=110), io.BytesIO()
    canvas = FigureCanvasAgg(figure)
    figure.set_gid(SIGNATURE)
    draw(ax=figure)
    canvas.print_png(file, metadata={"Software": SIGNATURE})  # Unlike savefig, this draws only once.
    return file.getvalue()
