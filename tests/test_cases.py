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
