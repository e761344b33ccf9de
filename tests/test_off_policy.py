# ruff: noqa: SIM300
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import solve_continuous_are, solve_discrete_are

import adpkit as adp
from adpkit import benchmarks
from adpkit._design.lqr import sampled
from adpkit._design.off_policy import Stop, Task, designs, weights
from adpkit._model.dynamics import Linear

A, B = np.array([[0, 1, 0], [2, -1, 1], [0, 1, 0.5]]), np.array([[0, 0], [1, 0.5], [0, 1]])
Q, R = np.diag([2.0, 1, 1]), np.array([[1, 0.4], [0.4, 2]])
P = solve_continuous_are(A, B, Q, R)
K = np.linalg.solve(R, B.T @ P)
LINEAR = adp.Plant(lambda x: A @ x, lambda x: B, states=3, inputs=2)
PROBLEM = adp.Problem(Q=Q, R=R, region=[(-1, 1)] * 3, dt=1e-4)
LINEAR_BASES = adp.Polynomial(2), adp.Polynomial(1)


def linear_log(duration=20, plant=LINEAR, **settings):
    return adp.record(plant, lambda x: -1.5 * K @ x, duration, 0.01, amplitude=5, **settings)


def designed(log, problem, **choices):
    """The first design, with no model and no verdict."""
    logs = log if isinstance(log, list) else [log]
    return next(designs(Task(problem, logs, logs), **choices))


def worst_gap(case, controller):
    return (adp.simulate(case.plant, controller, case.starts, case.horizon, every=1000).cost / case.optima).max() - 1


@pytest.fixture(scope="module")
def log():
    return linear_log()


def test_unstable_linear_plant_gives_the_riccati_answer(log):
    controller = adp.off_policy(log, PROBLEM.replace(dt=0.002))
    x = np.array([[1, -0.5, 0.2], [30, 10, -20]])
    assert controller.report.passed
    assert controller.K == pytest.approx(K, abs=0.03)
    assert controller.value(x) == pytest.approx((x @ P * x).sum(1), rel=1e-3)
    assert controller.equations[0].startswith(f"V = {P[0, 0]:.3g}")
    assert controller.equations[2].startswith(f"u2 = steady input + ({-controller.K[1, 0]:.4g} e1")


def test_gain_suits_a_coarse_period(log):
    F, G, Qd, Rd, N = sampled(Linear(A, B, Q, R, np.zeros(2)), 0.1)
    value = solve_discrete_are(F, G, Qd, Rd, s=N)
    best = np.linalg.solve(Rd + G.T @ value @ G, G.T @ value @ F + N.T)
    assert np.abs(designed(log, PROBLEM.replace(dt=0.1)).K - best).max() < 0.1 * np.abs(K - best).max()


@pytest.mark.parametrize(("seed", "noise", "target"), [(0, 0, 0.005), (1, 0, 0.005), (2, 0.01, 0.01)])
def test_converse_plants(seed, noise, target):
    case = benchmarks.converse(3, 2, seed, unstable=True)
    controller = adp.off_policy(case.log(noise=noise, seed=seed), case.problem)
    assert worst_gap(case, controller) < target
    assert controller.value(case.starts) == pytest.approx(case.optima, rel=10 * target)


@pytest.mark.parametrize(
    ("name", "dt", "noise", "target"),
    [
        ("varying_r", 0.01, 0, 0.01),
        ("suspension", 0.001, 0, 0.005),
        ("suspension", 0.001, 0.01, 0.01),
        ("diesel", 0.001, 0, 0.005),
        ("diesel_opencontrol", 0.001, 0, 0.005),
        ("discounted_tracking", 0.01, 0.01, 0.005),
    ],
)
def test_benchmark_designs(name, dt, noise, target):
    case = benchmarks.PROBLEMS[name]()
    assert worst_gap(case, designed(case.log(10, dt, noise), case.problem)) < target


def test_tracking_takes_the_steady_input_from_the_fit():
    case = benchmarks.linear_tracking()
    assert case.gap(adp.off_policy(case.log(), case.problem)) < 0.005


