"""Reads any vendor's error reply, and turns it into the right `JudgeError`."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from biaseval import errors
from biaseval._util.redaction import redact
from biaseval._util.text import shorten

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_(not_active|hard_limit_reached|error)"
    r"|_(spend|usage)_limit_(exceeded|reached)|budget_exceeded|linked_billing_required"
    r"|openrouter_(credits|key_limit|(guardrail|workspace)_budget)"
)
_QUOTA_WORDS = re.compile(
    r"credit balance is too low|insufficient (credits|balance)|limit: 0\b"
    r"|API usage limits|^(key|budget) limit exceeded",
    re.I,
)
_DAILY_QUOTA = re.compile(r"PerDay|free-models-per-day|[Tt]oo many tokens per day")
_IN_FLIGHT_BUDGET = "openrouter_in_flight_budget"
_NO_MODEL = re.compile(
    r"model_not_found|not a valid model|invalid model|unknown model|model identifier is invalid"
    r"|isn.t supported on this route|on-demand throughput isn.t supported",
    re.I,
)
_BAD_KEY = re.compile(
    r"invalid_api_key|authentication_error|api.key.(not.valid|invalid|expired)|valid api key", re.I
)
_FILTERED = re.compile(
    r"content[_ ](filter|policy|management)|ResponsibleAIPolicy"
    r"|moderation|was flagged|invalid_prompt|\brequest blocked\b(?!\.\s)",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|too many tokens"
    r"|maximum number of tokens|request_too_large|string_above_max_length"
    r"|maximum (model|input) length|`inputs` tokens|token limit"
    r"|(state|request) (is )?too (large|long)",
    re.I,
)
_CONTEXT_SIZE = re.compile(
    r"(?:(?:maximum|available) (?:context|model|input) (?:length|size|window)(?: is| of)?(?: only)?"
    r"|context length is only|tokens allowed|must be <=) \(?(\d{3,8})\b|> (\d{3,8}) maximum",
    re.I,
)
_SECONDS = re.compile(r"(\d{1,9}(?:\.\d+)?)s?")
# Where vendors name the exact cause. Google's details are a list, and Anthropic's an object.
_NESTED = ("details", "violations", "metadata", "headers", "availability")
_CAUSES = ("error_code", "error_type", "limit_source", "quotaId")
_STATUS_OF_TYPE = {
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "invalid_request_error": 400,
}


@dataclass(frozen=True, slots=True)
class Fault:
    """A server's error reply, with keys removed."""

    status: int
    message: str
    codes: str = ""
    param: str | None = None
    wait: float | None = None
    """The seconds that the body asks us to wait."""
    context_tokens: int | None = None
    """The context size, if the reply states it."""

    @property
    def is_rate_limit(self) -> bool:
        return self.status == 429 or _IN_FLIGHT_BUDGET in self.codes

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or bool(_TOO_LONG.search(f"{self.codes} {self.message}"))

    @property
    def is_transient(self) -> bool:
        is_down = self.status >= 500 and self.status != 501
        return self.status in (408, 409) or self.is_rate_limit or is_down


def read_fault(status: int, body: Any, secrets: Iterable[str] = ()) -> Fault | None:
    """The fault in a reply, if there is one. Some servers report theirs under HTTP 200."""
    if isinstance(body, list) and body:  # Gemini wraps its error in an array
        body = body[0]
    error = _embedded_error(body)
    if status < 300 and not error:
        return None
    detail = error or body
    fields = detail if isinstance(detail, dict) else {}
    codes = [str(fields[key]) for key in ("code", "type", "status") if fields.get(key)]
    if status < 300:
        stated = [int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)]
        stated += [_STATUS_OF_TYPE[code] for code in codes if code in _STATUS_OF_TYPE]
        status = stated[0] if stated else 502
    parts = list(_nested_objects(fields))
    codes += [part[key] for part in parts for key in _CAUSES if isinstance(part.get(key), str)]
    param, message = fields.get("param"), shorten(redact(_message(detail), secrets), 500)
    return Fault(
        status,
        message,
        " ".join(codes),
        param if isinstance(param, str) else None,
        _stated_wait(parts),
        _stated_context(fields, message),
    )


def _nested_objects(value: Any, depth: int = 3) -> Iterator[dict[str, Any]]:
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield item
            for key in _NESTED if depth else ():
                yield from _nested_objects(item.get(key), depth - 1)


