"""A run as one self-contained web page."""

from biaseval.reports.html.report import write_report

__all__ = ["write_report"]
