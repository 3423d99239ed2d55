"""Datasets in memory, and readers that stream cases, goldens or plain records from files."""

from biaseval._files.columns import find_column, require_column
from biaseval._files.reading import read_cases, read_goldens, read_records
from biaseval._files.source import FORMATS, NotATableError, Record
from biaseval._moved import keep_old_paths
from biaseval.datasets._dataset import EvaluationDataset

__all__ = [
    "FORMATS",
    "EvaluationDataset",
    "NotATableError",
    "Record",
    "find_column",
    "read_cases",
    "read_goldens",
    "read_records",
    "require_column",
]

keep_old_paths(__name__)
