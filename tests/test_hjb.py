import math

import casadi as ca
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import adpkit as adp
from adpkit import benchmarks
from adpkit._design.hjb import design
from adpkit._design.hjb.polynomial import Sparse, add_up
from adpkit._model.reference import runge_kutta

PENDULUM = benchmarks.pendulum()
INTEGRATOR = adp.Plant(lambda x: [0], lambda x: [[1]], states=1, inputs=1)


def gap_by_collocation(plant, problem, x0, xd0=None):
    controller = design(plant, problem)
    best = adp.optimum(plant, problem, x0, xd0=xd0, guess=controller)
    return adp.simulate(plant, controller, x0, 20, xd0=xd0).cost / best.cost - 1


@pytest.fixture(scope="module")
def pendulum():
    return design(PENDULUM.plant, PENDULUM.problem)


@pytest.mark.parametrize(
    "name",
    ["cosine", "cosine_tracking_wide", "van_der_pol", "discounted_tracking", "varying_r", "cart_pole", "suspension"],
)
def test_cost_and_value_are_near_the_optimum(name):
    case = benchmarks.PROBLEMS[name]()
    controller = adp.solve(case.plant, case.problem)
    assert all(-1e-3 < case.gap(controller, start) < 5e-3 for start in range(len(case.starts)))
    np.testing.assert_allclose(controller.value(case.starts, case.problem.target), case.optima, rtol=0.04)


def test_value_matches_a_closed_form_all_over_the_region():
    case = benchmarks.converse(4, 2, unstable=True)
    x = np.random.default_rng(0).uniform(*case.problem.region.T, (200, 4))
    np.testing.assert_allclose(design(case.plant, case.problem).value(x), case.optimal_value(x), rtol=0.02)


def test_a_linear_problem_gets_the_riccati_gain():
    case = benchmarks.linear_tracking()
    controller = design(case.plant, case.problem)
    assert controller.method == "LQR"
    np.testing.assert_allclose(controller.K, [[0.676313, 2.906263]], rtol=1e-5)


def test_policy_is_as_good_when_integrated_continuously(pendulum):
    def rate(_, z):
        u = pendulum(z[:2])
        return [*PENDULUM.plant.rate(z[:2], u), 10 * z[:2] @ z[:2] + u @ u]

    cost = solve_ivp(rate, (0, 20), [*PENDULUM.x0, 0], rtol=1e-8).y[-1, -1]
    assert cost == pytest.approx(PENDULUM.optimum, rel=1e-3)


def test_far_outside_the_region_the_policy_is_linear_and_the_value_positive(pendulum):
    x = np.random.default_rng(0).normal(size=(500, 2))
    far = 100 * x / np.linalg.norm(x, axis=1, keepdims=True)
    np.testing.assert_allclose(pendulum(far), -far @ pendulum.K.T, atol=1e-6)
    assert (pendulum.value(np.vstack([far, 5 * x, 1e-3 * x])) > 0).all()


def test_equations_name_the_value_and_the_input(pendulum):
    assert pendulum.equations[0].startswith("V = ") and pendulum.equations[1].startswith("u1 = ")
    assert any(line.startswith("s1 = e1 / 2") for line in pendulum.equations)


@pytest.mark.parametrize(
    "changes",
    [{"R": 0.001}, {"Q": [10, 0]}, {"Q": lambda e: e[0] ** 2 + e[0] ** 4 + np.log(np.cosh(e[1]))}],
    ids=["stiff", "semidefinite", "not quadratic"],
)
def test_other_costs(changes):
    assert abs(gap_by_collocation(PENDULUM.plant, PENDULUM.problem.replace(**changes), PENDULUM.x0)) < 5e-3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("changes", [{"region": [(-2, 0), (0, 3)]}, {"starts": [[0, 0], [-1.5, 1]]}])
def test_a_start_may_lie_on_the_target(changes):
    assert PENDULUM.gap(adp.solve(PENDULUM.plant, PENDULUM.problem.replace(**changes))) < 5e-3


def test_limits_with_a_full_weight():
    plant = adp.Plant(lambda x: [x[1] - x[0] ** 3, np.sin(x[0])], lambda x: np.eye(2), states=2, inputs=2)
    problem = adp.Problem(10, [[1, 0.8], [0.8, 1]], [(-1, 1)] * 2, input_limits=[(-1.5, 1.5)] * 2)
    assert abs(gap_by_collocation(plant, problem, [0.9, -0.8])) < 5e-3


def test_a_box_of_targets_is_covered_though_lqr_at_the_setpoint_is_not_enough():
    problem = adp.Problem(10, 1, [(-1, 1), (-2, 2)], setpoint=[3, 0], targets=[(-3, 3), (0, 0)])
    assert abs(gap_by_collocation(PENDULUM.plant, problem, [0.9, 0], xd0=[0, 0])) < 5e-3


def test_a_cost_with_no_quadratic_part():
    controller = adp.solve(INTEGRATOR, adp.Problem(lambda e: e[0] ** 4, 1, [(-1, 1)]))
    assert adp.simulate(INTEGRATOR, controller, [0.9], 100).cost == pytest.approx(2 / 3 * 0.9**3, rel=5e-3)


def test_an_input_that_has_no_effect_at_the_target():
    plant = adp.Plant(lambda x: [0], lambda x: [[x[0]]], states=1, inputs=1)
    controller = adp.solve(plant, adp.Problem(1, 1, [(-1, 1)]))
    assert adp.simulate(plant, controller, [0.8], 2000).cost == pytest.approx(2 * 0.8, rel=5e-3)


