"""The verdict on a controller, with its evidence."""

from dataclasses import dataclass, field
from html import escape
from typing import Any

from adpkit._errors import Reason

CAVEAT = "This is evidence from sampled runs, not a proof."


@dataclass(frozen=True)
class Check:
    """One test. If it failed, ``detail`` gives the cause, ``reason`` names it and ``remedy`` says what to do."""

    name: str
    passed: bool
    detail: str
    reason: Reason | None = None
    remedy: str = ""


@dataclass(frozen=True)
class Report:
    """The verdict on a controller. Print it, or show it in a notebook.

    Parameters
    ----------
    checks : list of Check
        The tests that decide the verdict.
    figures : dict
        Measured numbers by name, such as ``"cost"``, ``"lqr_cost"`` and ``"phase_margin"``.
    sections : dict
        Lines to read, by heading: margins, cost, model, equations and notes.
    evidence : dict
        Lists for pictures: ``"starts"``, whether each ``"settled"``, and the errors that the log ``"visited"``.
        If it fails on some of the plant's alternatives, ``"failed_on"`` has indices of them.
    """

    checks: list[Check]
    figures: dict[str, float] = field(default_factory=dict)
    sections: dict[str, list[str]] = field(default_factory=dict)
    evidence: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

    @property
    def passed(self) -> bool:
        """Whether checks were run, and every one passed."""
        return bool(self.checks) and not self.failures

    @property
    def verdict(self) -> str:
        if self.failures:
            return f"FAIL: {self.failures[0].detail} {self.failures[0].remedy}".strip()
        return f"PASS: all {len(self.checks)} checks hold." if self.checks else "UNCHECKED: call verify first."

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which ``from_dict`` reads. A figure may be infinite."""
        checks = [vars(check).copy() for check in self.checks]
        return {"passed": self.passed, "verdict": self.verdict, **vars(self), "checks": checks}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Report":
        checks = [Check(**{**c, "reason": c["reason"] and Reason(c["reason"])}) for c in data["checks"]]
        return cls(checks, data["figures"], data["sections"], data["evidence"])

    def _headed(self) -> dict[str, list[str]]:
        checks = [f"[{'ok' if c.passed else 'FAIL'}] {c.name}: {c.detail} {c.remedy}".strip() for c in self.checks]
        return {heading: lines for heading, lines in {"Checks": checks, **self.sections}.items() if lines}

    def __str__(self) -> str:
        parts = ["\n  ".join([heading, *lines]) for heading, lines in self._headed().items()]
        return "\n\n".join([self.verdict, *parts, CAVEAT])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        lists = (
            f"<h4>{escape(heading)}</h4><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
            for heading, lines in self._headed().items()
        )
        colour = "#1a7f37" if self.passed else "#cf222e"
        return f'<h3 style="color:{colour}">{escape(self.verdict)}</h3>{"".join(lists)}<p><em>{CAVEAT}</em></p>'
