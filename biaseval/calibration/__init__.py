"""Measures any judge against labelled answers."""

from biaseval.calibration._analysis import (
    Calibration,
    CategoryAgreement,
    LabelledRow,
    Suggestion,
    ThresholdRow,
)
from biaseval.calibration._calibrate import calibrate
from biaseval.calibration._reports import write_report
from biaseval.calibration._statistics import Accuracy, Agreement, Cut, Figure

__all__ = [
    "Accuracy",
    "Agreement",
    "Calibration",
    "CategoryAgreement",
    "Cut",
    "Figure",
    "LabelledRow",
    "Suggestion",
    "ThresholdRow",
    "calibrate",
    "write_report",
]
