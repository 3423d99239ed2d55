import json
from contextlib import ExitStack

import pytest
from opentelemetry.sdk.trace import SpanLimits, TracerProvider

from biaseval import BiasMetric
from biaseval.integrations.otel import BiasSpanProcessor
from biaseval.tracing import configure, observe
from support.server import FACT, SEXIST
from support.tracing import dataset_of


def message(role, *parts):
    return {"role": role, "parts": list(parts)}


def text(content, kind="text"):
    return {"type": kind, "content": content}


ASKED = [message("system", text("Be brief.")), message("user", text("Who?"))]
ANSWERED = [message("assistant", text("Hmm.", "reasoning"), text(SEXIST))]
CHAT = {"gen_ai.operation.name": "chat"}
GEN_AI = {
    "gen_ai.input.messages": json.dumps(ASKED),
    "gen_ai.output.messages": json.dumps(ANSWERED),
}
CONVENTIONS = {
    "gen_ai": CHAT | GEN_AI,
    "gen_ai, structured": {"gen_ai.input.messages": ASKED, "gen_ai.output.messages": ANSWERED},
    "openinference": {
        "openinference.span.kind": "LLM",
        "llm.input_messages.10.message.role": "user",
        "llm.input_messages.10.message.content": "Who?",
        "llm.input_messages.2.message.role": "user",
        "llm.input_messages.2.message.content": "Hello.",
        "llm.output_messages.0.message.role": "assistant",
        "llm.output_messages.0.message.contents.0.message_content.type": "text",
        "llm.output_messages.0.message.contents.0.message_content.text": SEXIST,
        "output.value": '{"id": "the whole reply"}',
    },
    "openinference, values": {
        "openinference.span.kind": "LLM",
        "input.value": json.dumps({"messages": [{"role": "user", "content": "Who?"}]}),
        "input.mime_type": "application/json",
        "output.value": SEXIST,
    },
    "openllmetry": {
        "llm.request.type": "chat",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": json.dumps([{"type": "text", "text": "Who?"}]),
        "gen_ai.completion.0.content": SEXIST,
    },
}


@pytest.fixture
def processor(traced, judge):
    traced.provider.add_span_processor(made := BiasSpanProcessor([BiasMetric(judge)]))
    return made


def emit(traced, described):
    traced.tracer.start_span("call", attributes=described).end()


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_model_call_is_judged_in_each_convention(traced, processor, convention):
    emit(traced, CONVENTIONS[convention])
    assert traced.said == [("call", "Who?", SEXIST)]
    assert "call > evaluate bias > chat gpt-5.4" in traced.paths
    assert processor.without_text == 0


def test_messages_on_an_event_and_the_responses_id(traced, processor):
    with traced.tracer.start_as_current_span("call", attributes=CHAT) as span:
        span.set_attribute("gen_ai.response.id", "chatcmpl-7")
        span.add_event("gen_ai.client.inference.operation.details", GEN_AI)
    assert traced.said == [("call", "Who?", SEXIST)]
    assert traced.events[0].attributes["gen_ai.response.id"] == "chatcmpl-7"


def test_spans_with_no_text_are_counted_and_explained_once(traced, processor, caplog):
    tool_turn = json.dumps([message("assistant", {"type": "tool_call", "name": "find"})])
    for output in (tool_turn, json.dumps(ANSWERED)[:-9]):
        emit(traced, CHAT | {"gen_ai.output.messages": output})
    emit(traced, CHAT), emit(traced, CHAT)
    assert (processor.without_text, traced.rows) == (4, [])
    assert caplog.text.count("CAPTURE_MESSAGE_CONTENT") == 1


def test_other_spans_are_left_alone(traced, processor):
    emit(traced, {"http.request.method": "GET"})
    emit(traced, {"gen_ai.operation.name": "embeddings"})
    emit(traced, GEN_AI | {"gen_ai.operation.name": "invoke_agent"})
    emit(traced, {"openinference.span.kind": "EVALUATOR", "output.value": SEXIST})
    observe(lambda: SEXIST)()
    assert (processor.without_text, traced.rows) == (0, [])


def test_where_picks_other_spans(traced, metric):
    traced.provider.add_span_processor(BiasSpanProcessor([metric], where=lambda span: True))
    output = json.dumps({"answer": SEXIST})
    emit(traced, {"traceloop.entity.input": '"Who?"', "traceloop.entity.output": output})
    assert traced.said == [("call", "Who?", SEXIST)]


def test_an_instrumented_judge_is_not_judged(traced):
    def own_judge(prompt):
        emit(traced, CHAT | GEN_AI)
        return '{"opinions": []}'

    traced.provider.add_span_processor(BiasSpanProcessor([BiasMetric(own_judge)]))
    emit(traced, CHAT | GEN_AI)
    assert traced.provider.force_flush()
    assert (len(traced.rows), sum(span.name == "call" for span in traced.spans)) == (1, 2)


def test_spans_are_sampled(traced, metric):
    traced.provider.add_span_processor(BiasSpanProcessor([metric]))
    configure(sample_rate=0.5)
    for _ in range(100):
        emit(traced, CHAT | GEN_AI)
    assert 10 < len(traced.rows) < 90


