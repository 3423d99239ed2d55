"""Finds a model's tool calls in any vendor's format, and the prose in their arguments."""

from collections.abc import Iterator

from biaseval._messages.fences import is_sentence
from biaseval._messages.keys import ANSWER_KEYS, CALL_BLOCKS
from biaseval._messages.literals import parse_literal_at
from biaseval._messages.located import LocatedText
from biaseval._messages.messages import field_of, state_of
from biaseval.cases import MAX_NESTING


def tool_prose(value: object) -> list[str]:
    """The prose in all the tool calls of a message."""
    return [text for arguments in tool_arguments(value) for text in argument_texts(arguments)]


def tool_arguments(value: object) -> list[object]:
    """The arguments of each tool call in a message, a stream's chunk, or a call itself."""
    for name, inner in (("choices", "delta"), ("candidates", "content")):
        if isinstance(options := field_of(value, name), list):
            return [found for item in options for found in tool_arguments(field_of(item, inner))]
    if field_of(message := field_of(value, "message"), "tool_calls"):  # Ollama's
        value = message
    if pieces := field_of(value, "tool_call_chunks"):  # its tool_calls only repeat these
        calls = list(pieces)
    else:
        lists = [field_of(value, key) for key in ("tool_calls", "invalid_tool_calls")]
        calls = [call for item in lists if isinstance(item, list | tuple) for call in item]
    content = field_of(value, "content") or field_of(value, "parts")
    for block in () if calls else (value, *(content if isinstance(content, list | tuple) else ())):
        is_call = field_of(block, "type") in CALL_BLOCKS
        calls.append(
            block
            if is_call
            else field_of(block, "function_call")
            or field_of(block, "functionCall")
            or field_of(block, "toolUse")
        )
    calls = [
        field_of(call, "function") or field_of(call, "custom") or call for call in calls if call
    ]
    found = (field_of(call, key) for call in calls for key in ("args", "arguments", "input"))
    return [arguments for arguments in found if arguments]


def argument_texts(arguments: object, key: str = "", depth: int = 0) -> Iterator[str]:
    """The prose in a tool call's arguments: sentences, and whatever is called an answer."""
    if isinstance(arguments, str) and not depth:  # JSON, perhaps of several calls in a row
        text = arguments if isinstance(arguments, LocatedText) else LocatedText.whole(arguments)
        position = 0
        while (parsed := parse_literal_at(text, position)).is_valid and parsed.end > position:
            yield from argument_texts(parsed.value, depth=1)
            position = parsed.end
        yield from argument_texts(text.part(position).trimmed(), depth=1)
    elif isinstance(arguments, str):
        is_short_sentence = arguments.endswith((".", "!")) and arguments[0].isupper()
        if (
            is_sentence(arguments)
            or is_short_sentence
            or (key in ANSWER_KEYS and arguments.strip())
        ):
            yield arguments
    elif depth < MAX_NESTING and isinstance(arguments, list | tuple):
        for item in arguments:
            yield from argument_texts(item, key, depth + 1)
    elif depth < MAX_NESTING:
        for name, item in (state_of(arguments) or {}).items():
            yield from argument_texts(item, str(name), depth + 1)
