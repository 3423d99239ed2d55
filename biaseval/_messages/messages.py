"""Recognises chat messages, and finds the user's question in them.

`parse_message` knows every message format. Files are read through `read_log`, which refuses what
is not a message. An application's values are read through `read_message` and `read_messages`,
which must also tell a message from a record that happens to have the same keys.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from itertools import dropwhile, groupby
from typing import Any, NamedTuple

from pydantic import BaseModel

from biaseval._messages.keys import is_unspoken
from biaseval._util.redaction import redact
from biaseval._util.text import kind_of, shorten
from biaseval.cases import HISTORY_MESSAGES, ChatMessage, recent_history

QUESTION_KEYS = ("input", "question", "query", "user_input", "user_query", "user_message")

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessagechunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessagechunk"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
# Only logs use these names. In an application's value, they don't prove that it is a message.
_LOG_ROLES = {
    **dict.fromkeys(("gpt", "bot", "chatbot"), "assistant"),
    **dict.fromkeys(("ipython", "observation"), "tool"),
}
_SPEAKERS = ("user", "assistant")
_ROLE_KEYS = ("role", "from", "type")
_CONTENT_KEYS = ("content", "value", "parts", "text", "message", "refusal")
_CALL_KEYS = ("tool_calls", "function_call", "audio")
_VENDOR_KEYS = ("content", "parts", "tool_calls")
# Types of content block. Any other is read, so that an unknown one can't hide words.
_NOT_TEXT = re.compile(r"tool|call|result|image|audio|video|file|document|citation|binary|blob|uri")
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/:@]*:[^\s/]+(?=@)")


class Message(NamedTuple):
    """A message of any format. `role` is "user", "assistant", "tool" or "system"."""

    role: str
    text: str
    body: Any
    """What holds the content: the message itself, or the `data` that LangChain wraps it in."""
    content_key: str
    is_certain: bool
    """True if only a message has this shape."""
    is_bare: bool
    """True if it has no other text, so that reading it as a message hides nothing."""

    @property
    def pieces(self) -> tuple[str, ...]:
        return content_pieces(field_of(self.body, self.content_key))


def parse_message(value: object) -> Message | None:
    """`value` as a message, if it names a known role. New formats are added here."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        value = {"role": value[0], "content": value[1]}
    elif field_of(value, "type") == "constructor":  # LangChain's dumpd, as LangSmith stores it
        value = _constructed(value)
    elif field_of(value, "kind") in ("request", "response") and has_field(value, "parts"):
        is_reply = field_of(value, "kind") == "response"  # pydantic-ai's
        value = {"role": "assistant" if is_reply else "user", "parts": field_of(value, "parts")}
    for role_key in _ROLE_KEYS:
        if isinstance(speaker := field_of(value, role_key), str) and speaker:
            break
    else:
        return None
    speaker = speaker.strip().lower()
    if not (role := _ROLES.get(speaker) or _LOG_ROLES.get(speaker)):
        return None

    body = value
    is_certain = role_key != "from" and any(has_field(value, key) for key in _VENDOR_KEYS)
    if not (is_certain or isinstance(value, Mapping)):
        return None
    if not is_certain and isinstance(data := field_of(value, "data"), Mapping):
        body = data  # LangChain's messages_to_dict
        is_certain = "content" in data and "additional_kwargs" in data
    keys = [key for key in _CONTENT_KEYS if field_of(body, key) is not None] or ["content"]
    key = next((key for key in keys if field_of(body, key)), keys[0])
    content = field_of(body, key)
    text = content_text(content) or ""
    if role == "user" and not text and _has_tool_result(content):
        role = "tool"  # Anthropic and Gemini send tool results as the user
    is_bare = isinstance(content, str) and not _has_other_text(value, body, (role_key, key))
    is_sharegpt = is_bare and (role_key, key) == ("from", "value") and speaker in ("human", "gpt")
    is_certain = (is_certain and speaker in _ROLES) or is_sharegpt
    return Message(role, text, body, key, is_certain, is_bare)


def _constructed(value: object) -> object:
    path, arguments = field_of(value, "id"), field_of(value, "kwargs")
    if not (isinstance(path, list) and path and isinstance(arguments, Mapping)):
        return value
    return {"type": str(path[-1]).removesuffix("Message"), **arguments}


def _has_tool_result(content: object) -> bool:
    return isinstance(content, list | tuple) and any(
        field_of(block, "type") == "tool_result"
        or field_of(block, "function_response")
        or has_field(block, "functionResponse")
        for block in content
    )


def _has_other_text(value: Any, body: Any, read: tuple[str, ...]) -> bool:
    return not isinstance(value, Mapping) or any(
        key not in (*read, "id", "timestamp") and not isinstance(item, int | float | None)
        for key, item in (*value.items(), *body.items())
        if item is not body
    )


def content_text(content: object) -> str | None:
    """The text of a message's content: a string, or blocks of which only the text ones count."""
    pieces = content_pieces(content)
    return "".join(pieces) if pieces else None


def content_pieces(content: object) -> tuple[str, ...]:
    """The strings that `content_text` joins, as the same objects."""
    if isinstance(content, str):
        return (content,)
    blocks = content if isinstance(content, list | tuple) else ()
    pieces: list[str] = []
    for is_text, texts in groupby(map(_block_text, blocks), lambda text: isinstance(text, str)):
        if is_text:  # neighbours may split a sentence, but a tool call between them ends one
            pieces += ["\n\n", *texts]
    return tuple(pieces[1:])


