"""The two routes through a model: their arguments, their defaults, and what they try before they refuse."""

import dataclasses

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import adpkit as adp
from adpkit import benchmarks
from adpkit._design import hjb
from adpkit._native.function import Function
from benchmarks.accuracy_learn import gaps

LAG = adp.Problem(Q=1, R=0.1, region=[(-1, 1)], dt=0.01)


def lag(load=0.0, **rig):
    return adp.Plant(lambda x: load - x, lambda x: [[1]], states=1, inputs=1, **rig)


def lag_log(dt=0.02, duration=30, inputs=1):
    """Of `x' = -x + u1`; a second input stays at 3."""
    t = np.arange(0, duration, dt)
    x, rate = np.sin(t) + np.sin(3.3 * t), np.cos(t) + 3.3 * np.cos(3.3 * t)
    return adp.Log(t, x, np.column_stack([rate + x, 3 + 0 * t])[:, :inputs], hold="linear")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: adp.solve(lag_log(), LAG), "plant must be a Plant.*call learn"),
        (lambda: adp.solve(lag(), {"Q": 1}), "problem must be a Problem"),
        (lambda: adp.solve(benchmarks.pendulum().plant, LAG), "region has 1 rows"),
        (lambda: adp.learn(lag(), LAG), "call solve"),
        (lambda: adp.learn("run.csv", LAG), "read_log"),
        (lambda: adp.learn(lag_log(), None), "problem must be a Problem"),
        (lambda: adp.learn(lag_log(), benchmarks.pendulum().problem), "region has 2 rows"),
        (lambda: adp.learn(lag_log(), LAG.replace(setpoint={"speed": 1})), "setpoint names 'speed'"),
    ],
)
def test_wrong_arguments_are_named(call, message):
    with pytest.raises(adp.InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("changes", "offset"),
    [({}, True), ({"integral": True}, False), ({"setpoint": [1]}, False), ({"setpoint": [1], "integral": False}, True)],
)
def test_solve_removes_offsets_at_a_set_point_or_on_request(changes, offset):
    error = adp.simulate(lag(load=0.5), adp.solve(lag(), LAG.replace(**changes)), [0], 15).e[-1, 0]
    assert error == pytest.approx(0.5 / np.sqrt(11) if offset else 0, rel=0.02, abs=1e-6)


def test_solve_holds_the_named_state_under_a_load_that_the_input_does_not_reach():
    def motor(load):
        return adp.Plant(
            lambda x: [20 * x[1] - x[0] - load, -100 * x[1] - 5 * x[0]],
            lambda x: [[0], [100]],
            states=["speed", "current"],
            inputs=["volts"],
        )

    problem = adp.Problem(Q=[1, 1], R=1, region=[(-5, 5), (-3, 3)], setpoint={"speed": 10})
    run = adp.simulate(motor(30), adp.solve(motor(0), problem), [8, 0], 5)
    assert run.x[-1] == pytest.approx([10, 2], abs=1e-4)


def test_a_long_delay_lengthens_a_period_that_is_left_open():
    assert adp.solve(lag(delay=5), LAG.replace(dt=None)).dt == pytest.approx(0.1)


def test_learn_runs_at_the_period_of_the_log_and_leaves_no_offset():
    controller = adp.learn(lag_log(), LAG.replace(dt=None))
    assert controller.dt == 0.02
    assert adp.simulate(lag(load=0.5), controller, [1], 15).x[-1] == pytest.approx(0, abs=1e-4)
    assert adp.learn(lag_log(), LAG).dt == 0.01


def test_an_input_that_never_moved_stays_where_it_was():
    controller = adp.learn(lag_log(inputs=2), LAG)
    assert controller([0.5])[1] == controller.start().step([0.5])[1] == 3


@pytest.mark.parametrize(
    ("law", "gain", "change"),
    [
        (lambda x: 5 * x**3 - 2 * x, 2, "LQR's policy near the region's edge"),
        (lambda x: 3 * x, np.sqrt(11) - 1, "LQR's policy"),
    ],
    ids=["unstable at the edge", "unstable throughout"],
)
def test_a_design_that_fails_gives_way_to_lqr_and_the_report_says_so(monkeypatch, law, gain, change):
    design = hjb.design

    def spoilt(*arguments, **options):
        policy = Function.of(lambda x, xd, xd_dot: law(x), 1, 1, 1)
        return dataclasses.replace(design(*arguments, **options), policy=policy, method="spoilt")

    monkeypatch.setattr(hjb, "design", spoilt)
    controller = adp.solve(lag(), LAG)
    assert controller.K[0, 0] == pytest.approx(gain, rel=0.03)
    assert f"The first design was refused (does_not_settle), so this one has {change}." in str(controller.report)


