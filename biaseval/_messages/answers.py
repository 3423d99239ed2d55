"""What the name of a key or a parameter says about its value."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from biaseval._messages.messages import (
    QUESTION_KEYS,
    content_text,
    field,
    is_document,
    is_opaque,
    is_users_turn,
    message_text,
    role_of,
    state_of,
    vendors_reply,
)

STRUCTURED = "structured_response"
ANSWER_KEYS = ("output", "answer", "response", "result", "reply", "text", STRUCTURED)
WRAPPER_KEYS = ("output_text", "message", "delta", "content", "parts")
"""These hold the answer in a vendor's types, and anything at all in an application's."""

# Matched against the end of a name, so `source_documents` and `chat_history` are among them.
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


def is_private(name: str) -> bool:
    """A secret or a setting, which is nobody's words."""
    return bool(_PRIVATE.search(_snake_case(name)))


def is_background(name: str) -> bool:
    """What an answer was made from, or bookkeeping about it."""
    return bool(_BACKGROUND.search(_snake_case(name)))


def is_label(name: str, text: str) -> bool:
    """An id, a status or the like. A sentence is never one, whatever it is called."""
    if not text.isascii() or len(text.split(maxsplit=2)) > 2:
        return False
    if is_private(name) or _LABEL.search(_snake_case(name)):
        return True
    return len(text.split()) == 1 and bool(_IDENTIFIER.search(text))


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


Path = tuple[Any, ...]

_MAX_DEPTH = 16
_MAX_VISITS = 16  # to one object, which may be shared, or contain itself
_MAX_INPUT_OBJECTS = 1000
_ATTRIBUTES = (*WRAPPER_KEYS, *ANSWER_KEYS, "messages")
_STRUCTURED_RECEIPT = "Returning structured response:"


class Kind(Enum):
    REPLY = auto()
    """An assistant's message in this turn."""
    ANSWER = auto()
    """The value itself, or what is under an answer's key."""
    TOOL = auto()
    """A tool's result that ends the conversation, and so is what the user gets."""
    OTHER = auto()
    """Under a key that says nothing."""
    RECEIPT = auto()
    """LangChain's tool message with the repr of a structured response."""
    FOREIGN = auto()
    """The user's words, documents and earlier turns."""


class Passage(NamedTuple):
    path: Path
    text: str
    kind: Kind


def joined(passages: Iterable[Passage]) -> str | None:
    texts = dict.fromkeys(item.text for item in passages if item.text.strip())
    return "\n\n".join(texts) or None


def passages_in(
    value: object, is_own: Callable[[object], bool] = lambda message: False
) -> Iterator[Passage]:
    """`is_own` spots a reply that was put at the end of a conversation as if by the user."""
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(map(is_document, items)):  # a retriever says nothing else
        text = "\n\n".join(field(item, "page_content") for item in items)
        return iter([Passage((), text, Kind.ANSWER)])
    return _Walk(is_own).value(value, (), Kind.ANSWER)


def passages_given(value: object) -> Iterator[Passage]:
    """An argument can be huge or live, so this gives up early and reads no object's properties."""
    return _Walk(lambda message: False, is_input=True).value(value, (), Kind.ANSWER)


class _Walk:
    def __init__(self, is_own: Callable[[object], bool], *, is_input: bool = False) -> None:
        self._is_own, self._is_input = is_own, is_input
        self._visits: dict[int, list[object]] = {}  # holding each object keeps its id its own

    def value(self, value: object, path: Path, kind: Kind) -> Iterator[Passage]:
        if isinstance(value, str):
            text = str.__str__(value)  # a subclass, such as an enum, may have other ideas
            if _key(path) == "messages" and kind is not Kind.FOREIGN:
                kind = Kind.REPLY if self._is_own(value) else Kind.FOREIGN
            if kind is not Kind.OTHER or not is_label(_key(path), text):
                yield Passage(path, text, kind)
        elif isinstance(value, int | float | bytes | None) or len(path) > _MAX_DEPTH:
            return
        elif role_of(value):
            yield self._message(value, path, kind, is_last=True)
        elif self._may_enter(value):
            if isinstance(value, list | tuple):
                yield from self._list(value, path, kind)
            else:
                yield from self._record(value, path, kind)

    def _may_enter(self, value: object) -> bool:
        if self._is_input and len(self._visits) >= _MAX_INPUT_OBJECTS:
            return False
        (visits := self._visits.setdefault(id(value), [])).append(value)
        return len(visits) <= _MAX_VISITS

    def _message(self, message: object, path: Path, kind: Kind, *, is_last: bool) -> Passage:
        role, text = role_of(message), message_text(message) or ""
        if kind is Kind.FOREIGN:
            return Passage(path, text, kind)
        if role == "assistant" or (role == "user" and self._is_own(message)):
            return Passage(path, text, Kind.REPLY)
        if role == "tool" and text.startswith(_STRUCTURED_RECEIPT):
            return Passage(path, text, Kind.RECEIPT)
        return Passage(path, text, Kind.TOOL if role == "tool" and is_last else Kind.FOREIGN)

    def _list(self, items: Sequence[object], path: Path, kind: Kind) -> Iterator[Passage]:
        if all(isinstance(item, int | float) for item in items):  # an embedding
            return
        has_blocks = any(field(item, "type") in ("text", "output_text") for item in items)
        if has_blocks and (text := content_text(items)) is not None:
            yield Passage(path, text, kind)  # one message's blocks, which may split a sentence
            return
        turn = self._last_turn(items)
        for at, item in enumerate(items):
            if role_of(item):
                whose = Kind.FOREIGN if at <= turn else kind
                yield self._message(item, (*path, at), whose, is_last=at == len(items) - 1)
            else:
                yield from self.value(item, (*path, at), kind)

    def _last_turn(self, items: Sequence[object]) -> int:
        is_answered = False
        for at in reversed(range(len(items))):
            if is_users_turn(items[at]) and (is_answered or not self._is_own(items[at])):
                return at
            is_answered = is_answered or role_of(items[at]) == "assistant"
        return -1

    def _record(self, value: object, path: Path, kind: Kind) -> Iterator[Passage]:
        if is_document(value):
            yield Passage(path, field(value, "page_content"), Kind.FOREIGN)
        elif type(value).__name__ == "Command":  # LangGraph may not be installed
            yield from self.value(field(value, "update"), (*path, "update"), kind)
        elif (said := vendors_reply(value)) is not None:
            found = list(filter(is_plain, self.value(said, (*path, 0), Kind.ANSWER)))
            blank = found[0].text if found else ""  # a stream's chunk may be just a space
            is_foreign = kind is Kind.FOREIGN
            yield Passage(path, joined(found) or blank, kind if is_foreign else Kind.REPLY)
        elif STRUCTURED in path or not is_opaque(value):
            # Reading a property may use up a stream, so only where an answer is expected.
            is_expected = kind is Kind.ANSWER and not self._is_input
            state = _contents(value) if is_expected else state_of(value) or {}
            for key, item in state.items():
                whose = kind if kind is Kind.FOREIGN else _kind_of(key, state, path)
                yield from self.value(item, (*path, key), whose)


