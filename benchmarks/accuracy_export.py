"""Every kind of controller, saved, loaded in a new process, exported, compiled and compared with the original.

It needs gcc. Sizes need arm-none-eabi-gcc, and the real rigs need ADPKIT_LOGS. Name kinds to run only those.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import adpkit as adp
from adpkit import benchmarks
from adpkit._control.loop import Stepper
from adpkit._native.kernel import Routine

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion", "-Wdouble-promotion"]
CORTEX_M4 = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", "-Os"]
EXPORT = """
import sys, adpkit
controller = adpkit.load(f"{sys.argv[1]}/controller.json")
for precision in "double", "float":
    adpkit.export_c(controller, f"{sys.argv[1]}/{precision}", precision=precision)
"""
# Lets adpkit's simulator call the C in place of its own code.
BRIDGE = """
#include "ctl.h"
static ctl_state own;
void restart(void) { ctl_init(&own); }
void bridge(void *table, void *shared, const double *in, double *out, long long count) {
    enum { SIZE = CTL_MEASURED + 2 * CTL_STATES };
    ctl_real v[SIZE], u[CTL_INPUTS], *xd = v + CTL_MEASURED;
    for (int i = 0; i < SIZE; ++i) v[i] = in[i];
    out[CTL_INPUTS] = ctl_step(&own, v, in[SIZE] ? xd : 0, in[SIZE + 1] ? xd + CTL_STATES : 0, u);
    for (int i = 0; i < CTL_INPUTS; ++i) out[i] = u[i];
}
"""
Case = tuple[adp.Controller, adp.Plant]


def solved(name: str, **changes: Any) -> Case:
    case = benchmarks.PROBLEMS[name]()
    return adp.solve(case.plant, case.problem.replace(**changes)), case.plant


def from_log(route: Callable[..., adp.Controller], name: str) -> Case:
    case = benchmarks.PROBLEMS[name]()
    return route(case.log(noise=0.005), case.problem), case.plant


def snapshot(name: str, published: bool) -> Case:
    case = benchmarks.PROBLEMS[name]()
    settings = benchmarks.published_law(name) if published else {"g": case.plant.g}
    learner = adp.OnlineLearner(case.problem, **{"dt": 0.001, **settings})
    adp.simulate(case.plant, learner, case.x0, case.horizon)
    return learner.controller(), case.plant


def delayed_servo() -> Case:
    plant = adp.Plant(
        lambda x: [x[1], -2 * x[1] - 3 * np.sin(x[0])],
        lambda x: [[0], [5]],
        states=["angle", "speed"],
        inputs=["volts"],
        delay=0.025,
        sensor=adp.Sensor(positions_only=True, noise=1e-4),
    )
    problem = adp.Problem(
        [10, 0.1], 1, [(-0.5, 0.5), (-2, 2)], setpoint=[0.4, 0], input_limits=[(-3, 3)], dt=0.01, integral=True
    )
    return adp.solve(plant, problem), plant


def qube() -> Case:
    path = Path(os.environ["ADPKIT_LOGS"]) / "qube_pendulum.csv"
    log = adp.read_log(path, time="t", positions=["theta", "alpha"], inputs=["plant_input"])
    region = [(-0.3, 0.3), (-0.1, 0.1), (-1, 1), (-1, 1)]
    controller = adp.learn(log, adp.Problem(Q=[10, 10, 0.1, 0.1], R=1, region=region, input_limits=[(-10, 10)]))
    return controller, controller.plant


KINDS: dict[str, Callable[[], Case]] = {
    "solve": lambda: solved("pendulum"),
    "limits": lambda: solved("van_der_pol"),
    "tracking": lambda: solved("cosine_tracking_wide"),
    "discount": lambda: solved("discounted_tracking"),
    "two_link": lambda: solved("two_link"),
    "quadrotor": lambda: solved("quadrotor"),
    "diesel": lambda: solved("diesel"),
    "observer": delayed_servo,
    "learn": lambda: from_log(adp.learn, "pendulum"),
    "off_policy": lambda: from_log(adp.off_policy, "pendulum"),
    "online": lambda: snapshot("linear_tracking", published=False),
    "published": lambda: snapshot("cosine_tracking", published=True),
    "qube": qube,
}


def run(*command: Any, cwd: Path | None = None) -> str:
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stdout + done.stderr
    return done.stdout


def export_elsewhere(folder: Path, controller: adp.Controller) -> None:
    """Fill the folders ``double`` and ``float`` from a process that has only the saved file."""
    adp.save(controller, folder / "controller.json")
    run(sys.executable, "-c", EXPORT, folder)


class Compiled:
    """The C in ``folder``, behind the interface of ``Loop``."""

    def __init__(self, folder: Path, controller: adp.Controller) -> None:
        (folder / "bridge.c").write_text(BRIDGE)
        run("gcc", "-std=c99", *STRICT, "-O2", "-fPIC", "-c", "ctl.c", cwd=folder)
        run("gcc", "-shared", "-fPIC", "ctl.o", "bridge.c", "-lm", "-o", "ctl.so", cwd=folder)
        self.library, self.controller = ctypes.CDLL(str(folder / "ctl.so")), controller
        self.real = np.float32 if "typedef float" in (folder / "ctl.h").read_text() else np.float64
        self.state = np.zeros(len(controller.loop.memory) or 1, self.real)
        self.library.ctl_init(self.state.ctypes)

    def step(self, y: Any, xd: Any = None, xd_dot: Any = None) -> np.ndarray:
        u = np.full(len(self.controller.inputs), np.nan, self.real)
        signals = [None if value is None else np.array(value, self.real).ctypes for value in (y, xd, xd_dot)]
        self.status = self.library.ctl_step(self.state.ctypes, *signals, u.ctypes)
        return u

    def runnable(self) -> Any:
        self.library.restart()
        routine = Routine(ctypes.cast(self.library.bridge, ctypes.c_void_p).value, self.library)
        own, stepper = self.controller, Stepper(routine, np.empty(0), len(self.controller.measured))
        return SimpleNamespace(
            problem=own.problem, dt=own.dt, states=own.states, inputs=own.inputs, stepper=lambda columns: stepper
        )


def start(controller: adp.Controller) -> np.ndarray:
    problem = controller.problem
    return problem.target + (problem.region[:, 1] / 2 if problem.starts is None else problem.starts[0])


def largest_difference(folder: Path, controller: adp.Controller, plant: adp.Plant) -> float:
    """Over 1,000 noisy steps of a closed-loop run, with the target left out, given, and given with its rate."""
    rng, scale = np.random.default_rng(0), controller.problem.scale
    states = adp.simulate(plant, controller, start(controller), 1000 * controller.dt).x[:1000]
    compiled, loop, worst = Compiled(folder, controller), controller.start(), 0.0
    for k, x in enumerate(states):
        noise, move, rate = 1e-3 * scale * rng.normal(size=(3, plant.n))
        signals = [(x + noise)[: len(controller.measured)], controller.problem.target + move, rate][: 1 + k // 100 % 3]
        worst = np.maximum(worst, np.abs(compiled.step(*signals) - loop.step(*signals)).max())
    return worst


def cost_difference(folder: Path, controller: adp.Controller, plant: adp.Plant, steps: int = 20_000) -> float:
    own, compiled = (
        adp.simulate(plant, runnable, start(controller), steps * controller.dt).cost
        for runnable in (controller, Compiled(folder, controller).runnable())
    )
    return abs(compiled / own - 1)


def cortex_m4(folder: Path) -> dict[str, Any]:
    """Bytes of the controller's own code, of that with the library routines it needs, and of its stack."""
    run("arm-none-eabi-gcc", "-std=c99", *STRICT, *CORTEX_M4, "-fstack-usage", "-c", "ctl.c", "-o", "m4.o", cwd=folder)
    roots = "-Wl,--gc-sections,--entry=ctl_step,--undefined=ctl_init"
    run("arm-none-eabi-gcc", *CORTEX_M4, "-nostartfiles", "-specs=nano.specs", roots, "m4.o", "-lm", cwd=folder)
    own, linked = (row.split() for row in run("arm-none-eabi-size", "m4.o", "a.out", cwd=folder).splitlines()[1:])
    return {
        "code": int(own[0]),
        "linked": int(linked[0]),
        "globals": int(own[1]) + int(own[2]),
        "stack": sum(int(row.split()[1]) for row in (folder / "m4.su").read_text().splitlines()),
        "needs": run("arm-none-eabi-nm", "-uj", "m4.o", cwd=folder).split(),
    }


def main() -> None:
    print(f"{'kind':12}{'file, kB':>9}{'memory':>8}{'double: |du|':>14}{'float: cost':>13}   Cortex-M4, float")
    for kind in sys.argv[1:] or [kind for kind in KINDS if kind != "qube" or "ADPKIT_LOGS" in os.environ]:
        controller, plant = KINDS[kind]()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            export_elsewhere(folder, controller)
            print(
                f"{kind:12}{(folder / 'controller.json').stat().st_size / 1000:9.0f}{len(controller.loop.memory):8}"
                f"{largest_difference(folder / 'double', controller, plant):14.1e}"
                f"{cost_difference(folder / 'float', controller, plant):13.1e}  ",
                cortex_m4(folder / "float") if shutil.which("arm-none-eabi-gcc") else "",
                flush=True,
            )


if __name__ == "__main__":
    main()
