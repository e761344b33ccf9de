"""The loop around a policy, on plants written by hand. The policy is LQR, so that only the loop is under test."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adpkit as adp
from adpkit._design.loop import Tuning, deploy, design_model
from adpkit._design.lqr import lqr_controller
from adpkit._model.target import resolve_target
from benchmarks.accuracy_rigs import DISK_PROBLEM, authors_disk, quantised, run

ENCODER = adp.Sensor(positions_only=True, noise=0.003 / np.sqrt(12), quantum=0.003)
BALANCE = adp.Problem(Q=[10, 1], R=1, region=[(-1, 1), (-3, 3)], dt=0.01)


def deployed(plant, problem, **tuning):
    problem, _ = resolve_target(plant, problem)
    return deploy(lqr_controller(design_model(plant), problem), plant, Tuning(**tuning))


def pendulum(load=0.0, gain=1.0, **rig):
    return adp.Plant(
        lambda x: [x[1], 9.8 * np.sin(x[0]) - x[1] + load], lambda x: [[0], [gain]], states=2, inputs=1, **rig
    )


def lag(rate=1.0, load=0.0, gain=1.0, **rig):
    return adp.Plant(lambda x: [load - rate * x[0]], lambda x: [[gain]], states=1, inputs=1, **rig)


def tanks(valve=1.0, leak=0.0, **rig):
    def drift(x):
        upper, lower = 0.1 * x / (x**2 + 0.01) ** 0.25
        return [-valve * upper, valve * upper - lower - leak]

    return adp.Plant(drift, lambda x: [[0.05], [0]], states=["upper", "lower"], inputs=1, **rig)


def disk():
    """A fit that is a little off the authors' model, as a real one is."""
    return adp.Plant(
        lambda x: [x[1], 4 - 135 * np.sin(x[0]) - 1.1 * x[1] - 6.5 * np.tanh(x[1] / 0.1)],
        lambda x: [[0], [28.5]],
        states=2,
        inputs=1,
        delay=0.025,
        sensor=ENCODER,
        friction=[adp.Friction(1, 6.5, 0.1)],
    )


def test_an_ideal_plant_needs_only_the_policy():
    assert deployed(pendulum(), BALANCE).body is None


def test_integral_action_costs_nothing_on_the_exact_model():
    plain, integrating = (deployed(pendulum(), BALANCE.replace(integral=flag)) for flag in (False, True))
    runs = [adp.simulate(pendulum(), controller, [1, 1], 5) for controller in (plain, integrating)]
    assert runs[1].u == pytest.approx(runs[0].u, abs=2e-3)


@settings(max_examples=8)
@given(periods=st.floats(0.1, 40), rate=st.sampled_from([-0.3, 0.5, 500.0]))
def test_any_delay_is_predicted_exactly_on_a_linear_plant(periods, rate):
    """Each input is the policy's at the state on which it begins to act, which a closed form gives."""
    problem, late = adp.Problem(Q=10, R=1, region=[(-1, 1)], dt=0.1), lag(rate, delay=0.1 * periods)
    controller = deployed(late, problem)
    pole = np.exp(-0.1 * rate) + np.expm1(-0.1 * rate) / rate * controller.K[0, 0]
    expected = -controller.K[0, 0] * np.exp(-rate * late.delay) * pole ** np.arange(60)
    assert adp.simulate(late, controller, [1], 6).u[:60, 0] == pytest.approx(expected, abs=1e-5)


def test_a_long_delay_on_a_nonlinear_plant_is_predicted_in_a_small_graph():
    late, problem = pendulum(delay=0.2), BALANCE.replace(dt=0.002)
    controller = deployed(late, problem)
    run = adp.simulate(late, controller, [0.6, 0], 2)
    assert run.u[:-100] == pytest.approx(controller(run.x[100:]), abs=0.01 * np.abs(run.u).max())
    assert controller.loop.step.graph.n_instructions() < 50 * 100


