"""Off-policy adaptive dynamic programming: a value and a policy straight from a log, with no model."""

from adpkit._design.off_policy.design import designs, weights
from adpkit._design.off_policy.iteration import Stop
from adpkit._design.off_policy.task import Task

__all__ = ["Stop", "Task", "designs", "weights"]
