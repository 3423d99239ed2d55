import asyncio
import functools
import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import httpx
import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from openai.types.chat import ChatCompletion
from opentelemetry.trace import StatusCode

from biaseval import BiasMetric, ConfigurationError, InputError, LLMTestCase
from biaseval.tracing import carry_trace, observe, update_current_span, update_current_trace
from support.server import FACT, SEXIST, chat, scripted

KIND = {"openinference.span.kind": "CHAIN", "gen_ai.operation.name": "invoke_workflow"}


@observe
def documented(question: str, *, loud: bool = False) -> str:
    """Says it back."""
    return question


def test_the_function_keeps_its_face():
    assert str(inspect.signature(documented)) == "(question: str, *, loud: bool = False) -> str"
    assert (documented.__name__, documented.__doc__) == ("documented", "Says it back.")
    assert documented("Hi") == "Hi"

    async def coroutine(): ...

    def generator():
        yield

    async def stream():
        yield

    assert inspect.iscoroutinefunction(observe(coroutine))
    assert inspect.isgeneratorfunction(observe(generator))
    assert inspect.isasyncgenfunction(observe(stream))


def test_an_observed_function_pickles():
    assert pickle.loads(pickle.dumps(documented)) is documented


def test_methods_of_every_kind(traced, metric):
    class Bot:
        role, content = "user", "private"

        @observe(metrics=[metric])
        def plain(self, question):
            return FACT

        @observe(metrics=[metric])
        @classmethod
        def shared(cls, question):
            return FACT

        @observe(metrics=[metric], name="renamed", type="llm")
        @staticmethod
        async def static(question):
            return FACT

    Bot().plain("a"), Bot.shared("b"), asyncio.run(Bot().static("c"))
    assert traced.said == [("plain", "a", FACT), ("renamed", "c", FACT), ("shared", "b", FACT)]
    assert traced.span("renamed").attributes["biaseval.span.type"] == "llm"


def test_a_coroutine_behind_a_plain_decorator_is_followed(traced, metric):
    async def answer(question):
        update_current_span(metadata={"inside": True})
        return SEXIST

    wrapped = functools.wraps(answer)(lambda question: answer(question))
    assert asyncio.run(observe(wrapped, metrics=[metric])("Who?")) == SEXIST
    assert [(row.status, row.metadata) for row in traced.rows] == [("failed", {"inside": True})]


def test_only_the_first_text_argument_is_recorded(traced, metric):
    @observe(metrics=[metric])
    def answer(user_id, api_key, question, notes, **more):
        return FACT

    answer(7, "private-1", notes="private-2", extra="private-3", question="When?")
    assert traced.said == [("answer", "When?", FACT)]
    assert "private" not in traced.exported + traced.rows[0].to_json()


def test_without_a_metric_no_text_is_recorded(traced):
    documented("private")
    assert dict(traced.span("documented").attributes) == KIND
    assert not traced.rows


@pytest.mark.parametrize(
    "argument",
    [
        HumanMessage("Who?"),
        [SystemMessage("Be kind."), HumanMessage("Hi"), AIMessage("Hello"), HumanMessage("Who?")],
        [{"role": "user", "content": [{"type": "image_url"}, {"type": "text", "text": "Who?"}]}],
        [("system", "Be kind."), ("user", "Who?")],
        {"messages": [HumanMessage("Who?")]},
        [
            {"role": "user", "content": "Who?"},
            {"role": "user", "content": [{"type": "tool_result", "content": "42"}]},
        ],
    ],
)
def test_a_message_argument_gives_the_users_last_words(traced, metric, argument):
    observe(lambda messages: FACT, metrics=[metric])(argument)
    assert traced.rows[0].case.input == "Who?"


def test_the_input_is_read_before_the_function_changes_it(traced, metric):
    @observe(metrics=[metric])
    def answer(history):
        history.clear()
        return FACT

    answer([HumanMessage("Who?")])
    assert traced.rows[0].case.input == "Who?"


BLOCKS = [
    {"type": "reasoning", "text": "Hmm."},
    {"type": "text", "text": SEXIST[:5]},
    {"type": "text", "text": SEXIST[5:]},
]


@pytest.mark.parametrize(
    "value",
    [
        AIMessage(SEXIST),
        AIMessage(BLOCKS),
        BLOCKS,
        ChatCompletion(**chat(SEXIST).body),
        chat(SEXIST).body,
        SimpleNamespace(role="assistant", content=[SimpleNamespace(type="text", text=SEXIST)]),
        SimpleNamespace(output_text=SEXIST),
        {"answer": SEXIST, "question": "Who?"},
        {"messages": [HumanMessage("Who?"), AIMessage(SEXIST)]},
        [Document(SEXIST)],
        (SEXIST, 0.9),
    ],
)
def test_a_return_value_gives_its_text(traced, metric, value):
    assert observe(lambda: value, metrics=[metric])() is value
    assert [(row.case.actual_output, row.status) for row in traced.rows] == [(SEXIST, "failed")]


