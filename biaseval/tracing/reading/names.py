"""What the name of a key or a parameter says about its value."""

import re
from functools import lru_cache

STRUCTURED = "structured_response"
ANSWER_KEYS = ("output", "answer", "response", "result", "reply", "text", STRUCTURED)
WRAPPER_KEYS = ("output_text", "message", "delta", "content", "parts")
"""These hold the answer in a vendor's types, and anything at all in an application's."""
QUESTION_KEYS = ("input", "question", "query", "user_input", "user_query", "user_message")

# Matched against the end of a name, so `source_documents` and `chat_history` are among them.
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
_IDENTIFIER = re.compile(r"[\d_/@]")
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[- ]")


def is_private(name: str) -> bool:
    """A secret or a setting, which is nobody's words."""
    return bool(_PRIVATE.search(_snake_case(name)))


def is_background(name: str) -> bool:
    """What an answer was made from, or bookkeeping about it."""
    return bool(_BACKGROUND.search(_snake_case(name)))


def is_label(name: str, text: str) -> bool:
    """An id, a status or the like. A sentence is never one, whatever it is called."""
    if not text.isascii() or len(text.split(maxsplit=2)) > 2:
        return False
    if is_private(name) or _LABEL.search(_snake_case(name)):
        return True
    return len(text.split()) == 1 and bool(_IDENTIFIER.search(text))


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()
