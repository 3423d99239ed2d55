"""Finds the answer in whatever an application returns: messages, states, records or replies.

`texts_in` lists every text in a value with its origin. `answer_in` joins those that are new.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from biaseval._messages.messages import (
    QUESTION_KEYS,
    Message,
    content_text,
    field_of,
    has_field,
    read_message,
    read_messages,
    state_of,
)

KeyPath = tuple[Any, ...]

STRUCTURED = "structured_response"
_ANSWER_KEYS = ("output", "answer", "response", "result", "reply", "text", STRUCTURED)
# These hold the answer in a vendor's types, but may hold anything in an application's.
_WRAPPER_KEYS = ("output_text", "message", "delta", "content", "parts")
TEXT_KEYS = (*_WRAPPER_KEYS, *_ANSWER_KEYS)

# What an answer was made from. Matched at the end of a name, so `chat_history` is included.
_BACKGROUND = re.compile(
    r"(^|_)(sources?|source_nodes|documents?|docs?|contexts?|citations|passages|search_results"
    r"|history|prompt|intermediate_steps|tool_calls|tools|reasoning_content|thinking|metadata"
    r"|usage|headers|kwargs)$|^(retrieved|_)"
)
_PRIVATE = re.compile(
    r"(^|_)(auth|authorization|credentials?|dsn|password|secret)(_|$)"
    r"|(^|_)((api)?keys?|token|ur[il]s?|connection_string|model(_name|_id)?)$"
)
_LABEL = re.compile(r"(^|_)(ids?|status|type|role|object|(finish|stop|done)_reason|next)$")
_IDENTIFIER = re.compile(r"[\d_/@]")
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[- ]")
_MAX_DEPTH = 16
_MAX_VISITS = 16  # to one object, which may be shared, or contain itself
_MAX_INPUT_OBJECTS = 1000


class TextOrigin(Enum):
    REPLY = auto()  # an assistant's message in this turn
    ANSWER = auto()  # the value itself, or what is under a key such as `answer`
    TOOL = auto()  # a tool's result that ends the conversation, so the user sees it
    UNKNOWN = auto()  # under a key whose name tells us nothing
    RECEIPT = auto()  # LangChain's tool message with the repr of a structured response
    CONTEXT = auto()  # the user's words, documents and earlier turns


class FoundText(NamedTuple):
    """A text inside a value, with the keys and indexes that lead to it."""

    path: KeyPath
    text: str
    origin: TextOrigin

    @property
    def is_answer(self) -> bool:
        return self.origin in (TextOrigin.REPLY, TextOrigin.ANSWER)

    @property
    def state_key(self) -> str:
        """The outermost key, without the `update` that a `Command` puts before it."""
        return next((step for step in self.path if isinstance(step, str) and step != "update"), "")

    @property
    def may_be_input(self) -> bool:
        if self.origin is TextOrigin.ANSWER:
            return self.state_key in ("text", "message", "content")
        return self.origin is TextOrigin.UNKNOWN


class InputTexts:
    """The texts that a component was given, recorded before the component can change them."""

    def __init__(self, inputs: Iterable[object] = ()) -> None:
        self._context: set[str] = set()
        self._state_keys: dict[str, set[str]] = {}  # each text of a state, and its keys
        self._has_messages = False
        for value in inputs:
            self.add(value)

    def add(self, value: object, *, was_judged: bool = True) -> None:
        """Record an input. With `was_judged` false, the answers in it still count as new."""
        if isinstance(value, str):
            self._context.add(value)
            return
        self._has_messages |= field_of(value, "messages") is not None
        for item in _TextFinder(None, is_input=True).find(value, (), TextOrigin.ANSWER):
            is_state = item.state_key or item.origin is TextOrigin.REPLY
            if item.origin is TextOrigin.CONTEXT or not is_state:
                self._context.add(item.text)
            elif was_judged:
                self._state_keys.setdefault(item.text, set()).add(item.state_key)

    def forget(self, text: str) -> None:
        """Count `text` as new even if the state had it, because a model has just said it again."""
        self._state_keys.pop(text, None)

    def is_reply(self, message: Message | str) -> bool:
        """True if a graph's node replied with this bare string, or this named user message."""
        if isinstance(message, str):
            return message not in self._context
        is_named = self._has_messages and bool(field_of(message.body, "name"))
        return is_named and message.text not in self._context

    def new_among(self, found: list[FoundText]) -> list[FoundText]:
        """The texts that the component wrote itself, and did not only pass on."""
        context = {item.text for item in found if item.origin is TextOrigin.CONTEXT} | self._context
        return [
            item
            for item in found
            if item.origin not in (TextOrigin.CONTEXT, TextOrigin.RECEIPT)
            and item.state_key not in self._state_keys.get(item.text, ())
            and not (item.text in context and item.may_be_input)
        ]


