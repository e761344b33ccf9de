"""A recording of a plant: time stamps, measurements and inputs."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from adpkit._arrays import Array, as_array, as_names, as_positive
from adpkit._errors import InputError
from adpkit._plots.series import Panel, draw_series

CHUNK = 1 << 18  # Rows scanned at a time, so that no temporary grows with the log.


class Log:
    """A recording of a plant. Float arrays are kept as they are, not copied.

    ``log[a:b]`` is the log of those rows, and ``len(log)`` their number.

    Parameters
    ----------
    t : array, shape (samples,)
        Increasing time stamps. Steps may be uneven; one far longer than the rest is a gap.
    x : array, shape (samples, n) or (samples,)
        The measured states, or the positions alone.
    u : array, shape (samples, m) or (samples,)
        The inputs that were applied, after any saturation.
    hold : {"zoh", "linear"}
        ``u[k]`` is held from ``t[k]`` to ``t[k + 1]``, or is a sample of a smooth input.
    states, inputs : list of str, optional
        Names for the columns of ``x`` and ``u``.
    positions : list of str or True, optional
        In place of ``states``: ``x`` holds positions alone, and the state is those, then their speeds.
    angles : list of str, or dict of str to float, optional
        Columns of ``x`` to unwrap. They are in radians, or in degrees if they jump by over 180.
        A dict gives each one's full turn, such as ``{"shaft": 4096}``.
    breaks : list of int, optional
        Rows that start a new run, beside those found from the time stamps. Time may restart there.
    notes : list of str, optional
        What was done to the data on its way here.

    Attributes
    ----------
    states : tuple of str
        The whole state's names; with positions alone, the speeds are ``<name>_dot``.
    measured : tuple of str
        The names of the columns of ``x``.
    positions_only : bool
    dt : float
        The median time step.
    runs : tuple of slice
        The stretches between gaps. Nothing is ever integrated across a gap.
    notes : tuple of str
        What was split or unwrapped.

    Examples
    --------
    >>> log = Log([0, 1, 2, 9, 10], [0, 1, 4, 2, 1], [1, 1, 0, 0, 1], positions=["angle"])
    >>> log.states, log.dt, len(log.runs)
    (('angle', 'angle_dot'), 1.0, 2)
    """

    def __init__(
        self,
        t: ArrayLike,
        x: ArrayLike,
        u: ArrayLike,
        hold: Literal["zoh", "linear"] = "zoh",
        *,
        states: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        positions: Sequence[str] | bool | None = None,
        angles: Sequence[str] | Mapping[str, float] | None = None,
        breaks: Iterable[int] = (),
        notes: Iterable[str] = (),
    ) -> None:
        if hold not in ("zoh", "linear"):
            raise InputError(f'hold must be "zoh" or "linear", not {hold!r}.')
        self.hold = hold
        self.t = _finite(t, "t")
        if self.t.ndim != 1 or len(self.t) < 2:
            raise InputError(f"t must have shape (samples,) with at least 2 samples, not {self.t.shape}.")
        self.x = _signals(x, "x", len(self.t))
        self.u = _signals(u, "u", len(self.t))

        self.positions_only = positions is not None and positions is not False
        if self.positions_only and states is not None:
            raise InputError("Give states= or positions=, not both: each names all the columns of x.")
        if self.positions_only:
            self.measured = _names(None if positions is True else positions, "positions", "x", self.x)
        else:
            self.measured = _names(states, "states", "x", self.x)
        speeds = tuple(f"{name}_dot" for name in self.measured if self.positions_only)
        self.states = self.measured + speeds
        self.inputs = _names(inputs, "inputs", "u", self.u)
        as_names(self.states + self.inputs, "The list of states and inputs", "")

        self.notes = (notes,) if isinstance(notes, str) else tuple(notes)
        self._split(breaks)
        listed = [] if angles is None else [angles] if np.isscalar(angles) else list(angles)
        self.angles = as_names(listed, "angles", "x") if listed else ()
        for name in self.angles:
            self._unwrap(name, angles[name] if isinstance(angles, Mapping) else None)

    @property
    def duration(self) -> float:
        """The time recorded, gaps left out."""
        return float(sum(self.t[run.stop - 1] - self.t[run.start] for run in self.runs))

    def plot(self, ax: Any = None, *, only: str | Sequence[str] | None = None) -> Any:
        """Draw each signal against time, with the gaps left open, and return the axes.

        Parameters
        ----------
        ax : Axes, array of Axes or Figure, optional
            Where to draw: all on one Axes, or one for each panel. By default a new figure.
        only : str or list of str, optional
            The signals to draw.
        """
        series = [Panel(name, x) for name, x in zip(self.measured, self.x.T, strict=True)]
        series += [Panel(name, u, held=self.hold == "zoh") for name, u in zip(self.inputs, self.u.T, strict=True)]
        return draw_series(self.t, series, ax, only=only, starts=[run.start for run in self.runs])

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: slice) -> "Log":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise InputError(f"A log is cut by a range of rows with no step, as log[:5000], not by {rows!r}.")
        start, stop, _ = rows.indices(len(self))
        if stop - start < 2:
            raise InputError(f"Rows {start} to {stop} of {len(self)} leave fewer than 2 samples.")
        part = copy.copy(self)
        part.t, part.x, part.u = self.t[rows], self.x[rows], self.u[rows]
        part.runs = tuple(
            slice(max(run.start, start) - start, min(run.stop, stop) - start)
            for run in self.runs
            if run.start < stop and run.stop > start
        )
        return part

    def __repr__(self) -> str:
        kind = "positions" if self.positions_only else "states"
        runs = f" in {len(self.runs)} runs" if len(self.runs) > 1 else ""
        return (
            f"<Log of {len(self)} samples{runs}, step {self.dt:.4g}: "
            f"{kind} {', '.join(self.measured)}; inputs {', '.join(self.inputs)}>"
        )

    def _split(self, breaks: Iterable[int]) -> None:
        given = set(breaks) if np.iterable(breaks) else {breaks}
        if not all(isinstance(row, int | np.integer) and 0 <= row <= len(self) for row in given):
            raise InputError(f"breaks must be row numbers from 0 to {len(self)}.")
        for row in _rows_after(self.t, -np.inf, 0.0):
            if row not in given:
                raise InputError(
                    f"t must increase, but t[{row}] = {self.t[row]} follows {self.t[row - 1]}. "
                    "Remove repeated rows, or give separate runs as a list of logs."
                )
        rows = np.linspace(0, len(self) - 2, min(len(self) - 1, CHUNK)).astype(int)
        steps = self.t[rows + 1] - self.t[rows]
        if not (steps > 0).any():
            raise InputError("t never increases; give the time of each sample.")
        self.dt = float(np.median(steps[steps > 0]))
        # One lost sample is a gap on a steady clock; an unsteady one is given room for its jitter.
        jitter = np.quantile(steps[steps > 0], 0.9, method="lower") - self.dt
        gaps = [row for row in _rows_after(self.t, 1.75 * self.dt + 4 * jitter, np.inf) if row not in given]
        if gaps:
            self.notes += (
                f"Split at {len(gaps)} gap{'s' * (len(gaps) > 1)} in time, "
                f"the first from t = {self.t[gaps[0] - 1]:g} to {self.t[gaps[0]]:g}.",
            )
        edges = sorted({0, len(self), *gaps, *map(int, given)})
        self.runs = tuple(slice(a, b) for a, b in pairwise(edges))

    def _unwrap(self, name: str, turn: float | None) -> None:
        if name not in self.measured:
            raise InputError(f"angles names {name!r}, which is not one of {list(self.measured)}.")
        column = self.measured.index(name)
        angle = self.x[:, column]
        steps = np.concatenate([np.abs(np.diff(angle[run])) for run in self.runs])
        turn = _likely_turn(name, steps, np.ptp(angle)) if turn is None else turn
        if turn is not None and as_positive(turn, f"The full turn of {name}") < 2 * steps.max(initial=0):
            self.x = self.x.copy()
            for run in self.runs:
                self.x[run, column] = np.unwrap(angle[run], period=turn)
            self.notes += (f"Unwrapped {name}, with a full turn of {turn:.6g}.",)


def as_logs(value: Log | Iterable[Log]) -> list[Log]:
    """One log or several as a list, checked to be of the same signals."""
    logs: list[Any] = list(value) if not isinstance(value, Log | str) and np.iterable(value) else [value]
    if not logs or not all(isinstance(log, Log) for log in logs):
        raise InputError(f"log must be a Log or a list of them, not {value!r:.60}. Use read_log(...) or Log(t, x, u).")
    first = logs[0]
    for index, log in enumerate(logs):
        if (log.measured, log.states, log.inputs) != (first.measured, first.states, first.inputs):
            raise InputError(f"Logs must hold the same signals, but log 0 is {first} and log {index} is {log}.")
    return logs


def _likely_turn(name: str, steps: Array, extent: float) -> float | None:
    """That of radians or degrees, or None for an angle that never wraps. A wrap crosses most of the ``extent``."""
    wraps = steps > max(np.pi, extent / 2)
    if not wraps.any():
        return None
    jump, usual = steps.max(), steps[~wraps].max(initial=0)
    turn = 360.0 if jump > 180 else 2 * np.pi
    if extent <= 1.1 * turn and turn - steps[wraps].min() <= 3 * usual + 0.02 * turn:
        return turn
    if jump <= min(3 * usual, 180):  # No step stands out: these are degrees, and noisy.
        return None
    raise InputError(
        f"{name} jumps by {jump:g}, which is a full turn in neither radians nor degrees. "
        f"Give its full turn, as angles={{{name!r}: 4096}}."
    )


def _finite(value: Any, name: str) -> Array:
    # As floats, dates would be counts of some tiny unit, and masked or imaginary parts would pass unseen.
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    if kind in "mM":
        raise InputError(f"{name} holds dates or durations. Give seconds, or pass the table to read_log.")
    if kind == "c" or np.ma.is_masked(value):
        raise InputError(f"{name} holds complex or masked values. Give real numbers, with a gap where any is missing.")
    if isinstance(value, np.ndarray) and value.dtype == float and np.isfinite(value.sum()):
        return np.asarray(value)  # The sum vouches for every entry, with no mask of the log's size.
    return as_array(value, name)


def _signals(value: Any, name: str, samples: int) -> Array:
    array = _finite(value, name)
    if array.ndim not in (1, 2) or len(array) != samples or not array.size:
        hint = " Time comes first: transpose it." if array.shape[1:] == (samples,) else ""
        raise InputError(
            f"{name} must have one row for each of the {samples} time stamps, not shape {array.shape}.{hint}"
        )
    return array[:, None] if array.ndim == 1 else array


def _names(value: Any, argument: str, prefix: str, signals: Array) -> tuple[str, ...]:
    names = as_names(signals.shape[1] if value is None else value, argument, prefix)
    if len(names) != signals.shape[1]:
        raise InputError(f"{argument} has {len(names)} names, but {prefix} has {signals.shape[1]} columns.")
    return names


def _rows_after(t: Array, low: float, high: float) -> Iterator[int]:
    """The rows that follow a time step in ``(low, high]``."""
    for start in range(0, len(t) - 1, CHUNK):
        steps = np.diff(t[start : start + CHUNK + 1])
        yield from (start + 1 + np.flatnonzero((steps > low) & (steps <= high))).tolist()