def test_a_coarse_period_is_designed_for():
    dt, periods, z = 0.2, 40, ca.SX.sym("z", 4)
    rate = ca.vertcat(PENDULUM.plant.rate(z[:2], z[3]), 10 * ca.sumsqr(z[:2]) + z[3] ** 2, 0)
    step = ca.Function("step", [z], [runge_kutta(ca.Function("rate", [z], [rate]), z, dt, 8)[:3]]).map(periods)
    x, u = ca.MX.sym("x", 2, periods), ca.MX.sym("u", 1, periods)
    after = step(ca.vertcat(ca.horzcat(PENDULUM.x0, x[:, :-1]), 0 * u, u))
    program = {"x": ca.veccat(x, u), "f": ca.sum2(after[2, :]), "g": ca.vec(after[:2, :] - x)}
    shooting = ca.nlpsol("shooting", "ipopt", program, {"ipopt": {"print_level": 0, "sb": "yes"}, "print_time": False})
    controller = design(PENDULUM.plant, PENDULUM.problem.replace(dt=dt))
    assert PENDULUM.cost(controller) == pytest.approx(float(shooting(lbg=0, ubg=0)["f"]), rel=1e-3)


def test_a_plant_that_cannot_be_traced():
    def drift(x):
        return [x[1], -x[1] + (9.8 * math.sin(x[0]) if x[0] < 1e9 else 0.0)]

    plant = adp.Plant(drift, lambda x: [[0], [1]], states=2, inputs=1)
    assert plant.f.untraced
    assert PENDULUM.gap(design(plant, PENDULUM.problem)) < 5e-3


def test_a_users_basis_gives_its_exact_weights():
    case = benchmarks.cosine()
    controller = design(case.plant, case.problem, value_basis=lambda e: [e[0] ** 2, e[0] * e[1], e[1] ** 2])
    np.testing.assert_allclose(controller.value([[1, 0], [0, 1], [1, 1]]), [0.5, 1, 1.5], rtol=5e-3)
    assert case.gap(controller) < 1e-3


def test_a_basis_that_cannot_match_lqr_gives_way_to_it():
    controller = design(PENDULUM.plant, PENDULUM.problem, value_basis=lambda e: [e[0] ** 2, e[1] ** 2])
    assert controller.method == "LQR" and "value_basis" in controller.notes[0]


def test_a_first_policy_is_taken_and_checked():
    assert PENDULUM.gap(design(PENDULUM.plant, PENDULUM.problem, initial=PENDULUM.logging_policy)) < 5e-3
    with pytest.raises(adp.InputError, match="initial"):
        design(PENDULUM.plant, PENDULUM.problem, initial=lambda x: [0, 0])


def test_a_growing_mode_out_of_reach_is_named():
    plant = adp.Plant(lambda x: [2 * x[0], np.sin(x[1])], lambda x: [[0], [1]], states=["lost", "fine"], inputs=1)
    with pytest.raises(adp.LearningError, match=r"mode at 2 \(in lost\)"):
        design(plant, adp.Problem(1, 1, [(-1, 1)] * 2))


def test_a_car_that_cannot_move_sideways_is_told_so():
    steering = adp.Plant(lambda x: 0 * x, lambda x: [[np.cos(x[2]), 0], [np.sin(x[2]), 0], [0, 1]], states=3, inputs=2)
    with pytest.raises(adp.LearningError, match=r"no input reaches the mode at 0 \(in x2\)"):
        adp.solve(steering, adp.Problem(1, 1, [(-0.3, 0.3)] * 3))


@settings(max_examples=4)
@given(st.sampled_from(["pendulum", "van_der_pol"]), st.lists(st.floats(-3, 3), min_size=5, max_size=5))
def test_units_change_no_gap(name, powers):
    case, (*states, push, time, cost) = benchmarks.PROBLEMS[name](), 10.0 ** np.array(powers)
    old, problem, states = case.plant, case.problem, np.array(states)
    plant = adp.Plant(
        lambda x: states * np.array([x[1] / states[1], DRIFTS[name](*(x / states))]) / time,
        lambda x: [[0], [states[1] / push / time]],
        states=2,
        inputs=1,
    )
    limits = None if problem.input_limits is None else push * problem.input_limits
    restated = adp.Problem(10 * cost / states**2, cost / push**2, problem.region * states[:, None], input_limits=limits)
    run = adp.simulate(plant, design(plant, restated), case.x0 * states, case.horizon * time)
    assert run.cost / cost / time / case.optimum - 1 == pytest.approx(case.gap(design(old, problem)), abs=1e-3)


DRIFTS = {"pendulum": lambda a, b: 9.8 * np.sin(a) - b, "van_der_pol": lambda a, b: (1 - a**2) * b - a}
MONOMIALS = st.lists(st.integers(0, 2), max_size=5).map(lambda factors: tuple(sorted(factors)))


@given(st.lists(st.tuples(st.integers(0, 1), MONOMIALS), min_size=1, max_size=12, unique=True))
def test_a_polynomial_is_the_same_compiled_and_as_an_expression(terms):
    rng, y = np.random.default_rng(0), ca.SX.sym("y", 3)
    polynomial, points = Sparse(2, 3, tuple(terms), rng.normal(size=len(terms))), rng.normal(size=(3, 4))
    table, out, value = polynomial.table(), np.zeros((8, 4)), polynomial.expression(y)
    add_up(table, np.vstack([np.ones(4), points, np.empty((len(table.products), 4))]), out, True)
    exact = ca.Function("exact", [y], [ca.veccat(value, ca.jacobian(value, y))])(points).full()
    np.testing.assert_allclose(out, exact, atol=1e-10)
    np.testing.assert_allclose(polynomial.at(points), exact[:2], atol=1e-10)