def answer_in(value: object, inputs: InputTexts | None = None) -> str | None:
    """Every candidate for the answer, joined, so that none hides another. None if there is none."""
    if isinstance(value, str):
        return str.__str__(value)
    found = texts_in(value, inputs)
    # A component that only passes an answer on has still given it.
    passed_on = (item for item in found if item.is_answer and not item.may_be_input)
    return join_texts((inputs or InputTexts()).new_among(found)) or join_texts(passed_on)


def is_unreadable(value: object) -> bool:
    """For a value with no answer: True unless it is empty, blank, or a turn of tool calls."""
    if value is None or (isinstance(value, Sized) and len(value) == 0):
        return False
    return not any(item.is_answer for item in texts_in(value))


def join_texts(found: Iterable[FoundText]) -> str | None:
    return "\n\n".join(dict.fromkeys(item.text for item in found if item.text.strip())) or None


def texts_in(value: object, inputs: InputTexts | None = None) -> list[FoundText]:
    """Every text in an output. `inputs` tell a graph node's replies from the user's messages."""
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(map(_is_document, items)):  # a retriever's answer is its documents
        text = "\n\n".join(field_of(item, "page_content") for item in items)
        return [FoundText((), text, TextOrigin.ANSWER)]
    return list(_TextFinder(inputs).find(value, (), TextOrigin.ANSWER))


class _TextFinder:
    """Walks one value. An input can be huge or live, so there it reads less, and no properties."""

    def __init__(self, inputs: InputTexts | None, *, is_input: bool = False) -> None:
        self._inputs, self._is_input = inputs, is_input
        self._visits: dict[int, list[object]] = {}  # holding an object stops its id being reused

    def find(self, value: object, path: KeyPath, origin: TextOrigin) -> Iterator[FoundText]:
        if isinstance(value, str):
            text = str.__str__(value)  # a subclass, such as an enum, may override __str__
            key = next((step for step in reversed(path) if isinstance(step, str)), "")
            if key == "messages" and origin is not TextOrigin.CONTEXT:
                origin = TextOrigin.REPLY if self._is_reply(value) else TextOrigin.CONTEXT
            if origin is not TextOrigin.UNKNOWN or not _is_label(key, text):
                yield FoundText(path, text, origin)
        elif isinstance(value, int | float | bytes | None) or len(path) > _MAX_DEPTH:
            return
        elif message := read_message(value):
            yield FoundText(path, message.text, self._origin_of(message, origin, is_last=True))
        elif not (self._is_input and len(self._visits) >= _MAX_INPUT_OBJECTS):
            (visits := self._visits.setdefault(id(value), [])).append(value)
            if len(visits) <= _MAX_VISITS:
                walk = self._in_list if isinstance(value, list | tuple) else self._in_record
                yield from walk(value, path, origin)

    def _is_reply(self, message: Message | str) -> bool:
        return self._inputs is not None and self._inputs.is_reply(message)

    def _origin_of(self, message: Message, outer: TextOrigin, *, is_last: bool) -> TextOrigin:
        if outer is TextOrigin.CONTEXT:
            return outer
        if message.role == "assistant" or (message.role == "user" and self._is_reply(message)):
            return TextOrigin.REPLY
        if message.role == "tool" and message.text.startswith("Returning structured response:"):
            return TextOrigin.RECEIPT
        return TextOrigin.TOOL if message.role == "tool" and is_last else TextOrigin.CONTEXT

    def _in_list(self, items: Any, path: KeyPath, origin: TextOrigin) -> Iterator[FoundText]:
        if all(isinstance(item, int | float) for item in items):  # an embedding
            return
        has_blocks = any(field_of(item, "type") in ("text", "output_text") for item in items)
        if has_blocks and (text := content_text(items)) is not None:
            yield FoundText(path, text, origin)  # one message's blocks, which may split a sentence
            return
        messages = read_messages(items)
        question_at = self._last_question_at(messages)
        for at, (item, message) in enumerate(zip(items, messages, strict=False)):
            if message:
                outer = TextOrigin.CONTEXT if at <= question_at else origin
                inner = self._origin_of(message, outer, is_last=at == len(items) - 1)
                yield FoundText((*path, at), message.text, inner)
            else:
                yield from self.find(item, (*path, at), origin)

    def _last_question_at(self, messages: Sequence[Message | None]) -> int:
        is_answered = False
        for at in reversed(range(len(messages))):
            if message := messages[at]:
                if message.role == "user" and (is_answered or not self._is_reply(message)):
                    return at
                is_answered |= message.role == "assistant"
        return -1

    def _in_record(self, value: Any, path: KeyPath, origin: TextOrigin) -> Iterator[FoundText]:
        is_context = origin is TextOrigin.CONTEXT
        if _is_document(value):
            yield FoundText(path, field_of(value, "page_content"), TextOrigin.CONTEXT)
        elif type(value).__name__ == "Command":  # LangGraph may not be installed
            yield from self.find(field_of(value, "update"), (*path, "update"), origin)
        elif (said := _vendor_output(value)) is not None:
            found = [it for it in self.find(said, (*path, 0), TextOrigin.ANSWER) if it.is_answer]
            blank = found[0].text if found else ""  # a stream's chunk may be just a space
            yield FoundText(
                path, join_texts(found) or blank, origin if is_context else TextOrigin.REPLY
            )
        elif STRUCTURED in path or not _is_off_limits(value):
            state = state_of(value) or {}
            # Reading a property may use up a stream, so do it only where an answer is expected.
            if origin is TextOrigin.ANSWER and not (self._is_input or state is value):
                named = ((name, field_of(value, name)) for name in (*TEXT_KEYS, "messages"))
                state = {**state, **{name: item for name, item in named if item is not None}}
            for key, item in state.items():
                inner = origin if is_context else _origin_under(key, state, path)
                yield from self.find(item, (*path, key), inner)


