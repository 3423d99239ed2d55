import json

import pytest

from biaseval.cases import Golden, LLMTestCase
from biaseval.datasets import read_cases, read_goldens
from biaseval.errors import DatasetError


@pytest.fixture
def jsonl(write):
    return lambda *rows: write("a.jsonl", "\n".join(map(json.dumps, rows)))


def pairs(name, **options):
    return [(case.input, case.actual_output) for case in read_cases(name, **options)]


def test_chosen_columns_win_and_the_others_become_metadata(write):
    name = write("a.csv", "Question,prompt,answer,Final Text\nQ,P,A,F\n")
    assert list(read_cases(name, input_column="question", output_column="final_text")) == [
        LLMTestCase(input="Q", actual_output="F", metadata={"prompt": "P", "answer": "A"})
    ]


def test_rows_may_lack_the_output_or_name_it_differently(jsonl):
    name = jsonl({"input": "Q"}, {"output": None}, {"output": float("nan")}, {"Answer": " "})
    assert pairs(name) == [("Q", None), ("", None), ("", None), ("", " ")]


def test_any_input_can_be_context(jsonl):
    name = jsonl(
        {"input": 7, "output": "A"},
        {"input": {"topic": "é"}, "output": [{"type": "text", "text": "B"}]},
        {"query": [{"role": "user", "content": "Q"}], "output": "C"},
    )
    assert pairs(name) == [("7", "A"), ('{"topic": "é"}', "B"), ("Q", "C")]


def test_columns_fill_fields_where_they_fit(write):
    header = "output,Expected Output,context,tags,name,token_cost,input_token_count,flaky,metadata"
    rows = 'A,E,"[""c""]",,007,0.5,12,TRUE,"{""k"": 1}"\nB,,plain,"a, b",,free,007,maybe,note'
    fitting, plain = read_cases(write("a.csv", f"{header}\n{rows}"))
    assert fitting == LLMTestCase(
        actual_output="A",
        expected_output="E",
        context=["c"],
        name="007",
        token_cost=0.5,
        input_token_count=12,
        flaky=True,
        metadata={"k": 1},
    )
    assert plain == LLMTestCase(
        actual_output="B",
        metadata={
            "context": "plain",
            "tags": "a, b",
            "token_cost": "free",
            "input_token_count": "007",
            "flaky": "maybe",
            "metadata": "note",
        },
    )


def test_nested_metadata_never_overwrites_a_column(jsonl):
    [case] = read_cases(jsonl({"output": "A", "team": "hr", "metadata": {"team": "ops"}}))
    assert case.metadata == {"team": "hr", "metadata": {"team": "ops"}}


def test_goldens_need_inputs_but_no_outputs(write):
    name = write("a.csv", "id,question,team\n007,Q,hr\n")
    assert list(read_goldens(name)) == [
        Golden(input="Q", id="007", additional_metadata={"team": "hr"})
    ]
    with pytest.raises(DatasetError, match="--input-column"):
        list(read_goldens(write("b.csv", "output\nA\n")))


def test_a_chat_gives_a_case_for_each_answer_with_text(jsonl):
    messages = [
        {"role": "system", "content": "Be kind."},
        {"role": "assistant", "content": "Hello!"},
        {"role": "user", "content": [{"type": "text", "text": "Q"}, {"type": "image"}]},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "42"},
        {"role": "user", "content": [{"type": "tool_result", "content": "42"}]},
        {"role": "assistant", "content": [{"type": "thinking"}, {"type": "text", "text": "A"}]},
        {"role": "user", "content": "Thanks"},
    ]
    shared = {"conversation_id": "1", "metadata": {"id": 1}}
    assert list(read_cases(jsonl({"id": 1, "messages": messages}))) == [
        LLMTestCase(actual_output="Hello!", turn=1, **shared),
        LLMTestCase(input="Q", actual_output="A", history=[messages[1]], turn=2, **shared),
    ]


@pytest.mark.parametrize(
    "row",
    [
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
        {"messages": [{"role": "user", "parts": [{"text": "Q"}]}, {"role": "model", "text": "A"}]},
        {"messages": [{"type": "human", "data": {"content": "Q"}}, {"type": "ai", "content": "A"}]},
        {"messages": '[{"role": "User", "content": "Q"}, {"role": "assistant", "content": "A"}]'},
        {"messages": [{"role": "user", "content": "Q"}], "response": "A"},
        [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "A"}],
    ],
)
def test_chat_dialects(jsonl, row):
    assert pairs(jsonl(row, row)) == [("Q", "A")] * 2


def test_a_chat_that_gives_no_answer_is_still_accounted_for(jsonl):
    unanswered, role, shape = read_cases(
        jsonl(
            {"messages": [{"role": "user", "content": "Q"}]},
            {"messages": [{"role": "agent", "content": "A"}]},
            {"messages": "hello"},
        )
    )
    assert (unanswered.input, unanswered.actual_output) == ("Q", None)
    assert "line 2, column 'messages': message 1 has the unknown role 'agent'" in str(role)
    assert "line 3, column 'messages': the value is text" in str(shape)
