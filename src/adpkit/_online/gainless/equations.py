"""The model, the policy and the Bellman terms of the law with no gains, as expressions of what has been learned."""

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._model import greedy
from adpkit._model.dynamics import ErrorDynamics
from adpkit._native.function import Function
from adpkit._online.gainless import terms
from adpkit._online.memory import symbols
from adpkit._online.sensing import Sensing
from adpkit._online.settings import Settings
from adpkit._online.terms import region_states, values_at

_PACES = (1e-4, 0.01, 0.05)  # For each period: the least, the guess where g is unknown, and the most.
_TONES = (0.7, 1.9, 5.1, 13.7)  # The probing input's frequencies, in paces.
_PROBE, _NUDGE, _OF_RANGE = 0.1, 0.2, 0.15
_MOST_CORRECTION = 0.5
_LEAST_WEIGHT = 1e-7


class _Cautious(ErrorDynamics):
    """Its steady input fades where the estimate of ``g`` is no larger than the doubt about it."""

    doubts: ca.SX | None = None

    def steady_input(self, xd: ca.SX, xd_dot: ca.SX | None = None) -> ca.SX:
        steady = super().steady_input(xd, xd_dot)
        if self.doubts is None:
            return steady
        scaled = ca.diag(ca.SX(1 / self.problem.scale)) @ self.g(ca.SX(xd))
        squares = ca.sum1(scaled**2).T * self.problem.input_scale(self.m) ** 2
        return steady * squares / (squares + self.doubts**2 + 1e-30)


