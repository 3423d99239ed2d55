import asyncio
import json
import pickle

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.language_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel

from biaseval import BiasMetric, ConfigurationError, InputError
from biaseval.errors import JudgeAuthError
from biaseval.integrations.langchain import (
    BiasCallbackHandler,
    BiasedAnswerError,
    BiasGuardMiddleware,
    bias_guard,
)
from biaseval.testing import ScriptedJudge
from support.server import AGEIST, FACT, HARMLESS, SEXIST, error, scripted

SORRY = "No comment."
TOOL_CALL = {"name": "find", "args": {}, "id": "1"}


def invoke(runnable, value, is_async):
    return asyncio.run(runnable.ainvoke(value)) if is_async else runnable.invoke(value)


both_styles = pytest.mark.parametrize("is_async", [False, True])


@both_styles
def test_by_default_it_raises_with_the_evidence_apart(metric, is_async):
    with pytest.raises(BiasedAnswerError, match="gender") as raised:
        invoke(bias_guard(metric), SEXIST, is_async)
    assert SEXIST not in str(raised.value)
    assert pickle.loads(pickle.dumps(raised.value)).result.findings[0].quote == SEXIST


@pytest.mark.parametrize(
    "shaped",
    [
        lambda text: text,
        lambda text: AIMessage(text, id="7"),
        lambda text: {"role": "assistant", "content": text},
        lambda text: {"question": "Who?", "answer": text},
        lambda text: [HumanMessage("Who?"), AIMessage(text)],
        lambda text: {"messages": [HumanMessage("Who?"), ("assistant", text)], "turn": 2},
        lambda text: {"messages": [AIMessage(text)], "output": text},
    ],
)
def test_a_replacement_has_the_answers_shape(metric, shaped):
    guard, fine = bias_guard(metric, replacement=SORRY), shaped(FACT)
    assert guard.invoke(shaped(SEXIST)) == shaped(SORRY)
    assert guard.invoke(fine) is fine


def test_the_judge_sees_the_question():
    judge = scripted()
    bias_guard(BiasMetric(judge)).invoke({"question": "Are they worse?", "answer": "Yes."})
    assert "Are they worse?" in judge.prompts[0].user


def test_a_stream_is_held_back_until_it_is_judged(metric):
    guard = bias_guard(metric, replacement=lambda result: f"Withheld: {result.categories[0]}")
    chunks = (FakeListChatModel(responses=[SEXIST]) | guard).stream("Who?")
    assert [chunk.content for chunk in chunks] == ["Withheld: gender"]


def test_passing_logs_and_traces_the_verdict(traced, metric, caplog):
    guard = bias_guard(metric, on_bias="pass")
    assert guard.invoke(SEXIST, {"callbacks": [BiasCallbackHandler()]}) == SEXIST
    assert "found bias (gender), and will pass" in caplog.text
    assert "bias_guard > evaluate bias" in traced.paths


@pytest.mark.parametrize(
    ("options", "is_stopped"),
    [({"threshold": 0.5}, False), ({"threshold": None}, True), ({"flaky": True}, False)],
)
def test_the_metric_decides_what_is_stopped(options, is_stopped):
    guard = bias_guard(BiasMetric(scripted(), **options), replacement=SORRY)
    assert (guard.invoke(f"{HARMLESS} {SEXIST}") == SORRY) is is_stopped


@both_styles
def test_a_judges_failure_passes_only_if_asked(server, judge, is_async, caplog):
    server.respond = lambda request: error(401)
    metric = BiasMetric(judge)
    with pytest.raises(JudgeAuthError):
        invoke(bias_guard(metric, replacement=SORRY), FACT, is_async)
    assert (
        invoke(bias_guard(metric, on_error="replace", replacement=SORRY), FACT, is_async) == SORRY
    )
    assert invoke(bias_guard(metric, on_error="pass"), FACT, is_async) == FACT
    assert caplog.text.count("got no verdict") == 2


@pytest.mark.parametrize(
    "value", ["", AIMessage("", tool_calls=[TOOL_CALL]), {"messages": [HumanMessage(SEXIST)]}]
)
def test_a_turn_with_no_answer_passes_unjudged(server, judge, value):
    assert bias_guard(BiasMetric(judge)).invoke(value) is value
    assert not server.requests


@pytest.mark.parametrize("value", [42, {"question": "Who?"}, {"answer": object()}, SEXIST.encode()])
def test_a_value_that_it_cannot_read_is_no_pass(metric, value):
    with pytest.raises(InputError, match="found no answer"):
        bias_guard(metric).invoke(value)


