import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import solve_continuous_are

import adpkit
from adpkit.cli import main, settings
from adpkit.cli.console import in_shell_terms
from adpkit.cli.demo import _fresh_folder

A, B = np.array([[0, 1.0], [-4, -1]]), np.array([[0], [2.0]])
COLUMNS = "--states angle,speed --inputs volts"
PROBLEM = "-Q 10,1 -R 1 --region -1:1,2 --input-limits 20"
TOML = """
[log]
time = "t"
states = ["angle", "speed"]
inputs = ["volts"]
[problem]
Q = [10, 1]
R = 1
region = [[-1, 1], [-2, 2]]
input_limits = [[-20, 20]]
"""


def write_log(path, gain=1.0):
    plant = adpkit.Plant(lambda x: A @ x, lambda x: gain * B, states=2, inputs=1)
    log = adpkit.record(plant, None, 20, 0.005, amplitude=4, band=(0.1, 3), noise=1e-3)
    np.savetxt(path, np.column_stack([log.t, log.x, log.u]), delimiter=",", header="t,angle,speed,volts")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    write_log(folder / "run.csv")
    (folder / "rig.toml").write_text(TOML)
    assert main(["learn", str(folder / "run.csv"), *f"{COLUMNS} {PROBLEM} -o".split(), str(folder / "rig.json")]) == 0
    return folder


