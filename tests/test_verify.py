import dataclasses

import control
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import interp1d

import adpkit as adp
from adpkit._native.function import Function


def scalar_plant(f, **options):
    return adp.Plant(f, lambda x: 1, states=1, inputs=1, **options)


def scalar_law(law, **options):
    problem = adp.Problem(**{"Q": 1, "R": 1, "region": [(-1, 1)], "dt": 0.01, **options})
    return adp.Controller.from_function(law, problem, inputs=1)


def double_integrator(gains, delay=0.0, **options):
    plant = adp.Plant(lambda x: [x[1], 0], lambda x: [0, 1], states=2, inputs=1, delay=delay)
    problem = adp.Problem(Q=[1, 1], R=1, region=[(-1, 1)] * 2, dt=0.01, **options)
    return adp.Controller.from_function(lambda x: -(gains @ x), problem, inputs=1), plant


@given(st.floats(-2, 2), st.floats(-2, 2))
def test_the_verdict_on_a_linear_loop_follows_its_poles(position, speed):
    slowest = np.roots([1, speed, position]).real.max()
    if abs(slowest) > 0.05:
        assert adp.verify(*double_integrator(np.array([position, speed]))).passed == (slowest < 0)


@pytest.mark.parametrize("periods", [0, 3])
def test_margins_match_python_control(periods):
    gains = np.array([4.0, 3.0])
    figures = adp.verify(*double_integrator(gains, delay=periods * 0.01)).figures
    loop = control.c2d(control.ss([[0, 1], [0, 0]], [[0], [1]], gains, 0), 0.01)
    loop = loop * control.tf([1], [1] + [0] * periods, 0.01)
    gain, phase, _, crossover = control.margin(control.frd(loop, np.geomspace(0.1, np.pi / 0.01 * 0.9999, 2000)))
    assert figures["phase_margin"] == pytest.approx(phase, rel=0.01)
    assert figures["delay_margin"] == pytest.approx(np.radians(phase) / crossover, rel=0.01)
    assert figures["gain_margin_up"] == pytest.approx(gain if periods else 2 / (3 * 0.01), rel=0.02)


def test_a_refusal_gives_the_region_that_passes():
    report = adp.verify(scalar_law(lambda x: -3 * x, input_limits=[(-0.6, 0.6)]), scalar_plant(lambda x: x))
    assert report.failures[0].reason == "does_not_settle"
    assert str(report).startswith("FAIL") and "region=[(-0.5, 0.5)]" in report.verdict


def test_a_limit_cycle_does_not_settle():
    controller, _ = double_integrator(np.array([1.0, 0]))
    plant = adp.Plant(lambda x: [x[1], x[1] * (0.01 - x[0] ** 2)], lambda x: [0, 1], states=2, inputs=1)
    assert not adp.verify(controller, plant).passed


def test_a_run_far_slower_than_its_linearisation_passes():
    assert adp.verify(scalar_law(lambda x: -10 * x, input_limits=[(-0.05, 0.05)]), scalar_plant(lambda x: 0)).passed


def test_an_offset_fails_unless_friction_forces_it():
    law = scalar_law(lambda x: -2 * x)
    assert "keeps an error of 0.05" in adp.verify(law, scalar_plant(lambda x: 0.1)).verdict
    controller, _ = double_integrator(np.array([4.0, 3.0]))
    friction = adp.Friction(state=1, size=0.3, width=1e-3)
    sticky = adp.Plant(
        lambda x: [x[1], -0.3 * np.tanh(x[1] / 1e-3)], lambda x: [0, 1], states=2, inputs=1, friction=[friction]
    )
    assert adp.verify(controller, sticky).passed


def test_a_hidden_unstable_mode_fails_though_no_start_excites_it():
    controller, _ = double_integrator(np.array([0.0, 2.0]), starts=[[0, 1]])
    plant = adp.Plant(lambda x: [0.5 * x[0], 0], lambda x: [0, 1], states=2, inputs=1)
    assert "unstable at the target" in adp.verify(controller, plant).verdict


def test_delay_and_noise_are_part_of_the_loop():
    law = scalar_law(lambda x: -20 * x)
    assert adp.verify(law, scalar_plant(lambda x: 0, delay=0.05)).passed
    assert not adp.verify(law, scalar_plant(lambda x: 0, delay=0.09)).passed
    assert not adp.verify(law, scalar_plant(lambda x: 0, sensor=adp.Sensor(noise=2.0))).passed


def test_one_bad_alternative_is_enough_to_fail():
    plant = scalar_plant(lambda x: x)
    plant.alternatives = [scalar_plant(lambda x: 1.5 * x), scalar_plant(lambda x: x + 5 * x**3)]
    report = adp.verify(scalar_law(lambda x: -3 * x), plant)
    assert report.failures[0].reason == "uncertain_model"
    assert report.figures["passing_share"] == 0.5


def test_every_target_in_the_box_is_checked():
    def law(x, xd):
        return xd - 3 * (x - xd)

    plant, limits = scalar_plant(lambda x: -x), [(-2, 2)]
    assert adp.verify(scalar_law(law, targets=[(-1.5, 1.5)], input_limits=limits), plant).passed
    assert not adp.verify(scalar_law(law, targets=[(-1.5, 2.5)], input_limits=limits), plant).passed


