"""``read_log``: from files or tables to one ``Log``."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from adpkit._arrays import as_names, as_positive
from adpkit._errors import InputError
from adpkit._logs.log import Log
from adpkit._logs.read.recording import Recording
from adpkit._logs.read.sources import open_table
from adpkit._logs.read.table import Table, split_unit
from adpkit._progress import progress

SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "day": 86400.0}
_SERIAL_DAYS = 36_526, 73_051  # The years 2000 to 2100, as spreadsheets count them.


def read_log(
    path: Any,
    *,
    time: str | None = None,
    dt: float | None = None,
    states: str | Sequence[str] | None = None,
    positions: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    angles: Sequence[str] | Mapping[str, float] | None = None,
    hold: Literal["zoh", "linear"] = "zoh",
    time_unit: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Log:
    """Read a log by its column names, up to 100 million rows.

    Names match whatever their letter case, padding or units (``theta [rad]``). A gap in time or a
    missing value splits the log, and ``log.notes`` says where.

    Parameters
    ----------
    path : path, DataFrame, dict of arrays, or a list of them
        CSV, TSV or space-separated text, ``.mat``, ``.npz``, ``.xlsx`` or ``.parquet``.
        Each item of a list is a run of its own.
    time : str, optional
        The column of time stamps. Dates and clock times become seconds from the first.
    dt : float, optional
        In place of ``time``: the period of the rows.
    states : list of str, optional
        The columns of the whole state.
    positions : list of str, optional
        In place of ``states``: the state is these columns, then their speeds, which are not measured.
    inputs : list of str
        The columns of the inputs, as they were applied.
    angles : list of str, or dict of str to float, optional
        Columns to unwrap, in radians or degrees; or each one's full turn, as ``{"shaft": 4096}``.
    hold : {"zoh", "linear"}
        Each input is held until the next row, or is a sample of a smooth signal.
    time_unit : {"ns", "us", "ms", "s", "min", "h", "day"}, optional
        The unit of a numeric time column, to convert it to seconds. By default it is left as it is.
    sheet : str, optional
        The sheet of a workbook, if several hold these columns.
    decimal : {".", ","}, optional
        The decimal mark, if the numbers leave it open.
    encoding : str, optional
        The encoding of a text file, if it is not UTF-8.

    Returns
    -------
    Log

    Raises
    ------
    InputError
        If anything is ambiguous. It names the file, the line and the column.

    Examples
    --------
    >>> table = {"Time [s]": [0, 0.1, 0.2], "Angle [rad]": [0, 0.01, 0.04], "volts": [2, 2, 0]}
    >>> read_log(table, time="time", positions=["angle"], inputs=["volts"])
    <Log of 3 samples, step 0.1: positions angle; inputs volts>
    """
    sources = list(path) if isinstance(path, list | tuple) else [path]
    if not sources:
        raise InputError("path is an empty list; give at least one file.")
    _check_choices(sources[0], time, dt, states, positions, inputs, time_unit, sheet=sheet, encoding=encoding)
    clock = _names(time, "time") if time is not None else []
    measured = _names(states, "states") if positions is None else _names(positions, "positions")
    driven = _names(inputs, "inputs")
    period = None if dt is None else as_positive(dt, "dt")

    recording = None
    with progress("Reading") as tick:
        for source in sources:
            with open_table(
                source, clock + measured + driven, sheet=sheet, decimal=decimal, encoding=encoding
            ) as table:
                measured, driven = _expanded(table, measured), _expanded(table, driven)
                columns = _columns(table, clock + measured + driven)
                recording = recording or Recording(len(measured), period, seconds_in(time_unit))
                recording.add(table, columns, tick)
    assert recording is not None
    unit = split_unit(table.names[columns[0]])[1]
    numeric_time = bool(clock) and not time_unit and not recording.stamped
    if numeric_time and SECONDS.get(unit, 1) != 1:
        recording.notes.append(
            f'Time is in {unit}, and so are periods and rates. For seconds, give time_unit="{unit}".'
        )
    log = Log(
        *recording.arrays(),
        hold,
        states=measured if positions is None else None,
        positions=None if positions is None else measured,
        inputs=driven,
        angles=angles,
        breaks=recording.breaks,
        notes=recording.notes,
    )
    if numeric_time and unit != "s" and _SERIAL_DAYS[0] < log.t[0] < _SERIAL_DAYS[1] and log.dt < 9e-4:
        raise InputError(
            f"{table.heading}: {time!r} starts at {log.t[0]:.12g}, which may be a spreadsheet's count of days. "
            'Give time_unit="day" or time_unit="s".'
        )
    return log


def seconds_in(unit: str | None) -> float:
    if unit is not None and unit not in SECONDS:
        raise InputError(f"time_unit must be one of {list(SECONDS)}, not {unit!r}.")
    return SECONDS[unit or "s"]


def _check_choices(
    source: Any, time: Any, dt: Any, states: Any, positions: Any, inputs: Any, time_unit: Any, **options: Any
) -> None:
    if time_unit is not None and time is None:
        raise InputError("time_unit is the unit of a column, so it goes with time=.")
    if time is not None and not isinstance(time, str):
        raise InputError(f"time must be one column's name, not {time!r:.60}. A period is given as dt=.")
    needs = {
        "either time= (a column) or dt= (the period)": (time is None) == (dt is None),
        "either states= or positions= (if the speeds are not measured)": (states is None) == (positions is None),
        "inputs=": inputs is None,
    }
    if any(needs.values()):
        with open_table(source, **options) as table:
            wanted = ", and ".join(need for need, unmet in needs.items() if unmet)
            raise InputError(f"Give {wanted}. {table.label} has the columns {[name for name in table.names if name]}.")


def _names(value: Any, argument: str) -> list[str]:
    if isinstance(value, int):
        raise InputError(f"{argument} must be column names, not the number {value}.")
    return list(as_names(value, argument, ""))


def _expanded(table: Table, names: list[str]) -> list[str]:
    """With each matrix replaced by its columns."""
    return [part for name in names for part in [table.names[i] for i in table.groups.get(name, [])] or [name]]


def _columns(table: Table, names: list[str]) -> list[int]:
    columns = [table.find(name) for name in names]
    for name, column in zip(names, columns, strict=True):
        if columns.count(column) > 1:
            raise InputError(
                f"{table.heading}: column {column + 1} is asked for twice, once as {name!r}. Give it one role."
            )
    return columns