@pytest.fixture
def run(learned, tmp_path, monkeypatch, capsys):
    """Runs a command in a copy of that folder, and gives its exit code and what it printed."""
    shutil.copytree(learned, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        code = main(shlex.split(line))
        out, err = capsys.readouterr()
        return code, json.loads(out, parse_constant=pytest.fail) if "--json" in line else out + err

    return run


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_two_commands_lead_from_a_csv_to_c(learned, tmp_path):
    for line in f"learn {shlex.quote(str(learned / 'run.csv'))} {COLUMNS} {PROBLEM}", "export run.controller.json c":
        subprocess.run([sys.executable, "-m", "adpkit", *shlex.split(line)], cwd=tmp_path, check=True)
    gcc = "gcc -std=c99 -Wall -Wextra -Werror c/ctl.c c/ctl_example.c -lm -o check"
    subprocess.run(gcc.split(), cwd=tmp_path, check=True)
    subprocess.run([tmp_path / "check"], check=True)
    riccati = B.T @ solve_continuous_are(A, B, np.diag([10, 1]), 1)
    np.testing.assert_allclose(adpkit.load(tmp_path / "run.controller.json").K, riccati, rtol=0.05)
    assert "<h1>PASS</h1>" in (tmp_path / "run.report.html").read_text(encoding="utf-8")


def test_a_file_of_settings_equals_the_flags_and_an_earlier_output_is_replaced(run):
    gain = adpkit.load("rig.json").K
    code, result = run("learn run.csv -c rig.toml -o rig.json --json")
    assert (code, result["status"], result["report"]["passed"]) == (0, "ok", True)
    assert result["files"] == {"controller": "rig.json", "report": "rig.report.html"}
    np.testing.assert_allclose(result["K"], gain)


def test_flags_are_parsed_and_override_the_file(learned):
    flags = {"dt": 0.1, "positions": ("a, b", "c"), "angles": ("a,b=360",), "error_tolerance": "1,2", "r": "2,0;0,3"}
    flags |= {"region": "[[-1, 2]]", "targets": "0:1,3", "setpoint": "T1=50", "starts": "1,0", "period": 0.5}
    chosen = settings.gather({"config": learned / "rig.toml", "integral": False, **flags})
    assert chosen["log"] == {
        "dt": 0.1,
        "positions": ["a", "b", "c"],
        "inputs": ["volts"],
        "angles": {"a": None, "b": 360},
    }
    assert chosen["problem"] == {
        "error_tolerance": [1, 2],
        "R": [[2, 0], [0, 3]],
        "region": [[-1, 2]],
        "input_limits": [[-20, 20]],
        "targets": [[0, 1], [-3, 3]],
        "setpoint": {"T1": 50},
        "starts": [[1, 0]],
        "dt": 0.5,
        "integral": False,
    }


def test_the_off_policy_method(run):
    code, result = run("learn run.csv -c rig.toml --method off-policy --json")
    assert code == 0 and "off" in adpkit.load("run.controller.json").method
    np.testing.assert_allclose(result["K"], adpkit.load("rig.json").K, rtol=0.1)


@pytest.mark.filterwarnings("ignore:Glyph")
def test_inspect_gives_columns_rate_and_a_picture(run):
    rows = "".join(f"{k * 10};{k % 7},5;0;on\n" for k in range(2000))
    Path("other.csv").write_text(f"Time [ms];x\x1b[2J;idle;mode\n{rows}20000;;0;on\n")
    code, result = run("inspect other.csv --time-unit ms --json")
    assert (code, result["rows"], result["rate"]) == (0, 2001, pytest.approx(100))
    _, x, idle, mode = result["columns"]
    assert (x["min"], x["max"], x["missing"], idle["remark"]) == (0.5, 6.5, 1, "never changes")
    assert "line 2 holds 'on'" in mode["remark"]
    assert Path("other.plot.png").read_bytes().startswith(b"\x89PNG")
    code, text = run("inspect other.csv")
    assert code == 0 and "never changes" in text and "\x1b" not in text


def test_inspect_takes_vectors_of_several_lengths(run):
    np.savez("run.npz", t=np.arange(50) / 4, x=np.ones((50, 2)), gains=[1, 2, 3])
    result = run("inspect run.npz --json")[1]
    assert (result["rows"], result["dt"]) == (50, 0.25)
    assert [column["name"] for column in result["columns"]] == ["t", "x1", "x2", "gains"]


def test_inspect_judges_the_excitation(run):
    result = run(f"inspect run.csv {COLUMNS} --no-plot --json")[1]
    assert result["enough"] and result["excitation"]["volts"] > 0.1 and result["files"] == {}


def test_a_refusal_has_its_own_code_a_report_and_an_experiment(run):
    t = np.arange(500) / 10
    np.savetxt("step.csv", np.column_stack([t, 1 - np.exp(-t / 9), t * 0 + 1]), delimiter=",", header="t,x,=u")
    before, columns = Path("rig.json").read_bytes(), "--states x --inputs =u"
    code, result = run(f"learn step.csv {columns} -Q 1 -R 1 --region 1 --input-limits 0:2 -o rig.json --json")
    assert (code, result["status"], result["reason"]) == (3, "refused", "too_little_excitation")
    assert "earlier run" in result["message"] and "partial" not in result["message"]
    assert Path("rig.json").read_bytes() == before and "REFUSED" in Path("rig.report.html").read_text(encoding="utf-8")
    signal = np.loadtxt(result["files"]["experiment"], delimiter=",", skiprows=2)[:, 1]
    assert 0 <= signal.min() < 0.8 and 1.2 < signal.max() <= 2
    assert Path("rig.experiment.csv").read_text().splitlines()[1] == "time,'=u"
    assert run(f"inspect step.csv {columns} --no-plot --json")[1]["enough"] is False


def test_verify_passes_the_same_rig_and_fails_a_rewired_one(run):
    assert run("verify rig.json")[0] == run("verify rig.json run.csv")[0] == 0
    write_log("rewired.csv", gain=-1)
    code, result = run("verify rig.json rewired.csv --report new.html --json")
    assert (code, result["report"]["passed"]) == (3, False)
    assert "<h1>FAIL</h1>" in Path("new.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lean run.csv", "No such command"),
        ("learn", "Missing argument"),
        ("learn none.csv -c rig.toml", "no file none.csv"),
        ("learn run.csv", "--states or --positions"),
        (f"learn run.csv {COLUMNS} -R 1", "Give -Q and --region"),
        ("learn run.csv -c rig.toml --inputs amps", "no column 'amps'"),
        ("learn run.csv -c rig.toml --region 1,x", "as --region"),
        ("learn run.csv -c rig.toml -Q 1 --region 1", "The states are angle, speed"),
        ("learn run.csv -c rig.toml --time t --dt 0.1", "--period"),
        ("learn run.csv -c rig.toml --period fast", "Invalid value for '--period'"),
        ("learn run.csv -c rig.toml --method magic", "--method"),
        ("learn run.csv -c run.csv", "not TOML"),
        ("learn run.csv -c none.toml", "Cannot read none.toml"),
        ("learn run.csv -c rig.toml -o run.csv --force", "is an input"),
        ("learn run.csv -c rig.toml --report ./rig.toml --force", "is an input"),
        ("learn run.csv -c rig.toml -o same --report same", "is the controller"),
        (f"learn run.csv {COLUMNS} {PROBLEM} -o rig.toml", "--force"),
        ("learn run.csv -c rig.toml -o .", "not a plain file"),
        ("inspect run.csv --plot run.csv", "must end in .png"),
        ("inspect run.csv --dt 0", "positive"),
        ("verify rig.json --report rig.json --force", "is an input"),
        ("verify run.csv", "run.csv"),
        ("export rig.json --precision half", "precision"),
        ("export rig.json run.csv", "run.csv"),
        ("demo -o run.csv", "Cannot make a folder"),
    ],
)
def test_bad_input_has_its_own_code_and_changes_nothing(run, line, message):
    before = contents()
    code, text = run(line)
    assert code == 2 and message in text
    code, result = run(f"{line} --json")
    assert (code, result["status"]) == (2, "bad_input") and message in result["message"]
    assert contents() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Q = 1", "not a section"),
        ("[problem]\nq = 1", "no setting 'q'"),
        ("[learn]\nseed = 'one'", "must be a whole number"),
        ("[problem]\ndt = true", "must be a number"),
        ("[problem]\nregion = 1", "must be ranges, as [[-1, 2]"),
    ],
)
def test_a_mistake_in_the_settings_is_named(run, text, message):
    Path("bad.toml").write_text(text)
    code, printed = run("learn run.csv -c bad.toml")
    assert code == 2 and "bad.toml" in printed and message in printed