def test_a_delay_of_too_many_periods_is_refused():
    with pytest.raises(adp.InputError, match="5000 periods.*longer dt"):
        deployed(lag(delay=50), adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01))


@pytest.mark.parametrize("angle", [0.0, -0.7, 40.0])
def test_the_observer_starts_without_a_kick(angle):
    carriage = adp.Plant(lambda x: [x[1], -x[1]], lambda x: [[0], [5]], states=2, inputs=1, sensor=ENCODER)
    controller = deployed(carriage, BALANCE.replace(setpoint=[angle + 0.5, 0], integral=True))
    ideal = adp.simulate(carriage, dataclasses.replace(controller, body=None), [angle, 0], 2)
    assert adp.simulate(carriage, controller, [angle, 0], 2).u == pytest.approx(ideal.u, abs=1e-5)


def test_speeds_from_an_encoder_cost_little_and_keep_the_input_quiet():
    problem = BALANCE.replace(dt=0.001)
    controller = deployed(pendulum(sensor=ENCODER), problem)
    run = adp.simulate(pendulum(), controller, [0.8, 0], 10, quantum=0.003)
    ideal = adp.simulate(pendulum(), deployed(pendulum(), problem), [0.8, 0], 10)
    one_count_by_differences = controller.K[0, 1] * 0.003 / problem.dt
    assert run.cost < 1.01 * ideal.cost
    assert run.u[5000:].std() < 0.02 * one_count_by_differences


def test_a_noisy_state_is_filtered():
    noise = np.array([0.03, 0.1])
    filtering, plain = deployed(pendulum(sensor=adp.Sensor(noise=noise)), BALANCE), deployed(pendulum(), BALANCE)
    quiet, loud = (adp.simulate(pendulum(), law, [0, 0], 20, noise=noise) for law in (filtering, plain))
    assert quiet.u.std() < 0.6 * loud.u.std()
    assert quiet.cost < loud.cost


def test_the_observer_recovers_from_a_wild_reading():
    spring = adp.Plant(lambda x: [x[1], -(x[0] ** 3)], lambda x: [[0], [1]], states=2, inputs=1, sensor=ENCODER)
    controller = deployed(spring, BALANCE.replace(integral=True, input_limits=[(-5, 5)]))
    loop = controller.start()
    for reading in [0.0] * 200 + [1e3]:
        loop.step([reading])
    assert loop.step([0.1]) == pytest.approx(controller([0.1, 0]))


@settings(max_examples=6)
@given(load=st.floats(-3, 3), gain=st.floats(0.8, 1.3), delay=st.sampled_from([0, 0.025]), encoder=st.booleans())
def test_a_load_and_a_wrong_gain_leave_no_offset(load, gain, delay, encoder):
    model = pendulum(delay=delay, sensor=adp.Sensor(positions_only=encoder))
    controller = deployed(model, BALANCE.replace(setpoint=[0.5, 0], integral=True))
    assert np.abs(adp.simulate(pendulum(load, gain, delay=delay), controller, [0, 0], 20).e[-1]).max() < 1e-6


def test_without_integral_action_that_offset_remains():
    controller = deployed(pendulum(), BALANCE.replace(setpoint=[0.5, 0]))
    assert adp.simulate(pendulum(2), controller, [0, 0], 20).e[-1, 0] > 0.1


@pytest.mark.parametrize("asked", [[4, 4], [4, 9], [0, 1]], ids=["as designed", "higher", "lower"])
@pytest.mark.parametrize(("Q", "named"), [([1, 1], (1,)), ([0, 1], ())], ids=["named", "weighted"])
def test_a_leak_that_the_input_cannot_cancel_leaves_no_offset_where_it_matters(Q, named, asked):
    problem = adp.Problem(Q=Q, R=1, region=[(-2, 2)] * 2, setpoint=[4, 4], input_limits=[(0, 12)], dt=1, integral=True)
    controller = deployed(tanks(delay=15.5), problem, named=named)
    run = adp.simulate(tanks(1.2, 0.03, delay=15.5), controller, [2, 2], 3000, target=lambda t: asked)
    assert run.x[-1, 1] == pytest.approx(asked[1], abs=1e-4)


