"""What a loop that settles costs, and whether its value function agrees."""

from dataclasses import replace

import casadi as ca
import numpy as np

from adpkit._arrays import Array
from adpkit._control.controller import Controller
from adpkit._design.loop import deploy, design_model
from adpkit._design.lqr import lqr_controller
from adpkit._errors import LearningError, Reason
from adpkit._model.dynamics import ErrorDynamics
from adpkit._model.greedy import clip
from adpkit._native.function import Function
from adpkit._verify.draft import Draft, check_that
from adpkit._verify.settling import Settling
from adpkit._verify.trial import begin


def add_cost(draft: Draft, settling: Settling) -> None:
    controller, trial, count = settling.controller, settling.trial, len(settling.starts.errors)
    cost, lqr_cost = trial.runs.now[:count, -1].mean(), _lqr_cost(settling)
    if lqr_cost is None:
        beside = "there is no LQR for this problem"
    elif np.isinf(lqr_cost):
        beside = "LQR diverges from some"
    else:
        beside = (
            f"LQR's is {lqr_cost:.5g}, so {abs(cost / lqr_cost - 1):.1%} {'below' if cost <= lqr_cost else 'above'} it"
        )
    draft.say(
        "Cost", f"Over a time of {trial.durations.sum():.3g}, the starts' mean is {cost:.5g}; {beside}.", cost=cost
    )
    draft.figures |= {} if lqr_cost is None else {"lqr_cost": lqr_cost}
    limits, u = controller.problem.limits(len(controller.inputs)), trial.record.u[:, :count]
    varies = np.ptp(u, axis=(0, 1)) > 0
    saturated = (((u <= limits[:, 0]) | (u >= limits[:, 1])) & varies).any(2).T @ trial.durations
    share = saturated.mean() / trial.durations.sum()
    line = f"An input is saturated for {share:.1%} of the runs' time, and for {saturated.max():.3g} at most in one."
    draft.say("Behaviour", *[line] * (controller.problem.input_limits is not None), saturation=share)
    offset = (settling.worst_offset / controller.problem.scale).max()
    draft.say("Behaviour", f"The steady error is at most {offset:.2%} of the region.", steady_error=offset)


def add_logged_cost(draft: Draft, settling: Settling, gain: Array) -> None:
    """``gain`` is the linear feedback that ran while the log was recorded."""
    controller = settling.controller
    dynamics = ErrorDynamics.of(design_model(settling.plant), controller.problem)

    def law(x: ca.SX, xd: ca.SX, xd_dot: ca.SX) -> ca.SX:
        return clip(dynamics.steady_input(xd, xd_dot) - ca.DM(gain) @ (x - xd), controller.problem.limits(dynamics.m))

    cost = _mean_cost(settling, replace(controller, policy=Function.of(law, *controller.policy.sizes), body=None))
    line = f"The logged feedback, about K = {np.round(gain, 3).tolist()}, would cost {cost:.5g} on the exact state."
    draft.say("Cost", line, logged_cost=cost)


def _lqr_cost(settling: Settling) -> float | None:
    controller = settling.controller
    model = controller.plant or settling.plant
    try:
        lqr = lqr_controller(design_model(model), controller.problem, controller.dt)
        lqr = lqr if controller.body is None else deploy(lqr, model)
    except LearningError:
        return None
    return _mean_cost(settling, lqr)


def _mean_cost(settling: Settling, controller: Controller) -> float:
    """Of another controller, from the same starts and over the same time."""
    runs = begin(controller, settling.world, settling.starts)
    runs.advance(settling.trial.runs.steps, settling.trial.runs.steps)
    return float(np.nan_to_num(runs.now[: len(settling.starts.errors), -1].mean(), nan=np.inf))


def add_critic(draft: Draft, settling: Settling) -> None:
    controller, critic, count = settling.controller, settling.controller.critic, len(settling.starts.errors)
    if critic is None:
        return
    record = settling.trial.record
    x, xd = (
        record.x[:, :count].reshape(-1, len(controller.states)),
        record.xd[:, :count].reshape(-1, len(controller.states)),
    )
    away = np.flatnonzero((np.abs(x - xd) > 5 * settling.band).any(1))
    rows = np.r_[np.arange(count), away[:: -(-len(away) // 1000) or 1]]
    dynamics = ErrorDynamics.of(design_model(settling.plant), controller.problem)

    def terms(e: ca.SX, target: ca.SX) -> ca.SX:
        u = controller.policy(e + target, target, controller.problem.target_rate(target))
        value, cost = critic(e + target, target), dynamics.running_cost(e, target, u)
        return ca.vertcat(value, cost, dynamics.omega(value, e, target, u) + cost)

    graph = Function.of(terms, dynamics.n, dynamics.n).graph
    value, cost, bellman = graph((x - xd)[rows].T, xd[rows].T).full()
    error = np.abs(bellman).sum() / cost.sum()
    # A semidefinite cost may leave a value of zero, which a fit can miss by a little.
    is_positive = bool(value.min() >= -1e-3 * np.abs(value).max())
    detail = (
        f"The value is positive along the runs, with a Bellman error of {error:.1%} of the running cost."
        if is_positive
        else f"The value falls to {value.min():.3g} on the runs, though no cost is negative."
    )
    remedy = "Shrink the region, or give a richer log or value_basis."
    draft.checks.append(check_that("Critic", is_positive, detail, Reason.CRITIC_NOT_POSITIVE, remedy))
    draft.figures["bellman_error"] = float(error)