def test_instruments_remove_the_bias_of_noise():
    noisy = linear_log(400, noise=0.1)
    assert designed(noisy, PROBLEM, width=12).K == pytest.approx(K, abs=0.05 * np.abs(K).max())


def test_runs_gaps_and_lists(log):
    kept = np.arange(len(log)) % 300 < 250
    gappy = adp.Log(log.t[kept], log.x[kept], log.u[kept])
    assert len(gappy.runs) == 7
    assert designed([gappy, linear_log(1, seed=1), log[:3]], PROBLEM).K == pytest.approx(K, abs=5e-3)


@pytest.mark.parametrize("gain", [K, 0 * K], ids=["stabilising", "not stabilising"])
def test_first_policy(log, gain):
    initial = adp.Controller.from_function(lambda x: -2 * gain @ x, PROBLEM, inputs=2)
    assert designed(log, PROBLEM, initial=initial).K == pytest.approx(K, abs=5e-3)


def test_users_bases_give_a_policy_that_is_no_polynomial():
    case = benchmarks.cosine()
    controller = designed(
        case.log(),
        case.problem.replace(dt=1e-4),
        value_basis=lambda e: [e[0] ** 2, e[0] * e[1], e[1] ** 2],
        policy_basis=lambda e: [e[0], e[1], e[1] * np.cos(2 * e[0])],
    )
    x = np.array([[0.7, -1], [0.1, 0.5]])
    assert controller(x)[:, 0] == pytest.approx(-(np.cos(2 * x[:, 0]) + 2) * x[:, 1], rel=5e-3)


@pytest.mark.parametrize("targets", [None, [(4, 6), (8, 12)]])
def test_set_point_with_a_steady_input(targets):
    tank = adp.Plant(lambda x: [x[1] - 2 * x[0], 3 - x[1]], lambda x: [0, 1], states=["level", "flow"], inputs=1)
    log = adp.record(tank, lambda x: 7.0, x0=[5, 10], amplitude=4)
    problem = adp.Problem(Q=[4, 1], R=1, region=[(-1, 1)] * 2, setpoint={"level": 5}, targets=targets)
    controller = adp.off_policy(log, problem)
    best = solve_continuous_are([[-2, 1], [0, -1]], [[0], [1]], np.diag([4, 1]), 1)[1:]
    assert controller([5, 10]) == pytest.approx([7], abs=1e-3)
    assert controller.K == pytest.approx(best, rel=0.03)


def test_discount(log):
    value = solve_continuous_are(A - 0.25 * np.eye(3), B, Q, R)
    controller = designed(log, PROBLEM.replace(discount=0.5))
    assert controller.K == pytest.approx(np.linalg.solve(R, B.T @ value), abs=5e-3)


def test_input_limits_shape_the_value():
    # For x' = -x + u and |u| <= 1 the HJB equation gives the slope where the input saturates.
    plant = adp.Plant(lambda x: -x, lambda x: [1], states=1, inputs=1)
    problem = adp.Problem(Q=10, R=1, region=[(-3, 3)], input_limits=[(-1, 1)])
    controller = adp.off_policy(adp.record(plant, amplitude=8), problem)
    slope = np.diff(controller.value([[1.99], [2.01]]))[0] / 0.02
    assert controller([[2.0], [-2.0]]).tolist() == [[-1], [1]]
    assert slope == pytest.approx((10 * 2**2 + 1) / (2 + 1), rel=0.1)  # With no limit it is a third less.


def test_delay_is_found_and_made_up_for():
    late = adp.Plant(LINEAR.f, LINEAR.g, states=3, inputs=2, delay=0.05)
    controller = adp.off_policy(linear_log(plant=late), PROBLEM.replace(dt=0.01))
    assert controller.K == pytest.approx(K, abs=0.15)
    assert np.abs(adp.simulate(late, controller, [1, 1, 1], 20).x[-1]).max() < 1e-3


def test_far_outside_the_data_the_policy_grows_linearly():
    case = benchmarks.converse(3, 2, unstable=True)
    controller, ray = designed(case.log(), case.problem), np.array([1, -1, 0.5])
    assert controller(1000 * ray) == pytest.approx(100 * controller(10 * ray))
    assert controller.value(1000 * ray) == pytest.approx(1e4 * controller.value(10 * ray))


