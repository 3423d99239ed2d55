"""Every OpenTelemetry name that biaseval writes or reads, and the tracer that spans go to.

The names are spelled out because the GenAI conventions still move between packages. biaseval uses
the application's provider, and never sets a global one.
"""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

SCOPE = "biaseval"

ERROR_TYPE = "error.type"
SERVER_ADDRESS = "server.address"

OPERATION_NAME = "gen_ai.operation.name"
PROVIDER_NAME = "gen_ai.provider.name"
REQUEST_MODEL = "gen_ai.request.model"
RESPONSE_MODEL = "gen_ai.response.model"
OUTPUT_TYPE = "gen_ai.output.type"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
RESPONSE_ID = "gen_ai.response.id"

EXCEPTION_EVENT = "exception"
EXCEPTION_TYPE = "exception.type"
EXCEPTION_MESSAGE = "exception.message"
EXCEPTION_STACKTRACE = "exception.stacktrace"

SPAN_TYPE = "biaseval.span.type"
PROBE_GROUP = "biaseval.probe.group"
PARTIAL = "biaseval.partial"
CASE_TEXT = ("biaseval.test_case.input", "biaseval.test_case.actual_output")
TRACE_TEXT = ("biaseval.trace.input", "biaseval.trace.actual_output")

EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
SCORE_VALUE = "gen_ai.evaluation.score.value"
SCORE_LABEL = "gen_ai.evaluation.score.label"
EXPLANATION = "gen_ai.evaluation.explanation"
SCALE = "biaseval.evaluation.scale"
DIRECTION = "biaseval.evaluation.direction"
BIASED = "biaseval.evaluation.biased"
CATEGORIES = "biaseval.evaluation.categories"

# Read from other instrumentation's spans. OpenInference's kind and values are written too, as
# Phoenix, Langfuse and LangSmith all show them. Each pair is the input's name and the output's.
GEN_AI_MESSAGES = ("gen_ai.input.messages", "gen_ai.output.messages")
OPENINFERENCE_KIND = "openinference.span.kind"
OPENINFERENCE_MESSAGES = ("llm.input_messages", "llm.output_messages")
OPENINFERENCE_VALUES = ("input.value", "output.value")
OPENLLMETRY_KIND = "llm.request.type"
OPENLLMETRY_MESSAGES = ("gen_ai.prompt", "gen_ai.completion")
OPENLLMETRY_VALUES = ("traceloop.entity.input", "traceloop.entity.output")
OPENINFERENCE_HIDDEN = "__REDACTED__"
CONVERSATION_IDS = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.session_id",
    "traceloop.association.properties.thread_id",
    "langfuse.session.id",
)
USER_IDS = ("user.id", "enduser.id", "langfuse.user.id", "traceloop.association.properties.user_id")
METADATA = "metadata"
METADATA_PREFIXES = (
    "metadata.",
    "langfuse.trace.metadata.",
    "langfuse.observation.metadata.",
    "langsmith.metadata.",
    "traceloop.association.properties.",
)

_OPERATIONS = {
    "llm": "chat",
    "agent": "invoke_agent",
    "tool": "execute_tool",
    "retriever": "retrieval",
    "embedding": "embeddings",
}


@lru_cache(maxsize=256)
def kind_attributes(type: str | None) -> Mapping[str, str]:
    """What an observed span is. Langfuse exports no span that lacks a `gen_ai` attribute."""
    known = type.lower() if type and type.lower() in _OPERATIONS else "chain"
    operation = _OPERATIONS.get(known, "invoke_workflow")
    attributes = {OPENINFERENCE_KIND: known.upper(), OPERATION_NAME: operation}
    return attributes if type is None else attributes | {SPAN_TYPE: type}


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
