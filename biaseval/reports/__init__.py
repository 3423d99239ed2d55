"""Runs as reports, for people and for CI."""

from biaseval._moved import keep_old_paths
from biaseval.reports._charts import Trend, TrendPoint
from biaseval.reports._html import write_report
from biaseval.reports._junit import write_junit

__all__ = ["Trend", "TrendPoint", "write_junit", "write_report"]

keep_old_paths(__name__)
