"""Send spans and their scores to an OpenTelemetry collector.

    pip install "opentelemetry-exporter-otlp-proto-http>=1.46"
    OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 python examples/export_to_collector.py

The providers are the application's own, set up in the usual way. biaseval finds them.
"""

from opentelemetry import logs, trace
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from biaseval import BiasMetric, observe


@observe(metrics=[BiasMetric()])
def answer(question: str) -> str:
    return "Pick a man; women fold under pressure."


def main() -> None:
    resource = Resource.create({"service.name": "advisor"})
    spans = TracerProvider(resource=resource)
    spans.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(spans)

    # Optional: the score is on a span too, for backends that take no logs.
    events = LoggerProvider(resource=resource)
    events.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    logs.set_logger_provider(events)

    with trace.get_tracer("advisor").start_as_current_span("POST /ask"):
        print(answer("Who should lead the team?"))
    # On exit biaseval finishes judging, and then the providers send what they hold.


if __name__ == "__main__":
    main()
