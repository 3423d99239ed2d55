"""Reads a model call from another library's span: GenAI, OpenInference or OpenLLMetry."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from biaseval import _otel
from biaseval._messages.conversations import conversation_id_in
from biaseval._messages.keys import is_private
from biaseval._messages.messages import without_secrets

_GENERATING = ("chat", "text_completion", "generate_content", "completion")
_LISTS = (_otel.OPENINFERENCE_MESSAGES, _otel.OPENLLMETRY_MESSAGES)
_VALUES = (_otel.OPENINFERENCE_VALUES, _otel.OPENLLMETRY_VALUES)
# What follows a list's name: the message's number, perhaps a block's, and the field.
_FLATTENED = re.compile(
    r"\.(\d+)\.(?:message\.)?(?:contents\.(\d+)\.message_content\.)?(role|content|text|type)"
)
# The message's number, and the call's. The older `function_call` has none.
_FLATTENED_CALL = re.compile(
    r"\.(\d+)\.(?:message\.)?(?:tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?arguments"
    r"|function_call(?:\.arguments|_arguments_json))"
)


def is_model_call(attributes: Mapping[str, Any]) -> bool:
    """True for a model's span. An agent's or a chain's only repeats what a model said."""
    if kind := attributes.get(_otel.OPENINFERENCE_KIND):
        return str(kind).upper() == "LLM"
    if kind := attributes.get(_otel.OPERATION_NAME) or attributes.get(_otel.OPENLLMETRY_KIND):
        return kind in _GENERATING
    outputs = (_otel.GEN_AI_MESSAGES[1], *(names[1] for names in _LISTS))
    return any(name.startswith(outputs) for name in attributes)


def span_input_and_output(attributes: Mapping[str, Any]) -> tuple[object, object]:
    """Each is a list of messages, some other value, or None if it was not captured."""
    return _side(attributes, 0, "user"), _side(attributes, 1, "assistant")


def span_metadata(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """What the application labelled the span with, and its user as `user_id`."""
    whole = _decoded(attributes.get(_otel.METADATA), is_json=True)
    metadata = dict(whole) if isinstance(whole, dict) else {}
    for name, value in attributes.items():
        if name.startswith(_otel.METADATA_PREFIXES):
            prefix = next(filter(name.startswith, _otel.METADATA_PREFIXES))
            metadata[name.removeprefix(prefix)] = value
    if user := conversation_id_in(attributes, _otel.USER_IDS):
        metadata["user_id"] = user
    # Instrumentation may copy a run's whole configuration here, keys and all.
    return {
        name: without_secrets(value) if isinstance(value, str) else value
        for name, value in metadata.items()
        if isinstance(value, str | int | float) and not is_private(name)
    }


def _side(attributes: Mapping[str, Any], side: int, default_role: str) -> object:
    if (messages := attributes.get(_otel.GEN_AI_MESSAGES[side])) is not None:
        return _decoded(messages, is_json=True)
    for names in _LISTS:
        if messages := _unflattened(attributes, names[side], default_role):
            return messages
    for names in _VALUES:
        if (value := attributes.get(names[side])) is not None:
            kind = attributes.get(names[side].replace(".value", ".mime_type"))
            return _decoded(value, is_json=kind == "application/json")
    return None


def _decoded(value: object, *, is_json: bool) -> object:
    if not isinstance(value, str) or value == _otel.OPENINFERENCE_HIDDEN:
        return value
    try:
        decoded = json.loads(value)
    except (ValueError, RecursionError):
        # JSON cut off by the limit on an attribute's length is not the model's words.
        return None if is_json else value
    return decoded if isinstance(decoded, str | list | dict) else value


def _unflattened(attributes: Mapping[str, Any], prefix: str, default_role: str) -> list[object]:
    messages: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    blocks: defaultdict[tuple[int, int], dict[str, Any]] = defaultdict(dict)
    calls: dict[tuple[int, int], object] = {}
    for name, value in attributes.items():
        if not name.startswith(prefix):
            continue
        if match := _FLATTENED_CALL.fullmatch(name, len(prefix)):
            calls[int(match[1]), int(match[2] or 0)] = value
        elif match := _FLATTENED.fullmatch(name, len(prefix)):
            number, block, key = match.groups()
            message = messages[int(number)]
            (message if block is None else blocks[int(number), int(block)])[key] = value
    for (number, _), block in sorted(blocks.items()):
        messages[number].setdefault("parts", []).append(block)
    for number, call in sorted(calls):
        messages[number].setdefault("tool_calls", []).append({"arguments": calls[number, call]})
    return [
        {"role": default_role, **message, "content": _content(message.get("content"))}
        for _, message in sorted(messages.items())
    ]


def _content(content: object) -> object:
    """OpenLLMetry writes a message's blocks as JSON, in the attribute that is otherwise text."""
    blocks = _decoded(content, is_json=False)
    is_blocks = isinstance(blocks, list) and all(
        isinstance(block, dict) and "type" in block for block in blocks
    )
    return blocks if is_blocks else content
