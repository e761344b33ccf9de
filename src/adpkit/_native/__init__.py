"""Trace, differentiate and compile expressions. Knows nothing of control."""
