"""The published law on ``linear_tracking`` in plain vectorised NumPy: the equations, with Euler steps.

It shares no code with the library. What depends on the points alone is computed once, and Gs is never formed.
"""

import numpy as np

H, B, Q = np.array([[-1.0, 1], [-2, 1]]), np.array([0.0, 1]), 10.0  # And R = 1.


def slopes(e, xd):
    """The value basis's gradients in e and in xd, each of shape (points, terms, states)."""
    (a, b), (c, d), o = e.T, xd.T, np.zeros(len(e))
    in_e = [[2 * a, o], [o, 2 * b], [b, a], [c, o], [o, d], [d, o], [o, c]]
    in_xd = [[o, o], [o, o], [o, o], [a, o], [o, b], [o, a], [b, o]]
    return np.array(in_e).transpose(2, 0, 1), np.array(in_xd).transpose(2, 0, 1)


class Points:
    def __init__(self, e, xd):
        self.x, self.xd, self.h, self.q = e + xd, xd, xd @ H.T, Q * (e**2).sum(1)
        self.in_e, in_xd = slopes(e, xd)
        self.along_input, self.along_reference = self.in_e @ B, np.einsum("ptn,pn->pt", in_xd, self.h)


class NumpyLaw:
    """``step(x, xd)`` returns the input and learns. ``record`` keeps the stack, unless ``stack`` is given.

    ``gains`` has the paper's gains as attributes. A row of the stack is ``[x, x' - g u]``.
    """

    def __init__(self, gains, points, dt, stack=None):
        self.gains, self.dt, self.points = gains, dt, Points(points[:, :2], points[:, 2:])
        self.theta, self.estimate = np.zeros((2, 2)), None
        self.critic, self.actor = gains.critic0 * np.ones(7), gains.actor0 * np.ones(7)
        self.gamma = gains.gamma0 * np.eye(7)
        self.recording, self.stack = stack is None, np.empty((0, 4)) if stack is None else stack
        self.xs, self.us = [], []

    def bellman(self, points):
        mu = -0.5 * points.along_input @ self.actor
        ud = (points.h - points.xd @ self.theta) @ B
        rate = points.x @ self.theta + np.outer(ud + mu, B) - points.h
        omega = np.einsum("ptn,pn->pt", points.in_e, rate) + points.along_reference
        rho = 1 + self.gains.nu * np.einsum("pt,pt->p", omega @ self.gamma, omega)
        along = omega @ self.critic
        delta = along + points.q + mu**2
        push = (-2 * mu * along / (4 * rho)) @ points.along_input
        return ud + mu, omega, rho, (delta / rho) @ omega / len(rho), push / len(rho)

    def step(self, x, xd):
        c, dt = self.gains, self.dt
        (u,), (omega,), (rho,), gradient, push = self.bellman(Points((x - xd)[None], xd[None]))
        _, self.omegas, self.rhos, gradients, pushes = self.bellman(self.points)
        if self.recording:
            self.record(x, u)
        if self.estimate is None:
            self.estimate = x
        miss, s, rates = x - self.estimate, self.stack[:, :2], self.stack[:, 2:]
        self.estimate = self.estimate + dt * (x @ self.theta + B * u + c.k * miss)
        self.theta = self.theta + dt * c.gamma_theta * (np.outer(x, miss) + c.k_theta * s.T @ (rates - s @ self.theta))
        follow = -c.eta_a1 * (self.actor - self.critic) - c.eta_a2 * self.actor
        self.actor = self.actor + dt * (follow + c.eta_c1 * push + c.eta_c2 * pushes)
        self.critic = self.critic - dt * self.gamma @ (c.eta_c1 * gradient + c.eta_c2 * gradients)
        if np.trace(self.gamma) <= c.gamma_max or np.linalg.eigvalsh(self.gamma)[-1] <= c.gamma_max:
            along = self.gamma @ omega / rho
            self.gamma = self.gamma + dt * (c.beta * self.gamma - c.eta_c1 * np.outer(along, along))
        return np.array([u])

    def record(self, x, u):
        width = self.gains.window
        self.xs, self.us = [*self.xs[-width:], x], [*self.us[-width:], u]
        if len(self.xs) <= width:
            return
        xs, heights = np.array(self.xs), np.sin(np.linspace(0, np.pi, width + 1)) ** 2
        rows = np.hstack([(xs[1:] + xs[:-1]) / 2, np.diff(xs, axis=0) / self.dt - np.outer(self.us[:-1], B)])
        row = np.average(rows, axis=0, weights=heights[1:] + heights[:-1])
        if len(self.stack) < self.gains.stack_size:
            self.stack = np.vstack([self.stack, row])
            return
        old = self.stack[:, :2]
        more = old.T @ old + np.outer(row[:2], row[:2])
        to_beat = 1.001 * self.history_rank * np.eye(2)
        swapped = more - old[:, :, None] * old[:, None, :] - to_beat
        raises = np.linalg.eigvalsh(swapped)[:, 0] > 0
        if raises.any():
            self.stack[np.argmax(np.where(raises, np.linalg.det(swapped), -np.inf))] = row

    @property
    def history_rank(self):
        return np.linalg.eigvalsh(self.stack[:, :2].T @ self.stack[:, :2])[0]

    @property
    def points_rank(self):
        return np.linalg.eigvalsh(self.omegas.T @ (self.omegas / self.rhos[:, None]))[0] / len(self.rhos)
