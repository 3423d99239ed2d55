"""Where a live answer stands in its conversation: the earlier turns, its number and the id."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from biaseval._messages.answers import answer_in
from biaseval._messages.literals import parse_literal
from biaseval._messages.located import LocatedText
from biaseval._messages.messages import (
    Message,
    as_history,
    history_in,
    messages_in,
    question_in,
    state_of,
    without_secrets,
)
from biaseval._messages.words import unwrap_output
from biaseval.cases import ChatMessage

ID_KEYS = ("conversation_id", "thread_id", "session_id")


class Conversation(NamedTuple):
    """The recent turns before a question, and which of the assistant's answers comes next."""

    history: list[ChatMessage]
    turn: int


def conversation_in(value: object, *, is_answered: bool = False) -> Conversation | None:
    """From messages that include the question, or from a state. None if `value` has neither.

    With `is_answered`, the messages may end with the answer whose turn is wanted.
    """
    if isinstance(value, str):
        return None
    if messages := messages_in(value):
        return Conversation(history_in(value), _next_turn(messages[: -1 if is_answered else None]))
    return conversation_among((state_of(value) or {}).items())


def conversation_among(named: Iterable[tuple[object, object]]) -> Conversation | None:
    """From the first key or argument that is named like `history` or `chat_history`."""
    for name, value in named:
        if str(name).lower().endswith("history") and (found := conversation_of(value)):
            return found
    return None


def conversation_of(earlier: object) -> Conversation | None:
    """From messages that all came before the question."""
    messages = messages_in(earlier)
    return Conversation(as_history(messages), _next_turn(messages)) if messages else None


def _next_turn(messages: Iterable[Message]) -> int:
    return 1 + sum(item.role == "assistant" and bool(item.text) for item in messages)


def conversation_id_in(labels: Mapping[str, Any], keys: Iterable[str] = ID_KEYS) -> str | None:
    found = (labels.get(key) for key in keys)
    return next((str(item) for item in found if item is not None and item != ""), None)


def conversation_fields(found: Conversation | None, conversation_id: str | None) -> dict[str, Any]:
    """The fields of a case. A question with no history and no id is not yet a conversation."""
    fields: dict[str, Any] = {"conversation_id": conversation_id} if conversation_id else {}
    if found and found.history:
        fields["history"] = [
            {**item, "content": without_secrets(item["content"])} for item in found.history
        ]
    return fields | {"turn": found.turn} if found and fields else fields


def shown_answer(text: str, question: str | None) -> str:
    """This turn's answer without its envelope, such as a stream's frames or the whole chat."""
    shown = unwrap_output(text)
    if shown is not text and question and text.startswith(("[", "{")):
        parsed = parse_literal(LocatedText.whole(text))
        if parsed and without_secrets(question_in(parsed.value) or "") == question:
            return answer_in(parsed.value) or shown  # what came before the question is history
    return shown
