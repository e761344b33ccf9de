"""Hold a room's temperature with a heater and a cooler, through a delay and an unknown load, and export the loop."""

import tempfile

import numpy as np

import adpkit as adp


def room(sunshine=0.0):
    """In degrees, seconds and watts."""
    return adp.Plant(
        lambda x: [(20 - x[0]) / 600 + 1e-5 * sunshine],
        lambda x: [[1e-5, -2.5e-5]],
        states=["temperature"],
        inputs=["heater", "cooler"],
        delay=30,
        sensor=adp.Sensor(quantum=0.01),
    )


problem = adp.Problem(
    error_tolerance=0.3,
    input_tolerance=[500, 300],
    region=[(-3, 3)],
    setpoint={"temperature": 22},
    input_limits=[(0, 2000), (0, 800)],
    dt=5,
)
controller = adp.solve(room(), problem)
print(controller.report)

# The model knows nothing of the sun. Integral action finds it, and the cooler takes over from the heater.
for sunshine in 0, 1000:
    run = adp.simulate(room(sunshine), controller, [20], duration=4 * 3600)
    print(f"{sunshine} W of sun: {run.x[-1, 0]:.2f} degrees; heater and cooler at {run.u[-1].round()} W")
    assert np.abs(run.e[-1]).max() < 0.01

with tempfile.TemporaryDirectory() as folder:
    print("Exported", *(path.name for path in adp.export_c(controller, folder, name="room", precision="float")))
