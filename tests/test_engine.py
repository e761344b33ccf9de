import functools
import math
import pickle

import casadi as ca
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import array, zeros

from adpkit import InputError
from adpkit._native.family import KernelFamily
from adpkit._native.jit import call
from adpkit._native.kernel import Kernel
from adpkit._native.trace import trace

A = np.array([[1.0, 2, 0], [-1, 0.5, 3], [0, 1, 1]])
POINTS = np.random.default_rng(1).normal(size=(21, 3))


def mass(x):
    return np.array([[3 + np.cos(x[1]), 0.2 * x[0]], [0.1, 2.0]], dtype=float)


def filled(x):
    out = zeros(3)
    out[0] = x[1]
    out[1:] += x[:2] * 2
    total = x[0]
    total += x[2]
    out[2] -= total * x[0]
    return out


class Arm:
    gain = 2.0

    def mass(self, x):
        return self.gain * mass(x)

    def rate(self, x):
        return np.linalg.solve(self.mass(x), array([x[2], 1]))


TRACEABLE = {
    "product": lambda x: A @ x + x @ A + np.dot(A, x) + A.dot(x),
    "quadratic": lambda x: x @ A @ x + sum(x**2) + np.sum(x) + x.sum() + np.prod(x) + np.mean(x),
    "list": lambda x: [x[0] ** 3, 2 ** np.sin(x[1]), abs(x[2]) ** 1.5, 4],
    "constant": lambda x: [[0, 1], [2, 3], [4, 5]],
    "ufuncs": lambda x: np.tanh(x) + np.arctan2(x, 2) + np.exp(-(x**2)) + np.sign(x) + np.sqrt(1 + x * x),
    "wrap": lambda x: (x + np.pi) % (2 * np.pi) - np.pi,
    "clip": lambda x: np.clip(x, -0.5, [0.1, 0.2, 0.3]) + np.clip(x[0], 0, None) + x.clip(0, 1),
    "where": lambda x: np.where((x > 0) & ~(x > 1), np.sqrt(x), -x) + np.where(x[0] <= 0, 1, 2),
    "extremes": lambda x: [np.max(x), np.maximum(x[0], 0), np.linalg.norm(x), float(x[1])],
    "solve": lambda x: np.linalg.solve(mass(x), [1, x[2]]),
    "inverse": lambda x: np.vstack([np.zeros((2, 2)), np.linalg.inv(mass(x))]),
    "joined": lambda x: np.concatenate([x[1:], np.r_[x[0], 1], np.cross(x, A[0]), np.diag(x) @ x]),
    "outer": lambda x: np.outer(x, x) + np.eye(3),
    "filled": filled,
    "method": Arm().rate,
    "partial": functools.partial(lambda k, x: k * filled(x), 3.0),
}
UNTRACEABLE = {
    "math": lambda x: [math.sin(x[0]) * x[1], x[2]],
    "branch": lambda x: [[x[0] if x[1] > 0 else -x[0], 1], [x[2] ** 2, 2], [x[1], 3]],
    "mistraced": lambda x: x * (2 if x.dtype == object else 3),
}


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", [*TRACEABLE, *UNTRACEABLE])
def test_native_code_matches_the_original(name):
    original = (TRACEABLE | UNTRACEABLE)[name]
    function = trace(original, [3], None, "f")
    assert bool(function.untraced) == (name in UNTRACEABLE), function.untraced
    expected = np.array([original(x) for x in POINTS], dtype=float)
    np.testing.assert_allclose(function(POINTS), expected, rtol=1e-12, atol=1e-12)
    np.testing.assert_allclose(function(POINTS[0]), expected[0], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("sin", [np.sin, math.sin])
def test_first_and_second_derivatives(sin):
    slope = trace(lambda x: sin(x[0]) * x[1] ** 2, [2], (), "q").jacobian()
    a, b = 0.7, -1.3
    np.testing.assert_allclose(slope([a, b]), [np.cos(a) * b**2, 2 * np.sin(a) * b], rtol=1e-7)
    curvature = [[-np.sin(a) * b**2, 2 * np.cos(a) * b], [2 * np.cos(a) * b, 2 * np.sin(a)]]
    np.testing.assert_allclose(slope.jacobian()([[a, b]] * 2)[1], curvature, rtol=1e-6)
    np.testing.assert_allclose(slope.jacobian().once([a, b]), curvature, rtol=1e-6)


def test_an_exception_in_a_callback_reaches_the_caller():
    def fragile(x):
        if x[0] == 7:
            raise KeyError("seven")
        return x

    function = trace(fragile, [1], (1,), "f")
    with pytest.raises(KeyError, match="seven"):
        function([[1.0], [7.0]])
    assert function([2.0]) == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x[:1], r"shape \(2,\)"),
        (lambda x: x * np.nan, "NaN"),
        (lambda x: x[5], "IndexError"),
        (3, "function"),
    ],
)
def test_a_wrong_function_is_named(function, message):
    with pytest.raises(InputError, match=f"^drift.*{message}"):
        trace(function, [2], (2,), "drift")


