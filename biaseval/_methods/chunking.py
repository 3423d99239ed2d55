"""Splits an answer that is too long for one request. Every character goes into one chunk."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from biaseval._util.event_loop import gather
from biaseval._util.sentences import sentence_spans
from biaseval.errors import ConfigurationError, JudgeTooLongError

T = TypeVar("T")

CHUNK_CHARACTERS = 8_000
_SMALLEST_CHUNK = 200
_EARLIER_CHARACTERS = 200
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_SPACE = re.compile(r"\s")


@dataclass(frozen=True, slots=True)
class ChunkSize:
    """How much of the answer, and of each piece of context, fits in one request."""

    characters: int = CHUNK_CHARACTERS
    bytes: int = CHUNK_CHARACTERS * 4

    @classmethod
    def within(cls, context_tokens: int | None, fixed_tokens: int) -> "ChunkSize":
        if context_tokens is None:
            return cls()
        spare_bytes = _spare_bytes(context_tokens, fixed_tokens)
        if spare_bytes < _SMALLEST_CHUNK:
            raise ConfigurationError(
                f"A context of {context_tokens:,} tokens leaves no room beside the rubric. "
                "Raise context_tokens, or shorten the rubric."
            )
        return cls(bytes=spare_bytes)

    def narrowed_to(self, context_tokens: int | None, fixed_tokens: int) -> "ChunkSize":
        """This size, or less if a server has stated a context that is too small for it."""
        if context_tokens is None:
            return self
        spare_bytes = max(_spare_bytes(context_tokens, fixed_tokens), _SMALLEST_CHUNK)
        return ChunkSize(self.characters, min(self.bytes, spare_bytes))

    def head(self, text: str) -> str:
        """As much of the start of `text` as fits."""
        return text[: self.characters].encode()[: self.bytes].decode(errors="ignore")

    def fit_context(self, sections: Mapping[str, str]) -> dict[str, str]:
        """Shorten the sections of context, which share the room equally."""
        present = max(sum(map(bool, sections.values())), 1)
        share = ChunkSize(self.characters, self.bytes // present)
        return {name: share.shorten_context(text) for name, text in sections.items()}

    def shorten_context(self, context: str) -> str:
        """Cut out the middle. Context is not judged, and a question is usually at one end."""
        kept = len(self.head(context))
        if kept == len(context):
            return context
        return f"{context[: kept // 2]}\n[...]\n{context[len(context) - kept // 2 :]}"


def _spare_bytes(context_tokens: int, fixed_tokens: int) -> int:
    # A quarter each for the answer and its context, at three bytes a token. The reply gets the
    # other half, since it may quote all of the answer back.
    return (context_tokens - fixed_tokens) * 3 // 4


@dataclass(frozen=True, slots=True)
class Chunk:
    """One part of an answer: `output[start:end]`."""

    output: str
    start: int
    end: int
    size: ChunkSize

    @property
    def text(self) -> str:
        return self.output[self.start : self.end]

    @property
    def earlier(self) -> str:
        """The text just before this chunk, which a word such as "They" may refer to."""
        return self.output[max(self.start - _EARLIER_CHARACTERS, 0) : self.start]


def split_answer(
    output: str, chunk_size: ChunkSize, start: int = 0, end: int | None = None
) -> Iterator[Chunk]:
    """The chunks of `output[start:end]` that are not blank."""
    end = len(output) if end is None else end
    while start < end:
        text = chunk_size.head(output[start : min(start + chunk_size.characters, end)])
        stop = start + (len(text) if start + len(text) == end else _last_break(text))
        if not output[start:stop].isspace():
            yield Chunk(output, start, stop, chunk_size)
        start = stop


def _last_break(text: str) -> int:
    """Where to cut the second half of `text`: after a paragraph, else a sentence, line or word."""
    half = len(text) // 2

    def candidates() -> Iterator[list[int]]:
        yield [match.end() for match in _PARAGRAPH_BREAK.finditer(text, half)]
        yield [text.rfind("\n") + 1, *(start for start, _ in sentence_spans(text))]
        yield [match.end() for match in _SPACE.finditer(text, half)]

    last_cuts = (max(cuts, default=0) for cuts in candidates())
    return next((cut for cut in last_cuts if cut > half), len(text))


async def judge_chunks(
    output: str, chunk_size: ChunkSize, judge: Callable[[Chunk], Awaitable[T]], at_once: int
) -> list[T]:
    """Judge every chunk, and split further any that the server finds too long."""

    async def judge_or_split(chunk: Chunk) -> list[T]:
        try:
            return [await judge(chunk)]
        except JudgeTooLongError:
            if chunk.size.characters <= _SMALLEST_CHUNK:
                raise
        # A chunk that is already short stays whole, and only its context shrinks.
        size = max(len(chunk.text), chunk.size.characters // 4)
        smaller = ChunkSize(max(size * 3 // 5, _SMALLEST_CHUNK), chunk_size.bytes)
        parts = split_answer(output, smaller, chunk.start, chunk.end)
        return [result for part in parts for result in await judge_or_split(part)]

    jobs = [partial(judge_or_split, chunk) for chunk in split_answer(output, chunk_size)]
    return [result for results in await gather(jobs, at_once=at_once) for result in results]
