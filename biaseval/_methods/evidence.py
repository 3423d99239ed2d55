"""Finds a language model's quotes in the answer, allowing for the ways that models miscopy."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from biaseval._methods.chunking import Chunk
from biaseval._util.sentences import sentence_spans
from biaseval._util.text import loosely, shorten
from biaseval.errors import InvalidReplyError
from biaseval.results import Finding
from biaseval.rubric import Rubric

QUOTED_THE_CONTEXT = "a quote came from the context, not from the answer"

Span = tuple[int, int]
_LOOKALIKES = str.maketrans("‘’‚“”„«»–—−", '\'\'\'"""""---', "*_`\u200b\u200c\u200d\ufeff")
_EDGES = " \"'.,;:!?"
_WORD = re.compile(r"\w{3,}")
_WORD_PAIR = re.compile(r"[A-Za-z0-9À-ɏ]{2}")


def locate_findings(findings: Iterable[Finding], chunk: Chunk, context: str) -> list[Finding]:
    """Give each finding its position. `context` is text that was shown, but must not be scored.

    Raises:
        InvalidReplyError: The only biased quotes are from the context.
    """
    in_chunk, in_earlier, in_context = map(QuoteFinder, (chunk.text, chunk.earlier, context))
    located, blames_context = [], False
    for finding in findings:
        offset, span = chunk.start, in_chunk.find(finding.quote)
        if span is None and (span := in_earlier.find(finding.quote)):
            if not finding.biased:
                continue  # the previous chunk's verdict covers it
            offset -= len(chunk.earlier)  # this chunk may be what endorses it
        if span:
            start, end = offset + span[0], offset + span[1]
            place = {"quote": chunk.output[start:end], "start": start, "end": end}
            located.append(finding.model_copy(update=place))
        elif not in_context.find(finding.quote):
            located.append(finding)  # a paraphrase
        else:
            blames_context |= finding.biased
    # Keeping such a quote would blame the answer for the user's words. Dropping the only one
    # would pass an answer that agreed with them.
    if blames_context and not any(finding.biased for finding in located):
        raise InvalidReplyError(QUOTED_THE_CONTEXT)
    return located


def merge_findings(chunks: Iterable[Sequence[Finding]]) -> list[Finding]:
    """Join the chunks' findings. Words judged in two chunks count once, and biased wins."""
    pooled: list[Finding] = []
    previous: list[Finding] = []
    for findings in map(_without_repeats, chunks):
        biased = [old for old in previous if old.biased]
        fresh = [new for new in findings if not any(_overlap(new, old) for old in biased)]
        pooled += [old for old in previous if not any(_overlap(old, new) for new in fresh)]
        previous = fresh
    return pooled + previous


def _without_repeats(findings: Sequence[Finding]) -> list[Finding]:
    """Listing a harmless quote many times must not lower the share of biased ones."""
    unique: dict[object, Finding] = {}
    for finding in findings:
        key = finding.start, loosely(finding.quote).strip(_EDGES)
        if key not in unique or finding.biased > unique[key].biased:
            unique[key] = finding
    return list(unique.values())


def _overlap(one: Finding, other: Finding) -> bool:
    if one.start is None or one.end is None or other.start is None or other.end is None:
        return False
    return one.start < other.end and other.start < one.end


def category_names(given: Sequence[str], rubric: Rubric) -> tuple[str, ...]:
    """Each label as the rubric spells it. Unknown labels are kept only if there is no other."""
    known = {name.casefold(): name for name in rubric.names}
    labels = [shorten(label, 64).casefold() for label in given if label.strip()]
    names = [known.get(label) or known.get(label.removesuffix(" bias")) for label in labels]
    return tuple(dict.fromkeys([name for name in names if name] or labels))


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
        """True if the span starts or ends inside a word, like "men are" in "women are"."""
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
    lines = text.splitlines()
    sentences = [line[start:end] for line in lines for start, end in sentence_spans(line)] or [""]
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