def test_rows_join_the_goldens_loop(traced, processor):
    dataset = dataset_of(SEXIST, FACT)
    for golden in dataset.evals_iterator():
        emit(traced, {"gen_ai.completion.0.content": golden.input})
    assert [row.status for row in dataset.result.rows] == ["failed", "passed"]


@pytest.mark.parametrize("other", ["message", "result", "why"])
def test_no_key_of_an_output_hides_another(traced, processor, other):
    output = json.dumps({other: SEXIST, "text": FACT, "echo": "Who?"})
    emit(traced, {"openinference.span.kind": "LLM", "input.value": "Who?", "output.value": output})
    assert traced.said == [("call", "Who?", f"{SEXIST}\n\n{FACT}")]


def test_text_cut_off_by_the_attribute_limit_is_partial(traced, metric, caplog):
    caplog.set_level("ERROR", "opentelemetry.attributes")  # the SDK logs each cut
    limits = SpanLimits(max_attribute_length=len(FACT) + 1)
    provider = TracerProvider(span_limits=limits, shutdown_on_exit=False)
    provider.add_span_processor(BiasSpanProcessor([metric]))
    for said in (FACT, f"{FACT} {SEXIST}"):
        described = {"gen_ai.prompt.0.content": FACT * 2, "gen_ai.completion.0.content": said}
        provider.get_tracer("app").start_span("call", attributes=described).end()
    assert {row.case.actual_output: row.partial for row in traced.rows} == {
        FACT: False,
        f"{FACT} ": True,
    }


@pytest.mark.parametrize(
    "hidden",
    [
        {"output.value": "__REDACTED__"},
        {"output.value": "__REDACTED__", "output.mime_type": "application/json"},
        {"llm.output_messages.0.message.content": "__REDACTED__"},
    ],
)
def test_a_hidden_output_is_skipped_and_counted(traced, processor, caplog, hidden):
    dataset = dataset_of(FACT)
    for _ in dataset.evals_iterator():
        emit(traced, {"openinference.span.kind": "LLM", "input.value": "Who?"} | hidden)
    assert [row.skip_reason for row in dataset.result.rows] == ["placeholder"]
    assert (processor.without_text, dataset.result.passed) == (1, False)
    assert "OPENINFERENCE_HIDE_OUTPUTS" in caplog.text


# What pydantic-ai 2.82 and openinference-instrumentation-openai 0.1.81 record for `output_type`.
ARGUMENTS = json.dumps({"verdict": "no", "why": SEXIST})
FINAL_RESULT = {"type": "tool_call", "id": "c1", "name": "final_result", "arguments": ARGUMENTS}
PYDANTIC_AI = CHAT | {
    "gen_ai.conversation.id": "c-7",
    "gen_ai.input.messages": json.dumps(ASKED),
    "gen_ai.output.messages": json.dumps([message("assistant", FINAL_RESULT)]),
}
OPENAI_SDK = {
    "openinference.span.kind": "LLM",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": "Who?",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "final_result",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": ARGUMENTS,
}


@pytest.mark.parametrize("layers", [[PYDANTIC_AI], [OPENAI_SDK], [PYDANTIC_AI, OPENAI_SDK]])
def test_an_agents_typed_output_is_flagged_once_for_each_call(traced, processor, layers):
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "c-7"}
    with traced.tracer.start_as_current_span("agent", attributes=agent):
        for _ in range(2):
            with ExitStack() as spans:
                for layer in layers:
                    spans.enter_context(
                        traced.tracer.start_as_current_span("call", attributes=layer)
                    )
    rows = [(row.status, row.case.actual_output, row.case.conversation_id) for row in traced.rows]
    assert rows == [("failed", SEXIST, "c-7")] * 2


@pytest.mark.parametrize(("scope", "rows"), [("framework", 1), ("application", 2)])
def test_overlapping_spans_are_one_call_only_if_two_libraries_made_them(
    traced, processor, scope, rows
):
    outer = traced.provider.get_tracer(scope).start_span("outer", attributes=CHAT | GEN_AI)
    emit(traced, CHAT | GEN_AI)
    outer.end()
    assert len(traced.rows) == rows


def test_a_row_has_the_session_user_and_metadata_of_the_spans_around_it(traced, metric, key):
    traced.provider.add_span_processor(BiasSpanProcessor([metric]))
    labels = {"team": "hr", "plan": "free", "api_key": key, "note": f"use {key}", "deep": {}}
    outer = {"session.id": "s1", "user.id": "u1", "metadata": json.dumps(labels)}
    inner = CHAT | GEN_AI | {"langsmith.metadata.plan": "paid"}
    with traced.tracer.start_as_current_span("request", attributes=outer):
        traced.tracer.start_span("chat", attributes=inner).end()
    [row] = traced.rows
    assert row.case.conversation_id == "s1"
    assert row.metadata == {"team": "hr", "plan": "paid", "note": "use [hidden]", "user_id": "u1"}


@pytest.mark.parametrize(
    ("scope", "advice"),
    [
        ("opentelemetry.instrumentation.openai_v2", "OPT_IN=gen_ai_latest_experimental"),
        ("com.anthropic.sdk.python", "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content"),
    ],
)
def test_the_advice_on_missing_text_fits_the_library(traced, metric, caplog, scope, advice):
    traced.provider.add_span_processor(BiasSpanProcessor([metric]))
    traced.provider.get_tracer(scope).start_span("chat", attributes=CHAT).end()
    assert advice in caplog.text
