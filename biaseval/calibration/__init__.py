"""Measures any judge against labelled answers."""

from biaseval.calibration.calibrating import calibrate
from biaseval.calibration.report import write_report
from biaseval.calibration.results import Calibration

__all__ = ["Calibration", "calibrate", "write_report"]
