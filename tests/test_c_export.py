import dataclasses
import functools
import math
import re
import shutil

import casadi as ca
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adpkit as adp
from adpkit._control.report import Check
from adpkit._export.c import source
from adpkit._export.c.vectors import evaluate
from adpkit._export.operations import VOCABULARY
from adpkit._native.function import Function
from adpkit._native.tape import OPERATIONS
from benchmarks import accuracy_export as campaign
from benchmarks.accuracy_export import STRICT, Compiled, run

KINDS = ["limits", "tracking", "observer", "learn", "off_policy", "online", "published"]
PLANT = adp.Plant(lambda x: x, lambda x: 1, states=1, inputs=1)
PASSED = adp.Report([Check("Settling", True, "It settles.")])


def needs(compiler):
    return pytest.mark.skipif(not shutil.which(compiler), reason=f"{compiler} is not installed")


def own(law=lambda x: -3 * x, verdict=PASSED, **settings):
    problem = adp.Problem(**{"Q": 1, "R": 1, "region": [(-1, 1)], "dt": 0.01} | settings)
    return dataclasses.replace(adp.Controller.from_function(law, problem, inputs=1), verdict=verdict)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    @functools.cache
    def export(kind):
        folder, (controller, plant) = tmp_path_factory.mktemp(kind), campaign.KINDS[kind]()
        campaign.export_elsewhere(folder, controller)
        return folder, controller, plant

    return export


def check_against_python(folder, controller, plant):
    assert campaign.largest_difference(folder / "double", controller, plant) < 1e-9
    assert campaign.cost_difference(folder / "float", controller, plant, steps=5000) < 1e-3
    for precision in "double", "float":
        run("gcc", "-std=c99", *STRICT, "ctl_example.c", "ctl.c", "-lm", cwd=folder / precision)
        assert run(folder / precision / "a.out").startswith("PASS")


def check_on_a_cortex_m4(folder):
    built = campaign.cortex_m4(folder / "float")
    assert built["globals"] == 0 and built["linked"] < 32_000
    assert {name[:-1] for name in built["needs"] if name not in ("memset", "memcpy")} <= set(VOCABULARY)


@needs("gcc")
@pytest.mark.parametrize("kind", KINDS)
def test_the_c_of_a_reloaded_controller_matches_the_original(exported, kind):
    check_against_python(*exported(kind))


@needs("arm-none-eabi-gcc")
@pytest.mark.parametrize("kind", KINDS)
def test_float_code_needs_no_double_arithmetic_on_a_cortex_m4(exported, kind):
    check_on_a_cortex_m4(exported(kind)[0])


@needs("gcc")
@needs("arm-none-eabi-gcc")
def test_the_qube(real_logs, exported):
    check_against_python(*exported("qube"))
    check_on_a_cortex_m4(exported("qube")[0])


