import dataclasses
import json
import math
import pickle
from pathlib import Path

import casadi as ca
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved.write import frozen_inputs

import adpkit as adp
from adpkit import benchmarks
from adpkit._export.operations import VOCABULARY
from adpkit._export.saved import envelope
from adpkit._export.saved.graphs import decode_function, encode_function
from adpkit._native.function import Function
from adpkit._native.tape import OPERATIONS
from benchmarks.accuracy_export import KINDS

SAVED = Path(__file__).parent / "saved"
PROBLEM = adp.Problem(Q=1, R=1, region=[(-1, 1)], input_limits=[(-5, np.inf)], dt=0.01)


def gain(law=lambda x: -3 * x):
    return adp.Controller.from_function(law, PROBLEM, inputs=1)


def steps(controller, count=50):
    loop, rng, problem = controller.start(), np.random.default_rng(0), controller.problem
    states = problem.target + 0.01 * problem.scale * rng.normal(size=(count, problem.n))
    return np.array([loop.step(x[: len(controller.measured)]) for x in states])


@pytest.fixture(scope="module", params=["tracking", "observer", "learn"])
def pair(request, tmp_path_factory):
    original, path = KINDS[request.param]()[0], tmp_path_factory.mktemp("saved") / "controller.json"
    return original, adp.load(adp.save(original, path)), path


def test_a_loaded_controller_gives_the_same_numbers(pair):
    original, loaded, _ = pair
    x, xd = np.random.default_rng(0).normal(size=(2, 9, 2))
    np.testing.assert_array_equal(steps(loaded), steps(original))
    np.testing.assert_array_equal(loaded(x, xd), original(x, xd))
    np.testing.assert_array_equal(loaded.value(x, xd), original.value(x, xd))
    np.testing.assert_allclose(loaded.K, original.K, rtol=1e-12)
    for name in "states", "inputs", "measured", "dt", "method", "equations", "notes", "report":
        assert getattr(loaded, name) == getattr(original, name)


def test_a_loaded_controller_is_verified_alike(pair):
    original, loaded, _ = pair
    expected, report = adp.verify(original, original.plant), adp.verify(loaded, loaded.plant)
    assert report.passed and [check.name for check in report.checks] == [check.name for check in expected.checks]
    assert report.figures == pytest.approx(expected.figures, rel=1e-5, abs=1e-9)


def test_saving_again_gives_the_same_strict_json(pair, tmp_path):
    _, loaded, path = pair
    assert adp.save(loaded, tmp_path / "again.json").read_bytes() == path.read_bytes()
    json.loads(path.read_text(), parse_constant=pytest.fail)


def test_copies_of_a_loaded_controller_run_the_same_loop(pair):
    original, loaded, _ = pair
    for copy in dataclasses.replace(loaded, notes=()), pickle.loads(pickle.dumps(loaded)):
        np.testing.assert_allclose(steps(copy), steps(original), rtol=1e-9, atol=1e-12)


def test_the_problem_and_the_model_keep_every_public_attribute(pair):
    original, loaded, _ = pair
    assert isinstance(loaded.plant, type(original.plant)) and str(loaded.plant) == str(original.plant)
    for before, after in (original.problem, loaded.problem), (original.plant, loaded.plant):
        for name, value in vars(before).items():
            if dataclasses.is_dataclass(value) and name[0] != "_":
                np.testing.assert_equal(vars(getattr(after, name)), vars(value), name)
            elif not (name[0] == "_" or name == "alternatives" or isinstance(value, Function | adp.Reference)):
                np.testing.assert_equal(getattr(after, name), value, name)
    others = [getattr(controller.plant, "alternatives", []) for controller in (original, loaded)]
    for before, after in zip(*others, strict=True):
        assert after.delay == before.delay
        np.testing.assert_allclose(after.f.once([0.3, -1]), before.f.once([0.3, -1]), rtol=1e-12)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.json")), ids=lambda path: path.stem)
def test_files_of_every_version_give_the_inputs_that_they_gave_when_saved(path):
    """These files stand for users' files. If one fails, mend the reader: do not write the file again."""
    np.testing.assert_allclose(frozen_inputs(adp.load(path)), np.loadtxt(path.with_suffix(".txt")), rtol=1e-7)


