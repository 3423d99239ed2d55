"""Judge the components of an application as it runs, on OpenTelemetry spans."""

from biaseval.tracing.background import Stats, stats
from biaseval.tracing.decorator import observe
from biaseval.tracing.dispatch import flush
from biaseval.tracing.options import configure
from biaseval.tracing.updates import carry_trace, update_current_span, update_current_trace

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
