"""The adpkit command."""
