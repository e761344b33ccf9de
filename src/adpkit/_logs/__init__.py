"""Logs, their readers, and integrals over windows of them."""
