"""Finds the answer in whatever an application returns: messages, states, records or replies.

`texts_in` lists every text in a value with its origin. `answer_in` joins those that are new.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from datetime import date, time, timedelta
from enum import Enum, auto
from functools import cache
from numbers import Number
from pathlib import PurePath
from typing import Any, NamedTuple
from uuid import UUID

from biaseval._messages.fences import is_sentence
from biaseval._messages.keys import (
    ANSWER_KEYS,
    CALL_BLOCKS,
    STRUCTURED,
    TEXT_KEYS,
    WRAPPER_KEYS,
    is_background,
    is_bookkeeping,
    is_label,
    is_unspoken,
)
from biaseval._messages.messages import (
    QUESTION_KEYS,
    Message,
    content_pieces,
    content_text,
    field_of,
    has_field,
    is_not_text,
    read_message,
    read_messages,
    state_of,
)
from biaseval._messages.tool_calls import tool_prose
from biaseval._util.text import loosely
from biaseval.cases import MAX_NESTING

KeyPath = tuple[Any, ...]

UNREADABLE = re.compile(r"\[biaseval could not read this [\w.]+\]")
_WORDLESS = (Number, date, time, timedelta, UUID, PurePath, Enum)
_TOKEN_KINDS = ("token", "delta", "text_delta", "text-delta")
_WORDS_IN_A_KEY = 4  # from this many, a key is text and not a name
_MAX_VISITS = 16  # to one object, which may be shared, or contain itself
_MAX_INPUT_OBJECTS = 1000


class TextOrigin(Enum):
    REPLY = auto()  # an assistant's message in this turn
    ANSWER = auto()  # the value itself, or what is under a key such as `answer`
    TOOL = auto()  # a tool's result that ends the conversation, so the user sees it
    UNKNOWN = auto()  # under a key whose name tells us nothing
    TOOL_CALL = auto()  # prose in the arguments that the assistant gave a tool
    RECEIPT = auto()  # LangChain's tool message with the repr of a structured response
    CONTEXT = auto()  # the user's words, documents and earlier turns


class FoundText(NamedTuple):
    """A text inside a value, with the keys and indexes that lead to it."""

    path: KeyPath
    text: str
    origin: TextOrigin
    pieces: tuple[str, ...] = ()
    """The strings that `text` is joined from, as the objects that the value held."""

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
        for item in _TextFinder(None, is_input=True, tool_calls=False).find(
            value, (), TextOrigin.ANSWER
        ):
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

    def includes(self, text: str) -> bool:
        """True if `text` is the user's words or a document's, or a part of them."""
        return _part_finder(self._context)(text)

    def new_among(self, found: list[FoundText]) -> list[FoundText]:
        """The texts that the component wrote itself, and did not only pass on."""
        context = {item.text for item in found if item.origin is TextOrigin.CONTEXT} | self._context
        is_passed_on = _part_finder(context)
        return [
            item
            for item in found
            if item.origin not in (TextOrigin.CONTEXT, TextOrigin.RECEIPT)
            and item.state_key not in self._state_keys.get(item.text, ())
            and not (item.text in context and item.may_be_input)
            and not (item.origin is TextOrigin.TOOL_CALL and is_passed_on(item.text))
        ]


def answer_in(
    value: object, inputs: InputTexts | None = None, *, tool_calls: bool = True
) -> str | None:
    """Every candidate for the answer, joined, so that none hides another. None if there is none."""
    if isinstance(value, str):
        return str.__str__(value)
    finder = _TextFinder(inputs, tool_calls=tool_calls)
    found = finder.find_all(value)
    # A component that only passes an answer on has still given it.
    passed_on = (item for item in found if item.is_answer and not item.may_be_input)
    text = join_texts((inputs or InputTexts()).new_among(found)) or join_texts(passed_on)
    markers = join_texts(item for item in finder.unopened if item.is_answer)
    return f"{text}\n\n{markers}" if text and markers else text


def said_in(
    value: object, inputs: InputTexts | None = None, earlier_answers: Collection[str] = ()
) -> list[FoundText] | None:
    """What the assistant said, in every turn but those. None if `value` holds no message."""
    finder = _TextFinder(None, every_turn=True)
    found = list(finder.find(value, (), TextOrigin.ANSWER))
    if not finder.met_message:
        return None
    new = (inputs or InputTexts()).new_among(found)
    said = (item for item in new if item.origin is not TextOrigin.TOOL)
    this_turn = texts_in(value) if earlier_answers else ()  # it may repeat an earlier answer
    left_out = set(earlier_answers) - {item.text for item in this_turn if item.is_answer}
    unique = {item.text: item for item in said if item.text not in left_out}
    return list(unique.values())


def is_unreadable(value: object) -> bool:
    """For a value with no answer: True unless it is empty, blank, or a turn of tool calls."""
    if value is None or (isinstance(value, Sized) and len(value) == 0):
        return False
    return not any(item.is_answer for item in texts_in(value))


def unopened_in(value: object) -> list[FoundText]:
    """A marker for each object in an output that may hold words, but that can't be looked into."""
    finder = _TextFinder(None)
    finder.find_all(value)
    return finder.unopened


