"""The peer for a control step: nonlinear MPC of the pendulum, in CasADi with IPOPT."""

import casadi as ca
import numpy as np
from scipy.linalg import solve_continuous_are

from benchmarks.speed.jobs import Job
from benchmarks.speed.jobs.common import PERIOD, close_the_loop, pendulum, runge_kutta

_IPOPT = {"print_level": 0, "sb": "yes", "tol": 1e-4, "warm_start_init_point": "yes", "mu_init": 1e-6}


class Mpc:
    """The first interval is the period, over which the input is really held. The others share the horizon."""

    def __init__(self, intervals: int, horizon: float) -> None:
        x0, u, x = ca.SX.sym("x0", 2), ca.SX.sym("u", intervals), ca.SX.sym("x", 2, intervals)
        P = solve_continuous_are([[0, 1], [9.8, -1]], [[0], [1]], 10 * np.eye(2), 1)
        cost, defects = ca.bilin(ca.DM(P), x[:, -1], x[:, -1]), []
        for k in range(intervals):
            z, h = ca.vertcat(x[:, k - 1] if k else x0, 0), horizon / (intervals - 1) if k else PERIOD
            z = runge_kutta(lambda z, k=k: ca.vertcat(*pendulum(z, u[k])), z, h)
            cost += z[2]
            defects.append(z[:2] - x[:, k])
        programme = {"x": ca.vertcat(u, ca.vec(x)), "p": x0, "f": cost, "g": ca.vertcat(*defects)}
        self.solver = ca.nlpsol("mpc", "ipopt", programme, {"ipopt": _IPOPT, "print_time": False})
        self.guess: dict[str, ca.DM] = {}

    def step(self, x: np.ndarray) -> list[float]:
        solution = self.solver(p=x, lbg=0, ubg=0, **self.guess)
        self.guess = {"x0": solution["x"], "lam_g0": solution["lam_g"]}
        return [float(solution["x"][0])]


def smallest(cost: float) -> dict[str, float]:
    """The fewest intervals that reach ``cost``, or else the cheapest setting tried."""
    tried = []
    for intervals in 3, 4, 6, 9, 13, 20:
        for horizon in 0.5, 1.0:
            tried.append((close_the_loop(Mpc(intervals, horizon).step)[1], intervals, horizon))
        if min(tried)[0] <= cost:
            break
    return dict(zip(("intervals", "horizon"), min(tried)[1:], strict=True))


def step(intervals: int, horizon: float) -> Job:
    mpc = Mpc(intervals, horizon)
    measurements, cost = close_the_loop(mpc.step)
    figures = {"cost": cost, "intervals": intervals, "horizon": horizon}
    return Job(lambda: [mpc.step(x) for x in measurements], lambda _: figures, len(measurements))
