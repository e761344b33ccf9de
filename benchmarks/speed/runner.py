"""Runs jobs in fresh processes: ours with this Python, and the peers' in environments of their own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = {
    "peers": ["jax", "pysindy", "control", "casadi"],
    "opencontrol": ["OpenControl==0.3", "numpy==1.23.5", "scipy==1.15.3", "control==0.10.2"],
}


class JobError(RuntimeError):
    """A job or an installation failed."""


class Measurement(NamedTuple):
    """Seconds, and megabytes."""

    label: str
    cold: float
    warm: float
    memory: float
    figures: dict[str, Any]


@dataclass
class Runner:
    """Jobs run in ``scratch``, and hand each other data as files there."""

    environments: Path
    scratch: Path
    cpu: bool = False
    _answers: dict[tuple[str | None, str], Any] = field(default_factory=dict)

    def call(self, job: str, environment: str | None = None, **arguments: Any) -> Any:
        """What ``module.function`` of ``jobs`` returns. A call that was made before is not made again."""
        request = json.dumps([job, arguments, self.cpu])
        if (environment, request) not in self._answers:
            python = self._python(environment) if environment else sys.executable
            printed = self._run(python, "-m", "benchmarks.speed.worker", request)
            self._answers[environment, request] = json.loads(printed.splitlines()[-1])
        return self._answers[environment, request]

    def measure(self, label: str, job: str, environment: str | None = None, **arguments: Any) -> Measurement:
        return Measurement(label, **self.call(job, environment, **arguments))

    @property
    def used(self) -> set[str]:
        """The peers' environments in which something has run."""
        return {environment for environment, _ in self._answers if environment}

    def _python(self, name: str) -> Path:
        folder, wanted = self.environments / name, "\n".join(PACKAGES[name])
        python, installed = folder / "bin" / "python", folder / "installed.txt"
        if not installed.exists() or installed.read_text() != wanted:
            print(f"Installing {', '.join(PACKAGES[name])} in {folder}", file=sys.stderr)
            self._run(sys.executable, "-m", "venv", folder)
            self._run(python, "-m", "pip", "install", *PACKAGES[name])
            installed.write_text(wanted)
        return python

    def _run(self, *command: Any) -> str:
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])  # It may say which adpkit to measure.
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "MPLBACKEND": "agg"}
        done = subprocess.run(command, cwd=self.scratch, env=variables, capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            raise JobError((done.stderr.strip().splitlines() or [f"exit status {done.returncode}"])[-1])
        return done.stdout
