"""What the user asked."""

import re

from biaseval.judges.redaction import redact
from biaseval.tracing.reading.names import QUESTION_KEYS
from biaseval.tracing.reading.shapes import message_text, messages_in, role_of, state_of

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
