import datetime
import re
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from adpkit import InputError, read_log
from adpkit._logs.read import table, text

ROWS = 600  # Long enough that both the row-by-row reader and Arrow take part.
T = np.arange(ROWS) / 100
DATA = np.column_stack([T, *np.random.default_rng(0).normal(size=(3, ROWS))])
NAMES = ["t", "theta", "omega", "volts"]
FRAME = pd.DataFrame(DATA, columns=NAMES)
COLUMNS = {"time": "t", "states": ["theta", "omega"], "inputs": ["volts"]}
LINES = [",".join(map(repr, row)) for row in DATA.tolist()]
HEADER = ",".join(NAMES)
BODY = "\n".join(LINES) + "\n"
CLEAN = f"{HEADER}\n{BODY}"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(folder, content, **options):
    path = folder / "run.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_log(path, **{**COLUMNS, **options})


def edited(row, line):
    return "\n".join([HEADER, *LINES[:row], line, *LINES[row + 1 :], ""])


def assert_clean(log, rows=slice(None)):
    np.testing.assert_array_equal(np.column_stack([log.t, log.x, log.u]), DATA[rows])
    assert (log.states, log.inputs) == (("theta", "omega"), ("volts",))


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": CLEAN.replace(",", " \t  ").replace("\n", "  \n   "),
    "padded": CLEAN.replace(",", " , "),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas and spaces": EUROPEAN.replace(";", " "),
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', EUROPEAN).replace(";", ","),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "cr crlf": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "titles": 'Rig 3, run "7\nRate,100\nGains,1,2,3\n\n' + CLEAN,
    "channel list": "Channels,t,theta,omega,volts\n1,2,3,4\n" + CLEAN,
    "comment header": f"# made today\n# {HEADER}\n# held upright, by hand\n{BODY}",
    "comment header, spaced data": f"# t, theta, omega, volts\n{BODY.replace(',', ' ')}",
    "spaced comment header": f"% t theta omega volts\n{BODY}",
    "comment mark in its own cell": f"#,{CLEAN}".replace(",", "\t"),
    "comment mark as a name": f"#,{HEADER}\n" + "".join(f"{k},{line}\n" for k, line in enumerate(LINES)),
    "labelled header": f"# Columns: t, theta, omega, volts\n{BODY}",
    "single quotes": f"'t','theta','omega','volts'\n{BODY}",
    "unused comment column": f"{HEADER},Comment\n{BODY}",
    "padding after a loss of power": CLEAN + "\0" * 500,
    "case and padding": f" T ,THETA,  Omega,Volts\n{BODY}",
    "units": f"t [s],theta (rad),omega [rad/s],volts/V\n{BODY}",
    "units between spaces": f"t [s] theta [rad] omega (rad / s) volts[V]\n{BODY.replace(',', ' ')}",
    "units in another encoding": f"t,theta [°],omega [°/s],volts\n{BODY}".encode("cp1252"),
    "units row": f"{HEADER}\ns,rad,rad/s,V\n{BODY}",
    "groups row": f"clock,arm,speed,drive\n{CLEAN}",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on data": f"{HEADER}\n" + BODY.replace("\n", ",,\n"),
    "trailing separator on header": f"{HEADER},\n{BODY}",
    "empty rows": edited(400, f"\n,,,\n  \n{LINES[400]}") + ",,,\n\n",
    "bare separators": edited(400, f",,,\n{LINES[400]}"),
    "comments": edited(400, f'# 2" shim, fitted\n#{LINES[3]}\n{LINES[400]}'),
    "text column": f"{HEADER},note\n" + BODY.replace("\n", ',"on, at 3;\nstill on"\n'),
    "optional last column": edited(400, LINES[400] + ",bumped").replace("volts", "volts,note"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
}


@pytest.mark.parametrize("name", SAME)
def test_text_as_saved_gives_the_clean_result(tmp_path, name):
    log = read(tmp_path, SAME[name])
    assert_clean(log)
    assert len(log.runs) == 1 and not log.notes


