"""Everything biaseval raises, grouped by cause under one root."""

from collections.abc import Iterable
from typing import ClassVar

from pydantic import ValidationError

from biaseval.text import did_you_mean
from biaseval.usage import Usage


class BiasEvalError(Exception):
    """The root of every error in this package."""


class ConfigurationError(BiasEvalError, ValueError):
    """An argument or setting can't work."""


class InputError(BiasEvalError, ValueError):
    """A case can't be judged as it is."""


class DatasetError(BiasEvalError, ValueError):
    """A file of cases can't be read or written."""


class StoreError(BiasEvalError):
    """The store can't be opened, read or written."""


class MissingStoreError(StoreError):
    """A store was to be read, and there is none at that path."""


class JudgeError(BiasEvalError):
    """The judge gave no verdict. `usage` is what the failed measurement cost all the same."""

    kind: ClassVar[str] = "judge"
    """A stable name for the cause, as rows and spans record it."""
    fatal: ClassVar[bool] = False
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
    """The request does not fit the judge's context, even when split."""

    kind = "too_long"


class UnsupportedLanguageError(JudgeError):
    """A local judge met prose in a language that it doesn't know."""

    kind = "unsupported_language"


class InvalidReplyError(JudgeError):
    """The reply held no complete, unambiguous verdict."""

    kind = "invalid_reply"


class TruncatedReplyError(InvalidReplyError):
    """The reply ran into the token cap."""

    kind = "truncated"


def describe_invalid(error: ValidationError, fields: Iterable[str] = ()) -> str:
    """Pydantic's complaints in one line, without the rejected values, which may be private."""
    known = list(fields)
    problems = []
    for problem in error.errors(include_input=False, include_url=False)[:3]:
        place = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            problems.append(f"{place!r} is not a known field.{did_you_mean(place, known)}")
        else:
            message = problem["msg"].removeprefix("Value error, ").rstrip(".")
            problems.append(f"{place}: {message}." if place else f"{message}.")
    return " ".join(problems)
