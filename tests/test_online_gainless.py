import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import adpkit as adp
from adpkit import benchmarks
from benchmarks import accuracy_online as runs

PENDULUM = benchmarks.pendulum()


def pendulum_learner(problem=PENDULUM.problem, dt=0.001, **options):
    return adp.OnlineLearner(problem, dt, **{"g": PENDULUM.plant.g, **options})


@pytest.mark.parametrize("matrix", [runs.A, *runs.UNSTABLE])
def test_learning_a_linear_plant_costs_little(matrix):
    outcome = runs.on_linear(matrix, g=lambda x: runs.B, drift_basis=runs.linear_terms)
    assert outcome.ratio < 1.05 and outcome.gain_miss < 0.01


@pytest.mark.parametrize("noise", [0, 0.001])
@pytest.mark.parametrize("name", ["cosine_tracking", "two_link", "polynomial"])
def test_nonlinear_plants_given_only_g(name, noise):
    outcome = runs.on_polynomial(noise) if name == "polynomial" else runs.on_benchmark(name, noise)
    assert outcome.ratio < 1.5 and outcome.error < 0.02


@pytest.mark.parametrize("noise", [0, 0.001])
def test_two_link_given_its_terms_beats_the_published_cost(noise):
    outcome = runs.on_benchmark("two_link", noise, seed=1, drift_basis=runs.two_link_terms)
    assert outcome.ratio * benchmarks.two_link().optimum < 84.31


@pytest.mark.parametrize("options", [{}, {"g": lambda x: runs.B}])
@pytest.mark.parametrize("matrices", [[runs.A], [runs.A, runs.UNSTABLE[0]]])
def test_ends_at_the_optimal_gain_with_g_unknown_or_after_a_change(matrices, options):
    outcome = runs.on_linear(*matrices, **options)
    assert outcome.error < 0.02 and outcome.gain_miss < 0.05


def test_probing_ends_once_g_is_known():
    learner = pendulum_learner(g=None, inputs=1)
    run = adp.simulate(PENDULUM.plant, learner, [0, 0], 20)
    assert np.abs(run.u[:100]).max() > 0.1 and np.abs(run.u[-1000:]).max() < 1e-3
    assert learner.controller().plant.g([0, 0])[:, 0] == pytest.approx([0, 1], abs=0.03)


def test_a_history_gives_a_better_controller_than_lqr_before_the_first_step():
    learner = pendulum_learner(g=None, history=PENDULUM.log(noise=0.005))
    assert PENDULUM.gap(learner.controller()) < 0.02  # LQR's is 0.048.


def test_a_discount():
    case = benchmarks.discounted_tracking()
    learner = adp.OnlineLearner(case.problem, 0.002, case.plant.g)
    assert adp.simulate(case.plant, learner, case.x0, 40, every=100).cost < 1.05 * case.optimum
    assert abs(case.gap(learner.controller())) < 0.005


def test_a_set_point_within_limits():
    problem = PENDULUM.problem.replace(setpoint=[0.8, 0], input_limits=[(-9, 2)])
    learner = pendulum_learner(problem)
    run = adp.simulate(PENDULUM.plant, learner, [0, 0], 10, noise=0.001, every=10)
    assert np.abs(run.e[-1]).max() < 0.01
    assert -9 <= learner.step([3, 3])[0] <= 2 and -9 <= learner.step([-3, -3])[0] <= 2


def test_a_plant_at_rest_away_from_its_target_is_stirred():
    plant = adp.Plant(lambda x: [x[1], 0], lambda x: [0, 1], states=2, inputs=1)
    learner = pendulum_learner(g=plant.g)
    assert np.abs(adp.simulate(plant, learner, [1, 0], 10, noise=0.002, every=10).x[-1]).max() < 0.01


def test_an_interim_controller_hands_over():
    learner = pendulum_learner(initial=lambda x: -25 * x[0] - 3 * x[1])
    run = adp.simulate(PENDULUM.plant, learner, PENDULUM.x0, 8)
    assert run.u[:20, 0] == pytest.approx(run.x[:20] @ [-25, -3])
    assert learner.status == "ok" and np.abs(run.x[-1]).max() < 0.01


def test_the_papers_basis_gets_its_ideal_weights():
    case, options = benchmarks.linear_tracking(), benchmarks.published_law("linear_tracking") | {"law": None}
    learner = adp.OnlineLearner(case.problem, **options)
    adp.simulate(case.plant, learner, case.x0, 5)
    assert learner.critic == pytest.approx([4.433144, 2.906263, 1.352626, 0, 0, 0, 0], abs=1e-3)
    assert learner.history_rank > 0 and learner.points_rank > 0 and learner.controller().report.passed


def test_a_long_rest_with_a_coarse_sensor_spoils_nothing():
    learner = pendulum_learner(dt=0.002)
    first = adp.simulate(PENDULUM.plant, learner, PENDULUM.x0, 10, quantum=[0.003, 0.03], every=100)
    gain = learner.controller().K
    adp.simulate(PENDULUM.plant, learner, first.x[-1], 200, quantum=[0.003, 0.03], every=100)
    assert pytest.approx(gain, rel=0.1) == learner.controller().K


def test_one_wild_sample_is_no_change_of_plant():
    case = benchmarks.linear_tracking()
    learner = adp.OnlineLearner(case.problem, 0.001, case.plant.g, runs.linear_terms)
    run = adp.simulate(case.plant, learner, case.x0, 6, noise=0.001)
    learner.restart()
    for k in range(2000, 6000):
        learner.step(run.x[k] + (k == 3000), run.xd[k])
    assert pytest.approx(runs.A, abs=0.03) == learner.drift.T


@functools.cache
def cost_in_units(states, push, second, money, known):
    """Of a run of ``cosine_tracking``, with each quantity multiplied by its factor."""
    case, S = benchmarks.cosine_tracking(), np.array(states)
    H = np.array([[-1, 1], [-2, 1]])

    def f(y):
        x = y / S
        return S / second * np.array([x[1] - x[0], -x[0] / 2 - x[1] * (1 - (np.cos(2 * x[0]) + 2) ** 2) / 2])

    plant = adp.Plant(f, lambda y: [0, S[1] / second / push * (np.cos(2 * y[0] / S[0]) + 2)], states=2, inputs=1)
    problem = adp.Problem(
        Q=10 * money / second / S**2,
        R=money / second / push**2,
        region=case.problem.region * S[:, None],
        reference=adp.Reference(lambda xd: S / second * (H @ (xd / S)), S * case.problem.target),
    )
    learner = adp.OnlineLearner(problem, 0.002 * second, plant.g if known else None, inputs=1)
    return adp.simulate(plant, learner, S * case.x0, 4 * second, noise=0.001 * S, every=100).cost / money


factors = st.sampled_from([1e-3, 0.1, 57.29578, 1e3])


@settings(max_examples=5, deadline=None)
@given(st.tuples(factors, factors), factors, factors, factors, st.booleans())
def test_units_change_nothing(states, push, second, money, known):
    expected = cost_in_units((1.0, 1.0), 1, 1, 1, known)
    assert cost_in_units(states, push, second, money, known) == pytest.approx(expected, rel=5e-4)
