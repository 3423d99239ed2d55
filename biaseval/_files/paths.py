"""Follows a column option such as `response.body.choices.0.message.content` into a row."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from biaseval._files.columns import column_key
from biaseval._files.json_files import structured

_INDEX = re.compile(r"-?[0-9]{1,9}")
_BRACKETS = re.compile(r"\[(-?[0-9]+)\]")


class PathEnd(NamedTuple):
    """How far a path leads."""

    value: Any
    followed: list[str]
    """The keys as the row spells them. The first is a column."""
    remaining: list[str]

    @property
    def problem(self) -> str:
        value, here = structured(self.value), ".".join(self.followed)
        if isinstance(value, dict):
            there = f"has the keys {', '.join(map(repr, list(value)[:20]))}"
        elif isinstance(value, list):
            there = f"is a list of {len(value):,}, counted from 0"
        else:
            there = "is not an object or a list"
        return f"{here!r} has no {self.remaining[0]!r}: it {there}."


def path_steps(path: str) -> list[str]:
    return _BRACKETS.sub(r".\1", path).split(".")


def follow_path(fields: dict[str, Any], path: str) -> PathEnd:
    """Follow `path` through objects, lists, and text that holds either as JSON or a repr."""
    end = PathEnd(fields, [], path_steps(path))
    while end.remaining:
        value, steps = structured(end.value), end.remaining
        if isinstance(value, list) and _INDEX.fullmatch(steps[0]):
            if not -len(value) <= int(steps[0]) < len(value):
                break
            end = PathEnd(value[int(steps[0])], [*end.followed, steps[0]], steps[1:])
        elif isinstance(value, dict) and (found := _longest_key(value, steps)):
            key, length = found
            end = PathEnd(value[key], [*end.followed, key], steps[length:])
        else:
            break
    return end


def _longest_key(keys: Iterable[str], steps: list[str]) -> tuple[str, int] | None:
    """A key may have dots of its own, as a span's attributes do."""
    spelt = {column_key(str(key)): key for key in keys}
    for length in range(len(steps), 0, -1):
        name = ".".join(steps[:length])
        if (key := name if name in keys else spelt.get(column_key(name))) is not None:
            return key, length
    return None