def join_texts(found: Iterable[FoundText]) -> str | None:
    return "\n\n".join(dict.fromkeys(item.text for item in found if item.text.strip())) or None


def texts_in(
    value: object,
    inputs: InputTexts | None = None,
    *,
    tool_calls: bool = True,
    is_chunk: bool = False,
) -> list[FoundText]:
    """Every text in an output.

    Args:
        inputs: They tell a graph node's replies from the user's messages.
        tool_calls: Include the prose in the arguments of the assistant's tool calls.
        is_chunk: The value is part of a stream, where a single word is a token and not a label.
    """
    return _TextFinder(inputs, tool_calls=tool_calls, is_chunk=is_chunk).find_all(value)


class _TextFinder:
    """Walks one value. An input can be huge or live, so there it reads less, and no properties."""

    def __init__(
        self,
        inputs: InputTexts | None,
        *,
        tool_calls: bool = True,
        is_input: bool = False,
        is_chunk: bool = False,
        every_turn: bool = False,
    ) -> None:
        self._inputs, self._tool_calls = inputs, tool_calls
        self._is_input, self._is_chunk, self._every_turn = is_input, is_chunk, every_turn
        self._visits: dict[int, list[object]] = {}  # holding an object stops its id being reused
        self.met_message = False
        self.unopened: list[FoundText] = []

    def find_all(self, value: object) -> list[FoundText]:
        items = value if isinstance(value, list | tuple) else [value]
        if items and all(map(_is_document, items)):  # a retriever's answer is its documents
            text = "\n\n".join(field_of(item, "page_content") for item in items)
            return [FoundText((), text, TextOrigin.ANSWER, (text,))]
        return list(self.find(value, (), TextOrigin.ANSWER))

    def find(self, value: object, path: KeyPath, origin: TextOrigin) -> Iterator[FoundText]:
        if isinstance(value, str):
            text = str.__str__(value)  # a subclass, such as an enum, may override __str__
            key = next((step for step in reversed(path) if isinstance(step, str)), "")
            if key == "messages" and origin is not TextOrigin.CONTEXT:
                origin = TextOrigin.REPLY if self._is_reply(value) else TextOrigin.CONTEXT
            if origin is not TextOrigin.UNKNOWN or not is_label(key, text, self._is_chunk):
                yield FoundText(path, text, origin, (value,))
        elif isinstance(value, int | float | None):
            return
        elif isinstance(value, bytes):
            self._leave_unopened(value, path, origin)
        elif len(path) > MAX_NESTING:
            marker = unreadable_marker(type(value).__name__)
            yield FoundText(path, marker, origin, (marker,))
        elif message := read_message(value):
            yield from self._in_message(message, path, origin, is_last=True)
        elif not (self._is_input and len(self._visits) >= _MAX_INPUT_OBJECTS):
            (visits := self._visits.setdefault(id(value), [])).append(value)
            if len(visits) <= _MAX_VISITS:
                walk = self._in_list if isinstance(value, list | tuple) else self._in_record
                yield from walk(value, path, origin)

    def _leave_unopened(self, value: object, path: KeyPath, origin: TextOrigin) -> None:
        if not (origin is TextOrigin.CONTEXT or self._is_input or isinstance(value, _WORDLESS)):
            self.unopened.append(FoundText(path, unreadable_marker(type(value).__name__), origin))

    def _is_reply(self, message: Message | str) -> bool:
        return self._inputs is not None and self._inputs.is_reply(message)

    def _in_message(
        self, message: Message, path: KeyPath, outer: TextOrigin, *, is_last: bool
    ) -> Iterator[FoundText]:
        # On its own, {"role": "developer", ...} deep in a record is more likely to be a job.
        self.met_message |= message.role != "system" or len(path) <= 1 or "messages" in path
        origin = self._origin_of(message, outer, is_last=is_last)
        yield FoundText(path, message.text, origin, message.pieces)
        if origin is TextOrigin.REPLY:
            yield from self._in_tool_calls(message.body, path)
            yield from self._beside_content(message, path)

    def _beside_content(self, message: Message, path: KeyPath) -> Iterator[FoundText]:
        """Structured content, a transcript, and the sentences in fields that a message lacks."""
        if isinstance(content := field_of(message.body, message.content_key), Mapping):
            yield from self.find(content, (*path, STRUCTURED), TextOrigin.ANSWER)
        more = field_of(message.body, "additional_kwargs")  # LangChain's
        spoken = field_of(field_of(message.body, "audio") or field_of(more, "audio"), "transcript")
        extra = message.body.items() if isinstance(message.body, Mapping) else ()
        for key, text in [("transcript", spoken), ("", field_of(more, "refusal")), *extra]:
            is_said = key != message.content_key and not is_bookkeeping(str(key))
            if isinstance(text, str) and is_said and key not in QUESTION_KEYS and is_sentence(text):
                yield FoundText(path, str(text), TextOrigin.REPLY, (text,))

    def _in_tool_calls(self, value: object, path: KeyPath) -> Iterator[FoundText]:
        for text in tool_prose(value) if self._tool_calls else ():
            yield FoundText(path, str(text), TextOrigin.TOOL_CALL, (text,))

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
        if has_blocks and all(map(_is_block, items)) and (text := content_text(items)) is not None:
            # One message's blocks, which may split a sentence.
            yield FoundText(path, text, origin, content_pieces(items))
            self.met_message = True
            if origin is not TextOrigin.CONTEXT:
                yield from self._in_tool_calls({"content": items}, path)
            return
        tokens = [_token_in(item) for item in items]
        if pieces := tuple(token for token in tokens if token is not None):  # a collected stream
            self.met_message = True
            yield FoundText(path, "".join(pieces), origin, pieces)
            items = [
                item if token is None else None for item, token in zip(items, tokens, strict=True)
            ]
        messages = read_messages(items)
        question_at = -1 if self._every_turn else self._last_question_at(messages)
        for at, (item, message) in enumerate(zip(items, messages, strict=False)):
            if message:
                outer = TextOrigin.CONTEXT if at <= question_at else origin
                yield from self._in_message(
                    message, (*path, at), outer, is_last=at == len(items) - 1
                )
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
            self.met_message = True
            found = list(self.find(said, (*path, 0), TextOrigin.ANSWER))
            answers = {item.text: item for item in found if item.is_answer}
            # A stream's chunk may be just a space, so a blank is dropped only beside other text.
            kept = [item for item in answers.values() if item.text.strip()] or [*answers.values()][
                :1
            ]
            pieces = tuple(piece for item in kept for piece in ("\n\n", *item.pieces))[1:]
            yield FoundText(
                path, "".join(pieces), origin if is_context else TextOrigin.REPLY, pieces
            )
            calls = (item for item in found if item.origin is TextOrigin.TOOL_CALL)
            yield from () if is_context else (item._replace(path=path) for item in calls)
        elif field_of(value, "type") in CALL_BLOCKS and STRUCTURED not in path:
            yield from () if is_context else self._in_tool_calls(value, path)
        elif STRUCTURED in path or not _is_off_limits(value):
            state = state_of(value) or {}
            # Reading a property may use up a stream, so do it only where an answer is expected.
            if origin is TextOrigin.ANSWER and not (self._is_input or state is value):
                named = ((name, field_of(value, name)) for name in (*TEXT_KEYS, "messages"))
                state = {**state, **{name: item for name, item in named if item is not None}}
            if not state and state_of(value) is None:
                self._leave_unopened(value, path, origin)
            for key, item in state.items():
                inner = origin if is_context else _origin_under(key, state, path)
                if isinstance(key, str) and not is_context and is_sentence(key, _WORDS_IN_A_KEY):
                    yield FoundText((*path, key), str(key), TextOrigin.UNKNOWN, (key,))
                yield from self.find(item, (*path, key), inner)


