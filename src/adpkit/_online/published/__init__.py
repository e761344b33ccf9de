"""The published law: a concurrent-learning identifier, and an actor and a critic that follow gradients."""
