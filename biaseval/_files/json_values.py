"""Parsing one JSON value, within the nesting limit and with no key lost to a duplicate."""

import json
from collections import Counter
from typing import Any

from biaseval._files.source import MAX_NESTING, too_deep


class DuplicateKeyError(ValueError):
    """An object gives one key two values, of which a parser would keep only the last."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise DuplicateKeyError(f"the key {key!r} appears more than once")
    return result


# strict=False lets a typed tab or line break stand inside a string.
_DECODER = json.JSONDecoder(object_pairs_hook=_object, strict=False)
_KEEPING_LAST = json.JSONDecoder(strict=False)


def parse_json(text: str, place: str) -> Any:
    """All of `text` as one value. Bad JSON is a ValueError, and too deep a DatasetError."""
    value, end = parse_json_at(text, len(text) - len(text.lstrip()), place)
    if text[end:].strip():
        raise json.JSONDecodeError("Extra data", text, end)
    return value


def parse_json_at(text: str, start: int, place: str, *, unique: bool = True) -> tuple[Any, int]:
    """The value that begins at `start`, and where it ends."""
    try:
        value, end = (_DECODER if unique else _KEEPING_LAST).raw_decode(text, start)
    except RecursionError:
        raise too_deep(place) from None
    brackets = text.count("[", start, end) + text.count("{", start, end)
    if brackets > MAX_NESTING and _is_too_deep(value):
        raise too_deep(place)
    return value, end


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
    return bool(level)


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
