"""Learn from an encoder's log alone, then follow a move that is planned at run time."""

import numpy as np

import adpkit as adp

# This stands in for the rig, and `record` for `read_log`. The design sees only the log.
rig = adp.Plant(
    lambda x: [x[1], -20 * np.sin(x[0]) - x[1]],
    lambda x: [[0], [10]],
    states=["angle", "speed"],
    inputs=["volts"],
    delay=0.01,
    sensor=adp.Sensor(positions_only=True, quantum=0.001),
)
log = adp.record(rig, duration=60, dt=0.005, amplitude=3, band=(0.1, 5))

problem = adp.Problem(
    error_tolerance=[0.05, 1],
    input_tolerance=2,
    region=[(-0.3, 0.3), (-2, 2)],
    targets=[(-0.6, 0.6), (-1, 1)],
    input_limits=[(-5, 5)],
)
controller = adp.learn(log, problem)
print(controller.plant.equations)
print(controller.report.verdict)


def move(t):
    """The target and its rate, from which the feedforward comes: a smooth step of 0.6 rad in one second."""
    phase, moving = np.pi * min(t, 1), t < 1
    angle, speed, acceleration = 0.3 * np.array([1 - np.cos(phase), np.pi * np.sin(phase), np.pi**2 * np.cos(phase)])
    return [angle, speed * moving], [speed * moving, acceleration * moving]


# On the rig, this is loop.step(encoder, *move(t)) once a period.
run = adp.simulate(rig, controller, [0, 0], duration=3, target=move, quantum=0.001)
print(f"The angle stays within {np.abs(run.e[:, 0]).max():.4f} rad of the plan.")
assert np.abs(run.e[:, 0]).max() < 0.01
