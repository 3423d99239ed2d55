"""A run as data, and the arithmetic on it: summaries, comparisons, gates and the outcome."""

from biaseval._moved import keep_old_paths
from biaseval.runs._comparison import Change, Comparison, compare
from biaseval.runs._gates import check_gates
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Outcome, Run, RunInfo
from biaseval.runs._tally import ScreenSummary, Summary, Tally

__all__ = [
    "Change",
    "Comparison",
    "Gate",
    "Outcome",
    "Row",
    "Run",
    "RunInfo",
    "ScreenSummary",
    "Summary",
    "Tally",
    "check_gates",
    "compare",
]

keep_old_paths(__name__)
