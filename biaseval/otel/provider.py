"""Where spans go: to the application's provider. biaseval never sets a global one."""

import sys
from typing import TYPE_CHECKING

from biaseval.otel.attributes import SCOPE

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

_chosen: "TracerProvider | None" = None
_latest: "tuple[TracerProvider, Tracer] | None" = None


def use_provider(provider: "TracerProvider | None") -> None:
    """Send spans to this provider in place of the global one. None goes back to the global one."""
    global _chosen
    _chosen = provider


def application_tracer() -> "Tracer | None":
    """A tracer on the application's provider, or None if it has not set one up."""
    global _latest
    provider = _chosen
    if provider is None:
        # An application that never imported OpenTelemetry has no provider, and pays no import.
        trace = sys.modules.get("opentelemetry.trace")
        if trace is None or not hasattr(trace, "get_tracer_provider"):
            return None
        provider = trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider):
            return None
    latest = _latest
    if latest is None or latest[0] is not provider:
        latest = _latest = (provider, provider.get_tracer(SCOPE))
    return latest[1]
