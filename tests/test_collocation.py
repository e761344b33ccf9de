import numpy as np
import pytest
from scipy.linalg import solve_continuous_are

import adpkit as adp

NAMES = [
    "pendulum",
    "van_der_pol",
    "cosine_tracking_wide",
    "discounted_tracking",
    "varying_r",
    "cart_pole",
    "quadrotor",
]


@pytest.mark.parametrize("name", NAMES)
def test_the_optimum_matches_the_known_one(name):
    case = adp.benchmarks.PROBLEMS[name]()
    assert adp.optimum(case.plant, case.problem, case.x0).cost == pytest.approx(case.optimum, rel=2e-4)


def test_the_optimum_where_g_vanishes_and_there_is_no_lqr():
    plant = adp.Plant(lambda x: 0, lambda x: x, states=1, inputs=1)
    best = adp.optimum(plant, adp.Problem(Q=1, R=1, region=[(-1, 1)]), [0.8], tolerance=1e-3)
    assert best.cost == pytest.approx(2 * 0.8, rel=5e-3)
    np.testing.assert_allclose(best.u[:20], -best.x[:20], rtol=0.01)


def test_the_optimum_of_a_slow_loop_on_a_fast_reference():
    A, B, Q = np.array([[0, 1], [0, -1]]), np.array([[0], [1]]), np.diag([0.01, 1])
    plant = adp.Plant(lambda x: A @ x, lambda x: B, states=2, inputs=1)
    sine = adp.Reference(lambda xd: [xd[1], -400 * xd[0]], initial=[0, 1])
    best = adp.optimum(plant, adp.Problem(Q=Q, R=1, region=[(-1, 1)] * 2, reference=sine), [1, 1])
    assert best.cost == pytest.approx(solve_continuous_are(A, B, Q, 1)[0, 0], rel=2e-4)
    np.testing.assert_allclose(best.xd[:, 1], np.cos(20 * best.t), atol=1e-3)


def test_a_start_that_the_input_cannot_recover_from_is_named():
    plant = adp.Plant(lambda x: [x[1], 9.8 * np.sin(x[0]) - x[1]], lambda x: [0, 1], states=2, inputs=1)
    with pytest.raises(adp.LearningError, match="No path to the target"):
        adp.optimum(plant, adp.Problem(Q=10, R=1, region=[(-1, 1)] * 2, input_limits=[(-1, 1)]), [1, 0])
