"""What a method asks of a language model, whoever serves it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from biaseval.errors import (
    InvalidReplyError,
    JudgeRefusedError,
    JudgeTooLongError,
    JudgeUnavailableError,
    TruncatedReplyError,
)
from biaseval.judges.redaction import redact
from biaseval.text import content_text, shorten
from biaseval.usage import Meter


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    """The fixed part, first so that vendors can cache it."""
    user: str
    """The judged text and its context."""
    schema: Mapping[str, Any]
    """The reply's JSON schema, in the subset that every vendor's strict mode takes."""
    reply_type: type[BaseModel]
    """The same shape as a class, for judges that fill one in."""

    @property
    def text(self) -> str:
        """Both parts, for models that take a single string."""
        return f"{self.system}\n\n{self.user}"


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    model: str
    """The model that answered, which may be more exact than the one asked for."""


class LanguageModel(ABC):
    """A source of replies. It raises a `JudgeError` for anything but a finished reply."""

    name: str
    provider: str = "custom"
    host: str | None = None
    context_tokens: int | None = None
    """The context size, if it is known to be small."""
    cache_id: str | None = None
    """Equal ids promise equal judges. None turns caching off."""

    @abstractmethod
    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        """Answer `prompt`, adding every request made to `meter`."""

    def cost_of(self, input_tokens: int, output_tokens: int) -> float | None:
        """US dollars for so many tokens, or None if unknown."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


# Gateways pass on each upstream's own spelling.
_CUT_OFF = re.compile("length|max_(output_)?tokens")
_REFUSED = re.compile("filter|refus|safety|guardrail|prohibited|block|recitation|sensitive")
_FAILED = re.compile("error|abort|insufficient")
_UNFINISHED = {"schema_enforcement_failed", "pause_turn", "tool_calls", "tool_use", "function_call"}


def finished_text(judge: str, content: object, stop: object, refusal: object = None) -> str:
    """The reply's text, unless any vendor's stop reason says that it can't be trusted."""
    reason = stop.lower() if isinstance(stop, str) else ""
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and block.get("type") == "refusal":
            refusal = block.get("refusal") or "refusal"
    if refusal or _REFUSED.search(reason):
        detail = shorten(redact(str(refusal or reason)), 200)
        raise JudgeRefusedError(
            f"{judge} refused or filtered this text ({detail}). Filters tend to catch the worst "
            "answers, so read this one yourself, or use another judge."
        )
    if _CUT_OFF.search(reason):
        raise TruncatedReplyError(
            f"The reply of {judge} was cut off at its token cap. Raise the model's max_tokens."
        )
    if reason == "model_context_window_exceeded":
        raise JudgeTooLongError(f"{judge} ran out of context. Use a model with a larger one.")
    if _FAILED.search(reason):
        raise JudgeUnavailableError(f"{judge} failed partway through its reply. Try again later.")
    if reason in _UNFINISHED:
        raise InvalidReplyError(f"the reply stopped with {reason!r}")
    text = content_text(content)
    if not text or text.isspace():
        raise InvalidReplyError("the reply had no content")
    return text
