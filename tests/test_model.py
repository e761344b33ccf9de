import math

import casadi as ca
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import lsq_linear

import adpkit as adp
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.greedy import minimise
from adpkit._model.target import resolve_target
from adpkit._native.function import Function

GOOD = {"Q": [1, 1], "R": 1, "region": [(-1, 1)] * 2}
PENDULUM = adp.Plant(lambda x: [x[1], -np.sin(x[0])], lambda x: [0, 2], states=["angle", "speed"], inputs=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Q": [1, 1, 1]}, "Q must have shape"),
        ({"Q": [1, np.nan]}, "Q holds nan"),
        ({"Q": [1, -1]}, "Q is not positive"),
        ({"Q": lambda e: e[0]}, "not negative"),
        ({"Q": lambda e: 1 + e @ e}, "zero error"),
        ({"R": 0}, "R is not positive definite"),
        ({"R": [[1, 2], [2, 1]]}, "R is not positive definite"),
        ({"R": lambda x: x[0]}, "not positive definite"),
        ({"R": [1, 1]}, "number of inputs"),
        ({"region": [(1, -1), (-1, 1)]}, "empty"),
        ({"region": [(1, 2), (-1, 1)]}, "leaves out zero"),
        ({"input_limits": [(0, 0)]}, "input_limits"),
        ({"setpoint": {"hight": 1}}, "the states are"),
        ({"setpoint": [0, 1]}, "equation of angle"),
        ({"setpoint": [1, 0], "input_limits": [(-0.1, 0.1)]}, "beyond the limits"),
        ({"reference": adp.Reference(lambda xd: [-xd[1], xd[0]], [0, 1])}, "equation of angle.*discount="),
        ({"dt": -1}, "dt"),
    ],
)
def test_a_wrong_problem_names_its_cause(change, message):
    with pytest.raises(adp.InputError, match=message):
        resolve_target(PENDULUM, adp.Problem(**{**GOOD, **change}))


def test_unspecified_states_are_solved_for():
    tanks = adp.Plant(lambda x: [-np.sqrt(x[0]), np.sqrt(x[0]) - 2 * x[1]], lambda x: [1, 0], states=2, inputs=1)
    problem, _ = resolve_target(tanks, adp.Problem(**GOOD, setpoint={"x1": 9}))
    np.testing.assert_allclose(problem.target, [9, 1.5])
    assert ErrorDynamics.of(tanks, problem).linearise().ud == pytest.approx(3)


def test_a_fitted_model_moves_the_target_a_little_but_not_far():
    def offset(size):
        return adp.Plant(lambda x: [size - x[0], 0], lambda x: [0, 1], states=2, inputs=1)

    problem, notes = resolve_target(offset(0.03), adp.Problem(**GOOD), fitted=True)
    np.testing.assert_allclose(problem.target, [0.03, 0], atol=1e-9)
    assert "3.00%" in notes[0]
    with pytest.raises(adp.LearningError) as refusal:
        resolve_target(offset(0.8), adp.Problem(**GOOD), fitted=True)
    assert refusal.value.reason == "infeasible_target"


@pytest.mark.parametrize(
    ("g", "limits", "target", "expected"),
    [
        ([[1, -1]], [(0, 5), (0, 5)], [2], [2, 0]),
        ([[1, -1]], [(0, 5), (0, 5)], [-3], [0, 3]),
        ([[1, 1, 1]], [(-1, 1), (-2, 2), (-9, 9)], [5.5], [1, 2, 2.5]),
        ([[1, -1]], [(1, 5), (1, 5)], [0.5], [1.5, 1]),
        ([[1, 2, 3]], None, [14], [1, 2, 3]),
        ([[1, -1, 0], [0, 0, 1e-4]], [(0, 5), (0, 5), (-9, 9)], [2, 3e-4], [2, 0, 3]),
        ([[1, -1, 0, 1], [0, 0, 1, 1]], [(0, 5)] * 4, [-2, 1], [0, 2, 1, 0]),
    ],
)
def test_spare_inputs_share_the_steady_input_within_their_limits(g, limits, target, expected):
    n, m = np.shape(g)
    plant = adp.Plant(lambda x: -x, lambda x: g, states=n, inputs=m)
    problem, _ = resolve_target(plant, adp.Problem(1, 1, [(-1, 1)] * n, setpoint=target, input_limits=limits))
    assert ErrorDynamics.of(plant, problem).linearise().ud == pytest.approx(expected, abs=1e-9)


