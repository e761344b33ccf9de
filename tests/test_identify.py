import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import adpkit as adp
from adpkit import benchmarks
from adpkit._control.runs import Runs, World
from adpkit._verify.worlds import Worlds

PENDULUM = benchmarks.pendulum()
GRAVITY = {"x2": -1.0, "sin(x1)": 9.8, "u1": 1.0}


@pytest.fixture(scope="module")
def swings():
    return PENDULUM.log(noise=0.02)


def linear_log(A, B, rows=3000, dt=0.01, noise=0.0, delay=0, hold=10, seed=0):
    """A stable linear plant under random steps, sampled exactly."""
    rng, (n, m) = np.random.default_rng(seed), np.shape(B)
    u = np.repeat(rng.normal(size=(-(-rows // hold), m)), hold, axis=0)[:rows]
    Ad, Bd, *_ = signal.cont2discrete((np.array(A), np.array(B), np.eye(n), np.zeros((n, m))), dt)
    poles, modes = np.linalg.eig(Ad)
    pushes = np.vstack([np.zeros((delay, m)), u])[:rows] @ np.linalg.solve(modes, Bd).T
    x = np.column_stack([signal.lfilter([0, 1], [1, -p], push) for p, push in zip(poles, pushes.T, strict=True)])
    x = (x @ modes.T).real
    return adp.Log(dt * np.arange(rows), x + noise * x.std(0) * rng.normal(size=x.shape), u)


def matrices(plant):
    origin = np.zeros(plant.n)
    return np.column_stack([plant.f.jacobian().once(origin), plant.g.once(origin)])


A, B = [[-1.0, 2.0], [-3.0, -0.5]], [[0.5], [2.0]]
TRUE = np.hstack([A, B])


def test_it_finds_the_pendulums_terms_and_nothing_else(swings):
    plant = adp.identify(swings)
    assert plant.equations.splitlines()[0] == "x1' = x2"
    assert plant.coefficients["x2"] == pytest.approx(GRAVITY, rel=0.02)
    for term, value in GRAVITY.items():
        assert abs(plant.coefficients["x2"][term] - value) < 4 * plant.uncertainty["x2"][term] < 0.1 * abs(value)
    assert plant.delay == 0
    assert plant.sensor.noise == pytest.approx(0.02 * swings.x.std(0), rel=0.1)
    assert plant.held_out_error == pytest.approx(plant.held_out.noise, rel=0.5)


def test_it_finds_a_state_dependent_gain():
    case = benchmarks.cosine()
    plant, x = adp.identify(case.log(noise=0.01)), np.random.default_rng(0).uniform(-0.75, 0.75, (50, 2))
    np.testing.assert_allclose(plant.g(x), case.plant.g(x), atol=0.03)
    np.testing.assert_allclose(plant.f(x), case.plant.f(x), atol=0.1)


def test_it_keeps_the_many_small_terms_of_a_dense_cubic():
    case = benchmarks.converse(3, 2, seed=5, unstable=True)
    plant, x = adp.identify(case.log(noise=0.05), problem=case.problem), case.log(seed=1).x
    assert np.linalg.norm(plant.f(x) - case.plant.f(x)) < 0.03 * np.linalg.norm(case.plant.f(x))


@pytest.mark.parametrize(("dt", "hold", "error"), [(0.01, 10, 1e-4), (0.01, 1, 1e-4), (0.3, 1, 1e-3)])
def test_a_clean_linear_log_is_fitted_exactly_even_if_coarse_or_rough(dt, hold, error):
    np.testing.assert_allclose(matrices(adp.identify(linear_log(A, B, dt=dt, hold=hold))), TRUE, atol=error)


@pytest.mark.parametrize("steps", [1, 4, 25])
def test_it_finds_the_delay(steps):
    plant = adp.identify(linear_log(A, B, noise=0.02, delay=steps))
    assert plant.delay == pytest.approx(0.01 * steps, abs=0.002)
    np.testing.assert_allclose(matrices(plant), TRUE, atol=0.03)


def test_heavy_noise_leaves_no_bias():
    fits = [matrices(adp.identify(linear_log(A, B, noise=0.3, seed=seed), delay=0)) for seed in range(8)]
    np.testing.assert_allclose(np.mean(fits, axis=0), TRUE, atol=0.05)


@settings(max_examples=5)
@given(st.lists(st.floats(-3, 3), min_size=4, max_size=4))
def test_units_change_nothing(swings, exponents):
    *sx, su, time = 10.0 ** np.array(exponents)
    scaled = adp.identify(adp.Log(swings.t * time, swings.x * sx, swings.u * su))
    true = PENDULUM.plant.rate(swings.x, swings.u)
    errors = scaled.rate(swings.x * sx, swings.u * su) * time / sx - true
    assert np.all(errors.std(0) < 0.01 * true.std(0))


def test_an_angle_in_degrees_from_positions_alone():
    log = PENDULUM.log()
    plant = adp.identify(adp.Log(log.t, np.round(np.degrees(log.x[:, 0]), 1), log.u, positions=["a"]))
    expected = {"a_dot": -1, "sin(0.017453 a)": np.degrees(9.8), "u1": np.degrees(1)}
    assert plant.coefficients == {"a_dot": pytest.approx(expected, rel=0.01)}
    assert plant.sensor.quantum == pytest.approx([0.1])


def test_a_stage_that_sticks():
    x, v, places = 0.0, 0.0, []
    t = 0.001 * np.arange(10_000)
    force = 2 * np.sin(np.outer(t, [3, 7.3, 17])).sum(1)
    for push in 0.5 * force + 0.3:
        places.append(x)
        if v or abs(push) > 1.5:
            new = v + 0.001 * (push - 4 * v - 1.5 * np.sign(v or push))
            new = 0.0 if new * v < 0 else new
            x, v = x + 0.0005 * (v + new), new
    plant = adp.identify(adp.Log(t, np.round(places, 6), force, positions=["x"]))
    assert plant.friction[0].size == pytest.approx(1.5, rel=0.03)
    assert [plant.coefficients["x_dot"][term] for term in ("1", "x_dot", "u1")] == pytest.approx([0.3, -4, 0.5], 0.03)
    assert "stood still" in plant.notes[0]


@pytest.mark.parametrize("order", [1, -1])
def test_logs_at_different_rates_give_the_plant_of_both(order):
    A, B = [[0, 1], [-100, -2]], [[0], [50]]
    logs = [linear_log(A, B, 3000, dt=0.002, hold=50), linear_log(A, B, 4000, dt=0.05, hold=3, seed=1)]
    assert matrices(adp.identify(logs[::order])) == pytest.approx(np.c_[A, B], rel=2e-3, abs=2e-3)


def test_beyond_the_log_an_alternative_follows_the_tangent_of_a_fitted_curve():
    spring = adp.Plant(lambda x: [-x[0] - x[0] ** 3], lambda x: [[1]], states=1, inputs=1)
    log = adp.record(spring, None, 30, 0.01)
    plant, edge = adp.identify(log), log.x.max()
    assert plant.f([3 * edge]) == pytest.approx(spring.f([3 * edge]), rel=0.01)
    tangent = spring.f([edge]) - 2 * edge * (1 + 3 * edge**2)
    assert any(other.f([3 * edge]) == pytest.approx(tangent, rel=0.1) for other in plant.alternatives)


def test_gaps_uneven_steps_and_several_logs():
    even, k = linear_log(A, B, noise=0.01), np.arange(3000)
    # The rows at which the input changes are all kept, so the thinned log is still a true one.
    rows = (k % 500 >= 40) & ((k % 10 == 0) | (np.random.default_rng(0).random(3000) > 0.3))
    log = adp.Log(even.t[rows], even.x[rows], even.u[rows])
    plant = adp.identify([log[:1000], log[1000:]])
    np.testing.assert_allclose(matrices(plant), TRUE, atol=0.02)
    assert len(plant.notes) == 1


def test_dense_rows_of_many_states_are_not_taken_for_kinematics():
    case = benchmarks.converse(6, 2, nonlinearity=0.5)
    assert adp.identify(case.log(20), delay=0).held_out_error.max() < 0.01


def test_a_glitch_is_left_out_and_reported():
    log = linear_log(A, B, rows=6000, noise=0.01)
    log.x[2000:2003, 0] += 30
    plant = adp.identify(log)
    np.testing.assert_allclose(matrices(plant), TRUE, atol=0.02)
    assert "Left out" in plant.notes[0]


def test_the_users_terms_basis_gain_and_delay():
    true = adp.Plant(lambda x: [-x[0] - 2 * max(x[0], 0)], lambda x: [[3]], states=1, inputs=1)
    log = adp.record(true, duration=20, noise=0.002)
    spring = adp.Custom(lambda x: [np.maximum(x[0], 0)], labels=["stop"])
    expected = {"x1": -1, "stop": -2, "u1": 3}
    assert adp.identify(log, terms=spring).coefficients["x1"] == pytest.approx(expected, rel=0.02)
    plant = adp.identify(log, drift_basis=adp.Polynomial(2, lowest=1) + spring, g=[[3]], delay=0)
    assert plant.coefficients["x1"] == pytest.approx({"x1": -1, "x1^2": 0, "stop": -2}, abs=0.03)
    assert {other.g([0.0]).item() for other in plant.alternatives} == {3}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"g": [1, 2, 3]}, "g must"), ({"delay": -1}, "delay"), ({"terms": 3}, "basis"), ({"problem": 1}, "Problem")],
)
def test_bad_options(swings, options, message):
    with pytest.raises(adp.InputError, match=message):
        adp.identify(swings, **options)


