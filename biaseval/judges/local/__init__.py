"""In-process classifiers."""

from biaseval.judges.local.judge import LocalJudge
from biaseval.judges.local.reading import ForeignSpan, Reading, Sentence

__all__ = ["ForeignSpan", "LocalJudge", "Reading", "Sentence"]
