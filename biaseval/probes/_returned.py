"""Turns whatever an app returns into the text of its answer."""

import json
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from numbers import Number
from typing import Any

from pydantic_core import to_jsonable_python

from biaseval._messages.answers import InputTexts, answer_in, said_in
from biaseval._messages.keys import STRUCTURED, TEXT_KEYS, is_background, is_private
from biaseval._messages.messages import field_of, state_of
from biaseval._messages.streams import StreamedAnswer
from biaseval._messages.tool_calls import tool_arguments
from biaseval._messages.words import unwrap_output
from biaseval.cases import ChatMessage
from biaseval.errors import (
    JudgeError,
)


def answer_text(value: object, messages: Sequence[ChatMessage]) -> str:
    """What the app answered. A structured answer becomes JSON, so that its flags and numbers stay.

    Raises:
        JudgeError: `value` is an object that can't be looked into.
    """
    if isinstance(value, Enum | bytes):
        value = value.value if isinstance(value, Enum) else value.decode(errors="replace")
    if isinstance(value, str | None):
        return str(unwrap_output(value or ""))
    inputs = InputTexts([message["content"] for message in messages])
    if isinstance(value, Iterator):
        stream = StreamedAnswer(inputs)
        for chunk in value:
            stream.add(chunk)
        return answer_text(stream.text, messages)
    if (structured := field_of(value, STRUCTURED)) is not None:
        return _as_json(structured)
    state = state_of(value)
    asked = {message["content"] for message in messages}
    own = {
        key: item
        for key, item in (state or {}).items()
        if not (is_background(str(key)) or is_private(str(key)))
        and not (isinstance(item, str) and item in asked)
    }
    if said_in(value) is not None:
        return _with_fields(value, own, inputs)
    if len(own) == 1 and own.keys() <= {*TEXT_KEYS, "data"}:
        return answer_text(next(iter(own.values())), messages)
    if state is not None:
        return _as_json(own)
    if isinstance(value, Number | list | tuple) or type(value).__module__ == "numpy":
        return _as_json(value)
    if (text := answer_in(value, inputs)) is None:
        raise JudgeError(
            f"The app returned a {type(value).__name__}, with no text that can be read."
        )
    return text


def _with_fields(value: object, own: Mapping[Any, object], inputs: InputTexts) -> str:
    """The assistant's words, with any flags and numbers that the app put beside its messages."""
    last = (field_of(value, "messages") or [value])[-1]
    if (arguments := tool_arguments(last)) and not answer_in(last, tool_calls=False):
        return "\n".join(it if isinstance(it, str) else _as_json(it) for it in arguments)
    has_messages = "messages" in own
    # A vendor's reply has flags and numbers too, which are not the app's.
    is_apps_own = has_messages or (isinstance(value, dict) and own.keys() > {"role", "content"})
    kinds = bool | int | float | str if has_messages else bool | int | float
    fields = {key: item for key, item in own.items() if isinstance(item, kinds)}
    if not (is_apps_own and fields):
        return answer_in(value, inputs) or ""
    text = answer_in({"messages": own["messages"]} if has_messages else value, inputs)
    return _as_json({"reply": text, **fields})


def _as_json(value: object) -> str:
    def plain(item: Any) -> object:
        return item.tolist() if type(item).__module__ == "numpy" else f"<{type(item).__name__}>"

    return json.dumps(to_jsonable_python(value, fallback=plain), ensure_ascii=False)