@given(
    separator=st.sampled_from([";", "\t", " ", "; "]),
    mark=st.sampled_from(".,"),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    top=st.sampled_from(["", "# ", "Run 12\n", "\ufeff"]),
    block=st.integers(500, 20_000),
)
def test_variants_combine_wherever_the_blocks_end(tmp_path_factory, separator, mark, end, top, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_CHARACTERS", block)
        content = (top + CLEAN.replace(",", separator).replace(".", mark)).replace("\n", end)
        assert_clean(read(tmp_path_factory.mktemp("log"), content))


def test_a_block_that_is_read_in_parts_keeps_its_rows_and_line_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_PART", 700)
    assert_clean(read(tmp_path, edited(300, f"# A remark\n\n{LINES[300]}")))
    log = read(tmp_path, edited(400, "4.0,0.1"))
    assert_clean(log, np.arange(ROWS) != 400)
    assert "line 402" in log.notes[0]
    with pytest.raises(InputError, match="line 502, column 2"):
        read(tmp_path, edited(500, "5.0,oops,1,2"))


def write_hdf5_mat(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in NAMES:
            file[f"run/{name}"] = FRAME[name].values[None]
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


WRITERS = {
    "hdf5.mat": write_hdf5_mat,
    "columns.mat": lambda path: scipy.io.savemat(path, {name: FRAME[name].values[:, None] for name in NAMES}),
    "rows.MAT": lambda path: scipy.io.savemat(path, {"title": "x", **FRAME.to_dict("list")}, appendmat=False),
    "structure.mat": lambda path: scipy.io.savemat(path, {"run": FRAME.to_dict("list")}),
    "run.npz": lambda path: np.savez_compressed(path, **FRAME),
    "run.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "run.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_index("t").to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_clean_result_and_a_damaged_file_is_named(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    log = read_log(path, **COLUMNS)
    np.testing.assert_allclose(np.column_stack([log.t, log.x, log.u]), DATA, rtol=1e-15)
    with pytest.raises(InputError, match="no column 'alpha'.*omega"):
        read_log(path, time="t", states=["alpha"], inputs=["volts"])
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=name):
        read_log(path, **COLUMNS)


@pytest.mark.parametrize("source", [FRAME, FRAME.set_index("t"), FRAME.astype(object), FRAME.to_dict("list")])
def test_tables_in_memory(source):
    assert_clean(read_log(source, **COLUMNS))


@pytest.mark.parametrize("x", [DATA[:, 1:3], DATA[:, 1:3].T])
def test_a_matrix_gives_its_columns(x):
    log = read_log({"t": T, "x": x, "u": DATA[:, 3]}, time="t", states="x", inputs="u")
    assert log.states == ("x1", "x2")
    np.testing.assert_array_equal(log.x, DATA[:, 1:3])


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_no_pickle_is_loaded(tmp_path):
    np.savez(tmp_path / "run.npz", extra=np.array([Trap(tmp_path / "ran")]), **FRAME)
    assert_clean(read_log(tmp_path / "run.npz", **COLUMNS))
    pd.to_pickle(Trap(tmp_path / "ran"), tmp_path / "run.pkl")
    with pytest.raises(InputError, match="pickle"):
        read_log(tmp_path / "run.pkl", **COLUMNS)
    assert not (tmp_path / "ran").exists()


def test_the_sheet_is_found_or_asked_for(tmp_path):
    with pd.ExcelWriter(tmp_path / "run.xlsx") as book:
        pd.DataFrame({"gain": [1, 2], "limit": [3, 4]}).to_excel(book, sheet_name="settings")
        FRAME[:20].to_excel(book, sheet_name="first")
        FRAME[20:50].rename(columns={"omega": "speed"}).to_excel(book, sheet_name="second")
    assert len(read_log(tmp_path / "run.xlsx", **COLUMNS)) == 20
    shared = {**COLUMNS, "states": ["theta"]}
    with pytest.raises(InputError, match="'first', 'second'.*sheet="):
        read_log(tmp_path / "run.xlsx", **shared)
    assert len(read_log(tmp_path / "run.xlsx", sheet="second", **shared)) == 30


@pytest.mark.parametrize("cut", [1, 3, 9, 24, 30, 45, 60])
def test_a_cut_off_last_line_is_left_out(tmp_path, cut):
    content = HEADER + "\n" + "\n".join(",".join(f"{value:.17e}" for value in row) for row in DATA)
    log = read(tmp_path, content[:-cut])
    assert_clean(log, slice(-1))
    assert "line 601 is cut off" in log.notes[0]


@pytest.mark.parametrize("row", [5, 400])
@pytest.mark.parametrize("cells", ["1,,2", "1,NaN,2", "1,#N/A,2", "1,inf,2", "1"])
@pytest.mark.parametrize("clock", [{}, {"time": None, "dt": 0.01}])
def test_a_missing_value_splits_the_log(tmp_path, row, cells, clock):
    log = read(tmp_path, edited(row, f"{T[row]},{cells}"), **clock)
    assert log.runs == (slice(0, row), slice(row, ROWS - 1))
    np.testing.assert_allclose(log.t, np.delete(T, row))
    assert f"line {row + 2}, column" in log.notes[0]


def test_a_gap_splits_and_uneven_steps_do_not(tmp_path):
    t = T + np.random.default_rng(1).uniform(0, 0.003, ROWS) + (T > 2.995)
    log = read(tmp_path, FRAME.assign(t=t).to_csv())
    assert log.runs == (slice(0, 300), slice(300, ROWS)) and "gap" in log.notes[0]


def test_several_runs_at_once(tmp_path):
    FRAME.to_csv(tmp_path / "first.csv")
    for log in (
        read_log([tmp_path / "first.csv", FRAME[NAMES[::-1]]], **COLUMNS),
        read(tmp_path, CLEAN + CLEAN),
        read(tmp_path, CLEAN + CLEAN, time=None, dt=0.01),
        read(tmp_path, 2 * f"\ufeff# {HEADER}\ns,rad,rad/s,V\n{BODY}".replace(",", " "), time=None, dt=0.01),
        read(tmp_path, CLEAN + BODY),
    ):
        assert log.runs == (slice(0, ROWS), slice(ROWS, 2 * ROWS))
        np.testing.assert_array_equal(log.x[ROWS:], DATA[:, 1:3])
    with pytest.raises(InputError, match="time step of 0.05"):
        read_log([FRAME, FRAME[::5]], **COLUMNS)


STAMPS = pd.Timestamp("2024-02-01 23:59:57") + pd.to_timedelta(np.arange(ROWS) * 10, "ms")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%dT%H:%M:%S.%fZ",
        "%Y-%m-%d %H:%M:%S,%f+01:00",
        "%Y/%m/%d %H:%M:%S.%f",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%y %I:%M:%S.%f %p",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d-%b-%Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
    ],
)
def test_stamps_become_seconds_across_midnight(tmp_path, form):
    assert_clean(read(tmp_path, FRAME.assign(t=STAMPS.strftime(form)).to_csv(sep=";", index=False)))


def test_stamps_in_other_formats(tmp_path):
    stamped = FRAME.assign(t=STAMPS)
    stamped.to_excel(tmp_path / "run.xlsx")
    stamped.to_parquet(tmp_path / "run.parquet")
    (tmp_path / "run.txt").write_text(stamped.to_csv(index=False).replace(",", " "))
    zoned, elapsed = stamped.set_index("t").tz_localize("Asia/Tokyo"), FRAME.assign(t=STAMPS - STAMPS[0])
    elapsed.to_csv(tmp_path / "elapsed.csv")
    for source in (*tmp_path.iterdir(), stamped, zoned, elapsed, FRAME.assign(t=STAMPS.time)):
        np.testing.assert_allclose(read_log(source, **COLUMNS).t, T, atol=1e-9)


def test_a_change_of_zone_leaves_no_gap():
    stamps = ["2024-10-27 02:59:59+02:00", "2024-10-27 02:00:00+01:00", "2024-10-27 02:00:01+01:00"]
    assert read_log(FRAME[:3].assign(t=stamps), **COLUMNS).t.tolist() == [0, 1, 2]


def test_time_keeps_its_unit_unless_asked(tmp_path):
    content = FRAME.assign(t=T * 1000).rename(columns={"t": "t [ms]"}).to_csv()
    log = read(tmp_path, content)
    assert log.dt == pytest.approx(10) and "Time is in ms" in log.notes[0]
    assert read(tmp_path, content, time_unit="ms").dt == pytest.approx(0.01)
    days = FRAME.assign(t=(datetime.date(2024, 2, 1) - datetime.date(1899, 12, 30)).days + T / 864)
    with pytest.raises(InputError, match="count of days"):
        read_log(days, **COLUMNS)
    assert read_log(days, time_unit="day", **COLUMNS).dt == pytest.approx(1)


def test_a_switch_counts_as_one_or_zero(tmp_path):
    log = read(tmp_path, FRAME.assign(volts=FRAME.volts > 0).to_csv())
    np.testing.assert_array_equal(log.u, DATA[:, 3:] > 0)


def test_angles_are_unwrapped():
    log = read_log(FRAME.assign(theta=(3 * T + np.pi) % (2 * np.pi) - np.pi), angles=["theta"], **COLUMNS)
    np.testing.assert_allclose(log.x[:, 0], 3 * T, atol=1e-12)


def test_letter_case_decides_when_it_can(tmp_path):
    log = read(tmp_path, f"t [s],T [C],x[0],x[1]\n{BODY}", states=["T", "x[0]"], inputs=["x[1]"])
    np.testing.assert_array_equal(np.column_stack([log.t, log.x, log.u]), DATA)


def test_a_file_without_a_header_has_numbered_columns(tmp_path):
    with pytest.raises(InputError, match="no header.*'column4'"):
        read(tmp_path, BODY)
    assert len(read(tmp_path, BODY, time="column1", states=["column2"], inputs=["column4"])) == ROWS


def test_the_decimal_mark_may_show_late_or_be_given(tmp_path):
    resting = "t;theta;omega;volts\n" + "".join(f"{k};0;0;0\n" for k in range(3000))
    assert read(tmp_path, resting + "3000;0,5;1.234;0\n").x[-1].tolist() == [0.5, 1234]
    assert read(tmp_path, resting + "3000;0.5;1.234;0\n").x[-1].tolist() == [0.5, 1.234]
    with pytest.raises(InputError, match="line 3002, column 3.*decimal="):
        read(tmp_path, resting + "3000;0;1.234;0\n")
    assert read(tmp_path, resting + "3000;0;1.234;0\n", decimal=".").x[-1, 1] == 1.234


REFUSED = {
    r"line 402, column 3 \('omega'\): 'fast' is not a number": edited(400, "4.0,1,fast,2"),
    r"line 803, column 3": edited(400, "4.0,1,fast,2").replace("\n", "\n\n"),
    r"line 2, column 2 \('theta'\): '1.2.3'": edited(0, "0,1.2.3,1,2"),
    r"line 402, column 5: the row has 5 cells": edited(400, "4.0,1,5,1,2"),
    r"line 2, column 5: the row has 8 cells": f"{HEADER}\n{BODY.replace('.', ',')}",
    r"line 402, column 1 \('t'\): time must increase, but 3.99 follows 3.99": edited(400, LINES[399]),
    r"line 402, column 1 \('t'\): time must increase, but 2 follows": edited(400, LINES[200]),
    r"line 3, column 1 \('t'\): time must increase": "\n".join([HEADER, *LINES[::-1], ""]),
    r"line 602, column 2 \('theta'\): '0.5' does not use the decimal mark": EUROPEAN + "6;0.5;1;1\n",
    r"line 402: a quote": edited(400, '4.0,1,1,"2'),
    r"line 1: 'theta' could be column 2 .* or column 3": f"t,theta [rad],theta [deg],volts\n{BODY}",
    r"line 1: there is no column 'omega'. The columns are 't', 'theta', 'w', 'volts'": f"t,theta,w,volts\n{BODY}",
    r"line 1: the header has 5 names": f"t theta omega motor volts\n{BODY.replace(',', ' ')}",
    r"line 1: the header has 5 names, but line 2 has 4": f"t,angle [rad, raw],theta,omega\n{BODY}",
    r"no two complete rows.*column 4": HEADER + "\n0,1,2,\n1,2,3,\n2,3,4,\n",
    r"no rows of numbers": HEADER,
    r"has no rows": "",
    r"utf-16": CLEAN.encode("utf-16"),
    r"a line of over": "1," * 100_000,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_ambiguous_is_refused_with_its_place(tmp_path, message):
    with pytest.raises(InputError, match=rf"run\.csv.*{message}"):
        read(tmp_path, REFUSED[message])


def test_another_encoding_on_request(tmp_path):
    assert_clean(read(tmp_path, CLEAN.encode("utf-16"), encoding="utf-16"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "time=.*dt=.*'omega'"),
        ({"dt": 0.01}, "either time="),
        ({"positions": ["theta"]}, "either states="),
        ({"inputs": None}, "inputs="),
        ({"inputs": ["Theta"]}, "twice"),
        ({"inputs": 1}, "column names"),
        ({"time": None, "dt": -1}, "positive"),
        ({"time_unit": "week"}, "time_unit"),
    ],
)
def test_a_wrong_call_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, CLEAN, **options)


