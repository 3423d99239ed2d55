"""The text in what an application passes around: strings, messages, replies and their chunks.

Vendors' types are known by their shape, so none is imported. Nothing is ever turned into a repr.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from biaseval.text import content_text

ANSWER_KEYS = ("output", "answer", "response", "result", "reply", "text")

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessagechunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("system", "developer", "tool", "function", "toolmessagechunk"), "other"),
}
_DELTA_EVENTS = ("content_block_delta", "response.output_text.delta")
_WRAPPERS = ("output_text", "page_content", "message", "delta", "content", "parts")
_MAX_DEPTH = 6


def field(value: object, name: str) -> Any:
    """A key of a mapping or an attribute of an object, or None."""
    try:
        if isinstance(value, Mapping):
            return value.get(name)
        # Not what `__getattr__` would make up: a proxy or a mock has every attribute, for ever.
        is_real = hasattr(type(value), name) or name in getattr(value, "__dict__", ())
        return getattr(value, name, None) if is_real or isinstance(value, BaseModel) else None
    except Exception:  # some replies' `text` raises when there is none
        return None


def role_of(value: object) -> str | None:
    """`"user"`, `"assistant"` or `"other"` for a message, and None for anything else."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        return _ROLES.get(value[0].lower())
    if not isinstance(role := field(value, "role"), str):
        role = field(value, "type")
    return _ROLES.get(role.lower()) if isinstance(role, str) else None


def messages_in(value: object) -> Sequence[object]:
    """One message, a list of them, or those of a graph's state, a request or a prompt."""
    if role_of(value):
        return [value]
    if not isinstance(value, list | tuple):
        value = field(value, "messages")
    if role_of(value):
        return [value]
    return [item for item in value if role_of(item)] if isinstance(value, list | tuple) else []


def message_text(message: object) -> str | None:
    if isinstance(message, tuple):
        return content_text(message[1])
    return content_text(field(message, "content") or field(message, "parts"))


def question_in(value: object) -> str | None:
    """A string, or the last thing that the user said. None if `value` is neither kind."""
    if isinstance(value, str):
        return value
    messages = messages_in(value)
    # Some vendors send tool results as the user, and those have no text.
    said = (message_text(item) for item in reversed(messages) if role_of(item) == "user")
    return next(filter(None, said), "") if messages else None


def answer_in(value: object, depth: int = 0) -> str | None:
    """The text of a return value, or None if it has none."""
    if isinstance(value, str):
        return str.__str__(value)  # a subclass, such as an enum, may have other ideas
    if value is None or depth > _MAX_DEPTH:
        return None
    if role_of(value):
        return message_text(value)
    if not isinstance(value, Mapping) and field(value, "status_code") is not None:
        return None  # reading an HTTP response could block, or use up the application's stream
    if messages := messages_in(value):
        if role_of(messages[-1]) != "user":
            return message_text(messages[-1])
    elif isinstance(value, list | tuple):
        if any(field(item, "type") in ("text", "output_text") for item in value):
            return content_text(value)  # blocks of one message, which may split a sentence
        return "\n\n".join(filter(None, (answer_in(item, depth + 1) for item in value))) or None
    if isinstance(choices := field(value, "choices"), list):
        return answer_in(choices, depth + 1)
    kind = field(value, "type")
    if isinstance(kind, str) and ("reasoning" in kind or kind.startswith(("tool_", "thinking"))):
        return None
    texts = (answer_in(field(value, name), depth + 1) for name in (*_WRAPPERS, *ANSWER_KEYS))
    return next(filter(None, texts), None)


def chunk_text(chunk: object) -> str | None:
    """What one item of a stream adds to the answer."""
    if isinstance(chunk, str):
        return chunk
    kind = field(chunk, "type")
    if kind in _DELTA_EVENTS:
        return answer_in(field(chunk, "delta"))
    # The vendors' other events repeat text that the deltas have given.
    if isinstance(kind, str) and kind.startswith(("response.", "content_block_", "message_")):
        return None
    if any(role_of(message) != "assistant" for message in messages_in(chunk)[-1:]):
        return None
    return answer_in(chunk)
