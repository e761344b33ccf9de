import numpy as np
import pytest

import adpkit as adp
from adpkit._design.lqr import lqr
from adpkit._model.dynamics import ErrorDynamics
from adpkit.benchmarks import PROBLEMS, converse


def continuous_lqr(case, dt):
    problem = case.problem
    if problem.reference is not None:
        return adp.Controller.from_function(case.logging_policy, problem, inputs=case.plant.m, dt=dt)
    linear = ErrorDynamics.of(case.plant, problem).linearise()
    K = lqr(linear, problem.scale)[1]
    return adp.Controller.from_function(lambda x: linear.ud - K @ x, problem, inputs=case.plant.m, dt=dt)


@pytest.mark.parametrize("name", PROBLEMS)
def test_lqr_costs_what_is_listed(name):
    case = PROBLEMS[name]()
    controller = continuous_lqr(case, dt=case.horizon / 200_000)
    for start, listed in enumerate(case.lqr_costs):
        cost = case.cost(controller, start)
        assert cost == pytest.approx(listed, rel=2e-3) if np.isfinite(listed) else cost > 100 * case.optima[start]
    assert (case.optima <= case.lqr_costs).all()


@pytest.mark.parametrize(("n", "m"), [(1, 1), (2, 1), (3, 2), (10, 3)])
def test_converse_value_solves_the_hjb_equation(n, m):
    case = converse(n, m, seed=1, unstable=True)
    x = np.random.default_rng(0).uniform(-0.8, 0.8, (20, n))
    steps = 1e-5 * np.eye(n)
    slope = (case.optimal_value(x[:, None] + steps) - case.optimal_value(x[:, None] - steps)) / 2e-5
    pull = slope @ case.plant.g(x[0])
    effort = (pull @ np.linalg.inv(case.problem.R(x[0])) * pull).sum(1) / 4
    assert (slope * case.plant.f(x)).sum(1) + case.problem.q(x) == pytest.approx(effort, abs=1e-6)
    assert np.linalg.eigvals(case.plant.f.jacobian().once(np.zeros(n))).real.max() > 0


@pytest.mark.parametrize("name", ["pendulum", "cart_pole", "cosine_tracking"])
def test_logs_move_and_carry_the_noise_asked_for(name):
    case = PROBLEMS[name]()
    clean, noisy = case.log(), case.log(noise=0.05)
    assert (np.abs(clean.x) / case.problem.scale).max() > 0.5
    assert (noisy.x - clean.x).std(0) / clean.x.std(0) == pytest.approx(0.05, rel=0.1)
