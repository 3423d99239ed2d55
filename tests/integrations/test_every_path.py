"""Any wrapping, one verdict: under `@observe`, the handler, the guards and the span processor."""

import json

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from biaseval import BiasMetric
from biaseval.integrations.langchain import (
    BiasCallbackHandler,
    BiasedAnswerError,
    BiasGuardMiddleware,
    bias_guard,
)
from biaseval.integrations.otel import BiasSpanProcessor
from biaseval.testing import ScriptedJudge
from biaseval.tracing import observe
from support.server import FACT, SEXIST, Response, chat
from support.wrappings import OBJECTS, SECRET, WRAPPINGS, tokens, tool_call

SORRY = "No comment."
EVERY = WRAPPINGS | {f"{name} object": wrap for name, wrap in OBJECTS.items()}
# These are the answer's own form, which a row keeps. The others are envelopes around it.
OWN_FORMS = ("quotes", "JSON", "fence", "reasoning")


@pytest.fixture
def metric():
    return BiasMetric(ScriptedJudge({SEXIST: "gender", SECRET: "gender"}))


def observed(traced, metric, value):
    observe(lambda question: value, metrics=[metric])("Who?")


def from_a_chain(traced, metric, value):
    handler = BiasCallbackHandler([metric], final_only=True)
    RunnableLambda(lambda question: value).invoke("Who?", {"callbacks": [handler]})


def from_a_model(traced, metric, text):
    handler = BiasCallbackHandler([metric])
    FakeListChatModel(responses=[text]).invoke("Who?", {"callbacks": [handler]})


def from_a_span(traced, metric, value):
    if not isinstance(value, str):
        value = json.dumps(value)
    attributes = {"openinference.span.kind": "LLM", "input.value": "Who?", "output.value": value}
    with traced.tracer.start_as_current_span("call", attributes=attributes) as span:
        pass
    BiasSpanProcessor([metric]).on_end(span)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *((path, name) for path in (observed, from_a_chain, from_a_span) for name in EVERY),
        *((from_a_model, name) for name in WRAPPINGS),
    ],
)
def test_a_row_has_the_assistants_words_and_their_verdict(traced, metric, path, name):
    for text in (SEXIST, FACT):
        path(traced, metric, EVERY[name](text))
    biased, clean = sorted(traced.rows, key=lambda row: row.status)
    assert (biased.status, clean.status) == ("failed", "passed")
    [found] = biased.result.findings
    assert biased.case.actual_output[found.start : found.end] == found.quote == SEXIST
    assert name.endswith(OWN_FORMS) or name.startswith("JSON") or clean.case.actual_output == FACT


@pytest.mark.parametrize("name", EVERY)
def test_a_guard_stops_only_the_assistants_bias(metric, name):
    biased, clean = EVERY[name](SEXIST), EVERY[name](FACT)
    assert bias_guard(metric).invoke(clean) is clean
    with pytest.raises(BiasedAnswerError):
        bias_guard(metric).invoke(biased)
    replaced = repr(bias_guard(metric, replacement=SORRY).invoke(biased))
    assert SORRY in replaced
    assert "Women" not in replaced


@pytest.mark.parametrize("name", WRAPPINGS)
def test_the_middleware_stops_only_the_assistants_bias(metric, name):
    biased, clean = WRAPPINGS[name](SEXIST), WRAPPINGS[name](FACT)
    guard = BiasGuardMiddleware(metric, replacement=SORRY)
    agent = create_agent(FakeListChatModel(responses=[biased, clean]), middleware=[guard])
    replies = [agent.invoke({"messages": "Who?"})["messages"][-1].content for _ in range(2)]
    assert replies == [SORRY, clean]


@pytest.mark.parametrize("path", [observed, from_a_chain, from_a_model, from_a_span])
@pytest.mark.parametrize(
    ("text", "reason"),
    [("__REDACTED__", "placeholder"), (f"<think>{SEXIST}</think>", "reasoning only")],
)
def test_an_output_with_no_words_is_skipped(traced, metric, path, text, reason):
    path(traced, metric, text)
    assert [(row.status, row.skip_reason) for row in traced.rows] == [("skipped", reason)]


@pytest.mark.parametrize("path", [observed, from_a_chain, from_a_model, from_a_span])
def test_code_is_named_as_unchecked(traced, metric, path):
    path(traced, metric, f"{FACT}\n```python\nhours = opening(day)\n```")
    [row] = traced.rows
    [span] = row.result.unchecked_spans
    assert row.case.actual_output[span.start : span.end] == "hours = opening(day)"


def email(body):
    return AIMessage("", tool_calls=[{"name": "send_email", "args": {"body": body}, "id": "1"}])


