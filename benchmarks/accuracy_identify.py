"""How well `identify` recovers known plants, and how honest its doubts and its proposed experiments are.

    python benchmarks/accuracy_identify.py [--logs 500]

The rigs' rows need ADPKIT_LOGS, the folder of real logs.
"""

import argparse
import os
from collections import Counter
from pathlib import Path

import numpy as np
from campaign import DT, Rig, draw, remaining_error

import adpkit as adp

KNOWN = "pendulum", "cosine", "van_der_pol", "varying_r", "cart_pole", "quadrotor", "two_link", "converse"


def rate_error(model: adp.Plant, truth: adp.Plant, log: adp.Log) -> float:
    """The largest RMS error in a state's rate along a log, as a share of that rate."""
    true = truth.rate(log.x, log.u)
    return float(np.max(np.linalg.norm(model.rate(log.x, log.u) - true, axis=0) / np.linalg.norm(true, axis=0)))


def known_plants() -> None:
    print(f"{'Rate error on a fresh log':28}{'clean':>9}{'1% noise':>10}{'5% noise':>10}")
    for name in (*KNOWN, "suspension", "diesel"):
        case, timing = adp.benchmarks.PROBLEMS[name](), (30.0, 0.01) if name in KNOWN else (10.0, 0.001)
        fresh = case.log(*timing, seed=1)
        models = (adp.identify(case.log(*timing, noise), problem=case.problem) for noise in (0, 0.01, 0.05))
        print(f"{name:27}", *(f"{rate_error(model, case.plant, fresh):9.2%}" for model in models), flush=True)


def coverage(model: adp.IdentifiedPlant, truth: adp.Plant) -> float:
    """The share of random views of the linearisation in which the alternatives lie on both sides of the truth."""
    origin = np.zeros(truth.n)
    plants = truth, *model.alternatives
    true, *others = (np.r_[p.f.jacobian().once(origin).ravel(), p.g.once(origin).ravel()] for p in plants)
    views = (np.array(others) - true) @ np.random.default_rng(0).normal(size=(len(true), 200))
    slack = 0.01 * np.linalg.norm(true)
    return float(np.mean((views.min(axis=0) < slack) & (views.max(axis=0) > -slack)))


def outcome_of(experiment: adp.Experiment, rig: Rig, noise: np.ndarray, seed: int) -> str:
    """Record the experiment under the rig's own controller, and learn from that log."""
    logger = adp.Controller.from_function(rig.policy, rig.problem, inputs=rig.plant.m, dt=DT)
    run = adp.simulate(rig.plant, logger, np.zeros(rig.plant.n), experiment.duration, excitation=experiment)
    if run.diverged:
        return "the recording diverged"
    log = adp.Log(run.t, run.x + noise * np.random.default_rng(seed).normal(size=run.x.shape), run.u)
    try:
        return "passed" if remaining_error(rig, adp.learn(log, rig.problem)) <= 0.01 else "FAILED TO SETTLE"
    except adp.LearningError as refusal:
        return f"refused: {refusal.reason}"


def poor_logs(count: int) -> None:
    covered, outcomes = [], Counter[str]()
    for seed in range(count):
        rig, log, _ = draw(seed, "poor")
        try:
            covered.append(coverage(adp.identify(log, problem=rig.problem), rig.plant))
        except adp.LearningError as refusal:
            noise = np.diff(log.x, 3, axis=0).std(axis=0) / np.sqrt(20)
            outcomes[outcome_of(refusal.partial["experiment"], rig, noise, seed)] += 1
    print(f"\nOf {count} poor logs, {len(covered)} are fitted; the alternatives bracket the truth in", end=" ")
    print(f"{np.mean(covered):.1%} of views.\nRecording the experiment that each of the other refusals proposes:")
    for outcome, times in outcomes.most_common():
        print(f"  {outcome:36}{times:4}")


def real_rigs(folder: Path) -> None:
    from accuracy_rigs import disk_log, heater_log, motor_log, qube_log

    qube = qube_log(folder)
    logs = {"disk": disk_log(folder), "QUBE": qube, "QUBE, first half": qube[: len(qube) // 2]}
    for name, log in (logs | {"heater": heater_log(folder, "sine"), "motor pendulum": motor_log(folder)}).items():
        print(f"\n{name}\n{adp.identify(log)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=500)
    known_plants()
    poor_logs(parser.parse_args().logs)
    if "ADPKIT_LOGS" in os.environ:
        real_rigs(Path(os.environ["ADPKIT_LOGS"]))
