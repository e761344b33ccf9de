import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adpkit as adp
from adpkit import benchmarks
from benchmarks.accuracy_export import delayed_servo

ct = pytest.importorskip("control")


def system(update, **options):
    return ct.nlsys(update, None, **{"states": ["p", "v"], "outputs": ["p", "v"], "inputs": ["force"]} | options)


@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 99))
def test_a_state_space_system_keeps_its_matrices(n, m, seed):
    rng = np.random.default_rng(seed)
    A, B, x = rng.normal(size=(n, n)), rng.normal(size=(n, m)), rng.normal(size=n)
    plant = adp.Plant.from_control(ct.ss(A, B, np.eye(n), 0))
    np.testing.assert_allclose(plant.f.once(x), A @ x)
    np.testing.assert_array_equal(plant.g.once(x), B)


def test_the_gain_is_python_controls_lqr():
    linear = ct.ss([[0, 1], [2, -1]], [[0], [1]], np.eye(2), 0)
    controller = adp.solve(adp.Plant.from_control(linear), adp.Problem([3, 1], 1, [(-1, 1)] * 2, dt=1e-4))
    K, _, poles = ct.lqr(linear, np.diag([3, 1]), 1)
    np.testing.assert_allclose(controller.K, K, rtol=1e-3)
    closed = ct.interconnect(
        [ct.ss(linear, outputs=list(controller.states)), controller.to_control()], inplist=[], outlist=["x[0]", "x[1]"]
    )
    np.testing.assert_allclose(np.sort(closed.linearize([0, 0], []).poles()), np.sort(poles), rtol=1e-2)


@pytest.mark.parametrize("sin, is_traced", [(np.sin, True), (math.sin, False)])
def test_a_nonlinear_system_keeps_its_names_and_parameters(sin, is_traced):
    def update(t, x, u, params):
        return np.array([x[1], params["a"] * sin(x[0]) + (params["b"] + x[0] ** 2) * u[0]])

    plant = adp.Plant.from_control(system(update, params={"a": 1, "b": 2}), {"a": 3}, delay=0.1)
    np.testing.assert_allclose(plant.rate([0.5, 1], [2]), [1, 3 * np.sin(0.5) + 4.5])
    assert (plant.states, plant.inputs, plant.delay) == (("p", "v"), ("force",), 0.1)
    assert bool(plant.f.untraced) != is_traced


def test_an_interconnection_is_a_plant():
    motor = ct.ss(-5, 5, 1, 0, inputs="volts", outputs="force")
    cart = system(lambda t, x, u, params: [x[1], u[0] - x[0] ** 3])
    plant = adp.Plant.from_control(ct.interconnect([motor, cart], inputs="volts", outputs=["p", "v"]))
    np.testing.assert_allclose(plant.rate([1, 2, 3], [4]), [15, 3, -7])


@pytest.mark.parametrize(
    "rate",
    [
        lambda x, u: u[0] ** 2,
        lambda x, u: u[0] + 1e-6 * u[0] ** 3,
        lambda x, u: np.clip(u[0], -500, 500),
        lambda x, u: abs(u[0]),
        lambda x, u: u[0] * u[1],
        lambda x, u: math.sin(u[1]),
        lambda x, u: np.sqrt(u[0]) + x[0],
    ],
)
def test_a_system_that_is_not_affine_in_the_input_is_refused(rate):
    with pytest.raises(adp.InputError, match="not affine in the input: the rate of v"):
        adp.Plant.from_control(system(lambda t, x, u, params: [x[1], rate(x, u)], inputs=2))


@pytest.mark.parametrize(
    "wrong, message",
    [
        (ct.ss(1, 1, 1, 0, dt=0.1), "discrete time"),
        (ct.tf(1, [1, 1]), "TransferFunction"),
        (ct.ss([], [], [], 1), "at least one state"),
        (system(lambda t, x, u, params: [x[1], u[0] + np.sin(t)]), "depends on time"),
        (system(lambda t, x, u, params: [x[1], u[0] + (t > 20)]), "depends on time"),
    ],
)
def test_other_systems_are_refused(wrong, message):
    with pytest.raises(adp.InputError, match=message):
        adp.Plant.from_control(wrong)


def test_a_tracking_controller_carries_its_reference():
    case = benchmarks.linear_tracking()
    controller, t = adp.solve(case.plant, case.problem), np.linspace(0, 10, 101)
    names = {"outputs": list(controller.states), "inputs": list(controller.inputs)}
    plant = ct.ss([[-1, 1], [-0.5, -0.5]], [[0], [1]], np.eye(2), 0, **names)
    closed = ct.interconnect([plant, controller.to_control()], inplist=[], outlist=names["outputs"])
    response = ct.input_output_response(closed, t, 0, [1, 1, 0, 0], solve_ivp_kwargs={"rtol": 1e-6})
    np.testing.assert_allclose(response.outputs[0, 60:], 2 * np.sin(t[60:]), atol=0.02)
    assert controller.to_control(target=True).output(0, [], [1, 2, 3, 4]) == controller([1, 2], [3, 4])


@pytest.mark.parametrize("target", [False, True])
def test_the_sampled_system_is_the_deployed_loop(target):
    controller = delayed_servo()[0]
    block, loop = controller.to_control(sampled=True, target=target), controller.start()
    assert block.dt == controller.dt and block.input_labels == ["angle", *["angle_target", "speed_target"] * target]
    signals = 0.4 + 0.01 * np.random.default_rng(0).normal(size=(30, block.ninputs))
    response = ct.input_output_response(block, controller.dt * np.arange(30), signals.T, squeeze=False)
    expected = [loop.step(row[:1], row[1:] if target else None) for row in signals]
    np.testing.assert_allclose(response.outputs.T, expected, atol=1e-9)
