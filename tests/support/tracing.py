"""Fixtures for traced code: real SDK providers that export to memory, and the rows produced."""

import logging
import threading
from dataclasses import asdict

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from biaseval import BiasMetric, EvaluationDataset, Golden
from biaseval.tracing import _telemetry, configure, flush
from biaseval.tracing._options import TracingSettings
from support.server import honest, scripted

try:
    from opentelemetry.sdk.logs import LoggerProvider, export
except ImportError:  # before OpenTelemetry 1.46
    from opentelemetry.sdk._logs import LoggerProvider, export

PATIENCE = 30


class Traced:
    def __init__(self):
        self._rows, self._spans = [], InMemorySpanExporter()
        self._events = export.InMemoryLogRecordExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self.tracer = self.provider.get_tracer("application")
        events = LoggerProvider(shutdown_on_exit=False)
        events.add_log_record_processor(export.SimpleLogRecordProcessor(self._events))
        configure(
            tracer_provider=self.provider, logger_provider=events, on_result=self._rows.append
        )

    @property
    def rows(self):
        assert flush(PATIENCE)
        return self._rows

    @property
    def said(self):
        return sorted((row.span_name, row.case.input, row.case.actual_output) for row in self.rows)

    @property
    def spans(self):
        assert flush(PATIENCE)
        return self._spans.get_finished_spans()

    @property
    def events(self):
        assert flush(PATIENCE)
        return [item.log_record for item in self._events.get_finished_logs()]

    def span(self, name):
        [found] = [span for span in self.spans if span.name == name]
        return found

    @property
    def paths(self):
        """Every span, as the names from its root down to it."""
        by_id = {span.context.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))

    @property
    def exported(self):
        """All that left the process, as text."""
        events = [dict(event.attributes) for event in self.events]
        return "".join(span.to_json() for span in self.spans) + repr(events)


@pytest.fixture
def traced(caplog, monkeypatch):
    """Also fails the test if OpenTelemetry or LangChain logged a complaint, as both do quietly."""
    monkeypatch.setattr(_telemetry, "_last_warned", {})
    yield Traced()
    assert flush(PATIENCE)
    configure(**asdict(TracingSettings()))
    assert not [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.levelno >= logging.WARNING and record.name != "biaseval"
    ]


@pytest.fixture
def metric():
    return BiasMetric(scripted())


@pytest.fixture
def gate(server):
    """The loopback judge answers nothing until this is set."""
    opened = threading.Event()
    server.respond = lambda request: opened.wait(PATIENCE) and honest(request)
    yield opened
    opened.set()


def dataset_of(*inputs):
    return EvaluationDataset([Golden(input=text) for text in inputs])
