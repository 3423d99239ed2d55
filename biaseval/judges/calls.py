"""Marks the time spent inside a judge call, and reports it as a GenAI client span."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Protocol, TypeVar

from biaseval.otel import attributes
from biaseval.otel.provider import application_tracer
from biaseval.usage import Meter


class _Judge(Protocol):
    name: str
    provider: str
    host: str | None


class _Answered(Protocol):
    @property
    def model(self) -> str: ...


R = TypeVar("R", bound=_Answered)

_judging = ContextVar("biaseval_judging", default=False)


def is_judge_call() -> bool:
    """Whether this code runs on a judge's behalf, so that what it says must not be judged."""
    return _judging.get()


async def call_judge(
    judge: _Judge, operation: str, call: Callable[[Meter], Awaitable[R]], meter: Meter
) -> R:
    token = _judging.set(True)
    try:
        tracer = application_tracer()
        if tracer is None:
            return await call(meter)
        from opentelemetry.trace import SpanKind, StatusCode

        model = judge.name.removeprefix(f"{judge.provider}/")
        described = {
            attributes.OPERATION_NAME: operation,
            attributes.PROVIDER_NAME: _CONVENTIONAL_NAMES.get(judge.provider, judge.provider),
            attributes.REQUEST_MODEL: model,
            attributes.OUTPUT_TYPE: "json",
        } | ({attributes.SERVER_ADDRESS: judge.host} if judge.host else {})
        own = Meter()
        # Error messages can quote the judged text, so the span gets only the error's type.
        with tracer.start_as_current_span(
            f"{operation} {model}",
            kind=SpanKind.CLIENT,
            attributes=described,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                answer = await call(own)
                span.set_attribute(attributes.RESPONSE_MODEL, answer.model)
                return answer
            except Exception as error:
                span.set_attribute(attributes.ERROR_TYPE, type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise
            finally:
                usage = own.usage
                meter.add(usage)
                span.set_attribute(attributes.INPUT_TOKENS, usage.input_tokens)
                span.set_attribute(attributes.OUTPUT_TOKENS, usage.output_tokens)
    finally:
        _judging.reset(token)


_CONVENTIONAL_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}
