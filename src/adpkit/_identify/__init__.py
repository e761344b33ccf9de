"""Models fitted to logs."""
