"""What a refusal offers when the log is what fell short."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from adpkit._errors import LearningError, Reason
from adpkit._identify.experiment import design_experiment
from adpkit._logs.log import Log
from adpkit._model.problem import Problem

_OF_THE_LOG = (Reason.TOO_LITTLE_DATA, Reason.TOO_LITTLE_EXCITATION, Reason.UNCERTAIN_MODEL)


@contextmanager
def proposing_experiment(logs: Sequence[Log], problem: Problem | None, seed: int) -> Iterator[None]:
    """Add the next experiment to a refusal that a better log would cure."""
    try:
        yield
    except LearningError as refusal:
        if refusal.reason not in _OF_THE_LOG or "experiment" in refusal.partial:
            raise
        experiment = design_experiment(logs, str(refusal), problem, seed)
        message = f'{experiment} The signal is in this error\'s .partial["experiment"].'
        raise LearningError(refusal.reason, message, refusal.partial | {"experiment": experiment}) from None