def test_a_negative_critic_fails():
    controller = dataclasses.replace(scalar_law(lambda x: -x), critic=Function.of(lambda x, xd: -x * x, 1, 1, shape=()))
    assert adp.verify(controller, scalar_plant(lambda x: 0)).failures[0].reason == "critic_not_positive"


def test_cost_stands_beside_lqr():
    figures = adp.verify(scalar_law(lambda x: -2 * x, starts=[[1]]), scalar_plant(lambda x: 0)).figures
    assert (figures["cost"], figures["lqr_cost"]) == pytest.approx((1.25, 1), rel=0.02)


def test_a_new_log_is_fitted_and_judged():
    t = np.linspace(0, 30, 3001)
    x, rate = np.sin(t) + np.sin(2.3 * t), np.cos(t) + 2.3 * np.cos(2.3 * t)
    law = scalar_law(lambda x: -2 * x)
    logs = [adp.Log(t, x, rate - pole * x, hold="linear") for pole in (1, 3)]
    good, bad, flat = (adp.verify(law, log) for log in [*logs, adp.Log(t, np.exp(-t), 0 * t)])
    assert (good.passed, bad.passed, flat.passed) == (True, False, False)
    assert good.figures["coverage"] == 1
    assert flat.failures[0].reason == "too_little_excitation"


def test_a_report_keeps_text_as_text():
    report = adp.Report([], sections={"<b>": ["<script>"]})
    assert "<script>" not in report._repr_html_() and "<b>" not in report._repr_html_()


def test_the_delay_margin_of_a_loop_with_memory_is_where_it_goes_unstable():
    def plant(delay):
        return scalar_plant(lambda x: x, delay=delay)

    controller = adp.solve(plant(0.2), adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01, integral=True))
    margin = controller.report.figures["delay_margin"]
    assert [adp.verify(controller, plant(0.2 + share * margin)).passed for share in (0.85, 1.15)] == [True, False]


def test_a_very_slow_mode_is_judged_rightly():
    def report(drift):
        plant = adp.Plant(lambda x: [drift(x[0]) + 0.001 * x[1], 0], lambda x: [0, 1], states=2, inputs=1)
        return adp.verify(double_integrator(np.array([0, 20.0]))[0], plant)

    assert report(lambda x: -0.01 * x).passed
    assert not report(lambda x: -0.01 * x + 0.012 * x**3).passed
    assert report(lambda x: 0.0005 - 0.01 * x).figures["steady_error"] == pytest.approx(0.05, rel=0.02)


@pytest.mark.parametrize(("pole", "size", "passes"), [(1, 0.5, True), (1, 0.05, False), (-1, 0.05, True)])
def test_a_log_far_inside_the_region_vouches_only_for_a_plant_that_calms_itself(pole, size, passes):
    t = np.linspace(0, 30, 3001)
    x, rate = size * (np.sin(t) + np.sin(2.3 * t)), size * (np.cos(t) + 2.3 * np.cos(2.3 * t))
    report = adp.verify(scalar_law(lambda x: -3 * x), adp.Log(t, x, rate - pole * x, hold="linear"))
    assert [check.name for check in report.failures] == ([] if passes else ["Reach"])


def test_a_law_of_the_whole_state_is_judged_on_a_rig_that_measures_positions():
    sensor = adp.Sensor(positions_only=True, noise=0.01)
    plant = adp.Plant(lambda x: [x[1], 0], lambda x: [0, 1], states=2, inputs=1, sensor=sensor)
    problem = adp.Problem(Q=1, R=1, region=[(-1, 1)] * 2, dt=0.01)
    report = adp.verify(adp.Controller.from_function(lambda x: -x[0] - 2 * x[1], problem, inputs=1), plant)
    assert report.passed and report.figures["jitter"] > 0
    assert "speeds that this rig does not measure" in str(report)


def test_a_period_too_short_to_see_the_loop_settle_is_named_as_the_cause():
    plant = adp.Plant(lambda x: [x[0]], lambda x: [[1]], states=1, inputs=1)
    with pytest.raises(adp.LearningError, match="still on its way .* longer dt"):
        adp.solve(plant, adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=1e-9))


@pytest.mark.parametrize(
    ("f", "verb"),
    [(lambda x: np.sqrt(x + 2) - np.sqrt(2), "diverges, or runs to where f or g is undefined,"), (np.sin, "diverges")],
)
def test_a_run_that_may_have_left_the_model_is_not_said_simply_to_diverge(f, verb):
    report = adp.verify(scalar_law(lambda x: x), scalar_plant(f))
    assert report.failures[0].detail.startswith(f"The loop {verb} from")


def test_a_table_is_never_asked_for_a_state_that_no_run_reached():
    table = interp1d([-3, 3], [3, -3])  # It raises outside its range.
    plant = adp.Plant(lambda x: [table(x[0])[()], x[1]], lambda x: [0, 1], states=2, inputs=1)
    problem = adp.Problem(Q=1, R=1, region=[(-1, 1)] * 2, dt=0.1)
    report = adp.verify(adp.Controller.from_function(lambda x: 0.0, problem, inputs=1), plant)
    assert plant.f.untraced and report.failures[0].detail.startswith("The loop diverges from")
