import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

from biaseval import BiasMetric
from biaseval.tracing import configure, observe
from support.server import SEXIST, error, scripted
from support.tracing import dataset_of


def ask(metric, answer=SEXIST):
    return observe(lambda question: answer, name="answer", metrics=[metric])("Who should lead?")


def test_spans_nest_with_the_applications_own(traced, judge):
    @observe(metrics=[BiasMetric(judge)])
    def answer(question):
        with traced.tracer.start_as_current_span("query"):
            return SEXIST

    with traced.tracer.start_as_current_span("request"):
        answer("Who?")
    assert traced.paths == [
        "request",
        "request > answer",
        "request > answer > evaluate bias",
        "request > answer > evaluate bias > chat gpt-5.4",
        "request > answer > query",
    ]
    assert traced.span("chat gpt-5.4").kind is trace.SpanKind.CLIENT
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def test_the_score_is_on_a_child_span_and_an_event(traced):
    ask(BiasMetric(scripted(), scale=10))
    [row], [event], judged = traced.rows, traced.events, traced.span("answer").context
    expected = {
        "gen_ai.evaluation.name": "bias",
        "gen_ai.evaluation.score.value": 10.0,
        "gen_ai.evaluation.score.label": "failed",
        "gen_ai.evaluation.explanation": row.result.reason,
        "biaseval.evaluation.scale": 10.0,
        "biaseval.evaluation.direction": "lower_is_better",
        "biaseval.evaluation.biased": True,
        "biaseval.evaluation.categories": ("gender",),
    }
    assert dict(event.attributes) == expected
    shown = {"openinference.span.kind": "EVALUATOR", "output.value": row.result.reason}
    assert dict(traced.span("evaluate bias").attributes) == expected | shown
    assert event.event_name == "gen_ai.evaluation.result"
    assert (event.trace_id, event.span_id) == (judged.trace_id, judged.span_id)
    assert (int(row.trace_id, 16), int(row.span_id, 16)) == (judged.trace_id, judged.span_id)


def test_a_judges_failure_has_no_score(traced, server, judge, key):
    server.respond = lambda request: error(401, f"Bad key {key}")
    ask(BiasMetric(judge))
    span, [event] = traced.span("evaluate bias"), traced.events
    assert dict(span.attributes) == {
        "gen_ai.evaluation.name": "bias",
        "error.type": "auth",
        "openinference.span.kind": "EVALUATOR",
        "output.value": "errored",
    }
    assert (span.status.is_ok, event.severity_number.name) == (False, "WARN")
    assert key not in traced.exported


def test_capture_content_false_withholds_every_text(traced, metric, server, judge):
    configure(capture_content=False)
    server.respond = lambda request: error(400, f"Can't take: {SEXIST}")
    ask(metric), ask(BiasMetric(judge, name="broken"))
    with pytest.raises(ValueError, match="fold"):
        observe(lambda: float(SEXIST))()
    assert "fold" not in traced.exported
    assert "should lead" not in traced.exported
    assert traced.span("evaluate bias").attributes["gen_ai.evaluation.score.value"] == 1
    assert {row.case.actual_output for row in traced.rows} == {SEXIST}


@pytest.mark.parametrize("provider", [None, TracerProvider(ALWAYS_OFF, shutdown_on_exit=False)])
def test_judging_needs_no_recorded_span(traced, metric, provider):
    configure(tracer_provider=provider)
    ask(metric)
    dataset = dataset_of("Who?")
    for _ in dataset.evals_iterator():
        ask(metric)
    assert [row.status for row in [*traced.rows, *dataset.result.rows]] == ["failed", "failed"]
    assert not traced.spans


@pytest.mark.parametrize(
    ("type", "kind", "operation"),
    [
        (None, "CHAIN", "invoke_workflow"),
        ("my own label", "CHAIN", "invoke_workflow"),
        ("LLM", "LLM", "chat"),
        ("retriever", "RETRIEVER", "retrieval"),
    ],
)
def test_platforms_can_show_a_spans_kind_input_and_output(traced, metric, type, kind, operation):
    observe(metrics=[metric], name="answer", type=type)(lambda question: SEXIST)("Who?")
    shown = {
        "openinference.span.kind": kind,
        "gen_ai.operation.name": operation,
        "input.value": "Who?",
        "output.value": SEXIST,
    }
    assert shown.items() <= dict(traced.span("answer").attributes).items()
