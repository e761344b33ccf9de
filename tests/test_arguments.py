import stat

import pytest

import adpkit as adp
from adpkit._files import write_atomically

CASE = adp.benchmarks.pendulum()


@pytest.mark.parametrize("seed", [None, -1, 0.5])
@pytest.mark.parametrize("route", ["solve", "learn", "off_policy"])
def test_a_wrong_seed_is_named(route, seed):
    with pytest.raises(adp.InputError, match="seed"):
        getattr(adp, route)(CASE.plant if route == "solve" else CASE.log(duration=3), CASE.problem, seed=seed)


def test_a_log_with_its_states_in_another_order_is_refused():
    log = CASE.log(duration=3)
    swapped = adp.Log(log.t, log.x[:, ::-1], log.u, states=log.states[::-1])
    with pytest.raises(adp.InputError, match="in order"):
        adp.predict(CASE.plant, swapped)
    with pytest.raises(adp.InputError, match="in order"):
        adp.OnlineLearner(CASE.problem, dt=0.01, history=swapped, states=log.states)


def test_a_private_file_stays_private_when_replaced(tmp_path):
    path = write_atomically(tmp_path / "rig.json", "old")
    path.chmod(0o600)
    write_atomically(path, "new")
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode)) == ("new", 0o600)
