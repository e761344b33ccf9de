"""Draw arrays. Knows nothing of control."""
