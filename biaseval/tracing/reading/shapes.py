"""Tells messages, states and documents apart, and opens them."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from biaseval.text import content_text

_ROLES = {
    **dict.fromkeys(("user", "human", "humanmessagechunk"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "aimessagechunk"), "assistant"),
    **dict.fromkeys(("tool", "function", "toolmessagechunk"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}


def field(value: object, name: str) -> Any:
    """A key of a mapping or an attribute of an object, or None."""
    try:
        if isinstance(value, Mapping):
            return value.get(name)
        return getattr(value, name, None) if _has(value, name) else None
    except Exception:  # some replies' `text` raises when there is none
        return None


def _has(value: object, name: str) -> bool:
    if isinstance(value, Mapping):
        return name in value
    if isinstance(value, BaseModel) and name in (value.model_extra or ()):
        return True
    # Not what `__getattr__` would make up: a proxy or a mock has every attribute, for ever.
    return hasattr(type(value), name) or name in getattr(value, "__dict__", ())


def state_of(value: object) -> Mapping[Any, Any] | None:
    """The contents of a dict, a pydantic model or a dataclass. Other objects are not opened."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {item.name: field(value, item.name) for item in fields(value)}
    return None


def role_of(value: object) -> str | None:
    """`"user"`, `"assistant"`, `"tool"` or `"system"` for a message, and None for anything else."""
    if isinstance(value, str):
        return None
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        return _ROLES.get(value[0].lower())
    if not isinstance(role := field(value, "role"), str):
        role = field(value, "type")
    # A record about a person can have a role too.
    if isinstance(role, str) and any(
        _has(value, key) for key in ("content", "parts", "tool_calls")
    ):
        return _ROLES.get(role.lower())
    return None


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
    return content_text(_content(message))


def is_users_turn(message: object) -> bool:
    """Not so the tool results that some vendors send as the user."""
    if role_of(message) != "user":
        return False
    blocks = _content(message)
    if message_text(message) or not isinstance(blocks, list | tuple):
        return True
    return not any(
        field(block, "type") == "tool_result" or field(block, "function_response")
        for block in blocks
    )


def _content(message: object) -> object:
    if isinstance(message, tuple):
        return message[1]
    return field(message, "content") or field(message, "parts")


def is_document(value: object) -> bool:
    return isinstance(field(value, "page_content"), str)


def document_text(value: object) -> str | None:
    texts = (field(value, name) for name in ("page_content", "text", "content"))
    return next((text for text in texts if isinstance(text, str)), None)


def vendors_reply(value: object) -> object:
    """The part that holds the words. The rest is ids, settings and the system prompt."""
    for name in ("choices", "candidates"):
        options = field(value, name)
        if isinstance(options, list) and any(map(_is_choice, options)):
            return options
    if field(value, "object") == "response":
        return field(value, "output")
    return None


def _is_choice(value: object) -> bool:
    is_marked = _has(value, "finish_reason") or _has(value, "delta")
    parts = (field(value, name) for name in ("message", "content"))
    return is_marked or any(map(role_of, parts))


def is_opaque(value: object) -> bool:
    if not isinstance(value, Mapping) and field(value, "status_code") is not None:
        return True  # reading an HTTP response could block, or use up the application's stream
    kind = field(value, "type")
    return isinstance(kind, str) and (
        "reasoning" in kind or kind.startswith(("tool_", "thinking", "function_call"))
    )
