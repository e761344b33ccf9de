"""The loop around a policy: observer, delay compensation, friction feedforward and integral action."""

from adpkit._design.loop.body import deploy
from adpkit._design.loop.friction import design_model
from adpkit._design.loop.tuning import Tuning

__all__ = ["Tuning", "deploy", "design_model"]
