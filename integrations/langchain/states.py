"""The question and the answer in a chain's inputs and outputs, or in a graph's state."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from pydantic import BaseModel

from biaseval.tracing.values import ANSWER_KEYS, answer_in, field, question_in, role_of

_QUESTION_KEYS = ("input", "question", "query")
_NAMED = (*ANSWER_KEYS, "messages")


def question_of(inputs: object) -> str | None:
    if question := question_in(inputs):
        return question
    return next(filter(None, (question_in(field(inputs, key)) for key in _QUESTION_KEYS)), None)


def texts_of(value: object) -> dict[str, str]:
    """Each key's text, if `value` is a state or an update to one. Documents are no answer."""
    texts = {}
    for key, item in _as_state(value).items():
        if key == "messages":
            text = answer_in({key: item})
        elif key in ANSWER_KEYS or isinstance(item, str) or role_of(item) == "assistant":
            text = answer_in(item)
        else:
            continue
        if text and key not in _QUESTION_KEYS:
            texts[key] = text
    return texts


def answer_key(texts: Mapping[str, str]) -> str | None:
    """The key that holds the answer by convention, if there is one."""
    return next((key for key in _NAMED if key in texts), None)


def answer_of(outputs: object, before: Mapping[str, str], question: str | None) -> str | None:
    """What a run said. Text that it was given, in `before`, and only passed on is not its own."""
    if not _as_state(outputs):
        return answer_in(outputs)
    texts = texts_of(outputs)
    new = {key: text for key, text in texts.items() if text not in (before.get(key), question)}
    if key := answer_key(new):
        return new[key]
    return "\n\n".join(new.values()) or texts.get(answer_key(texts) or "")


def _as_state(value: object) -> Mapping[str, Any]:
    if isinstance(value, list) and value and all(map(_is_command, value)):
        return {key: item for command in value for key, item in _as_state(command).items()}
    if _is_command(value):
        return _as_state(field(value, "update"))
    if role_of(value):
        return {}
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    return value if isinstance(value, Mapping) else {}


def _is_command(value: object) -> bool:
    return type(value).__name__ == "Command"  # LangGraph may not be installed
