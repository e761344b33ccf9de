import copy
import dataclasses
import math
import pickle

import numpy as np
import pytest
from numpy_law import NumpyLaw

import adpkit as adp
from adpkit import benchmarks

CASE = benchmarks.linear_tracking()
A = np.array([[-1, 1], [-0.5, -0.5]])


def published(case=CASE, gains=None, **changes):
    settings = benchmarks.published_law(case.name) | changes
    settings["law"] = dataclasses.replace(settings["law"], **gains or {})
    return adp.OnlineLearner(case.problem, **settings)


@pytest.fixture(params=["published", "default"])
def learner(request):
    """Under either law, part of the way through learning."""
    learner = published() if request.param == "published" else adp.OnlineLearner(CASE.problem, 0.001, inputs=1)
    adp.simulate(CASE.plant, learner, CASE.x0, 0.3, noise=1e-4)
    return learner


def same_state(a, b):
    return all(np.array_equal(a["learned"][name], b["learned"][name]) for name in a["learned"])


@pytest.mark.parametrize("dt", [0.001, 0.01])
def test_reproduces_the_paper(dt):
    learner = published(dt=dt)
    run = adp.simulate(CASE.plant, learner, CASE.x0, 20)
    controller = learner.controller()
    assert controller.K[0] == pytest.approx([0.6763, 2.9063], abs=0.04)
    assert pytest.approx(A, rel=0.01) == learner.drift.T
    assert np.abs(run.e[-len(run.e) // 4 :]).max() < 0.02
    assert learner.failures == 0 and controller.report.passed
    assert np.diff(run.signals["history_rank"]).min() >= 0 and run.signals["points_rank"].min() > 0


@pytest.mark.parametrize(
    ("name", "rerun"), [("linear_tracking", 11.49), ("cosine_tracking", 3.71), ("cosine_tracking_wide", 9.42)]
)
def test_costs_what_the_authors_law_costs(name, rerun):
    case = benchmarks.PROBLEMS[name]()
    assert adp.simulate(case.plant, published(case), case.x0, 20).cost == pytest.approx(rerun, rel=0.02)


@pytest.mark.parametrize("gains", [{}, {"gamma_max": 1020.0, "eta_a2": 0.1, "gamma_theta": 2.0}])
def test_agrees_with_the_equations_in_numpy(gains):
    run = adp.simulate(CASE.plant, published(gains=gains), CASE.x0, 1.501)
    learner = published(gains=gains)
    plain = NumpyLaw(learner.settings.law, learner.points, 0.001)
    for x, xd, u in zip(run.x[:-1], run.xd, run.u, strict=False):
        assert learner.step(x, xd) == u
        assert plain.step(x, xd) == pytest.approx(u, abs=1e-7)
    assert learner.drift == pytest.approx(plain.theta)
    assert learner.critic == pytest.approx(plain.critic) and learner.actor == pytest.approx(plain.actor)
    assert learner.history_rank == pytest.approx(plain.history_rank)
    assert learner.points_rank == pytest.approx(plain.points_rank, rel=1e-4)


def test_regulates_three_states_with_two_inputs_from_a_history():
    case = benchmarks.converse(3, 2, nonlinearity=0.0)
    law = adp.ActorCritic(critic0=[1, 0, 0, 1, 0, 1], actor0=[1, 0, 0, 1, 0, 1], gamma_theta=10, stack_size=20)
    learner = adp.OnlineLearner(case.problem, 0.001, case.plant.g, history=case.log(duration=5), law=law)
    assert learner.history_rank > 0
    adp.simulate(case.plant, learner, case.x0, 10)
    assert case.gap(learner.controller()) < 0.005


def test_an_interim_controller_runs_until_the_stack_has_rank():
    learner = published(initial=lambda x, xd: -5 * (x[1] - xd[1]))
    assert learner.status == "initial"
    run = adp.simulate(CASE.plant, learner, CASE.x0, 20)
    interim = np.isclose(run.u[:, 0], -5 * run.e[:, 1], atol=1e-12)
    assert interim[:50].all() and not interim[5000:].any()
    assert learner.status == "ok" and np.abs(run.e[-1]).max() < 0.02


def test_points_without_rank_are_redrawn():
    poor = benchmarks.published_law(CASE.name)["points"][:25] * [1, 1, 0, 0]
    learner = published(points=poor)
    adp.simulate(CASE.plant, learner, CASE.x0, 1)
    assert learner.points_rank > 0 and learner.points[:, 2:].any()
    kept = published(points=poor, gains={"points_threshold": 0})
    adp.simulate(CASE.plant, kept, CASE.x0, 1)
    assert kept.points_rank == 0 and np.array_equal(kept.points, poor)


def test_a_bad_measurement_raises_and_changes_nothing(learner):
    before = learner.to_state()
    for arguments in ([np.nan, 0],), ([0, 0], [np.inf, 0]), ([1.0],), (1.0,):
        with pytest.raises(adp.InputError):
            learner.step(*arguments)
    assert same_state(before, learner.to_state())


@pytest.mark.parametrize("size", [1e30, 1e90, 1e300])
def test_the_input_stays_finite_whatever_is_measured(learner, size):
    for k in range(300):
        assert np.isfinite(learner.step([size, (-1) ** k * size])).all()
    assert all(np.isfinite(values).all() for values in learner.to_state()["learned"].values())


def test_a_failed_update_keeps_the_policy(learner):
    before = learner.actor
    learner.step([1e200, 0])
    assert learner.status == "failed" and learner.failures == 1 and np.array_equal(learner.actor, before)
    learner.step([1, 1])
    assert learner.status == "ok"


def test_copies_go_on_exactly_as_the_original(learner):
    twins = copy.deepcopy(learner), pickle.loads(pickle.dumps(learner))
    states = np.cumsum(np.random.default_rng(0).normal(size=(300, 2)), axis=0) / 1000
    expected = [learner.step(x) for x in states]
    for twin in twins:
        assert np.array_equal([twin.step(x) for x in states], expected)


def test_a_snapshot_is_frozen_and_an_early_one_does_not_pass():
    for learner in published(), adp.OnlineLearner(CASE.problem, 0.001, CASE.plant.g):
        early = learner.controller()
        before = early([1, 1], [0, 2])
        adp.simulate(CASE.plant, learner, CASE.x0, 1)
        assert early([1, 1], [0, 2]) == before
        assert early.report.failures[0].reason == adp.Reason.TOO_LITTLE_EXCITATION


def test_a_function_that_cannot_be_traced_still_serves():
    learners = [published(drift_basis=lambda x, sin=sin: [x[0], x[1], sin(x[0])]) for sin in (math.sin, np.sin)]
    costs = [adp.simulate(CASE.plant, learner, CASE.x0, 0.2).cost for learner in learners]
    assert costs[0] == pytest.approx(costs[1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": None}, "dt"),
        ({"g": None, "inputs": 1}, "needs g"),
        ({"g": lambda x: [1, 2, 3]}, "shape"),
        ({"points": [[1, 2, 3]]}, "points"),
        ({"initial": 3}, "initial"),
        ({"gains": {"stack_size": 1}}, "stack_size"),
        ({"gains": {"critic0": [1, 2]}}, "critic0"),
        ({"gains": {"gamma0": -1}}, "positive definite"),
        ({"gains": {"nu": np.nan}}, "nu"),
    ],
)
def test_bad_settings_name_the_cause(changes, message):
    with pytest.raises(adp.InputError, match=message):
        published(**changes)
