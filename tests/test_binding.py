"""The machine code that reads a step's arguments, and the small linear algebra behind it."""

import gc
import pickle
import sys
import weakref

import casadi as ca
import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adpkit import Controller, InputError, Problem
from adpkit._native.binding import UNREAD, Slot
from adpkit._native.kernel import Kernel
from adpkit._online.dense import least_eigenvalue

NOTHING = np.empty(0)
GAIN = np.array([[1.0, 10, 100]])


@pytest.fixture(scope="module")
def controller():
    problem = Problem(Q=1, R=1, region=[(-9, 9)] * 3, dt=0.01)
    return Controller.from_function(lambda x, xd: GAIN @ (xd - x), problem, inputs=1)


def misaligned(values):
    array = np.zeros(25, np.uint8)[1:].view(float)
    array[:] = values
    return array


FORMS = {
    "plain": np.array,
    "list": list,
    "every other": lambda v: np.repeat(v, 2)[::2],
    "reversed": lambda v: np.array(v[::-1])[::-1],
    "column of a matrix": lambda v: np.column_stack([v, np.zeros(3)])[:, 0],
    "misaligned": misaligned,
    "single": lambda v: np.array(v, np.float32),
    "integers": lambda v: np.array(v, np.int64),
    "other byte order": lambda v: np.array(v, np.dtype(float).newbyteorder()),
    "objects": lambda v: np.array(v, object),
    "unpickled": lambda v: pickle.loads(pickle.dumps(np.array(v))),
    "subclass": np.ma.array,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_step_reads_any_form_of_a_vector(controller, form):
    loop = controller.start()
    assert loop.step(form([1.0, 2, 3]), form([5.0, 7, 9])) == [654]
    assert loop.step(form([1.0, 2, 3])) == [-321]  # The last target is not kept.


@pytest.mark.parametrize("shape", [(), (0,), (2,), (4,), (3, 1), (1, 3)])
def test_a_step_refuses_any_other_shape_and_goes_on(controller, shape):
    loop = controller.start()
    for arguments in [np.ones(shape)], [np.ones(3), np.ones(shape)], [np.ones(3), None, np.ones(shape)]:
        with pytest.raises(InputError, match="shape"):
            loop.step(*arguments)
    assert loop.step(np.ones(3)) == [-111]


def test_a_bound_call_keeps_its_arrays_until_it_goes():
    x, points, out, status = ca.SX.sym("x", 2), np.zeros(2), np.zeros(1), np.zeros(1)
    call = Kernel([x], [x[0] - x[1]]).routine(1).bind(NOTHING, points, out, 1, [Slot(points)], status)
    watched, argument = weakref.ref(points), np.array([5.0, 3])
    del points
    gc.collect()
    references = sys.getrefcount(argument)
    assert not call(argument) and out == [2] and sys.getrefcount(argument) == references
    assert call(np.zeros(2), argument) and status == [UNREAD] and out == [2]
    del call
    assert watched() is None


def test_totals_are_summed_over_the_points():
    x, k = ca.SX.sym("x"), ca.SX.sym("k")
    kernel = Kernel([x], [x / k], [k], totals=[x**2, k, ca.sin(x)])
    points, out = np.arange(24.0), np.zeros(24 + 3)
    kernel.routine(24).bind(np.array([3.0]), points, out, 24)()
    assert out == pytest.approx([*points / 3, 23 * 24 * 47 / 6, 72, np.sin(points).sum()])


@numba.njit
def least(square):
    return least_eigenvalue(square, np.empty_like(square))


@given(st.lists(st.sampled_from([0, 1e-9, 1e-4, 0.3, 1, 1.0001, 7]), min_size=1, max_size=40), st.integers(-99, 99))
def test_the_least_eigenvalue_is_found_among_repeated_ones_in_any_unit(spectrum, power):
    values = np.array(spectrum) * 10.0**power
    turn = np.linalg.qr(np.random.default_rng(len(values)).normal(size=(len(values),) * 2))[0]
    for square in np.diag(values), np.tril(turn * values @ turn.T):
        assert least(square) == pytest.approx(values.min(), rel=1e-4, abs=0)
