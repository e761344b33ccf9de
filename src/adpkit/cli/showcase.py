"""The demo's three examples."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import adpkit
from adpkit import benchmarks
from adpkit._design.lqr import lqr
from adpkit._files import write_atomically
from adpkit._model.dynamics import ErrorDynamics
from adpkit._plots.canvas import as_png
from adpkit._plots.series import Panel, draw_series

NOISE = 0.02  # On the pendulum's sensors, as a share of each state's spread.


@dataclass(frozen=True)
class Outcome:
    problem: str
    route: str
    cost: float
    optimum: float
    lqr_cost: float
    remark: str


def track_online(folder: Path) -> Outcome:
    """The example of Kamalapurkar, Andrews, Walters and Dixon (2017), with their settings and their two figures."""
    case = benchmarks.linear_tracking()
    learner = adpkit.OnlineLearner(case.problem, **benchmarks.published_law(case.name))
    run = adpkit.simulate(case.plant, learner, case.x0, case.horizon)
    linear = ErrorDynamics.of(case.plant, case.problem).linearise()
    P, K = lqr(linear, case.problem.scale)
    ideal = np.array([[P[0, 0], P[1, 1], 2 * P[0, 1], 0, 0, 0, 0]])
    drift_names = [f"{term} in {state}'" for term in run.states for state in run.states]
    learning = [
        Panel("states", run.x, run.states, run.xd, "reference"),
        Panel("error", run.e, ["e1", "e2"]),
        Panel("policy weights", run.signals["actor"], learner.value_terms, ideal, "ideal"),
        Panel("drift weights", run.signals["drift"], drift_names, linear.A.T[None], "true"),
    ]
    ranks = [
        Panel("least eigenvalue", run.signals[name], title=title)
        for name, title in {"history_rank": "The history stack", "points_rank": "The extrapolation points"}.items()
    ]
    _draw(folder / "tracking_figure_1.png", partial(draw_series, run.t, learning))
    _draw(folder / "tracking_figure_2.png", partial(draw_series, run.t, ranks))
    learned = learner.controller()
    remark = (
        f"{case.name}: the learned gain is {_row(learned.K)}, and the optimal one {_row(K)}.\n"
        f"  Learning from scratch, the run itself cost {run.cost:.4g}, "
        f"and ended {np.linalg.norm(run.e[-1]):.2g} off the reference."
    )
    return _outcome(case, "online, published law", learned, remark)


def suspend_off_policy(folder: Path) -> Outcome:
    case = benchmarks.suspension()
    controller = adpkit.off_policy(case.log(duration=case.horizon, dt=0.001), case.problem)
    _draw(folder / "suspension.png", adpkit.simulate(case.plant, controller, case.x0, case.horizon / 2).plot)
    return _outcome(case, "off-policy", controller, f"{case.name}: {controller.report.verdict}")


def balance_from_csv(folder: Path) -> Outcome:
    case = benchmarks.pendulum()
    recorded, text = case.log(noise=NOISE), io.StringIO()
    table = np.column_stack([recorded.t, recorded.x, recorded.u])
    np.savetxt(text, table, "%.6f", ",", header="t,angle,speed,torque", comments="")
    path = write_atomically(folder / "pendulum.csv", text.getvalue())
    log = adpkit.read_log(path, time="t", states=["angle", "speed"], inputs=["torque"])
    controller = adpkit.learn(log, case.problem)
    adpkit.write_report(controller, folder / "pendulum.report.html", log=log, title=path.name)
    remark = (
        f"{case.name}: {controller.report.verdict} To learn it yourself, in that folder:\n"
        "  adpkit learn pendulum.csv --states angle,speed --inputs torque -Q 10,10 -R 1 --region 2,3"
    )
    return _outcome(case, "noisy CSV", controller, remark)


def _outcome(case: benchmarks.Benchmark, route: str, controller: "adpkit.Controller", remark: str) -> Outcome:
    return Outcome(case.name, route, case.cost(controller), case.optimum, case.lqr_cost, remark)


def _draw(path: Path, draw: Callable[..., Any]) -> None:
    write_atomically(path, as_png(draw))


def _row(gain: np.ndarray) -> str:
    return f"({', '.join(f'{entry:.4f}' for entry in gain.ravel())})"


EXAMPLES = {
    "Tracking online with the published law": track_online,
    "Learning a suspension's controller off-policy": suspend_off_policy,
    "Learning a pendulum's controller from a noisy CSV": balance_from_csv,
}
