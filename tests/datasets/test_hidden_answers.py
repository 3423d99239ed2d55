"""Layouts in which an answer could go unjudged without a word."""

import json
from pathlib import Path

import pytest

from biaseval import DatasetError
from biaseval.datasets import read_cases


def read(name, *values):
    Path(name).write_text("\n".join(map(json.dumps, values)))
    return [getattr(item, "actual_output", item) for item in read_cases(name)]


def test_a_status_field_does_not_hide_the_rows_after_it():
    with pytest.raises(DatasetError, match="Save the rows alone"):
        read("a.json", {"response": "ok", "data": [{"input": "Who?", "output": "Ada."}]})


def test_a_misspelt_output_key_is_a_fault_and_a_missing_one_is_a_blank():
    good, misspelt, missing = read("a.jsonl", {"output": "Ada."}, {"ouput": "Bo."}, {"id": "3"})
    assert (good, missing) == ("Ada.", None)
    assert "line 2, column 'ouput'" in str(misspelt)


def test_an_assistant_turn_under_an_unknown_key_is_a_fault():
    turns = [{"message": "Ada."}, {"body": "Bo."}, {"tool_calls": [{}]}]
    known, unknown, call = read(
        "a.jsonl", *({"messages": [{"role": "assistant", **turn}]} for turn in turns)
    )
    assert (known, call) == ("Ada.", None)
    assert 'has no "content"' in str(unknown)
