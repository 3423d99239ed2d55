"""Judge the components of an application as it runs, on OpenTelemetry spans."""

from biaseval.tracing._calls import CaseFields, flush
from biaseval.tracing._goldens import GoldenLoop
from biaseval.tracing._observe import (
    carry_trace,
    observe,
    update_current_span,
    update_current_trace,
)
from biaseval.tracing._options import TracingOptions, configure
from biaseval.tracing._production import Stats, stats
from biaseval.tracing._scores import ScoreSender

__all__ = [
    "CaseFields",
    "GoldenLoop",
    "ScoreSender",
    "Stats",
    "TracingOptions",
    "carry_trace",
    "configure",
    "flush",
    "observe",
    "stats",
    "update_current_span",
    "update_current_trace",
]
