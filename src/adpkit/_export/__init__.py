"""Saved files, C, HTML, and other libraries' systems."""