def test_matrices_keep_their_layout(tmp_path):
    case = benchmarks.two_link()
    problem = case.problem.replace(R=lambda x: [[2 + x[0] ** 2, 0.5], [0.5, 1]], dt=0.01)
    own = adp.Controller.from_function(lambda x: -x[:2], problem, inputs=2)
    loaded, x = adp.load(adp.save(dataclasses.replace(own, plant=case.plant), tmp_path / "c.json")), [1, 2, 3, 4]
    for before, after in (case.plant.g, loaded.plant.g), (problem.R, loaded.problem.R):
        np.testing.assert_allclose([after(x), after.once(x)], [before(x)] * 2, rtol=1e-13)


def test_the_vocabulary_covers_the_engine():
    assert set(OPERATIONS.values()) <= set(VOCABULARY)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from(sorted(OPERATIONS)), st.integers(0, 99), st.integers(0, 99)), max_size=8))
def test_any_expression_survives(program):
    def build(x):
        values = [*ca.vertsplit(x), ca.SX(1.5)]
        for code, a, b in program:
            a, b = values[a % len(values)], values[b % len(values)]
            values.append(ca.SX.unary(code, a) if VOCABULARY[OPERATIONS[code]].arity == 1 else ca.SX.binary(code, a, b))
        return ca.vertcat(*values)

    original = Function.of(build, 2)
    loaded = decode_function(encode_function(original, "f"), "f")
    np.testing.assert_allclose(loaded.once([0.3, -1.7]), original.once([0.3, -1.7]), rtol=1e-12, atol=1e-15)


def test_a_failing_report_with_infinite_figures_survives(tmp_path):
    report = adp.verify(gain(), adp.Plant(lambda x: 9 * x, lambda x: 1, states=1, inputs=1))
    report.figures.update(high=np.inf, low=-np.inf)
    loaded = adp.load(adp.save(dataclasses.replace(gain(), verdict=report), tmp_path / "c.json"))
    assert loaded.report == report and loaded.report.failures[0].reason is adp.Reason.DOES_NOT_SETTLE


