"""The law with no gains: its kernels and first memory, its start from a history, and what it can vouch for."""

import functools
from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.report import Check
from adpkit._errors import Reason
from adpkit._logs.log import Log
from adpkit._logs.windows import window_blocks
from adpkit._model.plant import Plant
from adpkit._native.function import Function
from adpkit._native.kernel import LANES, Kernel, Routine
from adpkit._online.gainless import step, terms
from adpkit._online.gainless.equations import Equations
from adpkit._online.gainless.evidence import NOISE_MEMORY, WIDTHS
from adpkit._online.law import Law
from adpkit._online.memory import Memory, entry_point
from adpkit._online.sensing import window_levels
from adpkit._online.settings import Settings
from adpkit._online.terms import region_states, values_at

_FIRST_GRADE, _NEXT_GRADE = 0.03, 0.3  # Prior variances beside the grade before.
_MEMORY = 10.0  # While the model misses: in the plant's own time, and at least half a turn of the reference.
_GIVEN_MISFIT, _AUTOMATIC_MISFIT = 1e-4, 1e-2  # The share of the rates that a basis is always taken to miss.
_DWELL = 30.0  # In the plant's own time.
_PRIOR_DRIFT, _NARROWEST = 6.0, 0.3  # Prior deviations in paces: of all the plain terms together, and of one.
_STUDY_CYCLES = 200
_CONVEX_TARGETS = 8
_ALTERNATIVES, _DEVIATIONS = 8, 2.0
_MOST_MISFIT = 0.2


@functools.cache
def _entry() -> Any:
    return entry_point(step.step, step.RECORD)