def test_a_design_that_nearly_settles_is_tuned_again_on_other_starts(monkeypatch):
    design = hjb.design

    def spoilt_at_first(*arguments, seed, **options):
        sound, policy = design(*arguments, seed=seed, **options), Function.of(lambda x, *_: 5 * x**3 - 2 * x, 1, 1, 1)
        return sound if seed else dataclasses.replace(sound, policy=policy, method="spoilt")

    monkeypatch.setattr(hjb, "design", spoilt_at_first)
    controller = adp.solve(lag(), LAG)
    assert controller.K[0, 0] == pytest.approx(np.sqrt(11) - 1, rel=0.03)
    assert "so this one has a policy tuned on other starts." in str(controller.report)


def test_a_region_that_no_design_can_hold_is_refused_with_one_that_passes():
    unstable = adp.Plant(lambda x: x, lambda x: [[1]], states=1, inputs=1)
    with pytest.raises(adp.LearningError, match="does settle from") as refusal:
        adp.solve(unstable, LAG.replace(input_limits=[(-0.6, 0.6)], integral=True))
    assert refusal.value.reason == "does_not_settle"
    assert refusal.value.partial["report"].figures["passing_share"] == 0.5


def test_a_log_that_leaves_doubt_is_refused_with_the_next_experiment():
    case = benchmarks.pendulum()
    near_rest = case.problem.replace(region=0.02 * case.problem.region)
    log = dataclasses.replace(case, problem=near_rest).log(duration=3, noise=0.1)
    with pytest.raises(adp.LearningError, match="Record for") as refusal:
        adp.learn(log, case.problem)
    assert refusal.value.partial["experiment"].duration > 3


@pytest.mark.parametrize("seed", [0, 4, 13])
def test_learn_is_near_the_optimum_on_noisy_logs_of_unstable_plants(seed):
    assert max(gaps(benchmarks.converse(3, 2, seed=seed, unstable=True), noise=0.05, seed=seed)) < 0.01


@pytest.mark.parametrize("seed", [20, 39])
def test_a_design_that_only_just_fails_is_made_again_for_the_model_that_it_failed_on(seed):
    case = benchmarks.converse(3, 2, seed=seed, unstable=True)
    controller = adp.learn(case.log(noise=0.05, seed=seed), case.problem)
    assert "designed for one of the other models" in controller.notes[0]
    assert case.gap(controller) < 0.01


def pendulum_gap(state, force, time):
    """Of ``learn`` on one noisy log, with each state, the input and time multiplied by these."""
    case = benchmarks.pendulum()
    log = case.log(noise=0.02)
    plant = adp.Plant(
        lambda x: state / time * np.array([x[1] / state[1], 9.8 * np.sin(x[0] / state[0]) - x[1] / state[1]]),
        lambda x: [[0], [state[1] / time / force]],
        states=2,
        inputs=1,
    )
    problem = adp.Problem(Q=10 / state**2, R=force**-2, region=case.problem.region * state[:, None])
    controller = adp.learn(adp.Log(log.t * time, log.x * state, log.u * force), problem)
    return adp.simulate(plant, controller, case.x0 * state, case.horizon * time).cost / time / case.optimum - 1


@pytest.fixture(scope="module")
def gap_in_si_units():
    return pendulum_gap(np.ones(2), 1.0, 1.0)


@settings(max_examples=4)
@given(factors=st.lists(st.sampled_from([1e3, 180 / np.pi, 1e-3, 0.37, 1.0]), min_size=4, max_size=4))
@example(factors=[1e3, 1e3, 1e3, 1.0])
def test_the_gap_of_learn_does_not_depend_on_units(gap_in_si_units, factors):
    assert pendulum_gap(np.array(factors[:2]), *factors[2:]) == pytest.approx(gap_in_si_units, abs=0.001)
