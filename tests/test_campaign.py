import pytest

from benchmarks import campaign


@pytest.mark.parametrize(
    "seed", [*range(12), 59, 235, 299, 381, 927, 1028, 1227, 1319, 1862, 1993, 2151, 2156, 3736, 3915, 5541, 8268]
)
def test_a_poor_log_gives_a_refusal_or_a_controller_that_settles(seed):
    assert [text for outcome, text in campaign.trial(seed, "poor") if outcome == campaign.UNSETTLED] == []


@pytest.mark.parametrize("seed", [6, 21, 35, 53, 58, 63])
def test_a_controller_does_not_lean_on_a_traced_curve_beyond_the_log(seed):
    assert [text for outcome, text in campaign.trial(seed, "curved") if outcome == campaign.UNSETTLED] == []


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_good_log_gives_a_controller_that_settles(seed):
    assert [text for outcome, text in campaign.trial(seed, "good") if outcome != campaign.SETTLED] == []