def test_a_heater_and_a_cooler_hold_either_side_but_no_more_than_they_can():
    room = adp.Plant(lambda x: -x, lambda x: [[1, -1]], states=1, inputs=["heat", "cool"])
    problem = adp.Problem(1, 1, [(-1, 1)], setpoint=[2], input_limits=[(0, 5)] * 2, targets=[(-3, 3)])
    controller = adp.solve(room, problem)
    for target, held in (2, [2, 0]), (-3, [0, 3]):
        run = adp.simulate(room, controller, [target - 1], 20, xd0=[target])
        assert [*run.x[-1], *run.u[-1]] == pytest.approx([target, *held], abs=1e-6)
    with pytest.raises(adp.InputError, match="beyond the limits"):
        resolve_target(room, problem.replace(setpoint=[6]))


def test_the_steady_input_is_zero_where_g_vanishes():
    plant = adp.Plant(lambda x: -x, lambda x: x, states=2, inputs=1)
    assert ErrorDynamics.of(plant, adp.Problem(**GOOD)).linearise().ud == 0


@given(st.integers(1, 5), st.integers(0, 1000))
def test_the_greedy_input_is_the_bounded_optimum(m, seed):
    rng = np.random.default_rng(seed)
    root = np.eye(m) + 0.15 * rng.normal(size=(m, m))
    R, slope, centre = root.T @ root, 3 * rng.normal(size=m), rng.normal(size=m)
    limits = np.c_[-rng.random(m), rng.random(m)]
    free = centre - np.linalg.solve(R, slope) / 2
    expected = lsq_linear(root, root @ free, limits.T, method="bvls").x
    found = ca.evalf(minimise(ca.SX(slope), ca.SX(centre), ca.SX(R), limits)).full().ravel()
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_the_bellman_error_vanishes_for_a_known_optimum():
    def gain(x):
        return np.cos(2 * x[0]) + 2

    plant = adp.Plant(
        lambda x: [x[1] - x[0], -x[0] / 2 - x[1] * (1 - gain(x) ** 2) / 2],
        lambda x: [0, gain(x)],
        states=2,
        inputs=1,
    )
    dynamics, origin = ErrorDynamics.of(plant, adp.Problem(**GOOD)), ca.SX(2, 1)

    def bellman(e):
        value = e[0] ** 2 / 2 + e[1] ** 2
        u = dynamics.greedy(e, origin, ca.gradient(value, e))
        return dynamics.omega(value, e, origin, u) + dynamics.running_cost(e, origin, u)

    np.testing.assert_allclose(Function.of(bellman, 2)(np.random.default_rng(0).normal(size=(9, 2))), 0, atol=1e-12)


def test_bases_combine_and_match_their_names():
    basis = adp.Polynomial(1) + adp.Polynomial(2, of=[0]) + adp.Polynomial(1, 1, of=[1]) * adp.Trigonometric(of=[0])
    assert basis.names(["a", "b"]) == ["1", "a", "b", "a^2", "b sin(a)", "b cos(a)"]
    np.testing.assert_allclose(basis([2, 3]), [1, 2, 3, 4, 3 * np.sin(2), 3 * np.cos(2)])
    mixed = (lambda x: [x[0] ** 3]) + adp.Radial([[0, 0]], width=[1, 2]) + adp.Network(3)
    assert mixed([[1, 2]])[0, :3] == pytest.approx([1, np.exp(-1), 1])


def test_a_state_is_solved_for_where_the_drift_is_undefined_at_zero():
    tanks = adp.Plant(
        lambda x: [-np.sqrt(x[0]), np.sqrt(x[0]) - np.sqrt(x[1]) / 2], lambda x: [1, 0], states=2, inputs=1
    )
    np.testing.assert_allclose(resolve_target(tanks, adp.Problem(**GOOD, setpoint=[None, 8]))[0].target, [2, 8])