def test_a_long_saturation_winds_nothing_up():
    problem = adp.Problem(Q=10, R=1, region=[(-1, 1)], input_limits=[(-1, 1)], dt=0.01, integral=True)
    run = adp.simulate(lag(load=0.2), deployed(lag(), problem), [0], 55, target=lambda t: [5 if t < 50 else 0.5])
    assert np.abs(run.u).max() == 1
    assert run.u[5000] < 0
    assert run.x[5000:].min() == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize("told", ["as a Reference", "at run time"])
def test_a_sine_is_followed_through_a_coarse_period_and_a_delay(told):
    sine, late = adp.Reference(lambda xd: [xd[1], -4 * xd[0]], initial=[0, 1]), pendulum(delay=0.075)
    controller = deployed(late, BALANCE.replace(dt=0.05, reference=sine if told == "as a Reference" else None))

    def target(t):
        return [np.sin(2 * t) / 2, np.cos(2 * t)], [np.cos(2 * t), -2 * np.sin(2 * t)]

    run = adp.simulate(late, controller, [0, 1], 10, target=target if told == "at run time" else None)
    # At run time the target's jerk is unknown: 4 over the lag of 0.1, against the loop's stiffness.
    unforeseen = 0 if told == "as a Reference" else 4 * 0.1 / (controller.K[0, 0] - 9.8)
    assert np.abs(run.e[100:-1, 0]).max() < 0.002 + unforeseen


@pytest.mark.parametrize("rig", [{}, {"delay": 0.025}], ids=["ideal", "delayed"])
def test_a_rate_given_at_run_time_is_fed_forward(rig):
    """On ``x' = -2 x + 4 u``, the ramp ``xd = 3 t`` needs ``u = (3 + 6 t) / 4``. Untold, the loop lags behind it."""
    plant, dt = lag(2, gain=4, **rig), 1e-3
    controller = adp.solve(plant, adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=dt))
    told = adp.simulate(plant, controller, [0], 4, target=lambda t: ([3 * t], [3]))
    behind = 0 if rig else 3 * dt / np.sqrt(20)  # The bare policy does not look to the middle of the period.
    acting = told.t[3000:-1] + plant.delay + dt / 2
    assert told.e[3000:-1, 0] == pytest.approx(-behind, abs=1e-5)
    assert told.u[3000:-1, 0] == pytest.approx((3 + 6 * acting - 2 * behind) / 4, abs=1e-5)
    if not rig:
        untold = adp.simulate(plant, controller, [0], 4, target=lambda t: [3 * t])
        assert untold.e[-2, 0] == pytest.approx(-3 / np.sqrt(20), rel=5e-3)
        assert controller.start().step([1], [1], [3]) == pytest.approx(5 / 4)


def test_a_rate_given_at_run_time_is_fed_forward_under_a_nonlinear_policy():
    loop = adp.solve(pendulum(gain=2), BALANCE.replace(targets=[(-1, 1), (-1, 1)], integral=False)).start()
    for angle, speed, acceleration in np.random.default_rng(0).uniform(-1, 1, (5, 3)):
        needed = (acceleration - 9.8 * np.sin(angle) + speed) / 2
        assert loop.step([angle, speed], [angle, speed], [speed, acceleration]) == pytest.approx(needed)


def test_a_set_point_stands_still_under_a_controller_that_was_designed_for_a_reference():
    sine, late = adp.Reference(lambda xd: [xd[1], -4 * xd[0]], initial=[0, 1]), pendulum(delay=0.075)
    run = adp.simulate(late, deployed(late, BALANCE.replace(reference=sine)), [0, 0], 10, target=lambda t: [0.4, 0])
    assert run.x[-1] == pytest.approx([0.4, 0], abs=1e-6)


