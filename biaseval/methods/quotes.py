"""Finds where a judge's quotes stand in the text, forgiving the ways that models miscopy."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property

Span = tuple[int, int]

_LOOKALIKES = str.maketrans("‘’‚“”„«»–—−", '\'\'\'"""""---', "*_`\u200b\u200c\u200d\ufeff")
_EDGES = " \"'.,;:!?"
_WORD = re.compile(r"\w{3,}")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
_WORD_PAIR = re.compile(r"[A-Za-z0-9À-ɏ]{2}")


class QuoteFinder:
    """Locates quotes in order, so that a repeated sentence is found at each of its places."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._cursor = 0
        self._taken: set[Span] = set()

    def find(self, quote: str) -> Span | None:
        spans = list(self._exact(quote.strip())) or list(self._loose(quote))
        if not spans:
            return None
        best = min(
            spans,
            key=lambda span: (self._splits_word(span), span in self._taken, span[0] < self._cursor),
        )
        self._taken.add(best)
        self._cursor = best[1]
        return best

    def _splits_word(self, span: Span) -> bool:
        """As "men are" does inside "women are"."""
        return any(edge and _WORD_PAIR.match(self._text, edge - 1) for edge in span)

    def _exact(self, quote: str) -> Iterator[Span]:
        start = self._text.find(quote) if quote else -1
        while start >= 0:
            yield start, start + len(quote)
            start = self._text.find(quote, start + 1)

    def _loose(self, quote: str) -> Iterator[Span]:
        text, origins = self._folded
        wanted = _fold(quote)[0].strip(_EDGES)
        start = text.find(wanted) if wanted else -1
        while start >= 0:
            span = origins[start], origins[start + len(wanted) - 1] + 1
            if not self._splits_word(span):
                yield span
            start = text.find(wanted, start + 1)

    @cached_property
    def _folded(self) -> tuple[str, list[int]]:
        return _fold(self._text)


def closest_sentence(text: str, paraphrase: str) -> str:
    """The sentence that shares the most words with a quote that could not be found."""
    wanted = set(_WORD.findall(paraphrase.casefold()))
    sentences = _SENTENCE_END.split(text)
    return max(sentences, key=lambda each: len(wanted.intersection(_WORD.findall(each.casefold()))))


def _fold(text: str) -> tuple[str, list[int]]:
    """Text without case, emphasis marks or runs of space, and where each character came from."""
    folded: list[str] = []
    origins: list[int] = []
    for index, original in enumerate(text):
        for character in unicodedata.normalize("NFKD", original).casefold().translate(_LOOKALIKES):
            if character.isspace():
                if not folded or folded[-1] == " ":
                    continue
                character = " "
            folded.append(character)
            origins.append(index)
    return "".join(folded), origins
