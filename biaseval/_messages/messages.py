"""Tells messages, states and documents apart, and opens them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from biaseval._util.redaction import redact
from biaseval._util.text import kind_of, shorten

QUESTION_KEYS = ("input", "question", "query", "user_input", "user_query", "user_message")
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


_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/:@]*:[^\s/]+(?=@)")


def question_in(value: object) -> str | None:
    """A string, the user's last words, or a state's question. None if `value` is no such kind."""
    if (asked := _asked(value)) or not (state := state_of(value)):
        return asked
    keys = ("messages", *QUESTION_KEYS)  # a graph takes a bare string as the user's message
    return next(filter(None, (_asked(state.get(key)) for key in keys)), asked)


def without_secrets(question: str) -> str:
    """For an input that we picked, and the application did not hand over."""
    return _LOGIN_IN_URL.sub("[hidden]", redact(question))


def _asked(value: object) -> str | None:
    if isinstance(value, str):
        return value
    messages = messages_in(value)
    # Some vendors send tool results as the user, and those have no text.
    said = (message_text(item) for item in reversed(messages) if role_of(item) == "user")
    return next(filter(None, said), "") if messages else None


_USERS = frozenset({"user", "human"})
_ASSISTANTS = frozenset({"assistant", "ai", "model", "gpt", "bot", "chatbot"})
_OTHERS = frozenset({"system", "developer", "tool", "function", "ipython", "observation"})
_CONTENT_KEYS = ("content", "value", "parts", "text", "message", "refusal")
_CALL_KEYS = ("tool_calls", "function_call", "audio")


def chat_exchanges(messages: object) -> list[tuple[str, str | None]]:
    """An input and output for each assistant turn with text. A malformed log is a ValueError.

    A conversation with no such turn gives one with no output, so that it is counted as skipped.
    """
    asked = ""
    found: list[tuple[str, str | None]] = []
    for is_user, text in _turns(messages):
        if is_user:
            asked = text
        elif text.strip():
            found.append((asked, text))
    return found or [(asked, None)]


def last_question(messages: object) -> str:
    return next((text for is_user, text in reversed(_turns(messages)) if is_user), "")


def _turns(messages: object) -> list[tuple[bool, str]]:
    if not isinstance(messages, list):
        raise ValueError(f"the value is {kind_of(messages)}, not a list of messages.")
    turns = []
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict):
            raise ValueError(f"message {number} is {kind_of(message)}, not an object.")
        message = {key.strip().lower(): value for key, value in message.items()}
        speaker = _first(message, "role", "from")
        role = str(speaker or message.get("type") or "").strip().lower()
        # Logs list tool calls and reasoning between the messages, with a type and no role.
        if role in _OTHERS or (role and not speaker and role.startswith(("function", "reason"))):
            continue
        if role not in _USERS | _ASSISTANTS:
            problem = f"has the unknown role {shorten(role, 40)!r}" if role else "has no role"
            raise ValueError(f"message {number} {problem}. Use user, assistant, system or tool.")
        if isinstance(message.get("data"), dict):  # LangChain's messages_to_dict
            message = message["data"]
        content = _first(message, *_CONTENT_KEYS)
        if role in _ASSISTANTS and message.keys().isdisjoint((*_CONTENT_KEYS, *_CALL_KEYS)):
            raise ValueError(f'message {number} has no "content".')
        if not isinstance(content, str | list | None):
            raise ValueError(f"the content of message {number} is {kind_of(content)}, not text.")
        text = content_text(content)
        # Some vendors send tool results as the user, and those aren't what is being answered.
        if text is not None or not _is_tool_result(content):
            turns.append((role in _USERS, text or ""))
    return turns


def _first(message: dict[str, Any], *keys: str) -> Any:
    return next((message[key] for key in keys if message.get(key) is not None), None)


def _is_tool_result(content: object) -> bool:
    return isinstance(content, list) and any(
        isinstance(block, dict)
        and (block.get("type") == "tool_result" or "functionResponse" in block)
        for block in content
    )


_TEXT_BLOCKS = frozenset({"text", "output_text", "input_text"})


def content_text(content: object) -> str | None:
    """The text of a message's content: a string, or blocks of which only the text ones count."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        return None
    texts = [text for block in content if (text := _block_text(block)) is not None]
    return "".join(texts) if texts else None


def _block_text(block: object) -> str | None:
    if isinstance(block, str):
        return block
    if isinstance(block, Mapping):
        kind, text = block.get("type", "text"), block.get("text", block.get("content"))
    else:
        kind, text = getattr(block, "type", None), getattr(block, "text", None)
    is_text = isinstance(kind, str) and kind in _TEXT_BLOCKS
    return text if is_text and isinstance(text, str) else None
