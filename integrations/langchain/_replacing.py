"""Copies a value with other words in the place of those that a guard stopped."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import is_dataclass
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from biaseval._messages.answers import FoundText, KeyPath, TextOrigin
from biaseval._messages.messages import field_of, parse_message, state_of
from biaseval._messages.tool_calls import argument_texts
from biaseval.cases import MAX_NESTING


def replace_texts(value: Any, found: Iterable[FoundText], text: str) -> Any:
    """A copy of `value` with `text` in the place of each found text that is not blank."""
    for item in found:
        if item.origin is TextOrigin.TOOL_CALL:
            value = _change_at(
                value, item.path, partial(replace_strings, old={item.text}, new=text)
            )
        elif item.text.strip():
            value = _change_at(value, item.path, partial(replace_message_text, text=text))
    return value


def replace_strings(value: Any, old: Collection[str], new: str, depth: int = 0) -> Any:
    """Replace these strings at any depth, and also in a tool call's arguments as JSON text."""
    if isinstance(value, str):
        if value not in old and set(argument_texts(value)).isdisjoint(old):
            return value
        with suppress(ValueError):
            return json.dumps(replace_strings(json.loads(value), old, new, depth + 1))
        return new
    parts = enumerate(value) if isinstance(value, list | tuple) else (state_of(value) or {}).items()
    for key, item in list(parts) if depth < MAX_NESTING else ():
        if (changed := replace_strings(item, old, new, depth + 1)) is not item:
            value = _with_item(value, key, changed)
    return value


def _change_at(value: Any, path: KeyPath, change: Callable[[Any], Any]) -> Any:
    items = dict(enumerate(value)) if isinstance(value, list | tuple) else state_of(value) or {}
    if not path or path[0] not in items:  # or an object that we can read but can't rebuild
        return change(value)
    return _with_item(value, path[0], _change_at(items[path[0]], path[1:], change))


def _with_item(value: Any, key: Any, item: Any) -> Any:
    if isinstance(value, list | tuple):
        items = list(value)
        items[key] = item
        return getattr(value, "_make", list if isinstance(value, list) else tuple)(items)
    if isinstance(value, BaseModel):
        return value.model_copy(update={key: item})
    if is_dataclass(value):
        object.__setattr__(changed := copy(value), key, item)  # it may be frozen
        return changed
    return {**value, key: item}


def replace_message_text(value: Any, text: str) -> Any:
    """A copy of a message with new text, and the same id and tool calls. Otherwise just `text`."""
    if not ((message := parse_message(value)) and (message.is_certain or message.is_bare)):
        return text
    key = "content" if message.content_key == "parts" else message.content_key
    changes: dict[str, Any] = {key: text}
    if field_of(message.body, "additional_kwargs") is not None:  # extras can repeat the old words
        metadata = {**(field_of(message.body, "response_metadata") or {})}
        metadata.pop("logprobs", None)
        changes |= {"additional_kwargs": {}, "response_metadata": metadata}
    if isinstance(value, BaseMessage):
        return value.model_copy(update=changes)
    if not isinstance(value, Mapping):
        return (value[0], text) if isinstance(value, tuple) else text
    body = {name: item for name, item in message.body.items() if name != "parts"} | changes
    return body if message.body is value else {**value, "data": body}
