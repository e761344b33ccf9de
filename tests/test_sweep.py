import math
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import adpkit as adp

GRID = {"R": [0.5, 2.0], "limit": [0.1, 5.0]}
PLANT = adp.Plant(lambda x: x, lambda x: 1, states=1, inputs=1)


def designs(plant=PLANT, **options):
    return adp.sweep(
        lambda R, limit: adp.solve(plant, adp.Problem(1, R, [(-1, 1)], input_limits=[(-limit, limit)], dt=0.01)),
        GRID,
        **options,
    )


def trials(plant=PLANT, **options):
    controller = adp.Controller.from_function(lambda x: -3 * x, adp.Problem(1, 1, [(-1, 1)], dt=0.01), inputs=1)
    return adp.sweep(lambda seed: adp.simulate(plant, controller, [1], 5, noise=0.1, seed=seed), trials=6, **options)


@pytest.fixture(scope="module")
def serial():
    return designs(workers=1), trials(workers=1)


@pytest.fixture
def dask_executor():
    distributed = pytest.importorskip("distributed")
    # Even with no dashboard the scheduler serves HTTP, by default on a fixed port.
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client.get_executor()


def check_same(serial, **options):
    for expected, table in zip(serial, (designs(**options), trials(**options)), strict=True):
        pd.testing.assert_frame_equal(table, expected, check_exact=True)


def test_a_refusal_is_a_row(serial):
    table = serial[0]
    assert table[["R", "limit", "passed"]].values.tolist() == [
        [0.5, 0.1, False],
        [0.5, 5.0, True],
        [2.0, 0.1, False],
        [2.0, 5.0, True],
    ]
    assert table.reason[0] in list(adp.Reason) and table.message[0] and np.isnan(table.cost[0])
    riccati = table.R * (1 + np.sqrt(1 + 1 / table.R))
    assert table.cost[3] / table.cost[1] == pytest.approx(riccati[3] / riccati[1], rel=0.01)


def test_trials_differ_by_their_seeds(serial):
    assert serial[1].seed.tolist() == list(range(6)) and serial[1].cost.nunique() == 6


def test_two_processes_give_the_same_table(serial):
    check_same(serial, workers=2)
    assert not multiprocessing.active_children()


def test_dask_gives_the_same_table(serial, dask_executor):
    check_same(serial, executor=dask_executor)


def test_threads_give_the_same_table(serial):
    with ThreadPoolExecutor(2) as executor:
        check_same(serial, executor=executor)


def test_the_standard_pool_takes_lambdas_uses_one_blas_thread_and_is_left_running(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        table = adp.sweep(
            lambda f: {"threads": max(library["num_threads"] for library in threadpool_info()), "y": f(2)},
            {"f": [lambda x: x + 1]},
            executor=executor,
        )
        assert (table.threads[0], table.y[0]) == (1, 3) and executor.submit(os.getpid).result() != os.getpid()


def test_a_script_needs_no_main_guard_and_gets_its_controllers_back(tmp_path):
    (tmp_path / "script.py").write_text(
        "import adpkit as adp\n"
        "print('once')\n"
        "problem = adp.Problem(1, 1, [(-1, 1)], dt=0.01)\n"
        "def design(k):\n"
        "    return adp.Controller.from_function(lambda x: -k * x, problem, inputs=1)\n"
        "print([c.K.item() for c in adp.sweep(design, {'k': [2, 3]}, keep=True, workers=2).result])\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\n[2.0, 3.0]\n", "")


def test_functions_that_cannot_be_traced_travel_both_ways():
    plant = adp.Plant(lambda x: [math.sin(x[0])], lambda x: 1, states=1, inputs=1)
    problem = adp.Problem(1, 1, [(-1, 1)], dt=0.01)
    controller = adp.Controller.from_function(lambda x: -3 * math.tanh(x[0]), problem, inputs=1)
    expected = adp.simulate(plant, controller, [1], 1).cost, controller.K
    with ThreadPoolExecutor(1) as executor:
        table = adp.sweep(lambda: (adp.simulate(plant, controller, [1], 1).cost, controller), executor=executor)
    cost, copy = table.value[0]
    assert copy is not controller and (cost, copy.K) == expected and copy.policy.untraced


def test_many_quick_calls_keep_their_order():
    with ThreadPoolExecutor(2) as executor:
        table = adp.sweep(lambda k: k * k, [{"k": k} for k in range(1500)], executor=executor)
    assert table.value.tolist() == [k * k for k in range(1500)]


def test_a_figure_does_not_hide_a_parameter():
    table = adp.sweep(lambda cost: {"cost": 2 * cost}, {"cost": [1]})
    assert (table.cost[0], table.cost_result[0]) == (1, 2)


def test_a_run_that_diverges_has_not_passed():
    row = trials(adp.Plant(lambda x: 9 * x, lambda x: 1, states=1, inputs=1), workers=1).iloc[0]
    assert (row.passed, row.reason, row.cost) == (False, "does_not_settle", np.inf)


def test_bad_input_is_a_row_unless_it_is_everywhere():
    def problem(R):
        return adp.Problem(1, R, [(-1, 1)]).n

    assert adp.sweep(problem, {"R": [1, -1]}, workers=1).reason.tolist() == ["", "bad_input"]
    with pytest.raises(adp.InputError, match="Every point.*positive definite"):
        adp.sweep(problem, {"R": [-1, -2]}, workers=1)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_bug_is_raised_with_its_point(workers):
    with pytest.raises(ZeroDivisionError, match="at {'k': 0}"):
        adp.sweep(lambda k: 1 / k, {"k": [1, 0]}, workers=workers)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"grid": {"k": 3}}, "list of values"),
        ({"grid": {"k": []}}, "gives 0"),
        ({"grid": dict.fromkeys("abcd", range(1000))}, "rows"),
        ({"grid": [1, 2]}, "list of dicts"),
        ({"grid": {"seed": [1]}, "trials": 2}, "seed"),
        ({"trials": 0}, "trials"),
        ({"workers": 0}, "workers"),
        ({"executor": "dask"}, "get_executor"),
        ({"grid": {"k": [threading.Lock()] * 2}, "workers": 2}, "workers=1"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(adp.InputError, match=message):
        adp.sweep(lambda **point: 0, **arguments)
