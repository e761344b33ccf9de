"""A report while it is being put together."""

from dataclasses import dataclass, field
from typing import Any

from adpkit._control.report import Check, Report
from adpkit._errors import Reason


@dataclass
class Draft:
    checks: list[Check] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    sections: dict[str, list[str]] = field(default_factory=dict)
    evidence: dict[str, list[Any]] = field(default_factory=dict)

    def say(self, heading: str, *lines: str, **figures: Any) -> None:
        self.sections.setdefault(heading, []).extend(lines)
        self.figures.update({name: float(value) for name, value in figures.items()})

    @property
    def is_passing(self) -> bool:
        return all(check.passed for check in self.checks)

    def finish(self) -> Report:
        return Report(**vars(self))


def check_that(name: str, passed: Any, detail: str, reason: Reason, remedy: str) -> Check:
    return Check(name, True, detail) if passed else Check(name, False, detail, reason, remedy)
