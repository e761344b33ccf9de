"""Scripts in OpenControl's interface."""

import importlib
import sys
from typing import Any
from unittest.mock import MagicMock

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_lyapunov

from benchmarks.speed.jobs import Job

_SIMULATION = {"max_step": 1e-3, "algo": "RK45", "t_sim": (0, 5), "sample_time": 1e-3}


def _load(package: str) -> Any:
    if package.startswith("OpenControl"):
        # It imports PyTorch only for the TensorBoard writer, to which these scripts send nothing.
        sys.modules["torch.utils.tensorboard"] = MagicMock()
    return importlib.import_module(package)


def _quarter_car(t: float, x: np.ndarray, u: Any) -> np.ndarray:
    travel, push = x[0] - x[2], 10000 * np.ravel(u)[0]
    force = 16000 * travel + 1600 * travel**3 + 1000 * (x[1] - x[3]) - push
    return np.array([x[1], -force / 300, x[3], (force - 190000 * x[2]) / 60])


def suspension(package: str) -> Job:
    library, x0, tones = _load(package), np.array([0.1, -5, 0.2, 2]), np.array([1, 3, 7, 11, 13, 15])

    def run() -> Any:
        system = library.NonLin(_quarter_car, (4, 1))
        system.setSimulationParam(x0=x0, **_SIMULATION)
        learner = library.NonLinController(system)
        learner.setPolicyParam(data_eval=0.01, num_data=80, explore_noise=lambda t: 0.2 * np.sum(np.sin(tones * t)))
        actor = learner.offPolicy(stop_thres=1e-3, max_iter=30, viz=False)[1]
        return lambda x: actor @ learner.psi_func(x)

    def score(policy: Any) -> dict[str, float]:
        def rate(t: float, z: np.ndarray) -> np.ndarray:
            u = policy(z[:4])
            return np.append(_quarter_car(t, z, u), z[:4] @ z[:4] + u @ u)

        return {"cost": solve_ivp(rate, (0, 5), np.append(x0, 0), "LSODA", rtol=1e-9, atol=1e-11).y[4, -1]}

    return Job(run, score)


def diesel(package: str) -> Job:
    library, (A, B, Q, x0) = _load(package), np.load("diesel.npz").values()
    tones = np.trunc(np.random.default_rng(0).uniform(-50, 50, (2, 100)))

    def run() -> np.ndarray:
        system = library.LTI(A, B)
        system.setSimulationParam(x0=x0, **_SIMULATION)
        learner = library.LTIController(system)
        learner.setPolicyParam(
            Q=Q, R=np.eye(2), data_eval=0.01, num_data=200, explore_noise=lambda t: 100 * np.sin(tones * t).sum(1)
        )
        return learner.offPolicy(stop_thres=0.03, max_iter=30, viz=False)[0]

    def score(K: np.ndarray) -> dict[str, float]:
        stable = np.linalg.eigvals(A - B @ K).real.max() < 0
        return {"cost": x0 @ solve_continuous_lyapunov((A - B @ K).T, -Q - K.T @ K) @ x0 if stable else np.inf}

    return Job(run, score)


def from_log() -> Job:
    """OpenControl takes no log, so this hands one to the two methods that follow its simulation."""
    library, data = _load("OpenControl.ADP_control"), dict(np.load("ten_states.npz"))
    x, u, q = (np.concatenate(data[name]) for name in "xuq")
    t, length = np.arange(len(x)) * data["t"][1], len(data["t"])
    windows = [slice(k, k + 5) for first in range(0, len(x), length) for k in range(first, first + length - 4, 4)]
    cost_at = {state.tobytes(): cost for state, cost in zip(x, q, strict=True)}
    system = library.NonLin(None, (x.shape[1], u.shape[1]))
    system.setSimulationParam(x0=x[0])
    learner = library.NonLinController(system)
    learner.setPolicyParam(lambda state: cost_at[state.tobytes()], explore_noise=lambda time: u[round(time / t[1])])
    learner.R, learner.viz, learner.stop_thres, learner.max_iter = data["R"], False, 1e-3, 30

    def run() -> list[np.ndarray]:
        rows = [learner._getRowOffPolicyMatrix(t[window], x[window]) for window in windows]
        columns = [np.array(column) for column in zip(*rows, strict=True)]
        del rows
        return learner._policyEval(*columns)[1]

    def keep(actors: list[np.ndarray]) -> dict[str, int]:
        np.save("actor.npy", actors[-1])
        return {"iterations": len(actors) - 1}

    return Job(run, keep)
