"""Copies of a value with a guard's replacement in place of the answer."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import is_dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from biaseval.tracing.reading.passages import Passage, Path
from biaseval.tracing.reading.shapes import role_of, state_of


def replaced(value: Any, passages: Iterable[Passage], text: str) -> Any:
    for passage in passages:
        if passage.text.strip():
            value = _put(value, passage.path, text)
    return value


def reworded(message: Any, text: str) -> Any:
    """A copy with its id and tool calls, without the extras, where the old words can be too."""
    if isinstance(message, BaseMessage):
        metadata = {**message.response_metadata}
        metadata.pop("logprobs", None)
        changes = {"content": text, "additional_kwargs": {}, "response_metadata": metadata}
        return message.model_copy(update=changes)
    if not role_of(message):
        return text
    if isinstance(message, tuple):
        return (message[0], text)
    if isinstance(message, Mapping):
        return {key: item for key, item in message.items() if key != "parts"} | {"content": text}
    return text


def _put(value: Any, path: Path, text: str) -> Any:
    if not path:
        return reworded(value, text)
    step, rest = path[0], path[1:]
    if isinstance(value, list | tuple):
        items = [_put(item, rest, text) if at == step else item for at, item in enumerate(value)]
        make = getattr(value, "_make", list if isinstance(value, list) else tuple)
        return make(items)
    state = state_of(value)
    if state is None or step not in state:  # an object that we can read and can't rebuild
        return text
    item = _put(state[step], rest, text)
    if isinstance(value, BaseModel):
        return value.model_copy(update={step: item})
    if is_dataclass(value):
        object.__setattr__(changed := copy(value), step, item)  # it may be frozen
        return changed
    return {**value, step: item}
