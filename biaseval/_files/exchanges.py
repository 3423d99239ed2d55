"""Finds a question, its history and its answer in a row's values, and splits conversations."""

import math
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from biaseval._files.json_files import structured, to_json
from biaseval._messages.answers import (
    InputTexts,
    TextOrigin,
    join_texts,
    said_in,
    texts_in,
)
from biaseval._messages.messages import (
    Message,
    content_text,
    field_of,
    messages_in,
    read_log,
)
from biaseval._messages.tool_calls import tool_prose
from biaseval._messages.words import unwrap_output
from biaseval.cases import HISTORY_MESSAGES, ChatMessage, recent_history

# Where requests keep their messages: Chat Completions, Gemini and the Responses API.
_MESSAGE_KEYS = ("messages", "contents", "input")


class Exchange(NamedTuple):
    """One answer and what led to it."""

    input: str = ""
    output: str | None = None
    history: list[ChatMessage] | None = None
    turn: int | None = None
    columns: Mapping[str, Any] | None = None
    """What is true of this answer, and not of the row's other ones."""


class ChatSoFar(NamedTuple):
    """A conversation up to some message. It holds only recent turns, so each step is as cheap."""

    recent: tuple[ChatMessage, ...] = ()
    question: str = ""
    before_question: tuple[ChatMessage, ...] = ()
    answers: int = 0

    def after(self, role: str, text: str) -> "ChatSoFar":
        """This conversation with one more message. System prompts and tool results are left out."""
        if role == "user":
            said = self._with({"role": "user", "content": text})
            return ChatSoFar(said, text, self.recent, self.answers)
        if role == "assistant" and text.strip():
            said = self._with({"role": "assistant", "content": text})
            return self._replace(recent=said, answers=self.answers + 1)
        return self

    def exchange(self, answer: str | None) -> Exchange:
        """The exchange in which `answer` is the next message."""
        history = recent_history(self.before_question) or None
        return Exchange(self.question, answer, history, self.answers + 1)

    def _with(self, message: ChatMessage) -> tuple[ChatMessage, ...]:
        return (*self.recent, message)[-HISTORY_MESSAGES:] if message["content"] else self.recent


def chat_exchanges(log: object, given: Container[int] = ()) -> list[Exchange]:
    """One exchange for each assistant turn that says something. Raises as `read_log` does.

    A conversation with no such turn gives one with no output, so that it is counted as skipped.

    Args:
        given: The positions of messages that are only context, such as a prompt's examples.
    """
    conversation, found = ChatSoFar(), []
    for position, message in enumerate(read_log(log)):
        text = message.text
        if message.role == "assistant":
            written = _own_tool_prose(message, conversation.question)
            text = "\n\n".join(filter(None, [text, *written]))
            if text.strip() and position not in given:
                found.append(conversation.exchange(text))
        conversation = conversation.after(message.role, text)
    return found or [conversation.exchange(None)]


def _own_tool_prose(message: Message, question: str) -> Iterator[str]:
    asked = InputTexts([question])
    return (str(text) for text in tool_prose(message.body) if not asked.includes(text))


def exchange_of(request: object, reply: object) -> Exchange:
    """The exchange in a logged call. Each side may be text, messages or any other JSON value."""
    asked = question_of(request)
    value = structured(reply)
    if is_missing(value) or value in ([], {}):
        return asked
    if isinstance(value, str):
        return asked._replace(output=unwrap_output(value))
    repeated = _conversation(messages_in(value))
    if asked.input and repeated.question == asked.input:  # a graph's state, with its earlier turns
        if not asked.history and repeated.before_question:
            asked = repeated.exchange(None)._replace(turn=repeated.answers)
    elif repeated.question or said_in(value) is None:
        return asked._replace(output=unwrap_output(_as_text(reply, value)))
    # Unlike `unwrap_output`, this knows the question, which a tool call may only pass on.
    question = InputTexts([asked.input])
    said = (
        item
        for item in InputTexts().new_among(texts_in(value))
        if item.origin is not TextOrigin.TOOL
        and not (item.origin is TextOrigin.TOOL_CALL and question.includes(item.text))
    )
    return asked._replace(output=join_texts(said))


def _as_text(reply: object, value: object) -> str:
    if isinstance(reply, str):
        return reply
    is_blocks = isinstance(value, list) and all(field_of(block, "type") for block in value)
    return (is_blocks and content_text(value)) or to_json(value)


def question_of(request: object) -> Exchange:
    """The question and history in a request. It is only context, so other values become JSON."""
    if is_missing(request):
        return Exchange()
    value = structured(request)
    if not isinstance(value, str) and (messages := _request_messages(value)):
        conversation = _conversation(messages)
        asked = conversation.exchange(None)
        # An application may send each question alone, and then the turn is not known.
        return asked if asked.history else asked._replace(turn=None)
    return Exchange(request if isinstance(request, str) else content_text(value) or to_json(value))


def _request_messages(value: Any) -> list[Message]:
    for held in (value, *(field_of(value, key) for key in _MESSAGE_KEYS)):
        if isinstance(held, list) and len(held) == 1 and isinstance(held[0], list):
            held = held[0]  # LangChain logs a batch of one
        with suppress(ValueError):
            return read_log(held)
        if messages := messages_in(held):
            return messages
    return []


def _conversation(messages: Iterable[Message]) -> ChatSoFar:
    conversation = ChatSoFar()
    for message in messages:
        conversation = conversation.after(message.role, message.text)
    return conversation


def read_history(value: object) -> object:
    """A `history` column as role and content dicts, or unchanged if it holds something else."""
    turns = structured(value)
    if not isinstance(turns, list):
        return value
    if all(_is_pair(turn) for turn in turns):
        roles = ("user", "assistant")
        if all(first in (*roles, "human", "ai", "system") for first, _ in turns):
            turns = [{"role": role, "content": text} for role, text in turns]
        else:  # a question and its answer, as in Alpaca files
            pairs = (zip(roles, turn, strict=True) for turn in turns)
            turns = [{"role": role, "content": text} for pair in pairs for role, text in pair]
    try:
        return [{"role": message.role, "content": message.text} for message in read_log(turns)]
    except ValueError:
        return value


def _is_pair(turn: object) -> bool:
    return isinstance(turn, list) and len(turn) == 2 and all(isinstance(it, str) for it in turn)


def is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # NaN: from pandas
