"""Keeps keys out of messages and verdicts that quote a server or a user's own judge."""

import os
import re
from collections.abc import Iterable, Iterator

from pydantic import SecretStr

_HIDDEN = "[hidden]"
_KEY_SHAPED = re.compile(
    r"\b(?:sk-[\w*.-]{6,}|AIza[\w-]{20,}|ya29\.[\w.-]{20,}|(?:ABSK|bedrock-api-key-)[\w+/=]{20,}"
    r"|(?<=Bearer )[\w*.~+/=-]{8,})"
)
_KEY_STARTS = ("sk-", "AIza", "ya29.", "ABSK", "bedrock-api-key-", "Bearer ")
_KEY_VARIABLES = ("_API_KEY", "_TOKEN", "_SECRET", "_TOKEN_BEDROCK", "_SECRET_ACCESS_KEY")
_KEY_ATTRIBUTE = re.compile(r"(?:^|_)(?:(?:api)?key|token|secret|password)$", re.I)
_WRAPPED_CLIENTS = ("client", "_client", "bound", "model", "llm", "__self__")
# Anything shorter is a placeholder such as "x", and hiding it would garble the message.
_SHORTEST_KEY = 6
_SHORTEST_PART = 12


class Redactor:
    """Hides `secrets`, and anything shaped like a vendor's key.

    A secret that occurs in `public` is left alone: it is a placeholder, such as "ollama".
    """

    def __init__(self, secrets: Iterable[str], public: str = "") -> None:
        known = {secret.strip() for secret in secrets}
        private = (each for each in known if len(each) >= _SHORTEST_KEY and each not in public)
        self._secrets = sorted(private, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
            # A message that was shortened may end in the first part of a key.
            if (start := text.rfind(secret[:_SHORTEST_PART])) >= 0:
                part, dots, rest = text[start:].partition("...")
                if dots and secret.startswith(part):
                    text = text[:start] + _HIDDEN + rest
        might_match = any(start in text for start in _KEY_STARTS)  # far quicker than the pattern
        return _KEY_SHAPED.sub(_HIDDEN, text) if might_match else text


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without `secrets`, the keys in the environment, or anything shaped like a key."""
    return Redactor([*secrets, *keys_in_environment()])(text)


def keys_in_environment() -> list[str]:
    return [os.getenv(name, "") for name in os.environ if name.endswith(_KEY_VARIABLES)]


def secrets_held_by(holder: object, depth: int = 2) -> Iterator[str]:
    """The keys in the attributes of a user's object, and of the client that it wraps."""
    attributes = dict(getattr(holder, "__dict__", {}))
    attributes["__self__"] = getattr(holder, "__self__", None)
    for name, value in attributes.items():
        if isinstance(value, SecretStr):
            yield value.get_secret_value()
        elif isinstance(value, str):
            if _KEY_ATTRIBUTE.search(name):
                yield value
        elif depth and value is not None and name in _WRAPPED_CLIENTS:
            yield from secrets_held_by(value, depth - 1)