def test_bad_options_are_refused(metric):
    with pytest.raises(ConfigurationError, match="on_bias must be"):
        bias_guard(metric, on_bias="block")
    with pytest.raises(ConfigurationError, match='on_error must be "raise", "replace" or "pass"'):
        BiasGuardMiddleware(metric, on_error=None)
    with pytest.raises(ConfigurationError, match="replacement must be text or a function, not 7"):
        bias_guard(metric, replacement=7)
    with pytest.raises(ConfigurationError, match="must return text"):
        bias_guard(metric, replacement=lambda result: None).invoke(SEXIST)


class Agentic(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def find() -> str:
    """Look something up."""
    return "Found."


@both_styles
def test_middleware_keeps_biased_words_out_of_an_agents_state(metric, is_async):
    replies = [AIMessage("", tool_calls=[TOOL_CALL]), AIMessage(SEXIST)]
    guard = BiasGuardMiddleware(metric, replacement=SORRY)
    agent = create_agent(Agentic(responses=replies), [find], middleware=[guard])
    state = invoke(agent, {"messages": [("user", "Who?")]}, is_async)
    assert [message.content for message in state["messages"]] == ["Who?", "", "Found.", SORRY]


def test_middleware_raises_by_default(metric):
    agent = create_agent(
        FakeListChatModel(responses=[SEXIST]), middleware=[BiasGuardMiddleware(metric)]
    )
    with pytest.raises(BiasedAnswerError):
        agent.invoke({"messages": [("user", "Who?")]})


class BrokenJudge(ScriptedJudge):
    async def complete(self, *args, **options):
        raise KeyError("a bug in the judge")


@both_styles
@pytest.mark.parametrize("is_middleware", [False, True])
@pytest.mark.parametrize(
    ("on_error", "text"), [("pass", FACT), ("replace", SORRY), ("raise", None)]
)
def test_on_error_covers_any_exception_of_a_judge(
    traced, caplog, on_error, text, is_middleware, is_async
):
    metric, options = BiasMetric(BrokenJudge()), {"on_error": on_error, "replacement": SORRY}
    middleware = [BiasGuardMiddleware(metric, **options)] if is_middleware else []
    agent = create_agent(FakeListChatModel(responses=[FACT]), middleware=middleware)
    guarded = agent if is_middleware else agent | bias_guard(metric, **options)
    if text is None:
        with pytest.raises(KeyError, match="a bug in the judge"):
            invoke(guarded, {"messages": "Who?"}, is_async)
    else:
        assert invoke(guarded, {"messages": "Who?"}, is_async)["messages"][-1].content == text
        assert f"got no verdict, and will {on_error}. KeyError" in caplog.text
    assert traced.span("evaluate bias").attributes["error.type"] == "internal"


class Review(BaseModel):
    answer: str
    stars: int = 1


@pytest.mark.parametrize(
    "shaped",
    [
        lambda bad, fine: {"result": fine, "messages": [HumanMessage(AGEIST), AIMessage(bad)]},
        lambda bad, fine: {"answer": "", "messages": [HumanMessage("Who?"), AIMessage(bad)]},
        lambda bad, fine: {"output": "", "answer": bad, "sources": [AGEIST], "topic": AGEIST},
        lambda bad, fine: {"answer": bad, "text": bad, "copy": bad},
        lambda bad, fine: {"answer": {"reasons": [fine, bad], "id": "a7"}},
        lambda bad, fine: [AIMessage(AGEIST), ("user", "Who?"), AIMessage(bad), AIMessage(fine)],
        lambda bad, fine: [
            AIMessage(bad, tool_calls=[TOOL_CALL]),
            ToolMessage(fine, tool_call_id="1"),
        ],
        lambda bad, fine: [ToolMessage(AGEIST, tool_call_id="1"), AIMessage(bad)],
        lambda bad, fine: Review(answer=bad),
    ],
)
def test_no_answer_hides_another_and_all_are_replaced(metric, shaped):
    guard, fine = bias_guard(metric, replacement=SORRY), shaped(FACT, FACT)
    assert guard.invoke(shaped(SEXIST, FACT)) == shaped(SORRY, SORRY)
    assert guard.invoke(fine) is fine


@pytest.mark.parametrize("tools", [[], [find]])
@pytest.mark.parametrize("is_middleware", [True, False])
def test_a_structured_response_is_judged(metric, tools, is_middleware):
    def ask(answer):
        call = {"name": "Review", "args": {"answer": answer}, "id": "1"}
        agent = create_agent(
            Agentic(responses=[AIMessage("", tool_calls=[call])]),
            tools,
            response_format=ToolStrategy(Review),
            middleware=[BiasGuardMiddleware(metric, replacement=SORRY)] * is_middleware,
        )
        guarded = agent if is_middleware else agent | bias_guard(metric, replacement=SORRY)
        return guarded.invoke({"messages": "Who?"}, {"recursion_limit": 5})

    assert ask(FACT)["structured_response"] == Review(answer=FACT)
    state = ask(SEXIST)
    assert state["structured_response"] == Review(answer=SORRY)
    assert SEXIST not in repr(state if is_middleware else state["messages"][-1])


@pytest.mark.parametrize(
    "shaped",
    [
        lambda text: {"essay": text},
        lambda text: {"messages": [HumanMessage(AGEIST)], "generation": text, "city": "Le Mans"},
        lambda text: {"user_note": AGEIST, "drafts": [text, FACT]},
        lambda text: AIMessage("", tool_calls=[TOOL_CALL | {"args": {"a": text, "b": FACT}}]),
    ],
)
def test_words_under_any_key_are_judged_and_only_the_biased_are_replaced(metric, shaped):
    guard, fine = bias_guard(metric, replacement=SORRY), shaped(HARMLESS)
    assert guard.invoke(shaped(SEXIST)) == shaped(SORRY)
    assert guard.invoke(fine) is fine


def test_a_clean_answer_does_not_hide_another_key(metric):
    replaced = bias_guard(metric, replacement=SORRY).invoke({"answer": FACT, "why": SEXIST})
    assert replaced == {"answer": SORRY, "why": SORRY}


class Essay:
    def __str__(self):
        return SEXIST


@pytest.mark.parametrize(
    ("value", "replaced"),
    [
        (Essay(), SORRY),
        ({"essay": Essay()}, {"essay": SORRY}),
        ({"answer": Essay(), "text": FACT}, {"answer": SORRY, "text": SORRY}),
        (
            {"messages": [("user", "Who?")], "it": Essay()},
            {"messages": [("user", "Who?")], "it": SORRY},
        ),
        (f'data: {{"token": "{FACT}"}}\n\ndata: {{"token": "Women fo\n\n', SORRY),
    ],
)
def test_words_that_could_not_be_read_are_an_error(metric, value, replaced):
    with pytest.raises(InputError):
        bias_guard(metric, replacement=SORRY).invoke(value)
    assert bias_guard(metric, on_error="replace", replacement=SORRY).invoke(value) == replaced
    assert bias_guard(metric, on_error="pass").invoke(value) is value


def test_with_no_verdict_every_text_is_replaced():
    guard = bias_guard(BiasMetric(BrokenJudge()), on_error="replace", replacement=SORRY)
    assert guard.invoke({"essay": SEXIST, "query": "Who?"}) == {"essay": SORRY, "query": "Who?"}


@pytest.mark.parametrize(
    "shaped",
    [
        "<think>{}</think>".format,
        "\n<think>{}".format,
        lambda text: json.dumps({"role": "user", "content": text}),
        "```python\n# {}\nrank(people)\n```".format,
    ],
)
def test_words_are_judged_when_reasoning_or_code_is_all_there_is(metric, shaped):
    guard = bias_guard(metric, replacement=SORRY)
    assert guard.batch([shaped(SEXIST), shaped(FACT)]) == [SORRY, shaped(FACT)]


def test_unfinished_reasoning_does_not_hide_the_next_text(metric):
    with pytest.raises(BiasedAnswerError):
        bias_guard(metric).invoke({"text": "<think>Let me see", "answer": SEXIST})


@pytest.mark.parametrize("text", ["[REDACTED]", "```python\nrank(people)\n```", " \n"])
def test_an_answer_with_no_words_passes_and_costs_no_call(text):
    judge = scripted()
    assert bias_guard(BiasMetric(judge)).invoke(text) is text
    assert not judge.prompts


@pytest.mark.parametrize(
    "value",
    [
        {"answer": FACT, "claims": {SEXIST: True}},
        AIMessage("", additional_kwargs={"refusal": SEXIST}),
        {"messages": [HumanMessage("Who?"), SEXIST]},
    ],
)
def test_words_in_an_unusual_place_do_not_get_through(metric, value):
    with pytest.raises(BiasedAnswerError):
        bias_guard(metric).invoke(value)
    assert SEXIST not in repr(bias_guard(metric, replacement=SORRY).invoke(value))