def test_remedies_are_given_as_flags():
    message = "Use region=[(-0.5, 1), (-2, 2)], or starts=. Give decimal=\",\" or angles={'shaft': 4096}, at t=3."
    assert (
        in_shell_terms(message)
        == 'Use --region -0.5:1,-2:2, or --starts. Give --decimal "," or --angles shaft=4096, at t=3.'
    )


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give either time= (a column) or dt= (the period).", "Give either --time (a column) or --dt (the period)."),
        ("Try a shorter dt, or integral=True.", "Try a shorter --period, or --integral."),
        ('Use precision="double", or give discount=.', 'Use --precision "double", or give --discount.'),
    ],
)
def test_each_period_and_switch_has_its_own_flag(message, expected):
    assert in_shell_terms(message) == expected


def test_a_range_may_be_open():
    chosen = settings.gather({"config": None, "input_limits": "0:,:-2,3"})
    assert chosen["problem"]["input_limits"] == [[0, np.inf], [-np.inf, -2], [-3, 3]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input-limits 0,100", "a range is low:high"),
        ("--period 0", "--period must be"),
        ("-Q '1 0'", "as -Q."),
        ("-o run.csv/rig.json", "run.csv is a file, not a folder"),
    ],
)
def test_a_slip_in_a_flag_is_named(run, flags, message):
    code, printed = run(f"learn run.csv -c rig.toml {flags}")
    assert code == 2 and message in printed


def test_an_input_is_safe_under_another_name(run):
    Path("link.json").hardlink_to("run.csv")
    code, text = run("learn run.csv -c rig.toml -o link.json --force")
    assert code == 2 and "is an input" in text


@pytest.mark.parametrize("command", ["", "demo", "inspect", "learn", "verify", "export"])
def test_help_has_examples(run, command):
    code, text = run(f"{command} --help")
    assert code == 0 and "Examples:" in text and f"  adpkit {command}" in text


def test_help_imports_nothing_heavy():
    script = "import sys, adpkit.cli; adpkit.cli.main(['--help']); sys.exit(len({'numpy', 'rich'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_the_demo_comes_near_each_optimum(run):
    Path("adpkit-demo").mkdir()
    Path("adpkit-demo/pendulum.csv").write_text("mine")
    before = contents()
    code, result = run("demo --json")
    assert (code, result["folder"]) == (0, "adpkit-demo-2") and before.items() <= contents().items()
    assert {"tracking_figure_1.png", "tracking_figure_2.png", "pendulum.csv"} <= set(result["files"])
    gaps = {row["problem"]: row["cost"] / row["optimum"] - 1 for row in result["results"]}
    assert gaps == pytest.approx({"linear_tracking": 0, "suspension": 0, "pendulum": 0}, abs=0.01)


def test_the_demo_takes_a_given_folder_only_if_it_is_empty(tmp_path):
    assert _fresh_folder(tmp_path / "new") == tmp_path / "new"
    assert _fresh_folder(tmp_path) == tmp_path / "adpkit-demo"


def test_an_unexpanded_home_folder_is_no_place_for_an_output(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert main(["learn", "run.csv", "--output=~/run.csv"]) == 2
    assert "whole path" in capsys.readouterr().err
