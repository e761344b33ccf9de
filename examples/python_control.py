"""Design for a python-control system, and close the loop with `interconnect`.

Needs `pip install adpkit[control]`.
"""

import control as ct
import numpy as np

import adpkit as adp


def pendulum(t, x, u, params):
    return [x[1], params["gravity"] * np.sin(x[0]) - x[1] + u[0]]


signals = ["angle", "speed"]
system = ct.nlsys(pendulum, None, states=signals, outputs=signals, inputs="torque", params={"gravity": 9.8})

plant = adp.Plant.from_control(system)
controller = adp.solve(plant, adp.Problem(Q=[10, 10], R=1, region=[(-2, 2), (-3, 3)]))

# The signals keep their names, so interconnect joins them by itself.
closed_loop = ct.interconnect([system, controller.to_control()], inplist=[], outlist=[*signals, "torque"])
response = ct.input_output_response(closed_loop, np.linspace(0, 10, 501), initial_state=[-1.5, 1])

print("Poles at the target:", closed_loop.linearize([0, 0], []).poles())
print("Angle, speed and torque after 10 s:", response.outputs[:, -1])
assert np.abs(response.outputs[:, -1]).max() < 0.01