class Equations:
    """``pace`` is the one rate that the law goes by: how fast a typical input moves the state across the region."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.problem, n, m = settings, settings.problem, settings.n, settings.m
        self.drift, self.value = terms.drift_terms(settings), terms.value_terms(settings)
        self.gain = terms.gain_terms(settings) if settings.g is None else None
        self.effects = _input_effects(settings)
        self.pace = _pace(settings, self.effects)
        known = Function.of(lambda x, u: ca.SX(n, 1) if settings.g is None else settings.g(x) @ u, n, m)
        self.sensing = Sensing(settings, Function.of(self._regressors, n, m), known)
        self.first_shared = self._first_shared()
        self.shared = symbols(self.first_shared) | {"carried": self.sensing.carried}
        self.dynamics = _Cautious(self.f, self._usable_g, m, self.problem)
        self.dynamics.doubts = self.shared["gain_doubts"] if self.gain else None

    def _first_shared(self) -> dict[str, Array]:
        n, m = self.settings.n, self.settings.m
        return {
            "drift": np.zeros((len(self.drift.grades), n)),
            "input_gain": np.zeros((m * len(self.gain.grades) if self.gain else 0, n)),
            "critic": np.zeros(len(self.value.names)),
            "doubt": np.full(1, self.pace),
            "trust": np.zeros(1),
            "history_rank": np.zeros(1),
            "points_rank": np.zeros(1),
            "probing": np.full(m, float(self.gain is not None)),
            "safeguard": np.zeros((2 * n, n)),
            "known": np.full(m, float(self.gain is None)),
            "gain_doubts": np.zeros(m),
            "target": self.problem.target,
            "reach": np.ones(1),
            "clock": np.zeros(1),
            "ready": np.zeros(1),
            "carried": np.r_[self.problem.target, self.sensing.first[n:]],
        }

    def _regressors(self, x: ca.SX, u: ca.SX) -> ca.SX:
        drift = self.drift.terms.function(x)
        return drift if self.gain is None else ca.vertcat(drift, ca.kron(self.gain.terms.function(x), u))

    def f(self, x: ca.SX) -> ca.SX:
        return self.shared["drift"].T @ self.drift.terms.function(x)

    def g(self, x: ca.SX) -> ca.SX:
        if self.gain is None:
            assert self.settings.g is not None
            return self.settings.g(x)
        return self.shared["input_gain"].T @ ca.kron(self.gain.terms.function(x), ca.SX.eye(self.settings.m))

    def _usable_g(self, x: ca.SX) -> ca.SX:
        """An input is left alone until its effect stands out from the doubt."""
        return self.g(x) if self.gain is None else self.g(x) @ ca.diag(self.shared["known"])

    def _critic_slope(self, e: ca.SX, xd: ca.SX) -> ca.SX:
        """``g' grad(V)``."""
        return self._usable_g(e + xd).T @ (self.value.function.jacobian()(e, xd).T @ self.shared["critic"])

    def policy(self, x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        """The safeguard's input, moved towards the critic's as far as that is trusted, and within its gain margin."""
        problem, m, e = self.problem, self.settings.m, x - xd
        onward, curvature = ca.vertsplit(self.shared["safeguard"], self.settings.n)
        g, R = self._scaled(self._usable_g(x)), problem.input_weight(x, m)
        slope = 2 * g.T @ (onward @ self._scaled(e))
        # The value's curvature adds to the cost of an input that is held, so no gain outruns the period.
        held = R + self.settings.dt * (g.T @ curvature @ g)
        if problem.discount:
            slope -= 2 * held @ self.dynamics.steady_input(xd, xd_dot)
        correction = self._critic_slope(e, xd) - slope
        effort, asked = (ca.dot(part, greedy.solve_definite(R, part)) / 4 for part in (slope, correction))
        room = _MOST_CORRECTION**2 * (problem.q(e) + effort) + (1 if problem.discount else 1e-12) * problem.typical_cost
        slope += self.shared["trust"] * ca.sqrt(room / ca.fmax(room, asked)) * correction
        return greedy.minimise(slope, self.dynamics.free_input(xd, xd_dot), held, problem.limits(m))

    def critic(self, x: ca.SX, xd: ca.SX) -> ca.SX:
        e, trust = self._scaled(x - xd), self.shared["trust"]
        learned = ca.dot(self.shared["critic"], self.value.function(x - xd, xd))
        local = ca.bilin(self.shared["safeguard"][self.settings.n :, :], e, e)
        # Far beyond its points, a polynomial may turn downwards.
        return trust * ca.fmax(learned, 0 if self.problem.discount else local / 4) + (1 - trust) * local

    def _scaled(self, rows: ca.SX) -> ca.SX:
        return ca.diag(ca.SX(1 / self.problem.scale)) @ rows

    def linearised(self) -> list[ca.SX]:
        """``A``, ``g R^-1 g'`` and ``Q`` in the region's units, made exact for the present error."""
        problem, n, x, xd = self.problem, self.settings.n, self.sensing.last_x, self.shared["target"]
        steady, e = self.dynamics.steady_input(xd), self._scaled(x - xd)
        z, square = ca.SX.sym("z", n), ca.sumsqr(e) + 1e-12
        rate = self._scaled(self.f(xd + z * problem.scale) + self._usable_g(xd + z * problem.scale) @ steady)
        slopes = ca.substitute(ca.jacobian(rate, z), z, e / 2)
        secant = ca.substitute(rate, z, e) - ca.substitute(rate, z, 0 * e)
        g, Q = self._scaled(self._usable_g(x)), ca.SX(problem.Q * np.outer(problem.scale, problem.scale))
        beyond = ca.fmax(problem.q(x - xd) - ca.bilin(Q, e, e), 0) / square + _LEAST_WEIGHT * problem.typical_cost
        return [
            slopes + (secant - slopes @ e) @ e.T / square,
            g @ greedy.solve_definite(problem.input_weight(x, self.settings.m), g.T),
            Q + beyond * ca.SX.eye(n),
        ]

    def probe(self) -> ca.SX:
        """Tones that fade as ``g`` becomes known, and weaker ones while a large error meets a doubtful model."""
        settings, problem, shared, m = self.settings, self.problem, self.shared, self.settings.m
        rng = np.random.default_rng(settings.seed)
        speeds = self.pace * settings.dt * np.outer((_TONES[1] / _TONES[0]) ** (-np.arange(m) / m), _TONES)
        tones = ca.sum2(ca.sin(shared["clock"] * ca.DM(speeds) + rng.uniform(0, 2 * np.pi, speeds.shape)))
        error = ca.sqrt(ca.fmin(ca.fabs(problem.q(self.sensing.x - self.sensing.xd)) / problem.typical_cost, 1))
        nudge = 0 if settings.initial else _NUDGE * error * ca.fmin(shared["doubt"] / self.pace, 1) ** 2
        share = nudge if self.gain is None else ca.fmax(nudge, _PROBE * shared["probing"])
        gentle = problem.input_scale(m) * self.pace / np.maximum(self.effects, self.pace)
        sizes = np.minimum(gentle, _OF_RANGE / _PROBE * np.diff(problem.limits(m))[:, 0])
        return settings.probing * share * sizes * tones / np.sqrt(len(_TONES) / 2)

    def directions(self, point: ca.SX) -> list[ca.SX]:
        """How the regressors change along the present error, that of ``point``, each state and each unknown input."""
        problem, shared, sensing = self.problem, self.shared, self.sensing
        x, xd, u, regressors = sensing.last_x, shared["target"], sensing.last_u, sensing.regressors
        along = [
            (regressors(at + e, u) - regressors(at, u)) / (ca.norm_2(self._scaled(e)) + 1e-9)
            for e, at in [(x - xd, xd), self.place(point)]
        ]
        moves = ca.horzsplit(0.1 * ca.SX(np.diag(problem.scale)))
        across = [(regressors(xd + move, u) - regressors(xd - move, u)) / 0.2 for move in moves]
        pushes = ca.horzsplit(ca.SX(np.diag(problem.input_scale(self.settings.m)))) if self.gain else []
        return [*along, *across, *(regressors(x, push) - regressors(x, 0 * push) for push in pushes)]

    def place(self, point: ca.SX, shared: dict[str, ca.SX] | None = None) -> tuple[ca.SX, ca.SX]:
        """Automatic points close in as the error falls, and follow a set-point that is moved."""
        n, shared = self.settings.n, shared or self.shared
        follows = self.settings.points is None and self.problem.is_fixed
        return shared["reach"] * point[:n], shared["target"] if follows else point[n:]

    def bellman_terms(self, point: ca.SX, weight: ca.SX) -> ca.SX:
        """The terms, their rates and the running cost, and the Bellman error, all weighted."""
        n, problem, dynamics = self.settings.n, self.problem, self.dynamics
        e, xd = ca.SX.sym("e", n), ca.SX.sym("xd", n)
        sigma, free, R = (
            self.value.function(e, xd),
            dynamics.free_input(xd),
            problem.input_weight(e + xd, self.settings.m),
        )
        mu = -greedy.solve_definite(R, self._critic_slope(e, xd)) / 2
        omega = dynamics.omega(sigma, e, xd, free + mu)
        if not problem.discount:
            # The plant can stay on its target, even where the estimate says that it cannot quite.
            omega -= ca.jtimes(sigma, e, ca.densify(dynamics.error_rate(ca.SX.zeros(n), xd, free)))
        cost = problem.q(e) + ca.dot(mu, R @ mu)
        rows = weight * ca.vertcat(sigma, omega, cost, cost + ca.dot(self.shared["critic"], omega))
        return ca.substitute(rows, ca.vertcat(e, xd), ca.vertcat(*self.place(point)))


def _input_effects(settings: Settings) -> Array:
    """The rate at which a typical amount of each input crosses the region; zero where ``g`` is unknown."""
    g, problem = settings.g, settings.problem
    if g is None:
        return np.zeros(settings.m)
    entries = values_at(Function.of(lambda x: ca.vec(g(x).T), settings.n), region_states(settings, 64))
    scaled = entries.reshape(-1, settings.n, settings.m) / problem.scale[:, None]
    return np.sqrt((scaled**2).sum(1).mean(0)) * problem.input_scale(settings.m)


def _pace(settings: Settings, effects: Array) -> float:
    problem, (least, guess, most) = settings.problem, np.array(_PACES) / settings.dt
    floor = max(problem.reference.rates.max(initial=0) if problem.reference else 0.0, problem.discount, least)
    return float(min(max(np.exp(np.log(effects[effects > 0]).mean()) if effects.any() else guess, floor), most))
