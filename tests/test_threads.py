import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import adpkit as adp
from adpkit._threads import one_blas_thread, shared_out


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_has_one_thread_during_a_fit_and_its_own_number_after(monkeypatch):
    seen, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: (seen.append(blas_threads()), eigh(matrix))[1])
    with one_blas_thread():  # This loads every BLAS.
        log = adp.benchmarks.pendulum().log(duration=3)
    with threadpool_limits(2):
        before = blas_threads()
        adp.identify(log)
        assert set().union(*seen) == {1} and blas_threads() == before


def test_overlapping_users_leave_the_limit_as_it_was():
    first, second = one_blas_thread(), one_blas_thread()
    with one_blas_thread():
        pass
    with threadpool_limits(2):
        before = blas_threads()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


@pytest.mark.parametrize("work", [0, 1e12])
def test_shared_work_keeps_its_order_and_the_callers_error_state(work):
    def item(k):
        return k, np.geterr()["divide"], threading.current_thread() is threading.main_thread()

    with np.errstate(divide="ignore"):
        results = list(shared_out(item, range(9), work))
    is_main = not work and threading.current_thread() is threading.main_thread()
    assert results == [(k, "ignore", is_main) for k in range(9)]


def test_a_design_is_the_same_whether_or_not_its_work_is_shared(monkeypatch):
    case = adp.benchmarks.converse(3, 2)
    log, x = case.log(noise=0.001), np.array([0.3, -0.2, 0.4])
    alone = adp.off_policy(log, case.problem)
    monkeypatch.setattr("adpkit._threads._WORTH_SHARING", 0)
    shared = adp.off_policy(log, case.problem)
    assert shared(x) == pytest.approx(alone(x), rel=1e-5)
    rates = [np.array([model.f(x) for model in design.plant.alternatives]) for design in (shared, alone)]
    assert rates[0] == pytest.approx(rates[1], rel=1e-5)
