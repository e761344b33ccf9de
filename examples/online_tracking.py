"""Learn to follow a sine while the plant runs, and learn again when its drift changes."""

import numpy as np

import adpkit as adp

dt = 0.002
problem = adp.Problem(Q=[10, 1], R=1, region=[(-2, 2), (-2, 2)], input_limits=[(-20, 20)], targets=[(-1, 1), (-1, 1)])
learner = adp.OnlineLearner(problem, dt=dt, g=lambda x: [[0], [1]])

x, errors = np.array([1.0, 0.0]), []
for t in dt * np.arange(20_000):
    xd, xd_dot = np.array([np.sin(t), np.cos(t)]), np.array([np.cos(t), -np.sin(t)])
    u = learner.step(x, xd, xd_dot)
    errors.append(abs(x[0] - xd[0]))

    # In place of the rig: an unstable plant, whose stiffness changes half-way.
    stiffness = 2 if t < 20 else 6
    x = x + dt * np.array([x[1], stiffness * x[0] - x[1] + u[0]])

worst = np.reshape(errors, (8, -1)).max(axis=1)
print("The largest error in each 5 s:", worst.round(4))
assert worst[3] < 0.01 and worst[7] < 0.01