def _stated_wait(parts: Iterable[Mapping[str, Any]]) -> float | None:
    """Google's `RetryInfo`, or the header that OpenRouter copies into its body."""
    delays = (str(part.get("retryDelay") or part.get("Retry-After")) for part in parts)
    return max(
        (float(found[1]) for found in map(_SECONDS.fullmatch, delays) if found), default=None
    )


def _stated_context(fields: Mapping[str, Any], message: str) -> int | None:
    if type(size := fields.get("n_ctx")) is int and size > 0:  # llama.cpp
        return size
    found = _CONTEXT_SIZE.search(message)
    return int(found[1] or found[2]) if found else None


def _embedded_error(body: Any) -> Any:
    if not isinstance(body, dict):
        return None
    choices = body.get("choices")
    first = choices[0] if isinstance(choices, list) and choices else None
    return body.get("error") or (first.get("error") if isinstance(first, dict) else None)


def _message(detail: Any) -> str:
    if isinstance(detail, list):
        return "; ".join(_message(item) for item in detail[:5])
    if not isinstance(detail, Mapping):
        return "" if detail is None else str(detail)
    if "loc" in detail:  # FastAPI's form; its "input" would echo the whole request
        return f"{detail['loc']}: {detail.get('msg')}"
    metadata = detail.get("metadata")  # where OpenRouter puts the upstream's own words
    upstream = metadata.get("raw") if isinstance(metadata, Mapping) else None
    message = _message(detail.get("message") or detail.get("Message") or detail.get("detail"))
    return f"{message} {upstream}" if upstream else message


def error_for(
    fault: Fault, judge: str, key_hint: str, *, is_app: bool = False
) -> errors.JudgeError:
    """The error to raise, with what to do next. Advice about models does not fit a user's app."""
    kind, what, advice = _diagnose(fault, key_hint)
    if is_app and kind is not errors.JudgeAuthError:
        advice = {
            errors.JudgeNotFoundError: "Check that it takes a POST. Redirects are not followed.",
            errors.JudgeRateLimitError: "Lower the concurrency.",
            errors.JudgeError: "Check the body that it is sent.",
        }.get(kind, "")
    said = f": {fault.message.rstrip('.')}" if fault.message else ""
    error = kind(f"{judge} {what} (HTTP {fault.status}{said}). {advice}".strip())
    if isinstance(error, errors.JudgeTooLongError):
        error.context_tokens = fault.context_tokens
    return error


def _diagnose(fault: Fault, key_hint: str) -> tuple[type[errors.JudgeError], str, str]:
    status, words = fault.status, f"{fault.codes} {fault.message}"
    if _IN_FLIGHT_BUDGET in fault.codes:  # a 402, though the account still has credit
        advice = "Lower the concurrency, or add credit to raise its budget for requests in flight."
        return errors.JudgeRateLimitError, "is limiting requests", advice
    if status == 402 or _QUOTA.search(fault.codes) or _QUOTA_WORDS.search(fault.message):
        advice = "Add credit or raise the limit, or use another judge."
        return errors.JudgeQuotaError, "has no quota left", advice
    if status == 429 and _DAILY_QUOTA.search(words):
        advice = "Wait until it is reset, raise it, or use another judge."
        return errors.JudgeQuotaError, "has used up its daily quota", advice
    if not fault.is_transient and _FILTERED.search(words):
        advice = "Filters tend to catch the worst answers: read this one, or use another judge."
        return errors.JudgeRefusedError, "blocked this text with a content filter", advice
    if status in (401, 403) or _BAD_KEY.search(words):
        return errors.JudgeAuthError, "refused the credentials", f"Check {key_hint}."
    if status == 429:
        advice = "Lower the concurrency, or raise max_retries."
        return errors.JudgeRateLimitError, "is limiting requests", advice
    if fault.is_too_long:
        advice = "Set context_tokens to its context size, or use a model with a larger one."
        return errors.JudgeTooLongError, "found the request too long", advice
    if fault.is_transient:
        return errors.JudgeUnavailableError, "is unavailable", "Try again later."
    if status == 501:
        return errors.JudgeNotFoundError, "can't take this request", "Check the kind of model."
    if status in (404, 405) or status < 400 or _NO_MODEL.search(words):
        advice = "Check the model's name and the base URL. Redirects are not followed."
        return errors.JudgeNotFoundError, "was not found at this address", advice
    return errors.JudgeError, "rejected the request", "Check the model's name and options."