def _pendulum(**options):
    return adp.Plant(lambda x: [x[1], -np.sin(x[0])], lambda x: [[0], [2]], states=2, inputs=1, **options)


def test_a_scalar_input_acts_through_g():
    np.testing.assert_allclose(_pendulum().rate([0, 1], 0.5), [1, 1])
    with pytest.raises(adp.InputError, match="shapes"):
        _pendulum().rate([0, 1, 2], [0.5])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: _pendulum(sensor=adp.Sensor(noise=[1, 2, 3])), "noise"),
        (lambda: _pendulum(sensor=adp.Sensor(quantum=-1)), "quantum"),
        (lambda: _pendulum(friction=[adp.Friction(2, 1, 0.1)]), "index"),
        (lambda: _pendulum(friction=[adp.Friction(1, 1, 0)]), "width"),
        (lambda: adp.Problem(Q=1, R=1, region=[(-1, 1)], integral="no"), "integral"),
        (lambda: adp.Network(3, scale=[1, 2, 3]).names(2), "scale"),
        (lambda: adp.Network(3, scale=0).names(2), "scale"),
        (lambda: _pendulum(friction=[adp.Friction(1, np.nan, 0.1)]), "size"),
        (lambda: adp.Polynomial(2, lowest=0.5).names(2), "lowest"),
        (lambda: adp.optimum(adp.Problem(**GOOD), PENDULUM, [1, 0]), "must be a Plant"),
        (lambda: adp.optimum(PENDULUM, adp.Problem(**GOOD), [1, 0], guess=np.sum), "from_function"),
        (lambda: adp.record(PENDULUM, dt=0.1, band=(1, 50)), "hold only 5"),
        (lambda: adp.tune(PENDULUM, adp.Problem(**GOOD), [1, 0], 1, law="published"), "ActorCritic"),
        (lambda: adp.optimum(PENDULUM, adp.Problem(**GOOD), [1, 0], xd0=[0, 1]), "cannot hold"),
        (lambda: adp.record(PENDULUM, duration=1e9), "shorten it"),
        (lambda: adp.record(PENDULUM, excitation=np.sin, amplitude=3), "not both"),
        (lambda: adp.record(PENDULUM, problem=adp.Problem(1, 1, [(-1, 1)])), "region has 1 rows"),
        (lambda: adp.Sensor(0.01), "noise= by name"),
        (lambda: adp.Plant(lambda x: x, lambda x: 1, states="u", inputs="u"), "repeats a name"),
        (lambda: adp.Problem(**GOOD).replace(q=1), "no argument 'q'"),
        (lambda: adp.Problem(**GOOD, setpoint=[1, None, None]), "2 entries"),
        (lambda: resolve_target(PENDULUM, adp.Problem(**GOOD, setpoint={"angle": 1, 0: 2})), "twice"),
        (lambda: adp.Polynomial(2, of=[]).names(2), "at least one"),
        (lambda: adp.Polynomial(2, of=[0, "x1"]).names(2), "each once"),
        (lambda: adp.Network(2, seed=-1).names(2), "seed"),
        (lambda: adp.Log([0, 1], np.eye(2), [0, 0], angles=True), "angles"),
        (lambda: adp.Network(2.5).names(2), "whole number"),
    ],
)
def test_impossible_settings_are_named(call, cause):
    with pytest.raises(adp.InputError, match=cause):
        call()


def test_tolerances_replace_weights():
    problem = adp.Problem(Q=1, R=1, region=[(-1, 1)]).replace(error_tolerance=0.5, input_tolerance=2)
    assert (problem.Q, problem.R(problem.target)) == (4, 0.25)


def test_a_region_outside_the_domain_of_a_math_function_is_bad_input():
    tank = adp.Plant(lambda x: [-math.sqrt(x[0])], lambda x: [[1]], states=1, inputs=1)
    with pytest.raises(adp.InputError, match="shrink the region"):
        adp.solve(tank, adp.Problem(Q=1, R=1, region=[(-2, 2)], setpoint=[1]))


