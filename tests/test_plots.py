import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import adpkit
from adpkit import Controller, InputError, LearningError, Log, Plant, Problem, Reason, benchmarks, simulate
from adpkit._plots.series import extreme_rows

NAMES = [r"$\oops_$", "_<script>alert(1)</script>"]
PROBLEM = Problem(Q=[1, 1], R=1, region=[(-1, 1), (-2, 2)], dt=0.01)
PLANT = Plant(lambda x: [x[1], -x[0] - x[1]], lambda x: [[0], [1]], states=NAMES, inputs=['"><b>$u$'])


@pytest.fixture(autouse=True)
def no_window(monkeypatch):
    monkeypatch.setattr(plt, "show", lambda: pytest.fail("a picture called show"))
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def log():
    return adpkit.record(PLANT, None, 30, 0.01, problem=PROBLEM, noise=1e-3)


@pytest.fixture(scope="module")
def controller(log):
    return adpkit.learn(log, PROBLEM)


def points(line):
    return line.get_xydata()[np.isfinite(line.get_ydata())]


def test_everything_draws_with_names_as_text(log, controller):
    run = simulate(PLANT, controller, [1, 0], 2)
    for subject, count in (log, 3), (controller, 3), (run, 4), (controller.plant, 2):
        axes = subject.plot()
        assert len(axes) >= count and any(NAMES[0] in ax.get_ylabel() + ax.get_xlabel() for ax in axes)
        axes[0].figure.canvas.draw()  # The first name is not a valid formula.
        figure, ax = plt.subplots()
        assert subject.plot(ax=ax) is ax and ax.has_data()
        figure.canvas.draw()


def test_given_axes_are_used(log):
    figure, axes = plt.subplots(3, figsize=(3, 4))
    assert list(log.plot(axes)) == list(axes) and plt.get_fignums() == [figure.number]
    ax = log.plot(plt.subplots()[1], only=NAMES)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == NAMES
    assert log.plot(plt.figure(figsize=(3, 4)))[0].figure.get_size_inches().tolist() == [3, 4]
    with pytest.raises(InputError, match="3 of them"):
        log.plot(axes[:2])
    with pytest.raises(InputError, match="only must name"):
        log.plot(only="speed")


def test_a_long_log_is_thinned_and_keeps_its_spikes():
    x = np.zeros(2_000_000)
    x[[123_457, 1_500_001]] = 7, -3
    (line,) = Log(np.arange(len(x)), x, x).plot()[0].lines
    assert len(line.get_xdata()) < 5000
    assert [row for row in points(line).tolist() if row[1]] == [[123_457, 7], [1_500_001, -3]]


@given(rows=st.integers(1, 500), buckets=st.integers(1, 60))
def test_thinning_keeps_the_ends_and_the_extremes_in_order(rows, buckets):
    values = np.random.default_rng(rows).normal(size=(rows, 2))
    for column, kept in zip(values.T, extreme_rows(values, buckets).T, strict=True):
        assert {0, rows - 1, column.argmin(), column.argmax()} <= set(kept)
        assert (np.diff(kept) >= 0).all() and len(kept) <= 2 * buckets + 2


def test_gaps_stay_open_and_runs_follow_one_another():
    (line,) = Log([0, 1, 2, 9, 10, 0, 1], range(7), range(7), breaks=[5]).plot()[0].lines
    np.testing.assert_array_equal(line.get_xdata(), [0, 1, 2, np.nan, 9, 10, np.nan, 10, 11, np.nan])


def test_many_starts_are_framed_by_those_that_last():
    plant = Plant(lambda x: x**3, lambda x: 1, states=1, inputs=1)
    law = Controller.from_function(lambda x: -x, Problem(Q=1, R=1, region=[(-2, 2)], dt=0.01), inputs=1)
    ax = simulate(plant, law, [[-0.5], [0.5], [1.5]], 3).plot()[0]
    assert sorted(y for t, y in points(ax.lines[0]) if t == 0) == [-0.5, 0.5, 1.5]
    assert ax.get_ylim() == pytest.approx((-1, 1))

    policy, starts = replace(law, verdict=adpkit.verify(law, plant)).plot()
    np.testing.assert_allclose(policy.lines[0].get_ydata(), -policy.lines[0].get_xdata())
    settled, failed = (np.abs(dots.get_offsets()[:, 0]) for dots in starts.collections)
    assert settled.max() < 1.001 and failed.min() > 0.9


def test_a_learner_shows_its_weights_and_rank_conditions():
    case = benchmarks.linear_tracking()
    learner = adpkit.OnlineLearner(case.problem, **benchmarks.published_law(case.name))
    run = simulate(case.plant, learner, case.x0, 0.5)
    axes = {ax.get_ylabel(): ax for ax in run.plot()}
    assert [points(line)[-1, 1] for line in axes["actor"].lines] == run.signals["actor"][-1].tolist()
    assert axes["history_rank"].get_yscale() == axes["points_rank"].get_yscale() == "log"


def test_a_controller_shows_slices_and_coverage(controller):
    (policy,) = controller.plot(only="policy", states=NAMES[1])
    speed, u = policy.lines[0].get_data()
    np.testing.assert_allclose(u, controller(np.outer(speed, [0, 1]))[:, 0])
    (starts,) = controller.plot(only="starts", states=NAMES[::-1])
    np.testing.assert_allclose(starts.collections[0].get_offsets()[:, ::-1], controller.report.evidence["visited"])
    with pytest.raises(InputError, match="one or two"):
        controller.plot(states=["speed"])


def test_a_short_fit_shows_the_prediction_on_the_measurement():
    t, measured = np.arange(5.0), np.arange(5.0)[:, None] ** 2
    (ax,) = adpkit.Prediction(("x",), t, measured, 0.9 * measured, np.zeros(1)).plot()
    np.testing.assert_allclose([points(line)[:, 1] for line in ax.lines], [t**2, 0.9 * t**2])
    assert ax.get_title("left") == "10.0% unexplained"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = [], [], []
        self.feed(path.read_text(encoding="utf-8").partition("<body>")[2])

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.words += [data.strip()] * bool(data.strip())


def test_the_report_stands_alone_with_its_verdict_first_and_text_escaped(tmp_path, log, controller):
    page = Page(adpkit.write_report(controller, tmp_path / "report.html", log=log, title="<i>rig</i>"))
    assert page.words[0] == "PASS" and {"<i>rig</i>", *NAMES} <= set(page.words)
    assert not {"script", "b", "i"} & set(page.tags)
    pictures = [base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True) for link in page.links]
    assert [plt.imread(io.BytesIO(png)).std() > 0.05 for png in pictures] == [True] * 3
    assert plt.get_fignums() == []


def test_a_refusal_has_a_report_too(tmp_path, controller):
    unstable = Plant(lambda x: [x[1], 9 * x[0]], PLANT.g, states=2, inputs=1)
    report = adpkit.verify(controller, unstable)
    assert Page(adpkit.write_report(report, tmp_path / "report.html")).words[0] == "FAIL"
    for partial in {}, {"report": controller.report}, {"report": report, "plant": unstable, "controller": controller}:
        path = adpkit.write_report(LearningError(Reason.POOR_MODEL, "Log <more>.", partial), tmp_path / "report.html")
        assert Page(path).words[:2] == ["REFUSED: poor model", "Log <more>."]
        assert '<header class="fail">' in path.read_text(encoding="utf-8")
    with pytest.raises(InputError, match="takes a Controller"):
        adpkit.write_report(PLANT, tmp_path / "report.html")