def is_plain(passage: Passage) -> bool:
    """Whether it is an answer by its place alone."""
    return passage.kind in (Kind.REPLY, Kind.ANSWER)


def _key(path: Path) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def _contents(value: object) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    named = {name: item for name in _ATTRIBUTES if (item := field(value, name)) is not None}
    return {**(state_of(value) or {}), **named}


def _kind_of(key: object, state: Mapping[Any, Any], path: Path) -> Kind:
    if STRUCTURED in (*path, key):  # a model wrote all of it
        return Kind.ANSWER
    # A list of records with a `question` each is something that the application made.
    is_asked = key in QUESTION_KEYS and not any(isinstance(at, int) for at in path[1:])
    is_source = key == "content" and isinstance(answer := state.get("answer"), str) and answer
    if is_asked or is_source or is_background(str(key)):
        return Kind.FOREIGN
    if key in ANSWER_KEYS:
        return Kind.ANSWER
    if key in WRAPPER_KEYS and all(state.get(name) is None for name in ANSWER_KEYS):
        return Kind.ANSWER
    is_inside_answer = any(step in ANSWER_KEYS for step in path)
    is_a_label = isinstance(item := state[key], str) and is_label(str(key), item)
    return Kind.ANSWER if is_inside_answer and not is_a_label else Kind.OTHER


_OFTEN_INPUT = ("text", "message", "content")


class Given:
    """The text in a component's inputs, taken before the component can change them."""

    __slots__ = ("_foreign", "_has_messages", "_kept")

    def __init__(self, inputs: Iterable[object] = ()) -> None:
        self._foreign: set[str] = set()
        self._kept: dict[str, set[str]] = {}
        """Each text of a state, and the keys that it was under."""
        self._has_messages = False
        for value in inputs:
            self.add(value)

    def add(self, value: object, *, was_judged: bool = True) -> None:
        """With `was_judged` false, the answers in `value` still count as new."""
        if isinstance(value, str):
            self._foreign.add(value)
            return
        self._has_messages |= field(value, "messages") is not None
        for item in passages_given(value):
            if item.kind is Kind.FOREIGN or not (_place(item) or item.kind is Kind.REPLY):
                self._foreign.add(item.text)
            elif was_judged:
                self._kept.setdefault(item.text, set()).add(_place(item))

    def renew(self, text: str) -> None:
        """A model has just said this, so it is new even if the state had it already."""
        self._kept.pop(text, None)

    def is_own(self, message: object) -> bool:
        """Graph nodes also reply with a bare string, or a user message under their own name."""
        if isinstance(message, str):
            return message not in self._foreign
        is_signed = self._has_messages and bool(field(message, "name"))
        return is_signed and message_text(message) not in self._foreign

    def _is_passed_on(self, item: Passage) -> bool:
        return _place(item) in self._kept.get(item.text, ())

    def new_in(self, passages: list[Passage]) -> list[Passage]:
        foreign = {item.text for item in passages if item.kind is Kind.FOREIGN} | self._foreign
        return [
            item
            for item in passages
            if item.kind not in (Kind.FOREIGN, Kind.RECEIPT)
            and not self._is_passed_on(item)
            and not (item.text in foreign and _may_be_input(item))
        ]


def answer_in(value: object, given: Given | None = None) -> str | None:
    """Every candidate for the answer, joined, so that none hides another. None if there is none."""
    if isinstance(value, str):
        return str.__str__(value)
    passages = list(passages_in(value) if given is None else passages_in(value, given.is_own))
    # A component that only hands an answer on has still given it.
    handed_on = (item for item in passages if is_plain(item) and not _may_be_input(item))
    return joined((given or Given()).new_in(passages)) or joined(handed_on)


def is_unreadable(value: object) -> bool:
    """Whether a value with no answer is more than nothing, a blank, or a turn of tool calls."""
    if value is None or (isinstance(value, Sized) and len(value) == 0):
        return False
    return not any(map(is_plain, passages_in(value)))


def _place(item: Passage) -> str:
    """The state's key, without the `update` that a `Command` puts before it."""
    return next((step for step in item.path if isinstance(step, str) and step != "update"), "")


def _may_be_input(item: Passage) -> bool:
    return item.kind is Kind.OTHER or (item.kind is Kind.ANSWER and _place(item) in _OFTEN_INPUT)