class GainlessLaw(Law):
    name = "online"
    signals: tuple[str, ...] = ("drift", "input_gain", "critic", "doubt", "trust", "history_rank", "points_rank")

    def __init__(self, settings: Settings) -> None:
        self.settings, self.entry = settings, _entry()
        self.equations = equations = Equations(settings)
        self.drift, self.value, self.shared = equations.drift.terms, equations.value, equations.shared
        if settings.g is not None:
            self.signals = tuple(name for name in self.signals if name != "input_gain")
        given = settings.points
        self._points = terms.shell_points(settings, len(self.value.names)) if given is None else given
        self.first_memory = self._first_memory()

    def f(self, x: ca.SX) -> ca.SX:
        return self.equations.f(x)

    def g(self, x: ca.SX) -> ca.SX:
        return self.equations.g(x)

    def policy(self, x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return self.equations.policy(x, xd, xd_dot)

    def critic(self, x: ca.SX, xd: ca.SX) -> ca.SX:
        return self.equations.critic(x, xd)

    def points(self, memory: Memory) -> Array:
        point, shared = ca.SX.sym("point", 2 * self.settings.n), {k: ca.SX(memory[k]) for k in ("reach", "target")}
        return values_at(Function([point], ca.vertcat(*self.equations.place(point, shared))), self._points)

    def study(self, memory: Memory, logs: Sequence[Log]) -> None:
        grams = memory["grams"]
        for scale, width in enumerate(WIDTHS):
            for log in logs:
                # The sensor's noise weighs on a window in inverse proportion to its duration.
                for windows in window_blocks([log], width):
                    rows = self.equations.sensing.rows(windows) * (log.dt / self.settings.dt)
                    rows = rows[np.isfinite(rows).all(1)]
                    grams[scale] += rows.T @ rows
                    memory["counts"][scale] += len(rows)
        jumps = [np.diff(log.x[run][:100_000], 3, axis=0) for log in logs for run in log.runs[:1000]]
        if count := sum(map(len, jumps)):
            memory["noise"][:] = sum((part**2).sum(0) for part in jumps) / (20 * count)
            memory["noise_count"][...] = min(count, NOISE_MEMORY / 10)
        jobs = self.settings.n + int(memory["blocks"]) + 2
        memory["pondering"][...] = _STUDY_CYCLES * jobs
        unused = np.zeros(self.settings.m + 1 + int(memory["signal_count"]))
        Routine(self.entry.address, self).bind(memory.records, unused, unused)()
        memory["pondering"][...] = 0

    def data_check(self, memory: Memory) -> Check:
        doubt = f"The model's rates near the target are uncertain by {memory['doubt'][0]:.3g}"
        if not memory["ready"][0]:
            remedy = "Let the plant move in more directions, or give history=."
            return Check("history", False, f"{doubt}, which is too much.", Reason.TOO_LITTLE_EXCITATION, remedy)
        n, scale = self.settings.n, self.settings.problem.scale
        squares = memory["grams"][1].diagonal()[-n:] @ scale**-2.0
        misfit = np.sqrt(memory["counts"][1] * (memory["misfits"][1] @ scale**-2.0) / (squares or 1))
        detail = f"{doubt}, and it misses the measured rates by {misfit:.1%} beyond their noise."
        if misfit > _MOST_MISFIT:
            return Check("history", False, detail, Reason.POOR_MODEL, "Give a drift_basis with the plant's terms.")
        return Check("history", True, detail)

    def alternatives(self, memory: Memory) -> list[Plant]:
        """Draws from the posterior, at twice its deviations."""
        weights, other = memory["weights"], memory.copy()
        draws = np.random.default_rng(self.settings.seed).normal(size=(_ALTERNATIVES, *weights.shape))
        plants = []
        for change in np.einsum("ijk,aij->aik", memory["roots"], _DEVIATIONS * draws):
            other.flat[: weights.size] = (weights + change).T.ravel()
            plants.append(self.model(other))
        return plants

    def _first_memory(self) -> Memory:
        equations, sensing, n = self.equations, self.equations.sensing, self.settings.n
        shared, point, weight = list(self.shared.values()), ca.SX.sym("point", 2 * n), ca.SX.sym("weight")
        policy = self.policy(sensing.x, sensing.xd, sensing.xd_dot)
        sense = Kernel(
            sensing.arguments, sensing.outputs(policy, self.shared["ready"], [sensing.xd], equations.probe()), shared
        )
        directions = equations.directions(point)
        survey, bellman = (
            Kernel([point], directions, shared),
            Kernel([point, weight], [equations.bellman_terms(point, weight)], shared),
        )
        kept, fixed = self._identifier_memory(len(directions))
        critic_kept, critic_fixed = self._critic_memory(bellman)
        kept |= critic_kept | sensing.kept(max(WIDTHS)) | dict.fromkeys(["job", "cycles", "rest", "dwell", "earned"], 0)
        fixed |= (
            critic_fixed
            | sensing.room(sense)
            | {
                "pace": equations.pace,
                "dt": self.settings.dt,
                "discount": self.settings.problem.discount,
            }
        )
        fixed["signal_count"] = sum(equations.first_shared[name].size for name in self.signals)
        kernels = {"sense": (sense, 1), "survey": (survey, 1), "bellman": (bellman, fixed["terms"].shape[1])}
        kernels["linearise"] = Kernel([], equations.linearised(), shared), 1
        fixed |= _zeros(linearised=(3 * n, n), doubling=(7 * n, n), doubling_system=(n, 3 * n))
        fixed["riccati_work"] = 200 * n**3 + 2000 * n**2
        return Memory(step.RECORD, equations.first_shared, kept, fixed, kernels)

    def _identifier_memory(self, directions: int) -> tuple[dict[str, Any], dict[str, Any]]:
        settings, equations, n, scales = self.settings, self.equations, self.settings.n, len(WIDTHS)
        problem, states, grades = settings.problem, region_states(settings), equations.drift.grades
        inputs = np.tile(problem.input_scale(settings.m), (len(states), 1))
        sizes = np.sqrt((values_at(equations.sensing.regressors, states, inputs) ** 2).mean(0))
        sizes, ends = np.where(sizes > 0, sizes, 1), _ends(grades)
        plain = int(ends[0])
        breadths = np.r_[self._drift_breadths(plain), np.ones(len(sizes) - len(grades))]
        if equations.gain is not None:
            of_gain = np.repeat(equations.gain.grades, settings.m)
            ends, grades = np.r_[ends, len(grades) + _ends(of_gain)], np.r_[grades, of_gain]
        count, levels = len(grades), np.array([np.pad(window_levels(w), (0, max(WIDTHS) - w)) for w in WIDTHS])
        spreads = np.tile(np.where(grades > 0, _FIRST_GRADE * _NEXT_GRADE ** (grades - 1), 1.0), (n, 1))
        turn = 2 * np.pi / problem.reference.rates.min(initial=np.inf) if problem.reference else 0.0
        kept = _zeros(
            grams=(scales, count + n, count + n),
            counts=scales,
            alarms=scales,
            misfits=(scales, n),
            weights=(n, count),
            prior=(n, count),
            roots=(n, count, count),
            recent=(4, n),
            noise=n,
            anchor=n,
            stalled=n,
            least_moves=n,
            directions=(directions, count),
            variances=(directions, n),
            squares=(directions, n),
        ) | {
            "spreads": spreads,
            "age": 0,
            "noise_count": 0,
            "changes": 0,
            "doubt_afar": equations.pace,
        }
        fixed = _zeros(row=count + n, factor=(count, count), fit_steps=(4, count), ranked=(plain, plain)) | {
            "ranked_work": np.zeros((plain, plain)),
            "scale": problem.scale,
            "sizes": sizes,
            "pondering": 0,
            "longest_dwell": max(4 * max(WIDTHS), _DWELL / (equations.pace * settings.dt)),
            "units": equations.pace * breadths * problem.scale[:, None] / sizes,
            "first_spreads": spreads[0],
            "least_misfit": _AUTOMATIC_MISFIT if settings.drift_basis is None or equations.gain else _GIVEN_MISFIT,
            "grade_ends": ends,
            "levels": levels,
            "noise_gains": (np.diff(levels, prepend=0, append=0) ** 2).sum(1) / settings.dt**2,
            "memory": max(_MEMORY / equations.pace, turn / 2) / settings.dt,
            "fit_work": count**3 / 3 + (20 + directions) * count**2,
        }
        return kept, fixed

    def _drift_breadths(self, plain: int) -> Array:
        """Prior deviations in paces. The user's linear terms are favoured, as grades favour the automatic ones."""
        shares = np.ones(len(self.drift.names))
        if self.settings.drift_basis is not None:
            x = ca.SX.sym("x", self.settings.n)
            shares[np.array(ca.which_depends(self.drift.function(x), x, 2, True))] = np.sqrt(_FIRST_GRADE)
            shares /= shares.max()
        return shares * max(_PRIOR_DRIFT / shares[:plain].sum(), _NARROWEST)

    def _critic_memory(self, bellman: Kernel) -> tuple[dict[str, Any], dict[str, Any]]:
        settings, points, size, n = self.settings, self._points, len(self.value.names), self.settings.n
        problem, per_point = settings.problem, 1.5 * size**2 + len(bellman.tape.nodes)
        blocks = int(np.ceil(len(points) / max(4 * LANES, step.ALLOWANCE / per_point)))
        width = LANES * -(-len(points) // (blocks * LANES))
        # Every shell counts alike, though the value grows as the square of the error.
        squares = ((points[:, :n] / problem.scale) ** 2).sum(1)
        weights = 1 / (squares + (0.3 if problem.discount else 1e-3) * squares.mean())
        table = np.column_stack([points, weights / weights.mean() / np.sqrt(len(points))])
        table = np.vstack([table, np.tile(table[0] * np.r_[np.ones(2 * n), 0], (blocks * width - len(table), 1))])
        kept = _zeros(sums=(size, 2 * size + 1), costs=2) | {"stride": 0.1, "residual": 1}
        fixed = _zeros(
            terms=(2 * size + 2, width),
            system=(size, size + 1),
            trial=size,
            curvature=(n, n),
            normalised=(size, size),
            normalised_work=(size, size),
        ) | {
            "points": table.reshape(blocks, width, -1).transpose(0, 2, 1),
            "hessians": self._hessians(),
            "point_rows": np.random.default_rng(settings.seed).permutation(points),
            "blocks": blocks,
            "adaptive": settings.points is None,
            "block_work": per_point * width,
        }
        return kept, fixed

    def _hessians(self) -> Array:
        """What maps the critic's weights to the value's curvature at zero error, in the region's units."""
        n, scale = self.settings.n, self.settings.problem.scale

        def curvatures(e: ca.SX, xd: ca.SX) -> ca.SX:
            return ca.vec(ca.jacobian(ca.vec(ca.jacobian(self.value.function(e * scale, xd), e)), e))

        targets = np.unique(self._points[:, n:], axis=0)
        targets = targets[np.linspace(0, len(targets) - 1, min(len(targets), _CONVEX_TARGETS)).astype(int)]
        values = Function.of(curvatures, n, n).graph(0 * targets.T, targets.T).full().T
        return np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, len(self.value.names))


def _zeros(**shapes: Any) -> dict[str, Any]:
    return {name: np.zeros(shape) for name, shape in shapes.items()}


def _ends(grades: Array) -> Array:
    """Where each run of equal grades ends."""
    return np.flatnonzero(np.diff(grades, append=-1)) + 1.0
