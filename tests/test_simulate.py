import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import adpkit as adp

A = np.array([[0, 1], [-9e4, -30.0]])
B = np.array([[0], [1e3]])
K = np.array([[2.0, 0.01]])
STIFF = adp.Plant(lambda x: A @ x, lambda x: B, states=2, inputs=1)
PROBLEM = adp.Problem(Q=[1, 1e-4], R=0.5, region=[(-1, 1), (-300, 300)], dt=0.01)
LINEAR = adp.Controller.from_function(lambda x: -K @ x, PROBLEM, inputs=1)
INTEGRATOR = adp.Plant(lambda x: [0], lambda x: [[1]], states=1, inputs=1)


def scalar(law, **options):
    problem = adp.Problem(**{"Q": 1, "R": 1, "region": [(-1, 1)], "dt": 0.1, **options})
    return adp.Controller.from_function(law, problem, inputs=1)


def test_a_stiff_loop_matches_its_exact_discretisation():
    held = np.block([[A, B], [np.zeros((1, 3))]])
    blocks = expm(0.01 * np.block([[-held.T, np.diag([1, 1e-4, 0.5])], [np.zeros((3, 3)), held]]))
    step, weight = blocks[3:, 3:], blocks[3:, 3:].T @ blocks[:3, 3:]
    x, cost = np.array([1.0, 0]), 0.0
    for _ in range(10):
        z = np.r_[x, -K @ x]
        x, cost = (step @ z)[:2], cost + z @ weight @ z
    run = adp.simulate(STIFF, LINEAR, [1, 0], 0.1)
    np.testing.assert_allclose(run.x[-1] / PROBLEM.scale, x / PROBLEM.scale, atol=1e-6)
    assert run.cost == pytest.approx(cost, rel=1e-5)
    assert (run.t.shape, run.x.shape, run.u.shape) == ((11,), (11, 2), (11, 1))


def test_many_starts_match_single_runs():
    starts = np.random.default_rng(0).uniform(-1, 1, (70, 2))
    many = adp.simulate(STIFF, LINEAR, starts, 0.2, every=3)
    for i in 0, 63, 69:
        one = adp.simulate(STIFF, LINEAR, starts[i], 0.2)
        assert many.cost[i] == pytest.approx(one.cost, rel=1e-5)
        np.testing.assert_allclose(many.u[:-1, i], one.u[:-1:3], atol=1e-5)


@pytest.mark.parametrize("sin", [np.sin, math.sin])
def test_tracking_matches_scipy_and_the_stepped_loop(sin):
    plant = adp.Plant(lambda x: [x[1], sin(x[0])], lambda x: [0, 2], states=2, inputs=1)
    reference = adp.Reference(lambda xd: [xd[1], -xd[0]], initial=[0, 1])
    problem = adp.Problem(Q=[1, 2], R=3, region=[(-1, 1)] * 2, reference=reference, dt=0.1)
    controller = adp.Controller.from_function(lambda x, xd: -2 * sum(x - xd), problem, inputs=1)
    loop, z = controller.start(), np.array([1.0, 0, 0])

    def rate(t, z, u):
        e, ud = z[:2] - [np.sin(t), np.cos(t)], -(np.sin(t) + np.sin(np.sin(t))) / 2
        return [z[1], np.sin(z[0]) + 2 * u, e[0] ** 2 + 2 * e[1] ** 2 + 3 * (u - ud) ** 2]

    for k in range(20):
        z = solve_ivp(rate, (k / 10, (k + 1) / 10), z, args=(loop.step(z[:2])[0],), rtol=1e-10).y[:, -1]
    run = adp.simulate(plant, controller, [1, 0], 2)
    np.testing.assert_allclose([*run.x[-1], run.cost], z, atol=1e-5)


@pytest.mark.parametrize("delay", [0.03, 0.1, 0.25])
def test_an_input_arrives_after_the_delay(delay):
    plant = adp.Plant(lambda x: [0], lambda x: [[1]], states=1, inputs=1, delay=delay)
    assert adp.simulate(plant, scalar(lambda x: 1), [0], 1).x[-1, 0] == pytest.approx(1 - delay)


def test_a_discount_charges_the_whole_input():
    plant = adp.Plant(lambda x: [-1], lambda x: [[1]], states=1, inputs=1)
    assert adp.simulate(plant, scalar(lambda x: 1, discount=0.5), [0], 60).cost == pytest.approx(2, rel=1e-6)


def test_one_diverging_run_leaves_the_others_alone():
    plant = adp.Plant(lambda x: x**3, lambda x: [[1]], states=1, inputs=1)
    run = adp.simulate(plant, scalar(lambda x: -x), [[0.1], [3.0]], 5)
    assert run.diverged.tolist() == [False, True]
    assert run.cost[0] == pytest.approx(adp.simulate(plant, scalar(lambda x: -x), [0.1], 5).cost, rel=1e-5)


def test_dry_friction_sticks():
    plant = adp.Plant(lambda x: -np.sign(x), lambda x: [[1]], states=1, inputs=1)
    assert abs(adp.simulate(plant, scalar(lambda x: 0.5, dt=0.01), [1], 5).x[-1, 0]) < 1e-3


def test_noise_is_seeded_and_has_its_size():
    runs = [adp.simulate(INTEGRATOR, scalar(lambda x: -x), [0], 300, noise=0.2, seed=s) for s in (1, 1, 2)]
    assert runs[0].cost == runs[1].cost != runs[2].cost
    assert np.std((runs[0].u + runs[0].x)[:-1]) == pytest.approx(0.2, rel=0.05)


