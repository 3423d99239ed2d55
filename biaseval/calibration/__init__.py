"""Measures any judge against labelled answers."""

from biaseval.calibration._calibrate import calibrate
from biaseval.calibration._reports import write_report
from biaseval.calibration._results import Calibration

__all__ = ["Calibration", "calibrate", "write_report"]