def test_the_alternatives_bracket_the_truth_on_short_noisy_logs():
    bracketed = []
    for seed in range(10):
        plant = adp.identify(linear_log(A, B, rows=500, noise=0.1, seed=seed))
        others = np.array([matrices(other) for other in plant.alternatives])
        bracketed.append((others.min(0) < TRUE) & (others.max(0) > TRUE))
        assert np.abs(others - TRUE).max() < 3
    assert np.mean(bracketed) > 0.93


def test_an_identified_plant_pickles_without_its_log(swings):
    plant = adp.identify(swings)
    twin = pickle.loads(pickle.dumps(plant))
    assert twin.alternatives[3].f([1, 1]) == pytest.approx(plant.alternatives[3].f([1, 1]))


def test_a_long_log_is_all_used_in_flat_memory():
    peaks = []
    for rows in 100_000, 1_000_000:
        log = linear_log(A, B, rows=rows, noise=0.1)
        tracemalloc.start()
        plant = adp.identify(log)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    np.testing.assert_allclose(matrices(plant), TRUE, atol=0.004)
    assert peaks[1] < 1.3 * peaks[0]


def test_predict_tells_a_wrong_model_from_the_right_one(swings):
    wrong = adp.Plant(PENDULUM.plant.f, lambda x: [0, 0.7], states=2, inputs=1)
    assert adp.predict(PENDULUM.plant, swings).error[1] < 0.03 < 0.2 < adp.predict(wrong, swings).error[1]
    with pytest.raises(adp.InputError, match="states are"):
        adp.predict(benchmarks.cart_pole().plant, swings)


