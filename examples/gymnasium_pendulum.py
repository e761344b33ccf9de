"""Record a log from Gymnasium's Pendulum-v1, learn a controller from it, and balance the pendulum there.

Needs `pip install adpkit[gymnasium]`.
"""

import gymnasium as gym
import numpy as np

import adpkit as adp

env = gym.make("Pendulum-v1")
dt, most_torque = env.unwrapped.dt, float(env.action_space.high[0])
near_upright = {"x_init": 0.25, "y_init": 0.3}


def measure(observation):
    """The angle from upright and its rate."""
    cos, sin, speed = observation
    return np.array([np.arctan2(sin, cos), speed], dtype=float)


# Record a minute under a rough PD law, with random torques added: they are what reveals the plant.
rng = np.random.default_rng(0)
observation, _ = env.reset(seed=0, options=near_upright)
states, torques = [], []
for extra in np.repeat(rng.uniform(-1.5, 1.5, 300), 4):
    angle, speed = measure(observation)
    torque = np.clip([extra - 10 * angle - 2 * speed], -most_torque, most_torque)
    states.append([angle, speed])
    torques.append(torque)
    observation, *_ = env.step(torque)
log = adp.Log(dt * np.arange(len(states)), states, torques, states=["angle", "speed"], inputs=["torque"])

# The weights are those of Gymnasium's reward. Its motor cannot hold the pendulum beyond 0.41 rad.
problem = adp.Problem(
    Q=[1, 0.1], R=0.001, region=[(-0.25, 0.25), (-0.3, 0.3)], input_limits=[(-most_torque, most_torque)]
)
controller = adp.learn(log, problem)
print(controller.report)

final_angles = []
for seed in range(100, 120):
    observation, _ = env.reset(seed=seed, options=near_upright)
    loop = controller.start()
    for _ in range(200):
        observation, *_ = env.step(loop.step(measure(observation)))
    final_angles.append(measure(observation)[0])
env.close()

print(f"After 10 s, from {len(final_angles)} starts, the angle is at most {np.abs(final_angles).max():.1e} rad.")
assert np.abs(final_angles).max() < 0.01