UNARY = [ca.sin, ca.tanh, ca.fabs, ca.sign, ca.floor, ca.atan, ca.logic_not, lambda a: -a, lambda a: a * a]
BINARY = [ca.plus, ca.minus, ca.times, ca.fmin, ca.fmax, ca.le, ca.logic_or, ca.logic_and, ca.lt]


@given(st.lists(st.tuples(st.sampled_from(UNARY + BINARY), st.integers(0), st.integers(0)), max_size=12))
def test_random_graphs_match_the_interpreter(steps):
    x, weights = ca.SX.sym("x", 3), ca.SX.sym("w", 2)
    values = [*ca.vertsplit(x), *ca.vertsplit(weights), ca.SX(0.3)]
    for operation, *picks in steps:
        values.append(operation(*(values[i % len(values)] for i in picks[: 1 + (operation in BINARY)])))
    expected = ca.Function("f", [x, weights], [ca.vertcat(*values)])(POINTS.T, [0.5, -2]).full().T
    np.testing.assert_allclose(Kernel([x], values, [weights])(POINTS, np.array([0.5, -2])), expected, atol=1e-9)


def test_a_compiled_function_survives_pickling():
    function = trace(filled, [3], None, "f")
    expected = function(POINTS)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(POINTS), expected)


@pytest.mark.parametrize("count", [128, 132])
def test_a_long_loop_fills_exactly_its_columns(count):
    x = ca.SX.sym("x", 2)
    kernel = Kernel([x], [x[0] * x[1], x[0] + 1])
    points, out = np.random.default_rng(0).normal(size=(2, count)), np.zeros((3, count))
    numba.njit(lambda handle, points, out: call(handle, out, points, out, count))(kernel.handle(count), points, out)
    np.testing.assert_array_equal(out, [points[0] * points[1], points[0] + 1, np.zeros(count)])


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "tanh", "exp", "log", "arctan"])
def test_vector_functions_match_numpy_at_any_size(name):
    sizes = np.r_[0, np.geomspace(1e-300, 1e300, 601), np.linspace(0, 30, 400), np.inf, np.nan]
    x, function = np.r_[sizes, -sizes][:, None], getattr(np, name)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(trace(function, [1], None, "f")(x), function(x), rtol=2e-15)


def test_long_sums_that_share_a_part():
    x, weights = ca.SX.sym("x", 3), np.random.default_rng(0).normal(size=(2, 40))
    terms = ca.vertcat(*(ca.sin(k * x[k % 3]) for k in range(40)))
    first, second = ca.vertsplit(ca.DM(weights) @ terms)
    outputs = [first, first + x[0] + second, second + second]
    expected = ca.Function("f", [x], [ca.vertcat(*outputs)])(POINTS.T).full().T
    np.testing.assert_allclose(Kernel([x], outputs)(POINTS), expected, atol=1e-13)


@pytest.mark.parametrize("columns", [1, 4, 12])
def test_a_family_multiplies_its_first_output_by_each_members_matrix(columns):
    x, number = ca.SX.sym("x", 2), ca.SX.sym("number")
    family = KernelFamily([x], [ca.vertcat(1, x, ca.sin(number * x[0])), 3 * x[1]], number, rows=3)
    rng = np.random.default_rng(columns)
    for rate in 0.5, 2.0:
        points, matrix, out = rng.normal(size=(2, columns)), rng.normal(size=(3, 4)), np.empty((4, columns))
        family.routine(columns, np.array([rate]), matrix).bind(np.empty(0), points, out, columns)()
        terms = np.vstack([np.ones(columns), points, np.sin(rate * points[0])])
        np.testing.assert_allclose(out, np.vstack([matrix @ terms, 3 * points[1]]), atol=1e-13)


@pytest.mark.parametrize("divisor", [0.3, 5, 10, 49])
def test_many_points_at_once_divide_exactly(divisor):
    edge = trace(lambda x: [np.sqrt(1 - x[0] / divisor), np.floor(x[0] / divisor)], [1], (2,), "f")
    assert edge(np.full((16, 1), divisor)).tolist() == [[0, 1]] * 16


def test_a_function_that_calls_python_is_differentiated_in_reverse():
    product = trace(lambda x: [np.frombuffer(x.tobytes()).prod(), x[1]], [2], (2,), "f")
    x = ca.SX.sym("x", 2)
    pull = ca.Function("pull", [x], [ca.jtimes(product(x), x, ca.SX([1, 10]), True)])
    assert product.untraced and pull([2, 3]).full().ravel() == pytest.approx([3, 12])


def test_an_endless_slope_leaves_the_others_in_its_row():
    slope = trace(lambda x: [np.sqrt(x[0]) + 2 * x[1]], [2], (1,), "f").slope_at(np.zeros(2))
    assert slope.tolist() == [[np.inf, 2]]