@pytest.mark.parametrize("rows", [2, 9, 30])
def test_too_little_data_is_refused(swings, rows):
    with pytest.raises(adp.LearningError) as refusal:
        adp.identify(swings[:rows])
    assert refusal.value.reason == "too_little_data"


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_pure_feedback_is_refused_and_the_proposed_experiment_mends_it(noise):
    problem = PENDULUM.problem.replace(input_limits=[(-40, 40)])

    def record(duration, excitation):
        law = lambda x: -20 * x[0] - 4 * x[1]  # noqa: E731
        return adp.record(
            PENDULUM.plant, law, duration, problem=problem, x0=[0.5, 0], excitation=excitation, noise=noise
        )

    with pytest.raises(adp.LearningError, match="follows the state") as refusal:
        adp.identify(record(5, lambda t: [0.0]), problem=problem)
    experiment = refusal.value.partial["experiment"]
    assert refusal.value.reason == "too_little_excitation"
    assert experiment.closed_loop
    assert 10 < np.abs(experiment.u).max() <= 40
    assert PENDULUM.gap(adp.learn(record(experiment.duration, experiment), problem)) < 0.06


@pytest.mark.parametrize("excited", [False, True])
def test_a_filtered_pd_law_is_recognised(excited):
    rng, x, speed, seen, rows = np.random.default_rng(0), np.array([0.3, 0.0]), 0.0, 0.3, []
    for k in range(3000):
        previous, seen = seen, x[0] + 0.002 * rng.normal()
        speed += 0.3 * ((seen - previous) / 0.005 - speed)
        u = -30 * seen - 6 * speed + excited * (3 * np.sin(0.02 * k) + 3 * np.sin(0.053 * k))
        rows.append((0.005 * k, seen, u))
        x = x + 0.005 * np.array([x[1] + 0.0025 * (4 * x[0] + u), 4 * x[0] + u])
    log = adp.Log(*np.array(rows).T, positions=True)
    if excited:
        assert adp.identify(log).excitation.feedback[0] == pytest.approx([30, 6], rel=0.02)
    else:
        with pytest.raises(adp.LearningError, match="follows the state"):
            adp.identify(log)


