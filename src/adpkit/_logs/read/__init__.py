"""Logs as people save them."""

from adpkit._logs.read.reader import read_log

__all__ = ["read_log"]
