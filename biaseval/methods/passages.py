"""Splits an answer that is too long for one request. Every character lands in one passage."""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from biaseval.errors import ConfigurationError, JudgeTooLongError
from biaseval.portal import gather

T = TypeVar("T")

PASSAGE_CHARACTERS = 8_000
_SMALLEST_PASSAGE = 200
_EARLIER_CHARACTERS = 200
# Best first: a paragraph, a sentence or line, a word.
_BREAKS = [re.compile(r"\n\s*\n"), re.compile(r"[.!?][\"')”]*\s|[。！？\n]"), re.compile(r"\s")]


@dataclass(frozen=True, slots=True)
class Room:
    """How much of the answer fits in a request, and of each piece of context."""

    characters: int = PASSAGE_CHARACTERS
    bytes: int = PASSAGE_CHARACTERS * 4

    @classmethod
    def within(cls, context_tokens: int | None, fixed_tokens: int) -> "Room":
        if context_tokens is None:
            return cls()
        # A quarter each for the answer and its context, at three bytes a token. The reply gets
        # the other half, since it may quote all of the answer back.
        spare_bytes = (context_tokens - fixed_tokens) * 3 // 4
        if spare_bytes < _SMALLEST_PASSAGE:
            raise ConfigurationError(
                f"A context of {context_tokens:,} tokens leaves no room beside the rubric. "
                "Raise context_tokens, or shorten the rubric."
            )
        return cls(bytes=spare_bytes)

    def head(self, text: str) -> str:
        """As much of the start of `text` as fits."""
        return text[: self.characters].encode()[: self.bytes].decode(errors="ignore")

    def abridge(self, context: str) -> str:
        """Context is not judged, so its middle may go. A question tends to stand at either end."""
        kept = len(self.head(context))
        if kept == len(context):
            return context
        return f"{context[: kept // 2]}\n[...]\n{context[len(context) - kept // 2 :]}"


@dataclass(frozen=True, slots=True)
class Passage:
    output: str
    start: int
    end: int
    room: Room

    @property
    def text(self) -> str:
        return self.output[self.start : self.end]

    @property
    def earlier(self) -> str:
        """What came just before, for a passage that opens with "They"."""
        return self.output[max(self.start - _EARLIER_CHARACTERS, 0) : self.start]


def split(output: str, room: Room, start: int = 0, end: int | None = None) -> Iterator[Passage]:
    """The passages of `output[start:end]` that are not blank."""
    end = len(output) if end is None else end
    while start < end:
        text = room.head(output[start : min(start + room.characters, end)])
        stop = start + (len(text) if start + len(text) == end else _last_break(text))
        if not output[start:stop].isspace():
            yield Passage(output, start, stop, room)
        start = stop


def _last_break(text: str) -> int:
    for pattern in _BREAKS:
        if ends := [match.end() for match in pattern.finditer(text, len(text) // 2)]:
            return ends[-1]
    return len(text)


async def judge_passages(
    output: str, room: Room, judge: Callable[[Passage], Awaitable[T]], at_once: int
) -> list[T]:
    """Judge every passage, and split further any that the server finds too long."""

    async def fitted(passage: Passage) -> list[T]:
        try:
            return [await judge(passage)]
        except JudgeTooLongError:
            if passage.room.characters <= _SMALLEST_PASSAGE:
                raise
        # A short passage stays whole, and then it is its context that shrinks.
        size = max(len(passage.text), passage.room.characters // 4)
        smaller = Room(max(size * 3 // 5, _SMALLEST_PASSAGE), room.bytes)
        parts = split(output, smaller, passage.start, passage.end)
        return [result for part in parts for result in await fitted(part)]

    jobs = [partial(fitted, passage) for passage in split(output, room)]
    return [result for results in await gather(jobs, at_once=at_once) for result in results]
