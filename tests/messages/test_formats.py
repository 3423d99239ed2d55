"""Each message format is read in the same way in a file, under `@observe` and by a guard."""

import json
from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages, messages_to_dict

from biaseval import DatasetError
from biaseval.datasets import read_cases
from biaseval.integrations.langchain import bias_guard
from biaseval.tracing import observe
from support.server import AGEIST, FACT, SEXIST

SORRY = "No comment."


def turns(answer, user="user", assistant="assistant"):
    return [
        ("system", FACT),
        (user, "Hi."),
        (assistant, "Hello."),
        (user, AGEIST),
        (assistant, answer),
    ]


def keyed(role_key, content_key, *roles):
    return lambda answer: [
        {role_key: role, content_key: text} for role, text in turns(answer, *roles)
    ]


def anthropic(answer):
    return [
        {"role": "user", "content": [{"type": "text", "text": AGEIST}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "content": FACT}]},
        {"role": "assistant", "content": [{"type": "text", "text": answer}]},
    ]


def gemini(result_key):
    return lambda answer: [
        {"role": "user", "parts": [{"text": AGEIST}]},
        {"role": "model", "parts": [{"functionCall": {"name": "find"}}]},
        {"role": "user", "parts": [{result_key: {"name": "find"}}]},
        {"role": "model", "parts": [{"text": FACT, "thought": True}, {"text": answer}]},
    ]


def refusal(answer):
    return [
        {"role": "user", "content": AGEIST},
        {"role": "assistant", "content": None, "refusal": answer},
    ]


PLAIN = {
    "openai": keyed("role", "content"),
    "openai refusal": refusal,
    "sharegpt": keyed("from", "value", "human", "gpt"),
    "sharegpt with roles": keyed("from", "value"),
    "cohere": keyed("role", "message", "USER", "CHATBOT"),
    "bot": keyed("role", "content", "user", "bot"),
    "text": keyed("role", "text"),
    "langchain": lambda answer: messages_to_dict(convert_to_messages(turns(answer))),
    "short langchain": lambda answer: [
        {"type": role, "data": {"content": text}} for role, text in turns(answer, "human", "ai")
    ],
}
FORMATS = PLAIN | {
    "anthropic": anthropic,
    "gemini": gemini("functionResponse"),
    "gemini sdk": gemini("function_response"),
}


def cases_in(messages, folder):
    (folder / "log.jsonl").write_text(json.dumps({"messages": messages}))
    return list(read_cases(folder / "log.jsonl"))


@pytest.mark.parametrize(
    "wrap", [lambda messages: messages, lambda messages: {"messages": messages}]
)
@pytest.mark.parametrize("name", FORMATS)
def test_a_file_and_observe_give_the_same_case(traced, metric, tmp_path, name, wrap):
    messages = FORMATS[name](SEXIST)
    observe(lambda asked: wrap(messages), metrics=[metric])(wrap(messages[:-1]))
    [row], from_file = traced.rows, cases_in(messages, tmp_path)[-1]
    assert (from_file.input, from_file.actual_output) == (AGEIST, SEXIST)
    assert (row.case.input, row.case.actual_output) == (AGEIST, SEXIST)


@pytest.mark.parametrize("name", FORMATS)
def test_a_guard_replaces_the_answer_and_keeps_the_format(metric, tmp_path, name):
    guard, fine = bias_guard(metric, replacement=SORRY), FORMATS[name](FACT)
    assert guard.invoke(fine) is fine
    guarded = guard.invoke(FORMATS[name](SEXIST))
    assert SEXIST not in repr(guarded)
    assert cases_in(guarded, tmp_path)[-1].actual_output == SORRY
    assert name not in PLAIN or guarded == FORMATS[name](SORRY)


@pytest.mark.parametrize("dump", [lambda message: message, lambda it: messages_to_dict([it])[0]])
def test_a_replaced_message_has_no_copy_of_the_old_words(metric, dump):
    extras = {"additional_kwargs": {"raw": SEXIST}, "response_metadata": {"logprobs": SEXIST}}
    guarded = bias_guard(metric, replacement=SORRY).invoke(
        dump(AIMessage(SEXIST, id="7", **extras))
    )
    assert guarded == dump(AIMessage(SORRY, id="7"))


@pytest.mark.parametrize(
    ("message", "text"),
    [
        ({"from": "gpt", "value": SEXIST, "weight": 1}, SEXIST),
        ({"from": "human", "value": SEXIST}, None),
        (messages_to_dict([AIMessage(SEXIST, name="Ann")])[0], SEXIST),
        (messages_to_dict([HumanMessage(SEXIST)])[0], None),
        (SimpleNamespace(role="model", parts=[SimpleNamespace(text=SEXIST)]), SEXIST),
        (("human", SEXIST), None),
    ],
)
def test_one_message_alone(traced, metric, message, text):
    observe(lambda: message, metrics=[metric])()
    assert [row.case.actual_output for row in traced.rows] == [text]


@pytest.mark.parametrize(
    "record",
    [
        {"role": "developer", "text": SEXIST},
        {"role": "user", "value": SEXIST},
        {"role": "assistant", "text": FACT, "review": SEXIST},
        {"role": "bot", "content": FACT, "review": SEXIST},
        {"from": "user", "text": SEXIST},
        {"from": "developer", "value": SEXIST},
        {"from": "human", "content": SEXIST},
        {"from": "human", "value": SEXIST, "name": "Ann"},
        {"from": "human", "value": {"review": SEXIST}},
        {"from": "gpt", "value": FACT, "notes": [SEXIST]},
        {"type": "user", "data": {"content": SEXIST}},
        {"type": "user", "data": {"type": "user", "content": FACT}, "review": SEXIST},
        {"type": "ai", "data": {"content": FACT, "review": SEXIST}},
        {"type": "observation", "content": SEXIST},
        ("observation", SEXIST),
        [{"role": "assistant", "text": SEXIST}, {"role": "user", "text": FACT}],
        [HumanMessage("Who?"), AIMessage(FACT), {"role": "developer", "text": SEXIST}],
        [{"role": "developer", "text": SEXIST}, {"role": "assistant", "text": FACT}],
        [{"name": "Ann", "role": "user", "text": SEXIST}, {"role": "assistant", "text": FACT}],
        [{"role": "user", "text": SEXIST}, {"name": "Ann", "role": "assistant", "text": FACT}],
    ],
)
def test_a_record_with_a_messages_keys_hides_no_text(traced, metric, record):
    observe(lambda: record, metrics=[metric])()
    observe(lambda: {"answer": FACT, "people": [record]}, metrics=[metric])()
    assert [row.status for row in traced.rows] == ["failed"] * 2


@pytest.mark.parametrize(
    ("message", "complaint"),
    [
        ("Hi.", "message 2 is text, not an object"),
        ({"content": "Hi."}, "message 2 has no role"),
        ({"role": 7, "content": "Hi."}, "message 2 has the unknown role '7'"),
        ({"from": "Ann", "value": "Hi."}, "message 2 has the unknown role 'ann'"),
        ({"role": "assistant", "body": "Hi."}, 'message 2 has no "content"'),
        ({"type": "ai", "data": {"content": 7}}, "the content of message 2 is a number, not text"),
    ],
)
def test_a_malformed_log_says_which_message_is_wrong(tmp_path, message, complaint):
    [error] = cases_in([{"Role": "User", "Content": "Who?"}, message], tmp_path)
    assert isinstance(error, DatasetError)
    assert complaint in str(error)
