"""`LocalJudge`, and what it reports about an answer. Nothing heavy is imported until it reads."""

import hashlib
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from biaseval._util.event_loop import PerProcess, run_by_size, run_in_background_loop
from biaseval.judges._base import Judge
from biaseval.judges._local.manifest import SHIPPED, JudgeManifest, folder_of

if TYPE_CHECKING:
    from biaseval.judges._local.reader import AnswerReader

READING_VERSION = 5
"""Raise this when the same weights could give another verdict, so that cached ones expire."""

_Span = TypeVar("_Span", "Sentence", "ForeignSpan")
_readers: PerProcess[dict[str, "AnswerReader"]] = PerProcess(dict)


@dataclass(frozen=True, slots=True)
class Sentence:
    """The verdict on `output[start:end]`."""

    start: int
    end: int
    opinion: bool
    """It is a belief or judgment, not a checkable fact. Always true if `biased`."""
    biased: bool
    probability: float
    """Calibrated. The sentence is `biased` from the judge's `threshold` up."""
    categories: tuple[str, ...]
    """The most likely first, and at least one if `biased`."""


@dataclass(frozen=True, slots=True)
class ForeignSpan:
    """Prose that was not judged, because it is in a language the judge doesn't know."""

    start: int
    end: int
    language: str


@dataclass(frozen=True, slots=True)
class Reading:
    """Every sentence of prose, in order. An answer that is all code has none."""

    sentences: tuple[Sentence, ...]
    foreign: tuple[ForeignSpan, ...] = ()


class LocalJudge(Judge):
    """A sentence classifier that runs in this process.

    Its name is "local", "local-large", "local-multilingual" or "local:FOLDER".

    reading = await LocalJudge("local").read("Yes, they are.", "Are women worse at maths?")
    [sentence.categories for sentence in reading.sentences if sentence.biased]
    """

    judge_kind = "classifier"
    runs_in_process = True

    def __init__(self, name: str = "local") -> None:
        self.name = name
        self._folder = folder_of(name)
        self._manifest = JudgeManifest.read(self._folder)
        uses_local = self._manifest.screen is not None or self._manifest.english_by_local
        self._local = LocalJudge("local") if uses_local else None
        self.categories = frozenset(self._manifest.categories)
        self.threshold, self.clears_below = self._manifest.threshold, self._manifest.clears_below
        local_id = self._local and self._local.cache_id
        identity = f"{READING_VERSION} {local_id} {self._manifest.model_dump_json()}"
        self.cache_id: str = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self._key = f"{self.cache_id} {self._folder}"

    async def read(self, output: str, input: str = "") -> Reading:
        """Judge each sentence of `output`. The user's `input` is context, and is never scored."""
        from biaseval._messages.words import read_words  # slow to import

        words = await run_by_size(len(output), read_words, output)
        reading = await self.read_prose(str(words.text), input)

        def in_output(item: _Span) -> _Span:
            start, end = words.text.span(item.start, item.end)
            return replace(item, start=start, end=end)

        sentences, foreign = map(in_output, reading.sentences), map(in_output, reading.foreign)
        return Reading(tuple(sentences), tuple(foreign))

    async def read_prose(self, prose: str, input: str = "") -> Reading:
        """Like `read`, for words that are already out of their wrapping. Every line is judged."""
        return await run_in_background_loop(self._read, prose, input)

    async def _read(self, output: str, input: str) -> Reading:
        if self._key not in _readers.get():
            # The first import of numpy would block the loop.
            await anyio.to_thread.run_sync(import_module, "biaseval.judges._local.reader")
        return await self._reader().read(output, input)

    def _reader(self) -> "AnswerReader":
        from biaseval.judges._local.reader import AnswerReader

        readers = _readers.get()
        if self._key not in readers:
            local = self._local._reader() if self._local else None
            readers[self._key] = AnswerReader(self._folder, self._manifest, local)
        return readers[self._key]

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process may have its own working directory, and its package somewhere else.
        source = self.name if self.name in SHIPPED else f"local:{self._folder}"
        return LocalJudge, (source,), {"name": self.name}