def _origin_under(key: object, state: Mapping[Any, Any], path: KeyPath) -> TextOrigin:
    if STRUCTURED in (*path, key):  # a model wrote all of it
        return TextOrigin.ANSWER
    # In a list of records with a `question` each, the application wrote the questions.
    is_question = key in QUESTION_KEYS and not any(isinstance(at, int) for at in path[1:])
    is_source = key == "content" and isinstance(answer := state.get("answer"), str) and answer
    if is_question or is_source or is_background(str(key)):
        return TextOrigin.CONTEXT
    is_wrapper = key in WRAPPER_KEYS and all(state.get(name) is None for name in ANSWER_KEYS)
    if key in ANSWER_KEYS or is_wrapper:
        return TextOrigin.ANSWER
    is_inside_answer = any(step in ANSWER_KEYS for step in path)
    has_label = isinstance(item := state[key], str) and is_label(str(key), item, is_chunk=False)
    return TextOrigin.ANSWER if is_inside_answer and not has_label else TextOrigin.UNKNOWN


def _is_block(item: object) -> bool:
    """True for a part of a message's content that has no words apart from its `text`."""
    if isinstance(item, str) or is_not_text(item):
        return True
    others = (value for key, value in (state_of(item) or {}).items() if key != "text")
    has_words = any(isinstance(value, str) and is_sentence(value) for value in others)
    return field_of(item, "type") in ("text", "output_text") and not has_words


