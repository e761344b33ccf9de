import numpy as np
import pytest
from numpy_law import NumpyLaw

import adpkit as adp
from benchmarks.speed.jobs import common, data, ivp, law
from benchmarks.speed.runner import JobError, Measurement, Runner
from benchmarks.speed.tables import speedup, verdicts_table


def test_a_peer_that_wins_is_shown_as_a_miss():
    ours, peer = Measurement("ours", 1, 3.0, 1, {}), Measurement("theirs", 1, 1.5, 1, {})
    lines = verdicts_table([speedup("Work", ours, peer, 2), speedup("Work", peer, ours, 2)]).splitlines()
    assert lines[2] == "| Work, against theirs | **peer wins**, by 2 times | 2 times | **missed** |"
    assert lines[3] == "| Work, against ours | 2 times as fast | 2 times | met |"


def test_a_job_that_fails_gives_no_measurement(tmp_path):
    with pytest.raises(JobError, match="exit status 3"):
        Runner(tmp_path, tmp_path).measure("Exit", "system.python", arguments=["-c", "raise SystemExit(3)"])


def test_the_peers_run_the_published_law(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data.law()
    saved = dict(np.load("law.npz"))
    stated, (step, state) = NumpyLaw(adp.ActorCritic(), saved["points"], 0.001, saved["stack"]), law._law(np)
    for x, xd in zip(saved["x"][:500], saved["xd"], strict=False):
        state, u = step(state, x, xd)
        assert u == pytest.approx(stated.step(x, xd)[0], rel=1e-8)


@pytest.mark.parametrize("way", ["held_stacked", "continuous", "continuous_stacked"])
def test_each_simulation_is_scored_on_its_own_problem(way):
    x = ivp.starts(way, "RK45", 1e-10, common.CHECKED_STARTS).run()[..., :2]
    held = way.startswith("held")
    assert common.simulation_error(x, held) < 1e-8 < 1e-3 < common.simulation_error(x, not held)