def test_friction_is_fed_forward_from_the_target_speed():
    motor = adp.Plant(
        lambda x: -x - 2 * np.tanh(x / 0.01), lambda x: [[4]], states=1, inputs=1, friction=[adp.Friction(0, 2, 0.01)]
    )
    controller = deployed(motor, adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01))
    assert controller([[3], [-3], [0]], [[3], [-3], [0]])[:, 0] == pytest.approx([1.25, -1.25, 0])
    assert controller.K[0, 0] == pytest.approx((np.sqrt(17) - 1) / 4, rel=0.03)


@pytest.mark.parametrize("target", [0.4, -0.4])
@pytest.mark.parametrize(("breakaway", "offset"), [(6.06, 0.005), (9, 0.05), (12, 0.05)])
def test_a_sticking_plant_comes_to_rest_without_chatter_or_hunting(breakaway, offset, target):
    loop = deployed(disk(), DISK_PROBLEM.replace(dt=0.025, integral=True)).start()
    rig = authors_disk(breakaway)
    x, u = run(rig, lambda k, x: loop.step(quantised(x[:1], 0.003), [target, 0]), [0.1, 0], 2000, delay=1)
    assert np.abs(x[1200:, 0] - target).max() < offset
    assert np.ptp(u[1200:]) < 1e-9


def test_a_discounted_policy_rejects_a_load_on_request():
    problem = adp.Problem(Q=10, R=1, region=[(-1, 1)], dt=0.01, discount=0.1, integral=True)
    assert adp.simulate(lag(load=0.5), deployed(lag(), problem), [1], 15).x[-1] == pytest.approx(0, abs=1e-6)


@settings(max_examples=5)
@given(exponents=st.lists(st.floats(-4, 4), min_size=4, max_size=4))
def test_the_loop_does_not_depend_on_units(exponents):
    def inputs(length, force, time, cost):
        state = np.array([length, length / time])

        def rig(load, **known):
            def drift(x):
                angle, speed = x / state
                return state / time * np.array([speed, 9.8 * np.sin(angle) - 0.5 * np.tanh(speed / 0.2) + load])

            gain = [[0], [state[1] / time / force]]
            return adp.Plant(drift, lambda x: gain, states=2, inputs=1, delay=0.025 * time, **known)

        problem = adp.Problem(
            Q=cost * np.array([10, 1]) / state**2,
            R=cost / force**2,
            region=BALANCE.region * state[:, None],
            input_limits=[(-15 * force, 15 * force)],
            dt=0.01 * time,
            integral=True,
        )
        friction = [adp.Friction(1, 0.5 * state[1] / time, 0.2 * state[1])]
        model = rig(0, sensor=adp.Sensor(True, 0.01 * length), friction=friction)
        return adp.simulate(rig(1), deployed(model, problem), 0.7 * state, 3 * time, noise=0.01 * length).u / force

    assert inputs(*10.0 ** np.array(exponents)) == pytest.approx(inputs(1, 1, 1, 1), abs=1e-3)


def test_no_load_is_cancelled_through_an_input_that_vanishes_at_the_target():
    def bilinear(load):
        return adp.Plant(lambda x: load - x, lambda x: [x], states=1, inputs=1)

    controller = deployed(bilinear(0), adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=0.01, integral=True))
    assert np.abs(adp.simulate(bilinear(0.01), controller, [0], 10).u).max() < 0.1
    assert "no integral action" in controller.notes[-1]


def test_positions_that_do_not_reveal_the_other_states_are_refused():
    apart = adp.Plant(lambda x: [-x[0], x[1]], lambda x: [[1], [1]], states=2, inputs=1, sensor=ENCODER)
    with pytest.raises(adp.InputError, match=r"\['x2'\] must be the speeds of \['x1'\]"):
        deployed(apart, BALANCE)