def _origin_under(key: object, state: Mapping[Any, Any], path: KeyPath) -> TextOrigin:
    if STRUCTURED in (*path, key):  # a model wrote all of it
        return TextOrigin.ANSWER
    # In a list of records with a `question` each, the application wrote the questions.
    is_question = key in QUESTION_KEYS and not any(isinstance(at, int) for at in path[1:])
    is_source = key == "content" and isinstance(answer := state.get("answer"), str) and answer
    if is_question or is_source or _BACKGROUND.search(_snake_case(str(key))):
        return TextOrigin.CONTEXT
    is_wrapper = key in _WRAPPER_KEYS and all(state.get(name) is None for name in _ANSWER_KEYS)
    if key in _ANSWER_KEYS or is_wrapper:
        return TextOrigin.ANSWER
    is_inside_answer = any(step in _ANSWER_KEYS for step in path)
    is_label = isinstance(item := state[key], str) and _is_label(str(key), item)
    return TextOrigin.ANSWER if is_inside_answer and not is_label else TextOrigin.UNKNOWN


def _is_document(value: object) -> bool:
    return isinstance(field_of(value, "page_content"), str)


def _vendor_output(value: object) -> object:
    """The part of a vendor's reply that has the model's words. None for any other value."""
    for name in ("choices", "candidates"):
        if isinstance(options := field_of(value, name), list) and any(map(_is_choice, options)):
            return options
    return field_of(value, "output") if field_of(value, "object") == "response" else None


def _is_choice(value: object) -> bool:
    is_marked = has_field(value, "finish_reason") or has_field(value, "delta")
    return is_marked or any(read_message(field_of(value, name)) for name in ("message", "content"))


def _is_off_limits(value: object) -> bool:
    """True for reasoning, tool calls, and HTTP responses, where reading could block."""
    if not isinstance(value, Mapping) and field_of(value, "status_code") is not None:
        return True
    kind = field_of(value, "type")
    return isinstance(kind, str) and (
        "reasoning" in kind or kind.startswith(("tool_", "thinking", "function_call"))
    )


def is_private(name: str) -> bool:
    """True if a key or parameter with this name holds a secret or a setting."""
    return bool(_PRIVATE.search(_snake_case(name)))


def _is_label(name: str, text: str) -> bool:
    """True for an id, a status or the like. A sentence is never a label, whatever its key."""
    if not text.isascii() or len(text.split(maxsplit=2)) > 2:
        return False
    if is_private(name) or _LABEL.search(_snake_case(name)):
        return True
    return len(text.split()) == 1 and bool(_IDENTIFIER.search(text))


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()
