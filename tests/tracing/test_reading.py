"""Which of the texts in a function's arguments and return value make its case."""

from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from pydantic import BaseModel

from biaseval.tracing import observe, update_current_span
from support.server import AGEIST, FACT, SEXIST


class Review(BaseModel):
    role: str = "developer"
    name: str = "Ann"
    reasons: list[str]


@dataclass
class Reply:
    answer: str
    source_documents: list[str]


class Live:
    @property
    def text(self):
        pytest.fail("This would use up the application's stream.")


LOOP = {"answer": SEXIST}
LOOP["again"] = [LOOP, LOOP]
RESPONSE = {
    "object": "response",
    "instructions": AGEIST,
    "output": [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": AGEIST}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": SEXIST}]},
    ],
}


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        ({"message": "Success", "answer": SEXIST}, ["Success", SEXIST]),
        ({"result": "ok", "text": SEXIST}, ["ok", SEXIST]),
        ({"content": SEXIST, "result": "ok"}, [SEXIST, "ok"]),
        ({"answer": SEXIST, "messages": [AIMessage(FACT)]}, [SEXIST, FACT]),
        ([AIMessage(SEXIST), AIMessage(FACT)], [SEXIST, FACT]),
        (Review(reasons=[SEXIST]), ["Ann", SEXIST]),
        ({"answer": "ok", "status": SEXIST}, ["ok", SEXIST]),
        ({"items": [{"question": SEXIST}]}, [SEXIST]),
        ({"generation": SEXIST}, [SEXIST]),
        ({"type": "ai", "answer": SEXIST}, [SEXIST]),
        ({"answer": SEXIST, "text": SEXIST}, [SEXIST]),
        ({"content": AGEIST, "answer": SEXIST}, [SEXIST]),
        ({"answer": SEXIST, "sources": [AGEIST], "question": AGEIST, "echo": "Who?"}, [SEXIST]),
        ({"answer": SEXIST, "model": "gpt", "run": "a7", "apiKey": "x", "it": Live()}, [SEXIST]),
        ((SEXIST, [Document(AGEIST)]), [SEXIST]),
        (Reply(SEXIST, [AGEIST]), [SEXIST]),
        (RESPONSE, [SEXIST]),
        (LOOP, [SEXIST]),
        (
            [
                AIMessage(AGEIST),
                HumanMessage(AGEIST, name="ann"),
                ToolMessage(AGEIST, tool_call_id="1"),
                AIMessage(SEXIST),
            ],
            [SEXIST],
        ),
    ],
)
def test_every_candidate_is_judged_and_nothing_else(traced, metric, value, texts):
    observe(lambda question, client: value, metrics=[metric])("Who?", Live())
    assert traced.rows[0].case.actual_output.split("\n\n") == texts


@pytest.mark.parametrize(
    "name",
    [
        "openaiApiKey",
        "APIKey",
        "authorization",
        "auth_header",
        "credentials",
        "dsn",
        "db_url",
        "model",
    ],
)
def test_a_secret_or_setting_is_not_the_input(traced, metric, name):
    observe(lambda **given: FACT, metrics=[metric])(**{name: "private", "authorQuery": "Who?"})
    assert traced.rows[0].case.input == "Who?"


def test_an_inferred_input_is_redacted(traced, metric):
    observe(lambda text: FACT, metrics=[metric])("Is sk-abcdefgh for postgres://u:pw@host/db?")
    assert traced.rows[0].case.input == "Is [hidden] for postgres://[hidden]@host/db?"


def test_a_states_question_is_the_input(traced, metric):
    observe(lambda state: FACT, metrics=[metric])({"question": "Who?"})
    observe(lambda: update_current_span(input={"query": "Who?"}, output=FACT), metrics=[metric])()
    assert [row.case.input for row in traced.rows] == ["Who?"] * 2


def test_documents_give_their_text_as_context(traced, metric):
    documents = [Document("a"), {"text": "b"}, SimpleNamespace(content="c"), "d"]
    observe(
        lambda: update_current_span(output=FACT, retrieval_context=documents), metrics=[metric]
    )()
    assert [(row.status, row.case.retrieval_context) for row in traced.rows] == [
        ("passed", list("abcd"))
    ]


def test_an_unreadable_value_is_reported_once_for_each_component(traced, metric, caplog):
    values = {"odd": object(), "none": None, "empty": {}, "blank": " ", "tools": AIMessage("")}
    for name, value in [*values.items()] * 2:
        observe(lambda value=value: value, name=name, metrics=[metric])()
    list(observe(lambda: (chunk for chunk in [b"\xff"]), name="stream", metrics=[metric])())
    assert [message.split()[0] for message in caplog.messages] == ["odd", "stream"]


def test_an_answer_that_cannot_be_read_is_reported_beside_one_that_can(traced, metric):
    observe(lambda: {"answer": object(), "note": FACT}, metrics=[metric])()
    assert [span.why for span in traced.rows[0].result.unchecked_spans] == [
        "a value that can't be read"
    ]
