import pandas as pd
import pytest

import adpkit as adp
from adpkit import benchmarks

CASE, SETTINGS = benchmarks.linear_tracking(), benchmarks.published_law("linear_tracking")


def tune(duration=1, x0=CASE.x0, **options):
    return adp.tune(CASE.plant, CASE.problem, x0, duration, **SETTINGS | {"workers": 1, "evaluations": 16} | options)


def test_tuned_gains_cost_a_quarter_less_than_the_published_ones():
    found = tune(3, evaluations=32)
    published, tuned = (
        CASE.cost(adp.OnlineLearner(CASE.problem, **SETTINGS | {"law": law})) for law in (SETTINGS["law"], found.law)
    )
    assert CASE.optimum < tuned < 0.75 * published
    assert len(found.table) == 32 and found.table.cost[0] == found.initial_cost > found.cost
    assert found.law.actor0 == SETTINGS["law"].actor0


def test_two_processes_search_alike_and_only_the_named_gains_move():
    options = {"gains": ["eta_a1", "gamma0"], "span": 3, "noise": 1e-4, "x0": [CASE.x0, -CASE.x0], "duration": 0.2}
    serial, parallel = tune(**options), tune(workers=2, **options)
    pd.testing.assert_frame_equal(parallel.table, serial.table, check_exact=True)
    changed = {name for name, value in vars(parallel.law).items() if value != getattr(SETTINGS["law"], name)}
    assert changed == {"eta_a1", "gamma0"} and 10 / 3 <= parallel.law.eta_a1 <= 30


def test_gains_that_all_diverge_are_refused():
    beyond_reach = adp.Plant(lambda x: [50 * x[0], x[1]], CASE.plant.g, states=2, inputs=1)
    with pytest.raises(adp.LearningError, match="diverged") as refusal:
        adp.tune(beyond_reach, CASE.problem, CASE.x0, 1, evaluations=16, workers=1, **SETTINGS)
    assert refusal.value.reason == "does_not_settle"


@pytest.mark.parametrize(
    "options, message",
    [({"gains": ["eta"]}, "gains"), ({"span": 1}, "span"), ({"evaluations": 3}, "evaluations"), ({"dt": None}, "dt")],
)
def test_wrong_arguments_are_refused(options, message):
    with pytest.raises(adp.InputError, match=message):
        tune(**options)
