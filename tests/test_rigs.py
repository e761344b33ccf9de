"""`learn` on real rigs' logs and a simulated stage, each judged on an independent model."""

import numpy as np
import pytest

import adpkit as adp
from benchmarks import accuracy_rigs as rigs


@pytest.fixture(scope="module")
def disk(real_logs):
    return rigs.disk(real_logs)


@pytest.fixture(scope="module")
def qube(real_logs):
    return rigs.qube(real_logs)


@pytest.fixture(scope="module")
def heater(real_logs):
    return rigs.heater(real_logs)


def test_the_disk_shows_its_sine_friction_and_delay(disk):
    assert "sin(th)" in disk["terms"]
    assert disk["friction"] == pytest.approx(6.06, rel=0.2)
    assert disk["delay"] == pytest.approx(0.025, rel=0.3)


def test_the_disk_costs_less_than_with_no_control(disk):
    assert disk["cost beside no control"] < 0.8


def test_the_disk_holds_set_points_without_chatter(disk):
    assert disk["offset"] < disk["offset that friction forces"]
    assert disk["input's range at rest"] < 1e-6


@pytest.mark.parametrize("which", ["gain", "gain from the first half"])
def test_the_qube_gain_is_near_that_of_a_simple_fit(qube, which):
    assert qube[which] == pytest.approx([-3.4, -32.5, -1.36, -2.7], rel=0.2)


def test_the_qube_balances_on_a_model_of_the_half_that_it_did_not_see(qube):
    assert qube["largest angle after 1 s"] < 0.03
    assert qube["arm's mean offset"] < rigs.QUBE_STEP
    assert qube["input's RMS at rest"] < 0.25  # What the encoders put into the PD loop that recorded the log.


def test_the_heater_model_predicts_the_other_log(heater):
    assert heater["RMS error on the step log"] < 1.5


def test_the_heater_holds_its_temperature_with_a_wrong_gain(heater):
    assert heater["offset with the gain 20% off"] < rigs.HEATER_STEP / 2
    assert heater["overshoot from cold"] < 2


def test_the_heater_step_log_alone_is_refused(heater):
    assert heater["the step log alone"].startswith("too_little_excitation: The input never changes")


def test_the_motor_pendulum_settles_on_a_simple_fit(real_logs):
    loop = adp.learn(rigs.motor_log(real_logs), rigs.MOTOR_PROBLEM).start()
    rig = rigs.Axis(lambda angle, speed, u: -20.7 * np.sin(angle) + 3.8 * u, 0, 0, 1 / 300, 2)
    x, _ = rigs.run(rig, lambda k, x: loop.step(x, [0.5, 0]), [-0.5, 0], 3000)
    assert np.abs(x[-300:] - [0.5, 0]).max() < 0.01


@pytest.mark.parametrize("stage", [rigs.Stage(), rigs.OTHER_STAGES["heavy friction"]], ids=["usual", "heavy friction"])
def test_a_stage_follows_a_sine_far_better_than_with_a_linear_fit(stage):
    assert rigs.stage(stage)["ratio"] < 0.25
