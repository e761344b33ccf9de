import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adpkit import InputError, Log
from adpkit._logs.log import as_logs
from adpkit._logs.windows import window_blocks

T = np.arange(10.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.zeros((2, 10))}, "transpose"),
        ({"u": np.zeros(9)}, "u must have one row"),
        ({"x": np.where(T == 3, np.nan, T)}, r"x holds nan at index \[3\]"),
        ({"t": np.minimum(T, 7)}, r"t\[8\]"),
        ({"hold": "cubic"}, "hold"),
        ({"states": ["a", "b"]}, "2 names"),
        ({"states": ["a"], "positions": ["a"]}, "not both"),
        ({"states": ["a"], "inputs": ["a"]}, "repeats"),
        ({"angles": ["b"]}, "'b'"),
        ({"breaks": [11]}, "breaks"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(InputError, match=message):
        Log(**{"t": T, "x": T, "u": T} | changes)


def test_a_lost_sample_splits_but_jitter_does_not():
    lost = Log(np.delete(np.arange(50.0), 20), np.zeros(49), np.zeros(49))
    assert lost.runs == (slice(0, 20), slice(20, 49))
    assert "from t = 19 to 21" in lost.notes[0]
    t = np.cumsum(np.random.default_rng(0).uniform(0.2, 2, 500))
    assert len(Log(t, t, t).runs) == 1


def test_a_slice_shares_memory_and_keeps_its_gaps():
    x = np.zeros((10, 2))
    part = Log(T, x, T, breaks=[4, 8])[2:7]
    assert part.runs == (slice(0, 2), slice(2, 5))
    assert np.shares_memory(part.x, x)


@pytest.mark.parametrize(("turn", "angles"), [(2 * np.pi, ["a"]), (360, "a"), (4096, {"a": 4096})])
def test_angles_are_unwrapped_in_a_copy(turn, angles):
    true = 0.23 * turn * T
    wrapped = true % turn
    np.testing.assert_allclose(Log(T, wrapped, T, positions=["a"], angles=angles).x[:, 0], true)
    assert wrapped.max() < turn


def test_logs_in_a_list_must_match():
    with pytest.raises(InputError, match="same signals"):
        as_logs([Log(T, T, T), Log(T, T, T, positions=True)])
    with pytest.raises(InputError, match="read_log"):
        as_logs("run.csv")


@given(st.integers(2, 30), st.floats(0, 5), st.integers(20, 400), st.integers(0, 99))
def test_windows_are_exact_for_a_delayed_integrator(width, delay, rows, seed):
    """On uneven steps, in blocks of any size, and over a gap after which time restarts."""
    rng = np.random.default_rng(seed)
    t, u = np.cumsum(rng.uniform(0.5, 1.5, 150)), rng.normal(size=150)
    x = np.interp(t - delay, t, np.r_[0, np.cumsum(u[:-1] * np.diff(t))])
    log = Log(np.r_[t, t], np.r_[x, 7 - x], np.r_[u, -u], breaks=[150])
    blocks = list(window_blocks([log], width, lead=delay, rows=rows))
    for block in blocks:
        np.testing.assert_allclose(block.derivative(block.x), block.over_steps(block.inputs(delay)), atol=1e-6)
    assert sum(map(len, blocks)) == len(next(window_blocks([log], width, lead=delay)))


def test_windows_of_a_sine_obey_its_equation():
    t = np.cumsum(np.random.default_rng(0).uniform(0.005, 0.015, 500))
    (block,) = window_blocks([Log(t, np.sin(2 * t), t)], 40)
    np.testing.assert_allclose(block.derivative(block.x)[:, 0], block.mean(2 * np.cos(2 * t[block.rows])), atol=2e-4)
    np.testing.assert_allclose(block.second_derivative(block.x), -4 * block.mean(block.x), atol=1e-3)


@pytest.mark.parametrize("step", [1, 3.5, 5, 6.5, 10])
def test_degrees_that_never_wrap_are_left_alone(step):
    t = np.arange(500.0)
    degrees = 60 * np.sin(step / 60 * t)
    np.testing.assert_array_equal(Log(t, degrees, t, states=["a"], angles=["a"]).x[:, 0], degrees)


@pytest.mark.parametrize("counts", [100, 256])
def test_an_encoder_is_not_taken_for_degrees(counts):
    t = np.arange(600.0)
    with pytest.raises(InputError, match="Give its full turn"):
        Log(t, t % counts, t, states=["a"], angles=["a"])


def test_values_that_floats_would_misread_are_refused():
    with pytest.raises(InputError, match="dates or durations"):
        Log(np.arange(len(T)).astype("datetime64[ms]"), T, T)
    for x in np.ma.masked_greater(T, T[3]), 1j * T:
        with pytest.raises(InputError, match="complex or masked"):
            Log(T, x, T)
