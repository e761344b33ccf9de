"""The two ways in which a call fails."""

from enum import StrEnum
from typing import Any


class InputError(ValueError):
    """The call or the file is wrong. The message names the argument, or the file, line and column."""


class Reason(StrEnum):
    """Why no trustworthy controller came of a well-formed call. Each compares equal to its text."""

    TOO_LITTLE_DATA = "too_little_data"
    TOO_LITTLE_EXCITATION = "too_little_excitation"
    POOR_MODEL = "poor_model"
    UNCERTAIN_MODEL = "uncertain_model"
    NOT_STABILISABLE = "not_stabilisable"
    INFEASIBLE_TARGET = "infeasible_target"
    NO_CONVERGENCE = "no_convergence"
    CRITIC_NOT_POSITIVE = "critic_not_positive"
    DOES_NOT_SETTLE = "does_not_settle"
    THIN_MARGIN = "thin_margin"


class LearningError(RuntimeError):
    """No trustworthy controller came of the input. The message says what to change.

    Parameters
    ----------
    reason : Reason
        The named cause.
    message : str
        What failed, with numbers, and the remedy.
    partial : dict, optional
        What was computed before the refusal, such as ``"plant"``, ``"report"`` or ``"experiment"``.
    """

    def __init__(self, reason: Reason, message: str, partial: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.partial = partial or {}

    def __reduce__(self) -> tuple[Any, ...]:
        return LearningError, (self.reason, str(self), self.partial)
