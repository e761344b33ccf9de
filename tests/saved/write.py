"""Add the files that the present format version lacks. Run it from the root: python -m tests.saved.write"""

from pathlib import Path

import numpy as np

import adpkit as adp
from adpkit._export.saved.envelope import VERSION
from benchmarks.accuracy_export import delayed_servo, solved

FOLDER = Path(__file__).parent


def frozen_inputs(saved):
    loop, size = (saved.start(), len(saved.measured)) if isinstance(saved, adp.Controller) else (saved, None)
    return np.ravel([loop.step(saved.problem.target[:size] + 1e-3 * k) for k in range(20)][::4])


def learned():
    servo, plant = delayed_servo()
    return adp.learn(adp.record(plant, None, 20, 0.01, amplitude=0.5, noise=1e-4), servo.problem)


def published_learner():
    case, settings = adp.benchmarks.linear_tracking(), adp.benchmarks.published_law("linear_tracking")
    learner = adp.OnlineLearner(case.problem, **settings | {"points": settings["points"][::7]})
    adp.simulate(case.plant, learner, case.x0, 2)
    return learner


def default_learner():
    plant = adp.Plant(lambda x: [x[0] - x[0] ** 3], lambda x: [[2]], states=1, inputs=1)
    learner = adp.OnlineLearner(adp.Problem(Q=3, R=1, region=[(-1, 1)], dt=0.01), inputs=1)
    adp.simulate(plant, learner, [1], 5, noise=0.001)
    return learner


def tracking():
    return solved("cosine_tracking")[0]


if __name__ == "__main__":
    for make in learned, tracking, published_learner, default_learner:
        if not (path := FOLDER / f"v{VERSION}_{make.__name__}.json").exists():
            adp.save(original := make(), path)
            np.savetxt(path.with_suffix(".txt"), frozen_inputs(original))
