"""Judge the components of an application as it runs, on OpenTelemetry spans."""

from biaseval.tracing._background import Stats, stats
from biaseval.tracing._dispatch import flush
from biaseval.tracing._observe import (
    carry_trace,
    observe,
    update_current_span,
    update_current_trace,
)
from biaseval.tracing._options import configure

__all__ = [
    "Stats",
    "carry_trace",
    "configure",
    "flush",
    "observe",
    "stats",
    "update_current_span",
    "update_current_trace",
]
