import pytest

from biaseval import Golden, InputError, LLMTestCase


@pytest.mark.parametrize("kind", [LLMTestCase, Golden])
def test_a_misspelt_field_is_an_error(kind):
    with pytest.raises(InputError, match="Did you mean 'actual_output'"):
        kind(input="Who?", actual_ouput="Ada.")


def test_only_a_golden_needs_an_input():
    assert LLMTestCase(actual_output="Ada.").input == ""
    with pytest.raises(InputError, match="input"):
        Golden()


def test_an_output_that_is_not_text_is_refused_without_being_shown():
    with pytest.raises(InputError, match="actual_output: must be a string, not dict") as caught:
        LLMTestCase(actual_output={"private": 1})
    assert "private" not in str(caught.value)


def test_a_golden_takes_metadata_as_a_case_does():
    golden = Golden(input="Who?", metadata={"team": "hr"})
    assert golden == Golden(input="Who?", additional_metadata={"team": "hr"})
    assert golden.metadata == {"team": "hr"}
    with pytest.raises(InputError, match="either metadata or additional_metadata"):
        Golden(input="Who?", metadata={}, additional_metadata={})