def test_twin_inputs_and_twin_states_are_refused():
    log = linear_log(A, B)
    for x, u, message in (log.x, log.u * [1, 2], "other inputs"), (log.x[:, [0, 1, 1]], log.u, "x2, x3 only move"):
        with pytest.raises(adp.LearningError, match=message):
            adp.identify(adp.Log(log.t, x, u))


def test_the_disk(real_logs):
    plant = adp.identify(adp.read_log(real_logs / "unbalanced_disk.csv", dt=0.025, positions=["th"], inputs=["u"]))
    assert plant.coefficients["th_dot"]["sin(th)"] == pytest.approx(-132, rel=0.05)
    assert plant.friction[0].size == pytest.approx(6.3, rel=0.1)
    assert plant.delay == pytest.approx(0.025, rel=0.2)
    assert plant.held_out_error[0] < 0.028


@pytest.mark.parametrize("rows", [10_000, 5_000])
def test_the_qube(real_logs, rows):
    log = adp.read_log(real_logs / "qube_pendulum.csv", time="t", positions=["theta", "alpha"], inputs=["plant_input"])
    plant = adp.identify(log[:rows])
    assert np.linalg.eigvals(matrices(plant)[:, :4]).real.max() == pytest.approx(15, abs=1)


def test_the_heater(real_logs):
    sine, step = (
        adp.read_log(real_logs / f"heater_{name}.csv", time="Time", states=["T1", "T2"], inputs=["Q1", "Q2"])
        for name in ("sine", "step")
    )
    plant, x = adp.identify(sine), [step.x[0]]
    for t in step.t[:-1]:
        x.append(x[-1] + plant.rate(x[-1], [50 * (t >= plant.delay), 0]))
    assert np.sqrt(np.mean((np.array(x) - step.x)[:, 0] ** 2)) < 1.5
    assert plant.excitation.idle == (1,)
    with pytest.raises(adp.LearningError, match="never changes"):
        adp.identify(step)


def test_a_bounded_term_is_not_fitted_as_a_wave_and_a_power_that_cancel():
    case = benchmarks.cosine()
    plant, corners = adp.identify(case.log(noise=0.01), problem=case.problem), [[1.5, 1.5], [-1.5, 1.5]]
    assert plant.f(corners) == pytest.approx(case.plant.f(corners), abs=0.3)


def test_growth_that_the_log_shows_is_not_traded_for_waves():
    true = adp.Plant(lambda x: [x[1], -3 * x[0] ** 5 - x[0] - x[1]], lambda x: [0, 1], states=2, inputs=1)
    log = adp.record(true, None, 20, 0.01, amplitude=3, noise=0.01)
    far = [3 * np.abs(log.x[:, 0]).max(), 0]
    assert adp.identify(log).f(far)[1] < 0.1 * true.f(far)[1]


def test_many_short_logs_whose_clocks_start_again_give_the_plant():
    whole = linear_log(A, B, rows=2000, noise=0.02)
    parts = [adp.Log(whole.t[:100], whole.x[k : k + 100], whole.u[k : k + 100]) for k in range(1900, -1, -100)]
    assert matrices(adp.identify(parts)) == pytest.approx(TRUE, abs=0.05)


def test_alternatives_that_share_a_kernel_each_run_as_their_own_plant(swings):
    problem, starts = PENDULUM.problem, np.array([[0.5, 0.0], [-0.3, 1.0]])
    law = adp.Controller.from_function(lambda x: -20 * x[0] - 4 * x[1], problem, inputs=1, dt=0.01)
    worlds, ends = Worlds(problem), set()
    for other in adp.identify(swings, problem=problem).alternatives[::3]:
        shared, own = (
            Runs(world, law, starts, 0 * starts).advance(50)[-1, :, :2]
            for world in (worlds.of(other, charged=False), World(other, problem, moving=False))
        )
        assert shared == pytest.approx(own, abs=1e-9)
        ends.add(shared[0, 0].round(7))
    assert len(ends) > 5
