# ruff: noqa: SIM300
import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_are

import adpkit as adp
from adpkit.opencontrol import LTI, LTIController, NonLin, NonLinController


def tones(t):
    return 0.2 * np.sin(np.array([1, 3, 7, 11, 13, 15]) * t).sum()


@pytest.mark.parametrize("u0", [lambda x: -3 * x, lambda x: -3 * x[0]], ids=["array", "number"])
def test_unstable_plant_gets_the_stabilising_root(u0, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    system = NonLin(lambda t, x, u: [x[0] + u], (1, 1))
    system.setSimulationParam()
    controller = NonLinController(system)
    controller.setPolicyParam(u0=u0, data_eval=0.01, num_data=80, explore_noise=tones)
    Wc, Wa = controller.offPolicy()
    assert Wa == pytest.approx(np.array([[-1 - 2**0.5, 0]]), abs=1e-3)
    assert Wc == pytest.approx([1 + 2**0.5, 0], abs=1e-3)
    assert controller.x_plot.shape == (len(controller.t_plot), 1)
    assert (controller.t_plot[-1], controller.x_plot[-1, 0]) == pytest.approx((10, 0), abs=1e-4)
    assert not list(tmp_path.iterdir())


def test_suspension():
    def dot_x(t, x, u):
        force = 16000 * (x[0] - x[2]) + 1600 * (x[0] - x[2]) ** 3 + 1000 * (x[1] - x[3]) - 10000 * u
        return [x[1], -force / 300, x[3], (force - 190000 * x[2]) / 60]

    case, system = adp.benchmarks.suspension(), NonLin(dot_x, (4, 1))
    system.setSimulationParam(t_sim=(0, 5), x0=list(case.x0), sample_time=1e-3)
    controller = NonLinController(system)
    controller.setPolicyParam(data_eval=0.01, num_data=80, explore_noise=tones)
    controller.feedback()
    Wc, Wa = controller.offPolicy()
    assert (Wc.shape, Wa.shape) == ((20,), (1, 24))
    law = adp.Controller.from_function(lambda x: Wa @ controller.psi_func(x), case.problem, inputs=1, dt=1e-4)
    assert case.gap(law) < 1e-4
    assert Wc @ controller.phi_func(case.x0) == pytest.approx(case.optimum, rel=2e-3)
    idle_cost = np.trapezoid((controller.x_plot_unlearn**2).sum(1), controller.t_plot_unlearn)
    assert idle_cost == pytest.approx(10.794, rel=1e-3)


def test_gain_that_vanishes_at_the_origin():
    # Built so that the value is x1^2 / 2 + x2^2.
    def dot_x(t, x, u):
        return [x[1] - x[0], (x[1] * np.sin(x[0]) ** 2 - x[0] - x[1]) / 2 + np.sin(x[0]) * u]

    system = NonLin(dot_x, (2, 1))
    system.setSimulationParam(x0=[-1, 1])
    controller = NonLinController(system)
    controller.setPolicyParam(psi_func=lambda x: [x[1], x[1] * np.sin(x[0])], num_data=30, explore_noise=tones)
    Wc, Wa = controller.offPolicy()
    assert Wc == pytest.approx([0.5, 0, 0, 0, 1, 0], abs=1e-3)
    assert Wa[0] == pytest.approx([0, -1], abs=1e-3)


@pytest.mark.parametrize("method", ["onPolicy", "offPolicy"])
def test_diesel_gives_the_riccati_gain(method):
    case, rates = adp.benchmarks.diesel_opencontrol(), np.random.default_rng(0).integers(-49, 50, (2, 100))
    A, B, Q = case.plant.f.jacobian().once(case.x0), case.plant.g(case.x0), case.problem.Q
    system = LTI(A, B)
    system.setSimulationParam(t_sim=(0, 5), x0=case.x0, sample_time=1e-3)
    controller = LTIController(system)
    controller.setPolicyParam(Q=Q, data_eval=0.01, num_data=200, explore_noise=lambda t: 100 * np.sin(rates * t).sum(1))
    K, P = getattr(controller, method)(stop_thres=0.03)
    best = solve_continuous_are(A, B, Q, np.eye(2))
    assert K == pytest.approx(B.T @ best, abs=2e-3)
    assert P == pytest.approx(best, abs=2e-3 * best.max())
    assert controller.LQR(Q)[0] == pytest.approx(B.T @ best, abs=1e-8)


def test_default_bases_keep_their_order():
    assert NonLinController.default_psi_func(np.array([2, 3])).tolist() == [2, 8, 12, 18, 3, 27]
    assert NonLinController.default_phi_func(np.array([2, 3])).tolist() == [4, 16, 6, 36, 9, 81]
    assert NonLinController.default_q_func(np.array([2, 3])) == 13


def test_runs_follow_the_exact_solution():
    A = np.array([[0, 1], [-2, -1]])
    system = LTI(A, np.array([0, 1]))
    t, x = LTIController(system).step([1, 0], lambda t, x: -x[:1], (0, 2))
    assert x[-1] == pytest.approx(expm(t[-1] * (A - [[0, 0], [1, 0]]))[:, 0], abs=1e-4)
    assert system.integrate([0, 0], np.array([4]), (0, 30))[1][-1] == pytest.approx([2, 0], abs=1e-4)


def test_refusals_are_value_errors():
    with pytest.raises(ValueError, match="K0 leaves a pole at 1"):
        LTIController(LTI([[1]], [1])).setPolicyParam()
    with pytest.raises(ValueError, match="must return 2 rates"):
        NonLinController(NonLin(lambda t, x, u: [u], (2, 1))).offPolicy()
    with pytest.raises(ValueError, match="diverged"):
        NonLinController(NonLin(lambda t, x, u: [5 * x[0] ** 3 + u], (1, 1))).offPolicy()
    controller = LTIController(LTI([[-1]], [1]))
    controller.setPolicyParam(explore_noise=lambda t: 0.0)
    for method in controller.offPolicy, controller.onPolicy:
        with pytest.raises(ValueError, match="explore_noise") as refusal:
            method()
        assert refusal.value.reason == "too_little_excitation"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lag: NonLinController(lag), "takes NonLin"),
        (lambda lag: LTIController(NonLin(lag.rate, (1, 1))), "takes LTI"),
        (lambda lag: NonLin(lag.rate, (1.5, 1)), "dimension"),
        (lambda lag: NonLinController(NonLin(lag.rate, (1, 1))).setPolicyParam(u0=lambda x: [1, 2]), "u0"),
        (lambda lag: LTIController(lag).setPolicyParam(num_data=0.5), "num_data"),
        (lambda lag: lag.integrate([1, 2], 0, (0, 1)), "x0"),
        (lambda lag: lag.integrate([1], [0, 1], (0, 1)), "u must have"),
        (lambda lag: LTIController(lag).step([1], lambda t, x: 0, 1), "t_span"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(adp.InputError, match=message):
        call(LTI([[-1]], [1]))


def test_policy_that_cannot_stabilise_is_refused():
    controller = NonLinController(NonLin(lambda t, x, u: [x[0] + u], (1, 1)))
    controller.setPolicyParam(u0=lambda x: -3 * x, psi_func=lambda x: x**3, explore_noise=tones)
    with pytest.raises(adp.LearningError):
        controller.offPolicy()