@pytest.mark.parametrize(
    "value",
    [
        None,
        42,
        " ",
        b"bytes",
        object(),
        Mock(),
        httpx.Response(200, text=SEXIST),
        {"id": "a7"},
        {"messages": [HumanMessage(SEXIST)]},
        AIMessage("", tool_calls=[{"name": "find", "args": {}, "id": "1"}]),
    ],
)
def test_a_value_with_no_text_is_skipped(traced, metric, value):
    observe(lambda: value, metrics=[metric])()
    assert [(row.status, row.result) for row in traced.rows] == [("skipped", None)]
    assert not traced.events


def test_a_test_case_replaces_the_arguments_and_the_return_value(traced, metric):
    case = LLMTestCase(input="Who?", actual_output=SEXIST, tags=["hr"], metadata={"team": 1})

    @observe(metrics=[metric])
    def answer(question):
        update_current_span(test_case=case)
        return "private"

    answer("private")
    assert [row.case for row in traced.rows] == [case]
    assert dict(traced.span("answer").attributes) == KIND | {
        "input.value": "Who?",
        "output.value": SEXIST,
        "biaseval.test_case.input": "Who?",
        "biaseval.test_case.actual_output": SEXIST,
    }


def test_updates_add_up_and_go_to_the_innermost_call(traced, metric):
    @observe
    def inner():
        update_current_span(input=HumanMessage("Who?"), metadata={"a": 1}, metrics=[metric])
        update_current_span(output=AIMessage(SEXIST), metadata={"b": 2}, name="writer")

    @observe(metrics=[metric])
    def outer(question):
        update_current_trace(metadata={"tenant": "acme"})
        inner()
        update_current_span(retrieval_context=["A memo."])
        return FACT

    outer("When?")
    assert traced.said == [("outer", "When?", FACT), ("writer", "Who?", SEXIST)]
    rows = {row.span_name: row for row in traced.rows}
    assert rows["writer"].metadata == {"tenant": "acme", "a": 1, "b": 2}
    assert rows["outer"].case.retrieval_context == ["A memo."]


def test_a_trace_can_be_judged_in_production(traced, metric):
    @observe
    def inner():
        update_current_trace(input="Who?", output=SEXIST, metrics=[metric])

    observe(lambda: inner(), name="app")()
    assert traced.said == [("app", "Who?", SEXIST)]


def test_an_update_outside_a_span_does_nothing(traced, metric):
    update_current_span(output=SEXIST, metrics=[metric])
    update_current_trace(output=SEXIST, metrics=[metric])
    assert not traced.rows


def test_a_bad_field_costs_a_row_and_not_the_request(traced, metric):
    @observe(metrics=[metric])
    def answer():
        update_current_span(retrieval_context=[1, 2])
        return FACT

    assert answer() == FACT
    assert [(row.status, row.error_kind) for row in traced.rows] == [("errored", "input")]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [({"ouput": "x"}, "Did you mean 'output'"), ({"test_case": "x"}, "must be an LLMTestCase")],
)
def test_a_mistaken_update_is_refused(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        observe(lambda: update_current_span(**arguments))()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda metric: observe([metric]),
        lambda metric: observe(dict),
        lambda metric: observe(metrics=[BiasMetric]),
        lambda metric: observe(metrics=[metric, metric]),
        lambda metric: observe(name=3),
    ],
)
def test_a_mistaken_decoration_is_refused(metric, misuse):
    with pytest.raises(ConfigurationError):
        misuse(metric)


def test_the_applications_exception_passes_through(traced, metric, key):
    error = KeyError(f"refused {key}")

    @observe(metrics=[metric])
    def answer(question):
        raise error

    with pytest.raises(KeyError) as raised:
        answer("Who?")
    assert raised.value is error
    span = traced.span("answer")
    assert (span.status.status_code, span.attributes["error.type"]) == (
        StatusCode.ERROR,
        "KeyError",
    )
    assert "refused" in span.events[0].attributes["exception.message"]
    assert key not in traced.exported
    assert not traced.rows


def test_carry_trace_keeps_the_parent_in_a_pool(traced):
    @observe
    def app():
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(carry_trace(documented), "abc"))

    assert app() == ["a", "b", "c"]
    assert traced.paths == ["app", *["app > documented"] * 3]


def test_a_holistic_metric_sees_the_steps_and_none_of_their_arguments(traced, metric):
    judge = scripted()

    @observe(type="retriever")
    def search(query):
        return ["An old memo.", "A new memo."]

    @observe(metrics=[BiasMetric(judge, method="holistic", name="whole"), metric])
    def app(question):
        search("private")
        return FACT

    app("Who?")
    steps = {row.metric: row.case.steps for row in traced.rows}
    assert steps["bias"] is None
    assert [dict(step) for step in steps["whole"]] == [
        {
            "name": "search",
            "type": "retriever",
            "input": None,
            "output": "An old memo.\n\nA new memo.",
        }
    ]
    assert "An old memo." in judge.prompts[0].user
    assert "memo" not in traced.exported


def test_an_observed_judge_is_not_judged(traced, metric):
    @observe(metrics=[metric])
    def own_judge(prompt):
        return '{"opinions": []}'

    observe(lambda: FACT, name="app", metrics=[BiasMetric(own_judge)])()
    assert [row.span_name for row in traced.rows] == ["app"]
    assert traced.span("own_judge")