def test_a_function_that_calls_back_is_refused_by_name_and_the_old_file_stays(tmp_path):
    def table_lookup(x):
        return -math.sin(x[0])

    before = adp.save(gain(), tmp_path / "c.json").read_bytes()
    with pytest.raises(adp.InputError, match="policy .table_lookup."):
        adp.save(gain(table_lookup), tmp_path / "c.json")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_other_layouts_of_the_same_json_load(tmp_path):
    path = adp.save(gain(), tmp_path / "c.json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), newline="\r\n")
    assert adp.load(path)([1]) == -3


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda text: text[: len(text) // 2], "damaged: it is not JSON"),
        (lambda text: b"", "not JSON"),
        (lambda text: pickle.dumps({}), "not JSON"),
        (lambda text: b"[" * 100_000, "not JSON"),
        (lambda text: b"[1]", "not a file of adpkit's"),
        (lambda text: text.replace(b"-3.0", b"-8.0"), "checksum"),
        (lambda text: text.replace(b'"version":1', b'"version":2'), "version 2, newer .* upgrade"),
        (lambda text: text.replace(b'"version":1', b'"version":"1"'), "no version"),
        (lambda text: text + b" " * envelope.MAX_BYTES, "too large"),
        (lambda text: b"[" + b"[]," * 2**20 + b"[]]", "too large"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, change, message):
    path = adp.save(gain(), tmp_path / "c.json")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(adp.InputError, match=f"c.json .*{message}"):
        adp.load(path)


def test_wrong_arguments_are_refused(tmp_path):
    for path in tmp_path, tmp_path / "missing.json":
        with pytest.raises(adp.InputError, match="no file"):
            adp.load(path)
    with pytest.raises(adp.InputError, match="Controller"):
        adp.save(tmp_path / "c.json", gain())


@pytest.mark.parametrize("operation", ["eval 0", "call 0", "add 0", "add 0 999999", "neg -1", "neg x", ""])
def test_only_known_operations_on_earlier_values_load(tmp_path, operation):
    content = envelope.read_file(adp.save(gain(), tmp_path / "c.json"))
    content["controller"]["loop"]["step"]["operations"][0] = operation
    with pytest.raises(adp.InputError, match="the loop has the .*operation"):
        adp.load(envelope.write_file(tmp_path / "c.json", content))


def places(value):
    """Each container and key in parsed JSON, with the first entry of each list."""
    keys = value if isinstance(value, dict) else range(len(value))[:1] if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@settings(max_examples=60)
@given(st.data(), st.sampled_from([None, True, -1, 0, 3, 10**12, 10**400, 0.5, "nan", "x", [], [0], [[]], [10**9], {}]))
def test_a_wrong_value_under_a_right_checksum_loads_or_is_an_input_error(tmp_path_factory, data, value):
    content = envelope.read_file(data.draw(st.sampled_from(sorted(SAVED.glob("*.json")))))
    container, key = data.draw(st.sampled_from(list(places(content))))
    container[key] = value
    try:
        loaded = adp.load(envelope.write_file(tmp_path_factory.getbasetemp() / "wrong.json", content))
    except adp.InputError as error:
        assert "wrong.json" in str(error)
    else:
        assert isinstance(loaded, adp.Controller) or hasattr(loaded, "step")


def drive(learner, steps):
    """The inputs for a fixed, smooth measurement."""
    return np.array([learner.step([np.sin(7e-3 * k), np.cos(2e-2 * k)]) for k in steps])


@pytest.mark.parametrize("law", ["published", "default", "default, with g unknown"])
def test_a_resumed_learner_goes_on_as_the_original(tmp_path, law):
    case = benchmarks.linear_tracking()
    settings = {"published": benchmarks.published_law(case.name), "default": {"g": case.plant.g}}.get(law, {})
    original = adp.OnlineLearner(case.problem, **{"dt": 0.001, "inputs": 1, "initial": lambda x: -x[1]} | settings)
    adp.simulate(case.plant, original, case.x0, 0.5)
    resumed = adp.load(adp.save(original, tmp_path / "learner.json"))
    assert set(original.to_state()) <= set(envelope.read_file(tmp_path / "learner.json")["learner"])
    np.testing.assert_equal(resumed.signals, original.signals)
    expected, run = (adp.simulate(case.plant, learner, case.x0, 1) for learner in (original, resumed))
    np.testing.assert_allclose(run.u, expected.u, rtol=1e-7, atol=1e-9)
    assert np.ptp(run.signals["critic"], axis=0).max() > 0


@pytest.mark.parametrize("law", [None, adp.ActorCritic()], ids=["default", "published"])
def test_a_learner_takes_its_untraced_functions_again(tmp_path, law):
    functions = {
        "g": lambda x: [[0], [2 + math.cos(x[0])]],
        "drift_basis": lambda x: [math.sin(x[0]), x[1]],
        "value_basis": lambda e, xd: [math.pow(e[0], 2), e[0] * e[1], e[1] ** 2],
        "initial": lambda x: -math.tanh(x[1]),
    }
    weights = {"Q": lambda e: math.hypot(*e) ** 2, "R": lambda x: math.cosh(x[0])}
    problem = adp.Problem(**weights, region=[(-1, 1)] * 2, dt=0.001)
    original = adp.OnlineLearner(problem, **functions, law=law, points=[[1, 0], [0, 1], [1, 1], [1, -1]])
    drive(original, range(40))
    path = adp.save(original, tmp_path / "learner.json")
    with pytest.raises(adp.InputError, match=r"Cannot resume .* load\(path, Q=..., R=...\)"):
        adp.load(path, **functions)
    with pytest.raises(adp.InputError, match="this g gives other numbers"):
        adp.load(path, **functions | weights | {"g": lambda x: [[0], [1]]})
    resumed = adp.load(path, **functions, **weights)
    np.testing.assert_allclose(drive(resumed, range(40, 80)), drive(original, range(40, 80)), rtol=1e-9)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    plant = adp.Plant(lambda x: x, lambda x: 1, states=1, inputs=1)
    problem = adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01)
    adp.save(adp.Controller.from_function(lambda x: -3 * x, problem, inputs=1), "~/gain.json")
    adp.export_c(adp.load("~/gain.json"), "~/firmware", plant=plant)
    adp.write_report(adp.Report([]), "~/report.html")
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
    assert {path.name for path in (tmp_path / "home").iterdir()} == {"gain.json", "firmware", "report.html"}