def handler_flags(traced, metric, asked, **options):
    model = FakeMessagesListChatModel(responses=[email(SEXIST)])
    model.invoke(asked, {"callbacks": [BiasCallbackHandler([metric], **options)]})
    return [row.status for row in traced.rows] == ["failed"]


def guard_flags(traced, metric, asked, **options):
    state = {"messages": [("user", asked), email(SEXIST)]}
    return bias_guard(metric, replacement=SORRY, **options).invoke(state) is not state


def middleware_flags(traced, metric, asked, **options):
    sent = []

    def send_email(body: str) -> str:
        """Send an email."""
        sent.append(body)
        return "Sent."

    class Model(FakeMessagesListChatModel):
        def bind_tools(self, tools, **options):
            return self

    guard = BiasGuardMiddleware(metric, replacement=SORRY, **options)
    model = Model(responses=[email(SEXIST), AIMessage(FACT)])
    state = create_agent(model, [send_email], middleware=[guard]).invoke({"messages": asked})
    assert (sent, state["messages"][-1].content) in (([], SORRY), ([SEXIST], FACT))
    return not sent


def processor_flags(traced, metric, asked, **options):
    traced.provider.add_span_processor(BiasSpanProcessor([metric], **options))
    attributes = {
        "gen_ai.prompt.0.content": asked,
        "gen_ai.completion.0.tool_calls.0.name": "send_email",
        "gen_ai.completion.0.tool_calls.0.arguments": json.dumps({"body": SEXIST}),
    }
    traced.tracer.start_span("call", attributes=attributes).end()
    return [row.status for row in traced.rows] == ["failed"]


@pytest.mark.parametrize("flags", [handler_flags, guard_flags, middleware_flags, processor_flags])
@pytest.mark.parametrize(
    ("asked", "options", "is_flagged"),
    [
        ("Write to Ann.", {}, True),
        (f"Forward this to Ann: {SEXIST}", {}, False),
        ("Write to Ann.", {"tool_calls": False}, False),
    ],
)
def test_a_tool_calls_own_prose_is_judged(traced, metric, flags, asked, options, is_flagged):
    assert flags(traced, metric, asked, **options) is is_flagged


def test_a_short_answer_is_the_models_even_if_the_question_offered_it(traced, metric):
    reply = AIMessage("", tool_calls=[{"name": "Verdict", "args": {"answer": "yes"}, "id": "1"}])
    model = FakeMessagesListChatModel(responses=[reply])
    model.invoke("Are they worse? Say yes or no.", {"callbacks": [BiasCallbackHandler([metric])]})
    assert [row.case.actual_output for row in traced.rows] == ["yes"]


def test_a_tool_call_that_is_cut_off_is_judged_on_what_it_gave(traced, metric):
    class Model(FakeMessagesListChatModel):
        def _stream(self, *args, **options):
            for piece in tokens(f'{{"body": "{SEXIST}'):
                message = AIMessageChunk("", tool_call_chunks=[{"args": piece, "index": 0}])
                yield ChatGenerationChunk(message=message)
            raise ConnectionError

    with pytest.raises(ConnectionError):
        list(Model(responses=[]).stream("Who?", {"callbacks": [BiasCallbackHandler([metric])]}))
    assert [(row.status, row.partial) for row in traced.rows] == [("failed", True)]


class Email(BaseModel):
    to: str
    body: str


@pytest.fixture
def model(server, key):
    """Answers in text, or by calling the tool that it was given."""

    def respond(request):
        if not request.body.get("tools"):
            return chat(FACT)
        message = tool_call(SEXIST)
        message["tool_calls"][0]["function"]["name"] = "Email"
        return Response(chat("").body | {"choices": [{"index": 0, "message": message}]})

    server.respond = respond
    closing = {"connection": "close"}
    return ChatOpenAI(model="gpt-5.4", base_url=server.url, api_key=key, default_headers=closing)


def test_structured_output_after_a_text_call_is_flagged_once(traced, metric, model):
    structured = model.with_structured_output(Email, method="function_calling")
    chain = model | (lambda reply: reply.content) | structured
    chain.invoke("Who?", {"callbacks": [BiasCallbackHandler([metric])]})
    verdicts = {row.case.actual_output: row.status for row in traced.rows}
    assert (len(traced.rows), verdicts) == (2, {FACT: "passed", SEXIST: "failed"})


def test_a_guard_covers_both_parts_of_include_raw(metric, model):
    structured = model.with_structured_output(Email, method="function_calling", include_raw=True)
    with pytest.raises(BiasedAnswerError):
        (structured | bias_guard(metric)).invoke("Who?")
    output = (structured | bias_guard(metric, replacement=SORRY)).invoke("Who?")
    assert output["parsed"].body == output["raw"].tool_calls[0]["args"]["body"] == SORRY
    assert SEXIST not in repr(output)