def test_spare_keywords_are_no_argument():
    assert adp.Custom(lambda x, **options: [x[0]]).names(["a"]) == ["a"]
    problem = adp.Problem(Q=1, R=1, region=[(-1, 1)], dt=0.1)
    assert adp.Controller.from_function(lambda x, **options: -x, problem, inputs=1).K == 1


@pytest.mark.parametrize(
    ("pull", "initial", "amplitude"),
    [(np.sin, [np.pi / 2, 0], np.pi / 2), (lambda x: x**3, [0.01, 1], 2**0.25), (lambda x: x**3, [0, 1], 2**0.25)],
)
def test_a_nonlinear_reference_is_followed_from_where_it_is_flat(pull, initial, amplitude):
    reference = adp.Reference(lambda xd: [xd[1], -pull(xd[0])], initial)
    problem, _ = resolve_target(PENDULUM, adp.Problem(**GOOD, reference=reference))
    assert np.abs(problem.sample_targets(256)[:, 0]).max() == pytest.approx(amplitude, rel=0.01)


@pytest.mark.parametrize("h", [lambda xd: np.clip(100 - xd, -1, 1), lambda xd: np.tanh(5 * (100 - xd))])
def test_a_ramp_is_followed_up_to_its_level(h):
    assert adp.Reference(h, [0]).path(np.ones(1))[-1] == pytest.approx(100)


@pytest.mark.parametrize("x", [1.0, [1, 2, 3], np.ones((2, 5)), np.ones((2, 1))])
def test_a_state_of_the_wrong_size_is_bad_input(x):
    for function in PENDULUM.f, PENDULUM.g:
        with pytest.raises(adp.InputError, match=r"plant has 2 states. Give one state as shape \(2,\)"):
            function(x)


def test_a_number_is_a_state_of_one():
    assert adp.Plant(lambda x: -3 * x, lambda x: 1, states=1, inputs=1).f(2) == [-6]


@pytest.mark.parametrize("h", [lambda xd: xd**2, lambda xd: xd, lambda xd: -np.sqrt(xd)])
def test_a_reference_that_blows_up_is_refused(h):
    with pytest.raises(adp.InputError, match="without bound"):
        adp.Reference(h, [1]).path(np.ones(1))


def test_none_leaves_a_limit_or_a_state_open():
    assert adp.Problem(**GOOD, input_limits=[(0, None), (None, 2)]).limits(2).tolist() == [[0, np.inf], [-np.inf, 2]]
    for setpoint in {"angle": 0.3, "speed": None}, np.array([0.3, None]), pd.Series({"speed": 0, "angle": 0.3}):
        assert resolve_target(PENDULUM, adp.Problem(**GOOD, setpoint=setpoint))[0].target == pytest.approx([0.3, 0])


def test_the_input_weight_must_be_positive_at_every_target():
    problem = adp.Problem(**GOOD | {"R": lambda x: 2 - x[0]}, targets=[(0, 5), (0, 0)])
    with pytest.raises(adp.InputError, match="not positive definite"):
        resolve_target(PENDULUM, problem)


def test_one_item_serves_for_a_list_of_one():
    assert adp.Polynomial(2, of=1).names(2) == ["1", "x2", "x2^2"]
    assert adp.Custom(lambda x: [x[0]], labels="stop").names(2) == ["stop"]
    assert ((lambda x: [x[0]]) * adp.Polynomial(1, of="b")).names(["a", "b"]) == ["a", "a b"]
    assert _pendulum(friction=adp.Friction(1, 1, 0.1)).friction == (adp.Friction(1, 1, 0.1),)
    log = adp.Log([0, 1, 2, 3], np.eye(4, 2), np.ones(4), angles=np.array(["x1", "x2"]), breaks=2, notes="cold")
    assert (log.angles, len(log.runs), log.notes) == (("x1", "x2"), 2, ("cold",))
