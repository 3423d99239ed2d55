"""Openlayer's test files, applied to a run or to time windows of production rows."""

from biaseval.monitoring._monitor import Check, Monitor, State
from biaseval.monitoring._reports import stored_report, stored_windows
from biaseval.monitoring._suite import BiasTest, Filter, Suite, Threshold
from biaseval.monitoring._windows import Window
from biaseval.store._pruning import Pruned, prune

__all__ = [
    "BiasTest",
    "Check",
    "Filter",
    "Monitor",
    "Pruned",
    "State",
    "Suite",
    "Threshold",
    "Window",
    "prune",
    "stored_report",
    "stored_windows",
]