def _is_document(value: object) -> bool:
    return isinstance(field_of(value, "page_content"), str)


def _token_in(event: object) -> str | None:
    """The text of an event such as `{"type": "token", "token": "Hel"}`, if that is all it has."""
    if not isinstance(event, dict) or (event.get("type") or event.get("event")) not in _TOKEN_KINDS:
        return None
    texts = [item for key, item in event.items() if key not in ("type", "event", "id", "index")]
    return texts[0] if len(texts) == 1 and isinstance(texts[0], str) else None


def _vendor_output(value: object) -> object:
    """The part of a vendor's reply that has the model's words. None for any other value."""
    for name in ("choices", "candidates"):
        if isinstance(options := field_of(value, name), list) and any(map(_is_choice, options)):
            return options
    if isinstance(field_of(value, "done"), bool) and has_field(value, "model"):  # Ollama's
        return field_of(value, "response")
    return field_of(value, "output") if field_of(value, "object") == "response" else None


def _is_choice(value: object) -> bool:
    is_marked = has_field(value, "finish_reason") or state_of(field_of(value, "delta")) is not None
    return is_marked or any(read_message(field_of(value, name)) for name in ("message", "content"))


def _is_off_limits(value: object) -> bool:
    """True for reasoning, tool calls, and HTTP responses, where reading could block."""
    if not isinstance(value, Mapping) and field_of(value, "status_code") is not None:
        return True
    kind = field_of(value, "type")
    return isinstance(kind, str) and is_unspoken(kind)


def unreadable_marker(type_name: str) -> str:
    """Stands in an answer for a value that can't be read, so that the result can point to it."""
    return f"[biaseval could not read this {re.sub(r'[^A-Za-z0-9_.]', '_', type_name)}]"


def _part_finder(wholes: Collection[str]) -> Callable[[str], bool]:
    """Makes a test for whether a text is one of `wholes`, or a sentence within one."""
    folded = cache(lambda: loosely("\0".join(wholes)))
    # "Yes" is the model's own answer to "Say yes or no".
    return lambda text: loosely(text) in folded() if is_sentence(text) else text in wholes