def test_quantisation_excitation_and_limits():
    controller = scalar(lambda x: -x, input_limits=[(-1, 0.5)])
    run = adp.simulate(INTEGRATOR, controller, [0.26], 1, quantum=0.25, excitation=lambda t: 10 * t)
    assert run.u[:2, 0].tolist() == [-0.25, 0.5]


def test_a_target_that_changes_at_run_time():
    run = adp.simulate(INTEGRATOR, scalar(lambda x, xd: 5 * (xd - x)), [0], 10, target=lambda t: [2.0 * (t > 3)])
    assert run.x[[29, -1], 0] == pytest.approx([0, 2], abs=1e-6)


@pytest.mark.parametrize("y", [[np.nan, 0], [0, np.inf], [1], 1.0, "ab"])
def test_a_loop_refuses_a_bad_measurement_and_goes_on(y):
    loop = LINEAR.start()
    with pytest.raises(adp.InputError, match="y"):
        loop.step(y)
    assert loop.step([1, 0]) == pytest.approx(-2)


def test_a_controller_is_batched_and_gives_its_gain():
    x = np.random.default_rng(0).normal(size=(3, 700, 2))
    np.testing.assert_allclose(LINEAR(x), -x @ K.T, atol=1e-14)
    np.testing.assert_allclose(LINEAR.K, K)
    assert not LINEAR.report.passed


def test_a_run_does_not_depend_on_how_many_groups_follow_it():
    starts = np.random.default_rng(0).uniform(-1, 1, (5000, 1))
    many = adp.simulate(INTEGRATOR, scalar(lambda x: -x), starts, 1)
    np.testing.assert_allclose(many.x, 0.9 ** np.arange(11)[:, None, None] * starts, rtol=1e-12)
    noisy = [adp.simulate(INTEGRATOR, scalar(lambda x: -x), starts[:count], 1, noise=0.1).x for count in (64, 5000)]
    np.testing.assert_array_equal(noisy[0], noisy[1][:, :64])


def test_a_named_setpoint_of_another_problem_is_followed():
    controller = scalar(lambda x, xd: xd - x)
    run = adp.simulate(INTEGRATOR, controller, [0], 20, problem=controller.problem.replace(setpoint={"x1": 0.5}))
    assert run.x[-1] == pytest.approx(0.5)


@pytest.mark.parametrize("seed", [None, -1, 0.5])
def test_a_seed_is_a_whole_number(seed):
    for call in (adp.simulate, STIFF, LINEAR, [0, 0], 1), (adp.verify, LINEAR, STIFF), (adp.record, STIFF):
        with pytest.raises(adp.InputError, match="seed"):
            call[0](*call[1:], seed=seed)


def test_states_in_another_order_are_refused_but_other_names_are_not():
    def named(*states):
        return adp.Plant(STIFF.f, STIFF.g, states=states, inputs=1)

    with pytest.raises(adp.InputError, match="in order"):
        adp.simulate(named("x2", "x1"), LINEAR, [1, 0], 0.1)
    assert adp.simulate(named("x0", "x1"), LINEAR, [1, 0], 0.1).cost == adp.simulate(STIFF, LINEAR, [1, 0], 0.1).cost
    assert adp.record(named("x2", "x1"), duration=1).states == ("x2", "x1")


@pytest.mark.parametrize("text", ["12", b"12", "1"])
def test_a_step_refuses_text(text):
    for loop in LINEAR.start(), scalar(lambda x: -x).start():
        with pytest.raises(adp.InputError, match="y must be numbers, not the text"):
            loop.step(text)


def test_a_step_takes_numbers_in_any_form():
    packet = np.array([(7, [2, 300])], [("id", "u1"), ("y", "f8", 2)])  # Its floats are not aligned.
    forms = [2, 300], np.array([2, 300], "f4"), np.array([2, 300], ">f8"), np.array([300.0, 0, 2])[::-2], packet["y"][0]
    for y in forms:
        assert LINEAR.start().step(y) == pytest.approx(-7)
    assert scalar(lambda x: -x).start().step(3, xd=0) == pytest.approx(-3)


def test_a_problem_changed_in_place_is_simulated_as_it_now_is():
    law = scalar(lambda x: -x)
    problem = law.problem.replace()
    before = adp.simulate(INTEGRATOR, law, [1], 1, problem=problem).cost
    problem.discount = 2.0
    after = adp.simulate(INTEGRATOR, law, [1], 1, problem=problem).cost
    assert before > after == adp.simulate(INTEGRATOR, law, [1], 1, problem=law.problem.replace(discount=2)).cost


def test_threads_may_share_a_controller():
    points = np.random.default_rng(0).normal(size=(4, 5000, 2))
    with ThreadPoolExecutor(4) as pool:
        inputs = list(pool.map(lambda rows: [LINEAR(x) for x in rows], points))
    np.testing.assert_allclose(inputs, -points @ K.T, atol=1e-12)
    with pytest.raises(adp.InputError, match="x holds nan"):
        LINEAR(np.array([0, np.nan]))


@pytest.mark.parametrize("starts", [[[0.5], [1.5]], [[0.5], [9.0]]], ids=["settle", "one diverges"])
def test_many_starts_give_the_target_that_single_runs_do(starts):
    plant = adp.Plant(lambda x: (x - 1) ** 3, lambda x: [[1]], states=1, inputs=1)
    law = scalar(lambda x: 2 * (1 - x), setpoint=[1])
    many = adp.simulate(plant, law, starts, 2)
    assert many.diverged.tolist() == [False, starts[1][0] > 2]
    for i, start in enumerate(starts):
        one = adp.simulate(plant, law, start, 2)
        np.testing.assert_array_equal(many.xd[:, i], one.xd)
        np.testing.assert_allclose(many.accumulated_cost[:, i], one.accumulated_cost, rtol=1e-5)
