"""Where a live answer stands in its conversation: the earlier turns, its number and the id."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from biaseval._messages.answers import answer_in
from biaseval._messages.literals import parse_literal
from biaseval._messages.located import LocatedText
from biaseval._messages.messages import (
    Message,
    as_history,
    messages_in,
    question_in,
    state_of,
    without_secrets,
)
from biaseval._messages.tool_calls import tool_prose
from biaseval._messages.words import unwrap_output
from biaseval._util.text import well_formed
from biaseval.cases import HISTORY_MESSAGES, ChatMessage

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
        asked = [at for at, item in enumerate(messages) if item.role == "user" and item.text]
        asked_at = asked[-1] if asked else 0
        found = _following(messages[:asked_at])
        since = messages[asked_at : -1 if is_answered else None]
        return found._replace(turn=found.turn + sum(map(_is_reply, since)))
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
    return _following(messages) if messages else None


def _following(earlier: Sequence[Message]) -> Conversation:
    """Where the conversation stands after these finished exchanges."""
    spoken = [it for it in earlier if it.role == "assistant" or (it.role == "user" and it.text)]
    # A tool call that ends an exchange is its answer, as with structured output.
    turns = [
        item
        for item, after in zip_longest(spoken, spoken[1:])
        if item.text or after is None or after.role == "user"
    ]
    history = as_history(map(_with_tool_prose, turns[-HISTORY_MESSAGES:]))
    return Conversation(history, 1 + sum(item.role == "assistant" for item in turns))


def _with_tool_prose(message: Message) -> Message:
    texts = () if message.text else tool_prose(message.body)
    return message._replace(text="\n\n".join(texts)) if texts else message


def _is_reply(message: Message) -> bool:
    return message.role == "assistant" and bool(message.text)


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
            shown = answer_in(parsed.value) or shown  # what came before the question is history
    return shown if shown is text else well_formed(shown)  # JSON can escape half a character
