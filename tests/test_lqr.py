import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import adpkit as adp
from adpkit._design.lqr import lqr, lqr_controller
from adpkit._model.dynamics import Linear


def linear(A, B, Q):
    B = np.array(B, float)
    return Linear(np.array(A, float), B, np.array(Q, float), np.eye(B.shape[1]), np.zeros(B.shape[1]))


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5]))
def test_riccati_in_any_units(seed, discount):
    rng = np.random.default_rng(seed)
    A, B, units = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), 10.0 ** rng.uniform(-6, 6, 3)
    exact = linalg.solve_continuous_are(A - discount / 2 * np.eye(3), B, np.eye(3), np.eye(2))
    P, K = lqr(linear(A * units[:, None] / units, B * units[:, None], np.diag(units**-2)), units, discount)
    np.testing.assert_allclose(P * np.outer(units, units), exact, rtol=1e-6)
    np.testing.assert_allclose(K * units, B.T @ exact, rtol=1e-6)


@pytest.mark.parametrize("dt", [0.01, 0.8])
def test_the_held_value_is_the_simulated_cost_and_no_other_gain_does_better(dt):
    plant = adp.Plant(lambda x: [x[0] + x[1], -2000 * x[1]], lambda x: [[0], [2000]], states=2, inputs=1)
    problem = adp.Problem(1, 1, [(-1, 1)] * 2, dt=dt)
    controller = lqr_controller(plant, problem)
    cost = adp.simulate(plant, controller, [1, 0], 16).cost
    assert cost == pytest.approx(controller.value([1, 0]), rel=1e-5)
    for factor in 0.95, 1.05:
        other = adp.Controller.from_function(lambda x, k=factor * controller.K: -k @ x, problem, inputs=1)
        assert adp.simulate(plant, other, [1, 0], 16).cost > cost


@pytest.mark.parametrize(
    ("model", "dt", "words"),
    [
        (linear([[3, 0], [0, -1]], [[0], [1]], np.eye(2)), None, r"no input reaches the mode at 3 \(in x1\)"),
        (linear([[0, 1], [0, 0]], [[0], [1]], np.diag([0, 1])), None, r"does not see the mode at 0 \(in x1\)"),
        (linear([[0.1, 1], [-1, 0.1]], [[0], [1]], np.eye(2)), np.pi, r"held for dt = 3.14\d+ cannot steer"),
    ],
)
def test_refusals_name_the_mode(model, dt, words):
    with pytest.raises(adp.LearningError, match=words) as refusal:
        lqr(model, np.ones(2), dt=dt)
    assert refusal.value.reason == adp.Reason.NOT_STABILISABLE
