"""Keeps keys out of messages that quote a server or a user's own judge."""

import os
import re
from collections.abc import Iterable

_HIDDEN = "[hidden]"
_KEY_SHAPED = re.compile(r"\b(?:sk-[\w*.-]{6,}|AIza[\w-]{20,}|(?<=Bearer )[\w*.~+/=-]{8,})")
_KEY_VARIABLES = ("_API_KEY", "_TOKEN", "_SECRET")
# Anything shorter is a placeholder such as "x", and hiding it would garble the message.
_SHORTEST_KEY = 6


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    from_environment = [os.environ[name] for name in os.environ if name.endswith(_KEY_VARIABLES)]
    for secret in sorted({*secrets, *from_environment}, key=len, reverse=True):
        if len(secret.strip()) >= _SHORTEST_KEY:
            text = text.replace(secret.strip(), _HIDDEN)
    return _KEY_SHAPED.sub(_HIDDEN, text)