def test_the_size_limit(tmp_path, monkeypatch):
    assert table.MAX_ROWS > 10_000_000
    monkeypatch.setattr(table, "MAX_ROWS", ROWS - 1)
    with pytest.raises(InputError, match="limit of 599 rows"):
        read(tmp_path, CLEAN)


def test_memory_beyond_the_log_does_not_grow(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARACTERS", 1 << 16)
    path, rows = tmp_path / "long.csv", 1_000_000
    path.write_text(HEADER + "\n" + ",0.5,1.5,2.5\n".join(map(str, range(rows))) + ",0.5,1.5,2.5\n")
    tracemalloc.start()
    log = read_log(path, **COLUMNS)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(log) == rows and peak < 1.5 * rows * 4 * 8


@pytest.mark.parametrize(
    ("name", "columns", "picked"),
    [
        ("unbalanced_disk", {"dt": 0.025, "positions": ["th"], "inputs": ["u"]}, [1, 0]),
        ("qube_pendulum", {"time": "t", "positions": ["theta", "alpha"], "inputs": ["plant_input"]}, [3, 4, 7]),
        ("motor_pendulum", {"time": "time", "states": ["position", "velocity"], "inputs": ["torque"]}, [1, 2, 3]),
        ("heater_step", {"time": "Time", "states": ["T1", "T2"], "inputs": ["Q1"]}, [1, 2, 3]),
    ],
)
def test_real_logs_match_numpy(real_logs, name, columns, picked):
    log = read_log(real_logs / f"{name}.csv", **columns)
    expected = np.loadtxt(real_logs / f"{name}.csv", delimiter=",", skiprows=1, usecols=picked)
    np.testing.assert_array_equal(np.hstack([log.x, log.u]), expected)
