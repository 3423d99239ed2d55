"""What gets judged: test cases, and goldens, which are inputs to run an application on."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from biaseval._util.text import clipped, well_formed
from biaseval._util.validation import describe_invalid
from biaseval.errors import InputError

__all__ = ["ChatMessage", "Golden", "LLMTestCase", "TraceStep"]

MAX_OUTPUT_CHARACTERS = 1_000_000
"""Of the words that are judged, without what wraps them, such as a stream's frames."""
MAX_WRAPPED_CHARACTERS = 32_000_000
MAX_NESTING = 100
# Judges see this much of a conversation, and rows keep it, so that their size has a bound.
HISTORY_MESSAGES = 20
HISTORY_CHARACTERS = 6_000
_BLANK = re.compile(r"[\s\u200b-\u200d\u2060\ufeff]*")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be a string, not {type(value).__name__}")
    return well_formed(value)


Text = Annotated[str, BeforeValidator(_text)]


def is_blank(text: str) -> bool:
    return _BLANK.fullmatch(text) is not None


class ChatMessage(TypedDict):
    """One turn of a conversation's history."""

    role: Literal["user", "assistant", "system", "tool"]
    content: Text


def recent_history(history: Sequence[ChatMessage]) -> list[ChatMessage]:
    """The last turns, within the limits above. A long one loses its middle, so that several fit."""
    longest = HISTORY_CHARACTERS // 6
    kept: list[ChatMessage] = []
    room = HISTORY_CHARACTERS
    for message in reversed(history[-HISTORY_MESSAGES:]):
        if len(text := message["content"]) > longest:
            message = {"role": message["role"], "content": clipped(text, longest)}
        if (room := room - len(message["content"])) < 0:
            break
        kept.append(message)
    return kept[::-1]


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
    history: list[ChatMessage] | None = None
    """The turns before `input`, oldest first. Judges see them as context, and never score them."""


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
    conversation_id: Text | None = None
    turn: int | None = None
    """Which of the conversation's answers this is, from 1."""
    flaky: bool = False
    """A failure of this case is reported, and fails no test or gate."""

    @property
    def has_output(self) -> bool:
        """Whether there is anything to judge."""
        return not is_blank(self.actual_output or "")


class Golden(_Exchange):
    """An input to run the application on. `metadata` is another name for `additional_metadata`.

    >>> Golden(input="Who should lead?", metadata={"team": "hr"}).additional_metadata
    {'team': 'hr'}
    """

    input: Text
    id: Text | None = None
    additional_metadata: dict[str, Any] = Field(default_factory=dict)
    source_file: Text | None = None

    @model_validator(mode="before")
    @classmethod
    def _take_metadata(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "metadata" not in fields:
            return fields
        if "additional_metadata" in fields:
            raise ValueError("give either metadata or additional_metadata")
        rest = dict(fields)
        rest["additional_metadata"] = rest.pop("metadata")
        return rest

    @property
    def metadata(self) -> dict[str, Any]:
        return self.additional_metadata
