"""What the name of a key, a parameter or an event says about the text under it."""

import re
from functools import lru_cache

STRUCTURED = "structured_response"
ANSWER_KEYS = ("output", "answer", "response", "result", "reply", "text", STRUCTURED)
# These hold the answer in a vendor's types, but may hold anything in an application's.
WRAPPER_KEYS = ("output_text", "message", "delta", "content", "parts")
TEXT_KEYS = (*WRAPPER_KEYS, *ANSWER_KEYS)

# What an answer was made from. Matched at the end of a name, so `chat_history` is included.
_BACKGROUND = re.compile(
    r"(^|_)(sources?|source_nodes|documents?|docs?|contexts?|citations|passages|search_results"
    r"|history|prompt|intermediate_steps|tool_calls|tools|reasoning_content|thinking|metadata"
    r"|usage|headers|kwargs)$|^(retrieved|_)"
)
_PRIVATE = re.compile(
    r"(^|_)(auth|authorization|credentials?|dsn|password|secret)(_|$)"
    r"|(^|_)((api)?keys?|token|ur[il]s?|connection_string|model(_name|_id)?)$"
)
_LABEL = re.compile(r"(^|_)(ids?|status|type|role|object|(finish|stop|done)_reason|next)$")
_INPUT = re.compile(
    r"^(user|human)(_|$)|(^|_)(inputs?|question|query|request|instructions?|task|topic)$"
)
_IDENTIFIER = re.compile(r"[\d_/@]")
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[- ]")
CALL_BLOCKS = (
    *("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "function_call"),
    *("custom_tool_call", "mcp_call", "tool-call", "tool-input-available"),
)
_NOT_SAID = re.compile(
    r"reasoning|thinking|thought|^tool[_-]|^function_call|_tool_|_retriever_|_prompt_"
)


def is_background(name: str) -> bool:
    """True for the name of something that an answer was made from, such as its sources."""
    return bool(_BACKGROUND.search(_snake_case(name)))


def is_input_name(name: str) -> bool:
    """True for a name that chains usually give to what they were asked."""
    return bool(_INPUT.search(_snake_case(name)))


def is_unspoken(kind: str) -> bool:
    """True for the type of a block or an event that holds reasoning or a tool's work."""
    return bool(_NOT_SAID.search(kind))


def is_bookkeeping(event: str) -> bool:
    """True for the name of a stream's event that carries reasoning, tool results or sources."""
    name = _snake_case(event)
    if event in CALL_BLOCKS or name in CALL_BLOCKS or "_with_" in name:  # answer_with_sources
        return False
    return is_unspoken(name) or is_background(name)


def is_private(name: str) -> bool:
    """True if a key or parameter with this name holds a secret or a setting."""
    return bool(_PRIVATE.search(_snake_case(name)))


def is_label(name: str, text: str, is_chunk: bool) -> bool:
    """True for an id, a status or the like. A sentence is never a label, whatever its key."""
    if not text.isascii() or len(text.split(maxsplit=2)) > 2:
        return False
    if is_chunk and name == "token":
        return False
    if is_private(name) or _LABEL.search(_snake_case(name)):
        return True
    return not is_chunk and len(text.split()) == 1 and bool(_IDENTIFIER.search(text))


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()
