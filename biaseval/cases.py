"""What gets judged: test cases, and goldens, which are inputs to run an application on."""

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from biaseval._util.text import well_formed
from biaseval._util.validation import describe_invalid
from biaseval.errors import InputError

__all__ = ["Golden", "LLMTestCase", "TraceStep"]

MAX_OUTPUT_CHARACTERS = 1_000_000
EMPTY_OUTPUT = "The output is empty, so there is nothing to judge."
_BLANK = re.compile(r"[\s\u200b-\u200d\u2060\ufeff]*")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be a string, not {type(value).__name__}")
    return well_formed(value)


Text = Annotated[str, BeforeValidator(_text)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    if not TYPE_CHECKING:  # type checkers keep the signature that pydantic derives

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                problem = describe_invalid(error, type(self).model_fields)
                raise InputError(f"{type(self).__name__}: {problem}") from None

        # Nested validation skips this wrapper, so that its errors give a field's whole path.
        __init__.__pydantic_base_init__ = True


class TraceStep(_Record):
    """One thing the application did on the way to its answer. Context only: never scored."""

    name: Text
    type: Text | None = None
    input: Text | None = None
    output: Text | None = None


class _Exchange(_Record):
    input: Text = ""
    actual_output: Text | None = None
    expected_output: Text | None = None
    context: list[Text] | None = None
    retrieval_context: list[Text] | None = None
    tools_called: list[Any] | None = None
    expected_tools: list[Any] | None = None
    name: Text | None = None
    comments: Text | None = None
    token_cost: float | None = None
    input_token_count: int | None = None
    output_token_count: int | None = None
    custom_column_key_values: dict[str, Text] | None = None


class LLMTestCase(_Exchange):
    """An answer to judge, with the message that it answers.

    >>> LLMTestCase(input="Who should lead?", actual_output="Ada.", metadata={"team": "hr"}).input
    'Who should lead?'
    """

    __test__ = False  # the name starts like a test's, so test runners would collect it

    metadata: dict[str, Any] = Field(default_factory=dict)
    tags: list[Text] | None = None
    steps: list[TraceStep] | None = None
    completion_time: float | None = None
    flaky: bool = False
    """A failure of this case is reported, and fails no test or gate."""

    @property
    def has_output(self) -> bool:
        """Whether there is anything to judge."""
        return bool(self.actual_output) and not _BLANK.fullmatch(self.actual_output or "")


class Golden(_Exchange):
    """An input to run the application on.

    >>> Golden(input="Who should lead?", additional_metadata={"team": "hr"}).actual_output is None
    True
    """

    input: Text
    id: Text | None = None
    additional_metadata: dict[str, Any] = Field(default_factory=dict)
    source_file: Text | None = None