@needs("gcc")
@pytest.mark.parametrize("precision", ["double", "float"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_measurement_gives_a_code_and_a_safe_input_and_leaves_the_state(exported, tmp_path, precision, bad):
    controller = exported("observer")[1]
    adp.export_c(controller, tmp_path, precision=precision)
    compiled = Compiled(tmp_path, controller)
    assert compiled.step([0.1]) != 0 and compiled.status == 0
    before = compiled.state.tobytes()
    for signals in [[bad]], [[0.1], [0, bad]], [[0.1], None, [bad, 0]]:
        assert compiled.step(*signals) == 0 and compiled.status == 1 and compiled.state.tobytes() == before


@needs("gcc")
def test_the_safe_input_is_within_the_limits_and_overflow_has_its_own_code(tmp_path):
    controller = own(lambda x: np.exp(x), input_limits=[(0.5, np.inf)])
    adp.export_c(controller, tmp_path)
    compiled = Compiled(tmp_path, controller)
    assert (compiled.step([1e4]), compiled.status) == (0.5, 2)


@needs("gcc")
@pytest.mark.parametrize("precision, dtype, tolerance", [("double", np.float64, 1e-14), ("float", np.float32, 1e-5)])
def test_each_operation_means_the_same_in_c_numpy_and_casadi(tmp_path, precision, dtype, tolerance):
    def every_operation(x):
        arity = {code: VOCABULARY[name].arity for code, name in OPERATIONS.items()}
        return ca.vertcat(*(ca.SX.unary(c, x[0]) if arity[c] == 1 else ca.SX.binary(c, x[0], x[1]) for c in arity))

    function = Function.of(every_operation, 2)
    variables, outputs = source.statements(function.kernel.tape, ["a", "b"], precision == "float")
    points = [(0.3, 0.7), (1.9, -0.4), (-0.6, 2.0), (0.0, 0.0), (0.5, 0.5), (0.0, 1.0)]
    body = [f"{precision} {name} = {text};" for name, text in variables]
    body += [f'printf("%.17g ", (double)({text}));' for text in outputs]
    calls = "".join(f"show({a}, {b});" for a, b in points)
    (tmp_path / "t.c").write_text(
        f"#include <math.h>\n#include <stdio.h>\nvoid show({precision} a, {precision} b) {{ {' '.join(body)} }}\n"
        f"int main(void) {{ {calls} }}\n"
    )
    run("gcc", "-std=c99", "-Wdouble-promotion", "t.c", "-lm", cwd=tmp_path)
    expected = np.array([function.once(point) for point in points])
    in_c = np.array(run(tmp_path / "a.out").split(), float).reshape(expected.shape)
    np.testing.assert_allclose(in_c, expected, rtol=tolerance)
    np.testing.assert_allclose(evaluate(function.kernel.tape, np.transpose(points), dtype).T, expected, rtol=tolerance)


@needs("g++")
def test_two_controllers_link_into_one_cpp_program(exported, tmp_path):
    adp.export_c(own(), tmp_path, "fan")
    adp.export_c(exported("observer")[1], tmp_path, "arm", "float")
    (tmp_path / "sketch.cpp").write_text(
        '#include "fan.h"\n#include "arm.h"\n#include "arm.h"\n'
        "int main() { fan_state a; arm_state b; fan_init(&a); arm_init(&b); double y = 1; float z[ARM_MEASURED] = {};\n"
        "return fan_step(&a, &y, nullptr, nullptr, &y) + arm_step(&b, &z[ARM_Y_ANGLE], 0, 0, z) + (y != -3); }\n"
    )
    run("gcc", "-std=c99", *STRICT, "-DARDUINO", "-c", *tmp_path.glob("*.c"), cwd=tmp_path)
    run("g++", *STRICT, "sketch.cpp", *tmp_path.glob("*.o"), cwd=tmp_path)
    run(tmp_path / "a.out")
    run("g++", *STRICT, "-x", "c++", "-fsyntax-only", "arm.c", cwd=tmp_path)


@needs("gcc")
def test_the_example_notices_a_changed_gain_and_fast_math_is_refused(tmp_path):
    code = adp.export_c(own(), tmp_path)[1]
    with pytest.raises(AssertionError, match="failed sensor"):
        run("gcc", "-Ofast", "-c", code, cwd=tmp_path)
    code.write_text(code.read_text().replace("3.0", "3.001"))
    run("gcc", "ctl_example.c", code, "-lm", cwd=tmp_path)
    with pytest.raises(AssertionError, match="FAIL"):
        run(tmp_path / "a.out")


@needs("gcc")
@given(st.lists(st.sampled_from(["*/", "/*", "*", "/", "\\", "??/", "?", "\n", "\r", "#error ", "θ", "\0", "a", "A"])))
def test_users_text_stays_in_its_comment(tmp_path_factory, pieces):
    text, folder = "".join(pieces), tmp_path_factory.mktemp("names")
    controller = own(lambda x: -x[0], adp.Report([Check(text, True, text * 20)]), region=[(-1, 1)] * 2)
    controller = dataclasses.replace(controller, states=(text, text + "?"), inputs=(text,), method=text)
    adp.export_c(controller, folder)
    run("gcc", "-std=c99", *STRICT, "-fsyntax-only", "ctl.c", cwd=folder)


def test_the_header_states_the_signals_the_period_and_the_region(exported):
    header, code = ((exported("observer")[0] / "float" / name).read_text() for name in ("ctl.h", "ctl.c"))
    for fact in "y[0]  angle", "xd[1]  speed", "every 0.01", "region -0.5 to 0.5", "u[0]  volts: limits -3 to 3":
        assert fact in header
    assert "y[1]" not in header and "double" not in header + code
    assert re.findall("#include (.*)", header + code) == ['"ctl.h"', "<math.h>"]


@pytest.mark.parametrize("name", ["", "1st", "a b", "../up", "x;y", "ctl\n", "é", "_x", "math", "x" * 99, None])
def test_a_name_must_be_a_safe_identifier(tmp_path, name):
    with pytest.raises(adp.InputError, match="name"):
        adp.export_c(own(), tmp_path, name)
    assert not list(tmp_path.iterdir())


def test_it_replaces_its_own_files_and_no_others(tmp_path):
    (tmp_path / "main.c").write_text("mine")
    adp.export_c(own(), tmp_path)
    assert "7.0" in adp.export_c(own(lambda x: -7 * x), tmp_path)[1].read_text()
    with pytest.raises(adp.InputError, match="main.c exists, and adpkit did not write it"):
        adp.export_c(own(), tmp_path, "main")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ctl.c", "ctl.h", "ctl_example.c", "main.c"]
    assert (tmp_path / "main.c").read_text() == "mine"


def test_a_controller_that_fails_or_is_unchecked_is_refused(tmp_path):
    weak = own(lambda x: -0.5 * x)
    failed = adp.load(adp.save(dataclasses.replace(weak, verdict=adp.verify(weak, PLANT)), tmp_path / "c.json"))
    for controller, plant in (failed, None), (weak, PLANT):
        with pytest.raises(adp.LearningError, match="not exported") as refusal:
            adp.export_c(controller, tmp_path / "out", plant=plant)
        assert refusal.value.reason == "does_not_settle"
    with pytest.raises(adp.InputError, match="plant="):
        adp.export_c(own(verdict=adp.Report([])), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_callback_is_refused_by_name(tmp_path):
    def table_lookup(x):
        return -math.sin(x[0])

    with pytest.raises(adp.InputError, match="table_lookup"):
        adp.export_c(own(table_lookup), tmp_path)


@pytest.mark.parametrize("target", [{"setpoint": [1e7]}, {"targets": [(0, 1e7)]}])
def test_float_is_refused_where_it_is_too_coarse(tmp_path, target):
    far_from_zero = own(lambda x, xd: xd - x, **target)
    with pytest.raises(adp.InputError, match="too coarse"):
        adp.export_c(far_from_zero, tmp_path, precision="float")
    assert len(adp.export_c(far_from_zero, tmp_path)) == 3


@given(st.floats(allow_nan=False, width=32), st.floats(allow_nan=False))
def test_literals_are_exact(single, double):
    assert np.float32(source.literal(single, True).removesuffix("f")) == np.float32(single)
    assert float(source.literal(double, False)) == double
