import numpy as np
import pytest

import adpkit as adp

UNSTABLE = adp.Plant(lambda x: [x[0]], lambda x: [[1]], states=["level"], inputs=["flow"])
PROBLEM = adp.Problem(Q=1, R=1, region=[(-4, 4)])


def test_log_follows_the_exact_solution():
    log = adp.record(UNSTABLE, lambda x: -3 * x, 2, 0.05, x0=[1], excitation=np.sin)
    x, u = log.x[:, 0], log.u[:, 0]
    assert (log.states, log.inputs, x[0]) == (("level",), ("flow",), 1)
    assert u[:-1] == pytest.approx((np.sin(log.t) - 3 * x)[:-1])
    assert x[1:] == pytest.approx(np.exp(0.05) * x[:-1] + np.expm1(0.05) * u[:-1], abs=1e-6)


def test_default_signal_fills_the_region():
    controller = adp.Controller.from_function(lambda x: -3 * x, PROBLEM, inputs=1, dt=0.02)
    log = adp.record(UNSTABLE, controller)
    assert log.dt == pytest.approx(0.02)
    assert 4 <= np.abs(log.x).max() < 7


def test_logged_input_is_the_clipped_one():
    stable = adp.Plant(lambda x: -x, lambda x: [[1]], states=1, inputs=1)
    log = adp.record(stable, problem=PROBLEM.replace(input_limits=[(-1, 2)]), amplitude=10)
    assert (log.u.min(), log.u.max()) == (-1, 2)


def test_sensor_decides_what_is_logged():
    sensor = adp.Sensor(positions_only=True, quantum=0.01)
    spring = adp.Plant(lambda x: [x[1], -x[0] - x[1]], lambda x: [[0], [1]], states=2, inputs=1, sensor=sensor)
    log = adp.record(spring, noise=0.01)
    assert log.positions_only
    assert log.x.std() > 0.02
    assert log.x == pytest.approx(np.round(log.x, 2))


def test_seed_fixes_the_log():
    first, again, other = (adp.record(UNSTABLE, lambda x: -3 * x, 2, noise=0.1, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.x, again.x)
    assert not np.array_equal(first.u, other.u)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({}, "diverged"), ({"band": (2, 1)}, "band"), ({"amplitude": [1, 2]}, "amplitude"), ({"dt": 0}, "dt")],
)
def test_bad_calls_are_named(settings, cause):
    with pytest.raises(adp.InputError, match=cause):
        adp.record(UNSTABLE, **settings)


def test_a_named_setpoint_is_where_a_controller_records():
    controller = adp.Controller.from_function(lambda x, xd: 2 * xd - 3 * x, PROBLEM, inputs=1, dt=0.01)
    log = adp.record(UNSTABLE, controller, 5, problem=PROBLEM.replace(setpoint={"level": 3}), amplitude=0.01)
    assert log.x == pytest.approx(3, abs=0.02)


def test_large_units_are_no_divergence():
    vessel = adp.Plant(lambda x: 5e6 - x, lambda x: 1e4, states=["pascals"], inputs=1)
    assert adp.record(vessel, x0=[5e6], duration=2).x == pytest.approx(5e6, abs=1e4)
