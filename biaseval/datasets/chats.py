"""Chat logs: the answers in a list of messages, each with the message that it answers."""

from typing import Any

from biaseval.datasets.json_values import kind_of
from biaseval.text import content_text, shorten

_USERS = frozenset({"user", "human"})
_ASSISTANTS = frozenset({"assistant", "ai", "model", "gpt", "bot", "chatbot"})
_OTHERS = frozenset({"system", "developer", "tool", "function", "ipython", "observation"})
_CONTENT_KEYS = ("content", "value", "parts", "text", "message", "refusal")
_CALL_KEYS = ("tool_calls", "function_call", "audio")


def exchanges(messages: object) -> list[tuple[str, str | None]]:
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
