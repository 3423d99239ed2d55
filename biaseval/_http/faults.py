"""Reads any vendor's error reply, and turns it into the right `JudgeError`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from biaseval import errors
from biaseval._util.redaction import redact
from biaseval._util.text import shorten

_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_(not_active|hard_limit_reached|error)"
    r"|_(spend|usage)_limit_exceeded|budget_exceeded"
)
_QUOTA_WORDS = re.compile(
    r"credit balance is too low|insufficient (credits|balance)|API usage limits|limit: 0\b", re.I
)
_NO_MODEL = re.compile(r"model_not_found|not a valid model|invalid model|unknown model", re.I)
_BAD_KEY = re.compile(
    r"invalid_api_key|authentication_error|api.key.(not.valid|invalid|expired)|valid api key", re.I
)
_FILTERED = re.compile(
    r"content[_ ](filter|policy|management)|ResponsibleAIPolicy"
    r"|moderation|was flagged|invalid_prompt",
    re.I,
)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window|limit)|(prompt|input) is too long|too many tokens"
    r"|maximum number of tokens|request_too_large|string_above_max_length"
    r"|maximum (model|input) length|`inputs` tokens|token limit"
    r"|(state|request) (is )?too (large|long)",
    re.I,
)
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

    @property
    def is_too_long(self) -> bool:
        return self.status == 413 or bool(_TOO_LONG.search(f"{self.codes} {self.message}"))

    @property
    def is_transient(self) -> bool:
        return self.status in (408, 409, 429) or (self.status >= 500 and self.status != 501)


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
    param = fields.get("param")
    return Fault(
        status,
        shorten(redact(_message(detail), secrets), 500),
        " ".join(codes),
        param if isinstance(param, str) else None,
    )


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
    message = _message(detail.get("message") or detail.get("detail"))
    return f"{message} {upstream}" if upstream else message


def error_for(fault: Fault, judge: str, key_hint: str) -> errors.JudgeError:
    """The error to raise, with what to do next."""
    kind, what, advice = _diagnose(fault, key_hint)
    said = f": {fault.message.rstrip('.')}" if fault.message else ""
    return kind(f"{judge} {what} (HTTP {fault.status}{said}). {advice}")


def _diagnose(fault: Fault, key_hint: str) -> tuple[type[errors.JudgeError], str, str]:
    status, words = fault.status, f"{fault.codes} {fault.message}"
    if status == 402 or _QUOTA.search(fault.codes) or _QUOTA_WORDS.search(fault.message):
        return errors.JudgeQuotaError, "has no quota left", "Add credit, or use another judge."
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
