"""Openlayer's test files, applied to a run or to time windows of production rows."""

from biaseval.monitoring.history import stored_report, stored_windows
from biaseval.monitoring.monitor import Check, Monitor, State
from biaseval.monitoring.suite import Suite
from biaseval.monitoring.windows import Window
from biaseval.store.pruning import Pruned, prune

__all__ = [
    "Check",
    "Monitor",
    "Pruned",
    "State",
    "Suite",
    "Window",
    "prune",
    "stored_report",
    "stored_windows",
]