def test_long_log_is_used_whole_in_flat_memory():
    long, peaks, errors = linear_log(4000, noise=0.02), [], []
    for rows in 40_000, 400_000:
        tracemalloc.start()
        task = Task(PROBLEM, [long[:rows]], [long[:2000]])
        gain = next(designs(task, value_basis=LINEAR_BASES[0], policy_basis=LINEAR_BASES[1])).K
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        errors.append(np.abs(gain - K).max())
    assert peaks[1] < 1.2 * peaks[0]
    assert max(errors) < 0.03


@pytest.fixture(scope="module")
def noisy_pendulum():
    case = benchmarks.pendulum()
    log = case.log(noise=0.01)
    return log, designed(log, case.problem)


@settings(max_examples=8)
@given(st.lists(st.floats(-3, 3), min_size=5, max_size=5))
def test_units_do_not_matter(noisy_pendulum, exponents):
    log, plain = noisy_pendulum
    *states, push, time, cost = 10.0 ** np.array(exponents)
    problem = adp.Problem(Q=10 * cost / np.square(states), R=cost / push**2, region=(plain.problem.region.T * states).T)
    restated = designed(adp.Log(time * log.t, log.x * states, push * log.u), problem)
    x = np.array([[-1.5, 1], [0.2, 2], [5, 5]])
    assert restated(x * states) / push == pytest.approx(plain(x), rel=1e-4)
    assert restated.value(x * states) / (cost * time) == pytest.approx(plain.value(x), rel=1e-4)


@pytest.mark.parametrize("route", [adp.off_policy, designed])
def test_poor_logs_are_refused(log, route):
    unexcited = adp.record(LINEAR, lambda x: -K @ x, 5, x0=[1, 2, -1], amplitude=0)
    for poor, reason in (log[:8], "too_little_data"), (unexcited, "too_little_excitation"):
        with pytest.raises(adp.LearningError) as refusal:
            route(poor, PROBLEM)
        assert refusal.value.reason == reason


def test_iteration_limit_is_a_refusal(log):
    with pytest.raises(adp.LearningError, match="had not settled after 3") as refusal:
        weights(Task(PROBLEM, [log], [log]), Stop(steps=3), *LINEAR_BASES)
    assert refusal.value.reason == "no_convergence"


def test_unreachable_growth_gives_no_positive_value():
    plant = adp.Plant(lambda x: [0.3 * x[0], -x[1]], lambda x: [0, 1], states=2, inputs=1)
    with pytest.raises(adp.LearningError) as refusal:
        adp.off_policy(adp.record(plant, duration=10, x0=[0.05, 0]), adp.Problem(Q=1, R=1, region=[(-1, 1)] * 2))
    assert refusal.value.reason == "critic_not_positive"


def test_bad_calls_are_named(log):
    with pytest.raises(adp.InputError, match="learn"):
        adp.off_policy(adp.Log(log.t, log.x, log.u, positions=True), PROBLEM)
    with pytest.raises(adp.InputError, match="region has 1 rows"):
        adp.off_policy(log, adp.Problem(Q=1, R=1, region=[(-1, 1)]))
    with pytest.raises(adp.InputError, match="window"):
        adp.off_policy(log, PROBLEM, window=-1)
    with pytest.raises(adp.InputError, match="initial"):
        adp.off_policy(log, PROBLEM, initial=adp.Controller.from_function(lambda x: 0, PROBLEM.replace(R=1), inputs=1))


@pytest.mark.parametrize("case", [benchmarks.varying_r(), benchmarks.cosine()], ids=lambda case: case.name)
def test_bounded_terms_in_a_noisy_log_are_no_reason_to_refuse(case):
    assert worst_gap(case, adp.off_policy(case.log(noise=0.01), case.problem)) < 0.03


def test_many_short_logs_with_a_held_input_give_the_riccati_answer(log):
    parts = [adp.Log(log.t[:100], log.x[k : k + 100], log.u[k : k + 100]) for k in range(1800, -1, -100)]
    assert adp.off_policy(parts, PROBLEM.replace(dt=0.002)).K == pytest.approx(K, abs=0.02 * np.abs(K).max())