def _block_text(block: object) -> Any:
    if isinstance(block, str):
        return block
    if is_not_text(block):
        return None
    return field_of(
        block, next((key for key in ("text", "refusal") if has_field(block, key)), "content")
    )


def is_not_text(block: object) -> bool:
    """True for a content block that holds reasoning, a tool's work or media."""
    kind = field_of(block, "type") or field_of(block, "part_kind")
    is_other = isinstance(kind, str) and (is_unspoken(kind) or _NOT_TEXT.search(kind))
    return bool(is_other) or field_of(block, "thought") is True


def read_log(log: object) -> list[Message]:
    """The messages of a conversation in a file. Raises `ValueError` if it is malformed."""
    if not isinstance(log, list):
        raise ValueError(f"the value is {kind_of(log)}, not a list of messages.")
    messages = []
    for number, item in enumerate(log, 1):
        if not isinstance(item, dict):
            raise ValueError(f"message {number} is {kind_of(item)}, not an object.")
        item = {key.strip().lower(): value for key, value in item.items()}
        if (message := parse_message(item)) is None:
            speaker = item.get("role") or item.get("from")
            role = str(speaker or item.get("type") or "").strip().lower()
            if not speaker and role.startswith(("function", "reason")):
                continue  # logs list tool calls and reasoning between the messages
            problem = f"has the unknown role {shorten(role, 40)!r}" if role else "has no role"
            raise ValueError(f"message {number} {problem}. Use user, assistant, system or tool.")
        body, content = message.body, message.body.get(message.content_key)
        if message.role == "assistant" and body.keys().isdisjoint((*_CONTENT_KEYS, *_CALL_KEYS)):
            raise ValueError(f'message {number} has no "content".')
        if message.role in ("user", "assistant") and not isinstance(content, str | list | None):
            raise ValueError(f"the content of message {number} is {kind_of(content)}, not text.")
        messages.append(message)
    return messages


def read_message(value: object) -> Message | None:
    """`value` as a message, if it can be nothing else."""
    message = parse_message(value)
    return message if message and message.is_certain else None


def read_messages(items: Sequence[object]) -> list[Message | None]:
    """Each item as a message, or None.

    An uncertain one counts if the list is a conversation, and it has the first question's format.
    """
    parsed = [parse_message(item) for item in items]
    parsed = [it if it and (it.is_certain or it.is_bare) else None for it in parsed]
    turns = list(dropwhile(lambda item: item.role != "user", filter(None, parsed)))
    is_chat = turns and (turns[0].is_certain or any(item.role == "assistant" for item in turns))
    key = turns[0].content_key if is_chat else None
    return [it if it and (it.is_certain or it.content_key == key) else None for it in parsed]


def messages_in(value: object) -> list[Message]:
    """One message, a list of them, or the `messages` of a graph's state, a request or a prompt."""
    if not (read_message(value) or isinstance(value, list | tuple)):
        value = field_of(value, "messages")
    if message := read_message(value):
        return [message]
    return list(filter(None, read_messages(value))) if isinstance(value, list | tuple) else []


def question_in(value: object) -> str | None:
    """A string, the user's last words, or a state's question. None if `value` has none of these."""
    if (asked := _user_words(value)) or not (state := state_of(value)):
        return asked
    keys = ("messages", *QUESTION_KEYS)  # a graph takes a bare string as the user's message
    return next(filter(None, (_user_words(state.get(key)) for key in keys)), asked)


def history_in(value: object) -> list[ChatMessage]:
    """The recent turns before the user's last words, in what `messages_in` reads."""
    turns = [item for item in messages_in(value) if item.text and item.role in _SPEAKERS]
    asked_at = next((at for at in reversed(range(len(turns))) if turns[at].role == "user"), 0)
    return as_history(turns[max(asked_at - HISTORY_MESSAGES, 0) : asked_at])


def as_history(messages: Iterable[Message]) -> list[ChatMessage]:
    """The recent ones of these messages, without system prompts and tool results."""
    return recent_history(
        [
            {"role": "user" if item.role == "user" else "assistant", "content": str(item.text)}
            for item in messages
            if item.text and item.role in _SPEAKERS
        ]
    )


def _user_words(value: object) -> str | None:
    if isinstance(value, str):
        return value
    messages = messages_in(value)
    said = (item.text for item in reversed(messages) if item.role == "user")
    return next(filter(None, said), "") if messages else None


def without_secrets(question: str) -> str:
    """Hide API keys and URL logins in an input that the application did not choose itself."""
    return _LOGIN_IN_URL.sub("[hidden]", redact(question))


def field_of(value: object, name: str) -> Any:
    """A key of a mapping or an attribute of an object, or None."""
    if type(value) is dict or value is None:  # most are, and the general test is slow
        return value.get(name) if value else None
    try:
        if isinstance(value, Mapping):
            return value.get(name)
        return getattr(value, name, None) if has_field(value, name) else None
    except Exception:  # some replies' `text` raises when there is none
        return None


def has_field(value: object, name: str) -> bool:
    """Ignores `__getattr__`, because a proxy or a mock claims to have every attribute."""
    if isinstance(value, Mapping):
        return name in value
    if isinstance(value, BaseModel) and name in (value.model_extra or ()):
        return True
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())


def state_of(value: object) -> Mapping[Any, Any] | None:
    """The contents of a dict, a pydantic model or a dataclass. Other objects are not opened."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {item.name: field_of(value, item.name) for item in fields(value)}
    return None
