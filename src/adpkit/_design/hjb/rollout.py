"""Closed-loop runs of a policy, with their costs and what each sample could do better."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import call
from typing import NamedTuple

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._design.hjb import loops
from adpkit._design.hjb.law import Law, Policy
from adpkit._design.hjb.starts import Starts
from adpkit._design.hjb.task import Task, evaluate
from adpkit._model.reference import runge_kutta
from adpkit._native.kernel import Kernel
from adpkit._threads import shared_out

SIDE_BY_SIDE = 32
_MOST_STEPS, _MOST_PERIODS = 3000, 40_000
_MOST_NUMBERS = 4 * 10**7  # In the record of one block.
_TOLERANCE, _FINE = 2e-3, 2e-4  # On a second-order estimate of the error of third-order steps.
_DENSE = 48  # Samples of a run that are all kept; after each as many again, the spacing grows by one.
_TURN_PER_PART = 0.7  # Radians of the plant's fastest mode in one Runge-Kutta step of a period.


class Rollout(NamedTuple):
    """``costs`` is infinite for a run that failed, and ``ends`` has its last state. The rest is by sample.

    The samples are of the runs that settled, in order. Each stands for a span of time; ``pulls`` are as
    ``Law.advice_kernel`` takes them.
    """

    costs: Array
    ends: Array
    runs: Array
    states: Array
    spans: Array
    pulls: Array


class _Record(NamedTuple):
    """Of one block: shapes (steps, size, runs), (steps, runs) and (steps, pulls, runs)."""

    states: Array
    spans: Array
    pulls: Array


class Simulator:
    def __init__(self, law: Law) -> None:
        self.law, self.task = law, law.task
        self.is_careful = law.task.regulator.refusal is not None  # Finer steps, for a problem that proves hard.
        self._runner = _Held(law) if law.task.period else _Continuous(law)

    def run(self, policy: Policy, starts: Array, ceilings: Array | float = np.inf) -> Rollout:
        """A run from each row of ``starts``. One whose cost passes its ceiling is given up."""
        blocks = self._blocks(policy, starts, np.broadcast_to(ceilings, len(starts)))
        parts = list(shared_out(call, blocks, self._runner.work))
        return Rollout(*(np.concatenate(part) for part in zip(*parts, strict=True)))

    def _blocks(self, policy: Policy, starts: Array, ceilings: Array) -> Iterator[Callable[[], Rollout]]:
        """Each with its code compiled, so that any thread can run it."""
        task, law, table, runner = self.task, self.law, policy.polynomial.table(), self._runner
        sizes, quadratics = np.linalg.norm(starts[:, : task.n] / task.problem.scale, axis=1), task.quadratic_at(starts)
        # Without LQR's gain at the target, only a run that goes all the way shows that the loop is stable there.
        rest = 0.01 * sizes + 0.002 if task.regulator.refusal is None else 0.002 * sizes
        for first in range(0, len(starts), SIDE_BY_SIDE):
            count = min(SIDE_BY_SIDE, len(starts) - first)
            these = first + np.arange(-(-count // 4) * 4) % count
            block = loops.Block(
                variables=law.variables_kernel.handle(len(these)),
                rates=runner.rates.handle(len(these)),
                jacobian=runner.jacobian.handle(len(these)),
                bounds=policy.bounds,
                table=table,
                monomials=np.ones((1 + law.variables.count + len(table.products), len(these))),
                work=np.empty((starts.shape[1] + law.outputs.numel() + law.slopes.numel(), len(these))),
                inverse_scale=1 / task.problem.scale,
                tolerance=_FINE if self.is_careful else _TOLERANCE,
                horizon=float(task.horizon),
                longest_step=0.5 / task.problem.discount if task.problem.discount else np.inf,
                rest=rest[these] * (not task.keeps_error),
                ceiling=ceilings[these] - quadratics[these],
                status=np.zeros(len(these), int),
            )
            run = runner.prepared(block, starts[these])
            yield partial(_rollout, run, block, first, quadratics[these[:count]], bool(task.period))


def _rollout(run: Callable[[], _Record], block: loops.Block, first: int, quadratics: Array, is_held: bool) -> Rollout:
    record, count = run(), len(quadratics)
    ends, settled = record.states[-1].T[:count].copy(), block.status[:count] == loops.SETTLED
    costs = np.where(settled, quadratics + ends[:, -1], np.inf)
    runs, *samples = _samples(record, settled, is_held)
    return Rollout(np.maximum(costs, 1e-6 * quadratics), ends, first + runs, *samples)


def places_in_run(runs: Array) -> Array:
    """For each sample, how many of its run come before it."""
    return np.arange(len(runs)) - np.searchsorted(runs, runs)


def _samples(record: _Record, settled: Array, is_held: bool) -> tuple[Array, ...]:
    runs, steps = np.nonzero(record.spans.T[: len(settled)] * settled[:, None])
    spans = record.spans[steps, runs]
    place = places_in_run(runs)
    if not is_held:
        spans = (spans + np.roll(spans, 1) * (place > 0)) / 2
    kept = np.flatnonzero(place % (1 + place // _DENSE) == 0)
    spans = np.add.reduceat(spans, kept) if len(kept) else spans
    runs, steps = runs[kept], steps[kept]
    return runs, record.states[steps, :, runs], spans, record.pulls[steps, :, runs]


class _Continuous:
    work = 0  # Its blocks share one large array, so they take turns.

    def __init__(self, law: Law) -> None:
        task, self.task = law.task, law.task
        rates, arguments, size = task.rates(law.u), [task.state, law.outputs], task.state.numel()
        self.rates = Kernel(arguments, [rates], [law.bounds])
        self.jacobian = Kernel([*arguments, law.slopes], ca.cse([law.jacobian(rates), rates]), [law.bounds])
        self._first_step = 0.05 / max(np.abs(task.poles).max(), task.natural_rate, task.problem.discount)
        self._steps = min(_MOST_STEPS, _MOST_NUMBERS // (size * size * SIDE_BY_SIDE))
        self._room = np.empty(self._steps * (size + 1) * size * SIDE_BY_SIDE)

    def prepared(self, block: loops.Block, starts: Array) -> Callable[[], _Record]:
        return partial(self._run, block, starts)

    def _run(self, block: loops.Block, starts: Array) -> _Record:
        count, size = starts.shape
        states, spans = np.empty((self._steps, size, count)), np.empty((self._steps, count))
        linears = self._room[: self._steps * (size + 1) * size * count].reshape(-1, size + 1, size, count)
        states[0] = starts.T
        costs = self.task.quadratic_at(starts) + 1e-3 * self._first_step * self.task.problem.typical_cost
        filled = loops.run_continuous(block, np.full(count, self._first_step), costs, states, spans, linears)
        spans[filled - 1], adjoints = 0, np.zeros((filled, size, count))
        adjoints[-1, -1] = 1
        loops.sweep_continuous(spans, linears, adjoints)
        return _Record(states[:filled], spans[:filled], adjoints)


class _Held:
    def __init__(self, law: Law) -> None:
        task, self.task = law.task, law.task
        assert task.period is not None
        u, self._period = ca.SX.sym("u", task.m), task.period
        both, rates = ca.vertcat(task.state, u), ca.vertcat(task.rates(u), ca.SX(task.m, 1))
        self._parts = steps_in_a_period(task)
        rate = ca.Function("rate", [both], [rates])
        after, adjoint = runge_kutta(rate, both, task.period / self._parts), ca.SX.sym("adjoint", both.numel())
        self.rates = Kernel([task.state, law.outputs], [task.state, law.u], [law.bounds])
        self.jacobian = Kernel([task.state, law.outputs, law.slopes], [law.jacobian(law.u)], [law.bounds])
        self._steps = Kernel([both], [after]), Kernel([both, adjoint], [ca.jtimes(after, both, adjoint, True)])
        longest = task.horizon if task.keeps_error else 40 * task.time_constant + 100 / task.natural_rate
        self._periods = min(int(longest / task.period) + 200, _MOST_PERIODS)
        # A user's Python function is only ever called from the user's own thread.
        calls_python = any(kernel.calls_python for kernel in (self.rates, self.jacobian, *self._steps))
        operations = self._parts * sum(len(kernel.tape.nodes) for kernel in self._steps)
        self.work = 0 if calls_python else operations * SIDE_BY_SIDE * task.time_constant / task.period

    def prepared(self, block: loops.Block, starts: Array) -> Callable[[], _Record]:
        (count, size), m = starts.shape, self.task.m
        parts = np.empty((self._parts + 1, 2 * (size + m), count))
        hold = loops.Hold(self._steps[0].handle(count), self._steps[1].handle(count), self._period, parts)
        return partial(self._run, block, hold, starts)

    def _run(self, block: loops.Block, hold: loops.Hold, starts: Array) -> _Record:
        (count, size), m = starts.shape, self.task.m
        states, spans = np.empty((self._periods, size, count)), np.empty((self._periods, count))
        states[0] = starts.T
        filled = loops.run_held(block, hold, states, spans)
        spans[filled - 1] = 0
        needed = np.count_nonzero(spans[:filled, block.status == loops.SETTLED].any(1))
        pulls = np.empty((needed, m, count))
        loops.sweep_held(block, hold, states, spans, pulls)
        return _Record(states[:filled], spans[:filled], pulls)


def steps_in_a_period(task: Task) -> int:
    """Of a run with the input held. They are explicit, so the plant's fastest mode in the region sets their length."""
    assert task.problem.dt is not None
    size, states = task.state.numel(), Starts.draw(task, 64, 0).full
    slopes = evaluate(ca.jacobian(task.rates(task.steady), task.state), task.state, states)
    fastest = np.abs(np.linalg.eigvals(np.nan_to_num(slopes).reshape(-1, size, size))).max()
    return int(np.ceil(task.problem.dt * fastest / _TURN_PER_PART + 1e-9))
