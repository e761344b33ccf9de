import numpy as np
import pytest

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
