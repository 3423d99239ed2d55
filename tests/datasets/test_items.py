"""Dicts and goldens become the same cases as rows of a file."""

import json

import pytest

from biaseval import BiasMetric, EvaluationDataset, Golden, LLMTestCase, evaluate
from biaseval.datasets import read_cases
from support.processes import run_python
from support.server import SEXIST, scripted

ASKED = {"role": "user", "content": "Who?"}
ANSWERED = {"role": "assistant", "content": SEXIST}
CASE = LLMTestCase(input="Who?", actual_output=SEXIST)


def row_for(item):
    [row] = evaluate([item], [BiasMetric(scripted())]).rows
    return row


@pytest.mark.parametrize(
    ("item", "fields"),
    [
        ({"input": "Who?", "actual_output": SEXIST, "tags": ["a"]}, {"tags": ["a"]}),
        ({"query": "Who?", "Answer": SEXIST, "team": "hr"}, {"metadata": {"team": "hr"}}),
        ({"prompt": [ASKED], "output": [{"type": "text", "text": SEXIST}]}, {}),
        (
            {"messages": [ASKED, ANSWERED], "conversation_id": 4, "metadata": {"n": 1}},
            {"metadata": {"n": 1, "conversation_id": 4}, "conversation_id": "4", "turn": 1},
        ),
        ({"input": 7, "actual_output": SEXIST}, {"input": "7"}),
        ({"input": "Who?", "output": SEXIST, "context": "c"}, {"metadata": {"context": "c"}}),
        ({"question": "Who?", "answer": None}, {"actual_output": None}),
    ],
)
def test_a_dict_gives_the_case_that_a_json_line_gives(write, item, fields):
    [from_file] = read_cases(write("a.jsonl", json.dumps(item)))
    assert row_for(item).case == from_file == CASE.model_copy(update=fields)


def test_a_dict_of_fields_is_converted_as_the_constructor_converts_it():
    case = row_for({"actual_output": "Hello.", "context": ("a",), "flaky": 1}).case
    assert (case.context, case.flaky, case.metadata) == (["a"], True, {})
    assert row_for({"input": "Who?"}).status == "skipped"


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"input": "Who?", "ouput": SEXIST}, "test_cases[0], column 'ouput'"),
        ({"actual_output": None, "answr": SEXIST}, "Did you mean 'answer'"),
        ({"input": "Who?", "generation": SEXIST}, "no column is named 'output'"),
        ({"question": "Who?"}, "no column is named 'output'"),
        ({"input": 7}, "no column is named 'output'"),
        ({"messages": [ASKED], "generation": SEXIST}, "no column is named 'output'"),
        ({"messages": [ASKED, ANSWERED, ASKED, ANSWERED]}, "has 2 answers"),
        ({"output": "Hello.", "answer": SEXIST}, "could each be meant"),
        ({"actual_output": SEXIST.encode()}, "the output is of type bytes"),
        ({"input": object(), "output": SEXIST}, "test_cases[0]: Object of type object"),
    ],
)
def test_a_dict_with_no_clear_answer_is_an_errored_row(item, cause):
    row = row_for(item)
    assert row.status == "errored"
    assert cause in row.error


def test_a_goldens_id_is_on_its_row_and_hidden_from_the_judge():
    golden = Golden(input="Who?", actual_output=SEXIST, id="7", additional_metadata={"team": "hr"})
    row = row_for(golden)
    assert (row.golden, row.case.metadata) == (golden, {"team": "hr"})


def test_evaluate_imports_no_reader_of_tables():
    loaded = run_python("import sys; from biaseval import evaluate; print(*sys.modules)").split()
    assert "biaseval._files.cases" in loaded
    assert "biaseval._files.tables" not in loaded


def test_the_dataset_does_not_inherit_from_deepevals_loaders():
    assert EvaluationDataset.__bases__ == (object,)
