"""Whole processes, and the machine itself."""

import importlib.metadata
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.speed.jobs import Job

_NAMED = ["adpkit", "numpy", "scipy", "numba", "casadi", "jax", "pysindy", "control", "opencontrol"]


def describe() -> str:
    details = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", details.read_text()) if details.exists() else []
    installed = {package.name.lower(): package.version for package in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _NAMED if name in installed)
    return f"{models[0] if models else platform.machine()}; Python {platform.python_version()}, {versions}"


def python(arguments: list[str], compiled: bool = True) -> Job:
    """Unless it is already ``compiled``, each run starts with an empty Numba cache."""

    def run() -> None:
        cache = {} if compiled else {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=".")}
        subprocess.run([sys.executable, *arguments], env=os.environ | cache, stdout=subprocess.DEVNULL, check=True)

    return Job(run)


def products() -> Job:
    import numpy as np

    matrix = np.random.default_rng(0).normal(size=(1500, 1500))
    return Job(lambda: matrix @ matrix, calls=1 / 150)
