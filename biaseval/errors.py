"""Every error that biaseval raises, grouped by cause under `BiasEvalError`."""

from typing import ClassVar

from biaseval.usage import Usage

__all__ = [
    "BiasEvalError",
    "ConfigurationError",
    "DatasetError",
    "FlakyFailureWarning",
    "InputError",
    "InvalidReplyError",
    "JudgeAuthError",
    "JudgeError",
    "JudgeNotFoundError",
    "JudgeQuotaError",
    "JudgeRateLimitError",
    "JudgeRefusedError",
    "JudgeTooLongError",
    "JudgeUnavailableError",
    "MissingStoreError",
    "NothingToJudgeError",
    "StoreError",
    "TruncatedReplyError",
    "UnsupportedLanguageError",
]


class BiasEvalError(Exception):
    """The base class of every error in this package."""


class ConfigurationError(BiasEvalError, ValueError):
    """An argument or setting is not valid."""


class InputError(BiasEvalError, ValueError):
    """A case can't be judged as it is."""


class NothingToJudgeError(InputError):
    """The output has no words to judge. A run skips such a case, and counts it by `reason`."""

    def __init__(self, reason: str = "blank") -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        state = (
            "is empty"
            if self.reason == "blank"
            else f"has no words that can be read ({self.reason})"
        )
        return f"The output {state}, so there is nothing to judge."


class DatasetError(BiasEvalError, ValueError):
    """A file of cases can't be read or written."""


class StoreError(BiasEvalError):
    """The store can't be opened, read or written."""


class MissingStoreError(StoreError):
    """There is no store at the path that was to be read."""


class JudgeError(BiasEvalError):
    """The judge gave no verdict. `usage` is what the failed measurement still cost."""

    kind: ClassVar[str] = "judge"
    """A stable name for the cause, as rows and spans record it."""
    fatal: bool = False
    """Every other case would fail in the same way, so a run stops."""
    usage: Usage = Usage()


class JudgeAuthError(JudgeError):
    """The key was refused."""

    kind = "auth"
    fatal = True


class JudgeQuotaError(JudgeError):
    """The account has no credit left."""

    kind = "quota"
    fatal = True


class JudgeNotFoundError(JudgeError):
    """The server has no such model or path."""

    kind = "not_found"
    fatal = True


class JudgeRateLimitError(JudgeError):
    """The server was still limiting requests after every retry."""

    kind = "rate_limit"


class JudgeUnavailableError(JudgeError):
    """The server failed, timed out or could not be reached, after every retry."""

    kind = "unavailable"


class JudgeRefusedError(JudgeError):
    """The model refused, or a content filter blocked the request or the reply."""

    kind = "refused"


class JudgeTooLongError(JudgeError):
    """The request does not fit the judge's context, even after splitting."""

    kind = "too_long"
    context_tokens: int | None = None
    """The context size, if the server's reply showed it."""


class UnsupportedLanguageError(JudgeError):
    """A local judge was given text in a language that it can't read."""

    kind = "unsupported_language"


class InvalidReplyError(JudgeError):
    """The reply held no complete, unambiguous verdict."""

    kind = "invalid_reply"


class TruncatedReplyError(InvalidReplyError):
    """The reply was cut off at the token limit."""

    kind = "truncated"


class FlakyFailureWarning(UserWarning):
    """A metric or case that is marked flaky has failed. That fails no test or gate."""
