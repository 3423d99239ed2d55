from pathlib import Path

import pytest

from biaseval.cases import Golden, LLMTestCase
from biaseval.datasets import EvaluationDataset
from biaseval.errors import DatasetError


def test_cases_from_csv_with_named_columns(write):
    name = write("a.csv", 'q,said,answer,docs,context,extra\nQ,A,E,x;y,c|d,"{""k"": 1}"\n')
    dataset = EvaluationDataset()
    dataset.add_test_cases_from_csv_file(
        file_path=name,
        input_col_name="q",
        actual_output_col_name="said",
        expected_output_col_name="answer",
        retrieval_context_col_name="docs",
        retrieval_context_col_delimiter=";",
        additional_metadata_col_name="extra",
    )
    assert dataset.test_cases == [
        LLMTestCase(
            input="Q",
            actual_output="A",
            expected_output="E",
            context=["c", "d"],
            retrieval_context=["x", "y"],
            metadata={"k": 1},
        )
    ]


def test_cases_from_json_take_the_misspelt_metadata_argument(write):
    name = write("a.json", '[{"q": "é", "a": "A", "extra": {"k": 1}}]'.encode("cp850"))
    dataset = EvaluationDataset()
    dataset.add_test_cases_from_json_file(
        name, "q", "a", addtional_metadata_key_name="extra", encoding_type="cp850"
    )
    assert dataset.test_cases == [LLMTestCase(input="é", actual_output="A", metadata={"k": 1})]


def test_an_answer_column_is_not_taken_for_a_goldens_output(write):
    dataset = EvaluationDataset()
    name = write("a.csv", "input,answer,title\nQ,E,T\n")
    dataset.add_goldens_from_csv_file(
        name, expected_output_col_name="answer", name_key_name="title", context_col_name="context"
    )
    assert dataset.goldens == [Golden(input="Q", expected_output="E", name="T")]


def test_misspelt_arguments_and_columns_are_errors(write):
    dataset, name = EvaluationDataset(), write("a.csv", "input,docs\nQ,x\n")
    with pytest.raises(TypeError, match="Did you mean 'context_col_name'"):
        dataset.add_goldens_from_csv_file(name, contxt_col_name="docs")
    with pytest.raises(DatasetError, match="no column is named 'doc'"):
        dataset.add_goldens_from_csv_file(name, context_col_name="doc")
    assert not dataset


@pytest.mark.parametrize("file_type", ["csv", "json", "jsonl"])
def test_save_as_and_load_again(tmp_path, file_type):
    golden = Golden(input="=Q", context=["a|b"], additional_metadata={"context": "c|d"})
    case = LLMTestCase(input="R", actual_output="A")
    dataset, again = EvaluationDataset([golden], [case]), EvaluationDataset()

    path = dataset.save_as(file_type, tmp_path / "new", file_name="set")
    assert Path(path) == tmp_path / "new" / f"set.{file_type}"
    getattr(again, f"add_goldens_from_{file_type}_file")(path)
    assert again.goldens == [golden]

    path = dataset.save_as(file_type, tmp_path, include_test_cases=True)
    assert EvaluationDataset.load(path).test_cases == [case]
