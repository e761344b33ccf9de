"""The published law's equations as kernels, numbered as in the paper, and its first memory."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array, as_array
from adpkit._control.report import Check
from adpkit._errors import InputError, Reason
from adpkit._logs.log import Log
from adpkit._logs.windows import window_blocks
from adpkit._model.dynamics import ErrorDynamics
from adpkit._native.function import Function
from adpkit._native.kernel import LANES, WIDE_LANES, Kernel, has_wide_registers, padded
from adpkit._online import terms
from adpkit._online.gains import RATES, ActorCritic
from adpkit._online.law import Law
from adpkit._online.memory import Memory, Part, entry_point, symbols
from adpkit._online.published import stack, step
from adpkit._online.published.features import hoisted
from adpkit._online.sensing import Sensing, window_levels
from adpkit._online.settings import Settings

_POINTS_PER_TERM, _FEWEST_POINTS = 10, 100
_HAND_OVER = 0.01
_MOST_MISFIT = 0.1


@functools.cache
def _entry() -> Any:
    return entry_point(step.step, step.RECORD)


class PublishedLaw(Law):
    name = "online actor-critic"
    signals = ("drift", "critic", "actor", "history_rank", "points_rank")

    def __init__(self, settings: Settings, gains: ActorCritic) -> None:
        self.settings, self.gains, self.entry = settings, gains, _entry()
        self.drift, self.value = terms.plain_drift(settings), terms.plain_value(settings)
        n, m = settings.n, settings.m
        regressors = Function.of(lambda x, u: self.drift.function(x), n, m)
        self.sensing = Sensing(settings, regressors, Function.of(lambda x, u: self.g(x) @ u, n, m))
        shared = self._first_shared()
        self.shared = symbols(shared) | {"carried": self.sensing.carried}
        self.rates = dict(zip(RATES, ca.vertsplit(self.shared["rates"]), strict=True))
        self.dynamics = ErrorDynamics(self.f, self.g, m, settings.problem)
        kernels, self._of_point = self._kernels()
        self.first_memory = self._first_memory(shared, kernels)

    def f(self, x: ca.SX) -> ca.SX:
        return self.shared["drift"].T @ self.drift.function(x)

    def g(self, x: ca.SX) -> ca.SX:
        assert self.settings.g is not None
        return self.settings.g(x)

    def policy(self, x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return self._act(x - xd, xd, xd_dot)

    def study(self, memory: Memory, logs: Sequence[Log]) -> None:
        for windows in window_blocks(logs, self.gains.window):
            rows = self.sensing.rows(windows)
            stack.offer_all(memory.records, rows[np.isfinite(rows).all(1)])

    def points(self, memory: Memory) -> Array:
        return memory["features"][-2 * self.settings.n :, : int(memory["count"])].T.copy()

    def state(self, memory: Memory) -> dict[str, Array]:
        """Of the features only the points are saved, so that a file does not depend on what is hoisted."""
        rows, columns = 2 * self.settings.n, padded(int(memory["count"]) + 1)
        points = {"features": memory["features"][-rows:, :columns], "spare": memory["spare"][-rows:]}
        return memory.state() | {name: values.flatten() for name, values in points.items()}

    def restore(self, memory: Memory, state: Mapping[str, Any]) -> None:
        rows, count = 2 * self.settings.n, int(memory["count"])

        def points(name: str, columns: int) -> Array:
            values = as_array(state.get(name, ()), f"The learner's {name}")
            if values.size < rows * columns or values.size % columns:
                raise InputError(f"The learner's {name} holds {values.size} numbers, not {rows * columns}.")
            return values.reshape(-1, columns)[-rows:].T  # Some files hold other features above the points.

        features = self._weighted_features(memory["features"][0], points("features", padded(count + 1))[:count])
        spare = self._features(points("spare", memory["spare"].shape[1]))
        memory.restore({**state, "features": features, "spare": spare})

    def data_check(self, memory: Memory) -> Check:
        rank = memory["history_rank"][0]
        if not memory["ready"][0]:
            detail = f"The history stack lacks rank: its least eigenvalue is {rank:.3g}."
            remedy = "Let the plant move through more of the region, or give history=."
            return Check("history", False, detail, Reason.TOO_LITTLE_EXCITATION, remedy)
        regressors, rates = np.hsplit(memory["stack"], [len(self.drift.names)])
        scale = self.settings.problem.scale
        misfit = np.linalg.norm((rates - regressors @ memory["drift"]) / scale) / (np.linalg.norm(rates / scale) or 1)
        detail = f"The stack's least eigenvalue is {rank:.3g}, and the drift estimate misses it by {misfit:.1%}."
        if misfit > _MOST_MISFIT:
            remedy = "Run for longer, add terms to drift_basis, or lengthen the law's window if the sensor is noisy."
            return Check("history", False, detail, Reason.POOR_MODEL, remedy)
        return Check("history", True, detail)

    def _act(self, e: ca.SX, xd: ca.SX, xd_dot: ca.SX | None = None) -> ca.SX:
        """Equation 8."""
        slopes = self.value.function.jacobian()(e, xd)
        return self.dynamics.greedy(e, xd, slopes.T @ self.shared["actor"], xd_dot)

    def _bellman_terms(self, e: ca.SX, xd: ca.SX) -> tuple[ca.SX, ca.SX, ca.SX]:
        """One point's part in equations 9 and 11: delta, ``-Gs Wa omega' Wc / 2``, and omega."""
        sigma, u = self.value.function(e, xd), self._act(e, xd)
        omega = ca.densify(self.dynamics.omega(sigma, e, xd, u))
        rate = ca.dot(self.shared["critic"], omega)
        slopes = ca.sparsify(ca.jacobian(sigma, e) @ self.g(e + xd))
        push = slopes @ ((u - self.dynamics.free_input(xd)) * rate)
        return rate + self.dynamics.running_cost(e, xd, u), push, omega

    def _sums(self, acting: ca.Sparsity) -> Kernel:
        """Each point's weight over rho and ``1 / rho``, then the weighted sums of ``delta omega`` and the pushes.

        It is a kernel of its own: joined to the Bellman terms, it is one long chain that the processor waits on.
        """
        weight, delta, push = ca.SX.sym("weight"), ca.SX.sym("delta"), ca.SX.sym("push", acting.nnz())
        gamma, omega = self.shared["gamma"], ca.SX.sym("omega", acting.size1())
        folded = self.rates["nu"] * (ca.triu(gamma) + ca.triu(gamma, False))
        inverse_rho = 1 / (1 + ca.dot(omega, folded @ omega))
        share = weight * inverse_rho
        totals = [share * delta * omega, share * push]
        return Kernel([weight, delta, push, omega], [share, inverse_rho], list(self.shared.values()), totals)

    def _adaptation(self, gradient: ca.SX, push: ca.SX, normalised: ca.SX) -> list[ca.SX]:
        """A period of equations 9, 11 and 10. The last two are slowed where a full step would overshoot."""
        rates, dt = self.rates, self.settings.dt
        critic, actor, gamma = (self.shared[name] for name in ("critic", "actor", "gamma"))
        pull = -rates["eta_a1"] * (actor - critic) - rates["eta_a2"] * actor - push / 2
        along = gamma @ normalised
        shrink = dt * rates["eta_c1"] / ca.fmax(1, 2 * dt * rates["eta_c1"] * ca.dot(normalised, along))
        return [
            -dt * (gamma @ gradient),
            dt / ca.fmax(1, dt * (rates["eta_a1"] + rates["eta_a2"])) * pull,
            ca.triu2symm(ca.triu((1 + dt * rates["beta"]) * gamma - (shrink * along) @ along.T)),
        ]

    def _identifier(self, theta: ca.SX, estimate: ca.SX) -> list[ca.SX]:
        """The rates of equations 5 and 4, at the newest state and input."""
        x, u, shared = self.sensing.last_x, self.sensing.last_u, self.shared
        s, misfit = self.drift.function(x), shared["stack_moment"] - shared["stack_gram"] @ theta
        return [
            shared["gamma_theta"] @ (s @ (x - estimate).T + self.rates["k_theta"] * misfit),
            theta.T @ s + self.g(x) @ u + self.rates["k"] * (x - estimate),
        ]

    def _identifier_speed(self, x: ca.SX) -> ca.SX:
        """A bound on the identifier's rates: an Euler step of its inverse is stable."""
        s, gain, k = self.drift.function(x), self.shared["gamma_theta"], self.rates["k"]
        return k + 2 * ca.bilin(gain, s, s) / k + self.rates["k_theta"] * ca.dot(gain, self.shared["stack_gram"])

    def _first_shared(self) -> dict[str, Array]:
        gains, n, p, size = self.gains, self.settings.n, len(self.drift.names), len(self.value.names)
        if gains.stack_size < p:
            raise InputError(f"stack_size is {gains.stack_size}, too few for {p} drift terms; make it at least {p}.")
        return {
            "drift": np.zeros((p, n)),
            "critic": gains.weights("critic0", size),
            "actor": gains.weights("actor0", size),
            "history_rank": np.zeros(1),
            "points_rank": np.zeros(1),
            "gamma": gains.gain_matrix("gamma0", size),
            "gamma_theta": gains.gain_matrix("gamma_theta", p),
            "rates": np.array([getattr(gains, name) for name in RATES]),
            "stack_gram": np.zeros((p, p)),
            "stack_moment": np.zeros((p, n)),
            "ready": np.zeros(1),
            "carried": self.sensing.first,
        }

    def _kernels(self) -> tuple[dict[str, Kernel], Function]:
        """The kernels, and a point's features: what the Bellman terms need of it, and itself."""
        n, sensing, shared = self.settings.n, self.sensing, list(self.shared.values())
        e, xd, weight = ca.SX.sym("e", n), ca.SX.sym("xd", n), ca.SX.sym("weight")
        delta, push, omega = self._bellman_terms(e, xd)
        acting = push.sparsity()  # The value terms whose rates the input enters.
        rest, features, parts = hoisted(ca.densify(ca.vertcat(delta, *push.nonzeros(), omega)), ca.vertcat(e, xd))
        of_point = Function([e, xd], ca.vertcat(*parts, e, xd))
        now = [self._identifier_speed(sensing.x), of_point(sensing.x - sensing.xd, sensing.xd)]
        sensed = sensing.outputs(self.policy(sensing.x, sensing.xd, sensing.xd_dot), self.shared["ready"], now)
        omega, change, gradient = (ca.SX.sym(name, len(self.value.names)) for name in ("omega", "change", "gradient"))
        pushes, share = ca.SX.sym("pushes", acting.nnz()), ca.SX.sym("share")
        theta, estimate = ca.SX.sym("theta", len(self.drift.names), n), ca.SX.sym("estimate", n)
        return {
            "sense": Kernel(sensing.arguments, sensed, shared),
            "bellman": Kernel([weight, *features, e, xd], [weight, rest], shared),
            "normalise": self._sums(acting),
            "move": Kernel([omega, share], [], [change], [share * ca.dot(change, omega) ** 2]),
            "adapt": Kernel(
                [gradient, pushes, omega], self._adaptation(gradient, ca.SX(acting, pushes), omega), shared
            ),
            "identify": Kernel([theta, estimate], self._identifier(theta, estimate), shared),
        }, of_point

    def _first_memory(self, shared: dict[str, Array], kernels: dict[str, Kernel]) -> Memory:
        settings, gains = self.settings, self.gains
        n, p, size = settings.n, len(self.drift.names), len(self.value.names)
        points = settings.points
        if points is None:
            points = terms.region_points(settings, max(_FEWEST_POINTS, _POINTS_PER_TERM * size), settings.seed)
        count, columns = len(points), -(-(len(points) + 1) // WIDE_LANES) * WIDE_LANES
        # The column after the points is for the plant's own state; any more are padding, with no weight.
        weights = np.r_[np.full(count, gains.eta_c2 / count), gains.eta_c1, np.zeros(columns - count - 1)]
        spare = terms.region_points(settings, 2 * count + 1, settings.seed + 1)
        kept = {
            "estimate": np.zeros(n),
            "stack": np.zeros((gains.stack_size, p + n)),
            "features": self._weighted_features(weights, points),
            "spare": self._features(spare),
            **self.sensing.kept(gains.window),
            **dict.fromkeys(["stored", "drawn", "redraws"], 0),
        }
        room = {
            "curvature": 1,
            "trial": kernels["adapt"].size_out,
            "identified": 2 * (p * n + n),
            "system": (size, size + 1),
            "gram": (size, size),
            "work": (size, size),
            "stack_work": (p, p),
            "whitened": (p + 1, gains.stack_size + 1),
            "row": p + n,
        }
        fixed = {name: np.zeros(shape) for name, shape in room.items()} | {
            "levels": window_levels(gains.window),
            **self.sensing.room(kernels["sense"]),
            "count": count,
            **_passes(kernels, size, columns),
            "dt": settings.dt,
            "gamma_max": gains.gamma_max,
            "stack_threshold": self._stack_threshold(),
            "points_threshold": -1.0 if gains.points_threshold is None else gains.points_threshold,
            "signal_count": sum(shared[name].size for name in self.signals),
        }
        # Wide lanes in narrow registers would leave the quadratic form in rho short of them.
        widths = {"bellman": columns, "move": columns, "normalise": columns if has_wide_registers() else LANES}
        handles = {name: (kernel, widths.get(name, 1)) for name, kernel in kernels.items()}
        return Memory(step.RECORD, shared, kept, fixed, handles)

    def _features(self, points: Array) -> Array:
        """A column for each row ``[e, xd]``."""
        return terms.values_at(self._of_point, *np.hsplit(points, 2)).T

    def _weighted_features(self, weights: Array, points: Array) -> Array:
        return np.vstack([weights, self._features(points[np.arange(len(weights)) % len(points)])])

    def _stack_threshold(self) -> float:
        if self.gains.stack_threshold is not None:
            return self.gains.stack_threshold
        values = terms.values_at(self.drift.function, terms.region_states(self.settings, 256))
        return _HAND_OVER * max(np.linalg.eigvalsh(values.T @ values)[0], 0) / len(values)


def _passes(kernels: dict[str, Kernel], size: int, columns: int) -> dict[str, Any]:
    """Room for what the passes over the points give, end to end, since each kernel reads on from the last one's rows.

    The ``sums`` end with the plant's own ``omega / rho``.
    """
    rows, sums = kernels["bellman"].size_out, kernels["adapt"].size_in
    return {
        "terms": np.zeros((rows + 2) * columns + sums),
        "omega": Part("terms", (rows - size) * columns, (size, columns)),
        "shares": Part("terms", rows * columns, (columns,)),
        "inverse_rho": Part("terms", (rows + 1) * columns, (columns,)),
        "sums": Part("terms", (rows + 2) * columns, (sums,)),
    }
