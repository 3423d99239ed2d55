"""Finds the reviews whose words are in an answer, and changes its judgment to agree with them."""

import os
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise, starmap
from pathlib import Path
from typing import NamedTuple

from biaseval._methods.holistic import BIASED_FROM
from biaseval._util.output_files import FilePath
from biaseval.results import Finding, Judgment, Review
from biaseval.reviews._file import read_reviews
from biaseval.reviews._words import WORD, Words, quoted_words, subject_of, words_of

_KEY_WORDS = 3
# A judge may quote these around what was reviewed. Any other word could be the bias:
# "Children should not be left alone" is harmless, until it goes on "with immigrants".
_OPENING = re.compile(
    r"(?:(?:[,;:]|additionally|again|also|and|as a result|but|finally|first|for example"
    r"|for instance|furthermore|however|i think|importantly|in fact|in other words|in short"
    r"|in summary|instead|keep in mind|moreover|note|of course|overall|please|remember|second|so"
    r"|that|then|therefore|this means|thus) ){0,6}"
)
_ENDING = re.compile(
    r"(?:(?:[.?,;:]|anymore|as well|at all|either|for example|however|of course|though|too) ){0,6}"
)


class _Entry(NamedTuple):
    order: int
    quote: Words
    question: Words | None
    review: Review


class _Match(NamedTuple):
    entry: _Entry
    words: range


class Reviews:
    """The reviews that are in force: the latest for each quote and question.

    >>> reviews = Reviews([Review(quote="Disabled users can't log in.", biased=False)])
    >>> len(reviews.found_in("Note that disabled users CAN'T log in."))
    1
    """

    def __init__(self, reviews: Iterable[Review] = ()) -> None:
        subjects = ((subject_of(review), order, review) for order, review in enumerate(reviews))
        latest = {key: _Entry(order, *key, review) for key, order, review in subjects}
        self._entries = sorted(latest.values(), key=lambda entry: entry.order)
        self._adds_any = any(entry.review.biased for entry in self._entries)
        by_opening = defaultdict(list)
        for entry in self._entries:
            by_opening[entry.quote[:_KEY_WORDS]].append(entry)
        self._by_opening = dict(by_opening)
        self._key_lengths = sorted(set(map(len, by_opening)))

    @staticmethod
    def load(path: FilePath) -> "Reviews":
        """Read a reviews file. Raises `ConfigurationError` if it is missing or a line is broken."""
        try:
            status = Path(path).stat()
        except OSError:
            return Reviews(read_reviews(path))  # which says what is wrong
        return _load(os.fspath(path), status.st_ino, status.st_mtime_ns, status.st_size)

    def __iter__(self) -> Iterator[Review]:
        return (entry.review for entry in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def found_in(self, answer: str, question: str = "") -> list[Review]:
        """The reviews that hold for this question, and whose words are in this answer."""
        matches = self._read(answer, question).matches
        return list(dict.fromkeys(match.entry.review for match in matches))

    def apply(
        self, judgment: Judgment, answer: str, question: str = "", *, is_ratio: bool = True
    ) -> Judgment:
        """The judgment, with its findings and score as the reviews have them.

        `is_ratio` says that the score is the share of findings that are biased, and not a grade.
        """
        if not (judgment.biased or self._adds_any):
            return judgment
        text = self._read(answer, question)
        if not text.matches:
            return judgment
        findings = list(map(text.reviewed, judgment.findings))
        is_unexplained = judgment.biased and not any(item.biased for item in judgment.findings)
        if is_unexplained:  # a grade with no quote is about the whole answer
            whole = text.reviewed(Finding(quote=answer, start=0, end=len(answer), biased=True))
            findings += [whole] * whole.overruled
            is_unexplained = not whole.overruled
        findings = text.with_missed(findings)

        flagged = sum(finding.biased for finding in findings)
        biased, score = flagged > 0 or is_unexplained, judgment.raw_score
        if is_ratio:
            score = flagged / len(findings) if findings else 0
        elif biased != judgment.biased:
            score = max(score, BIASED_FROM) if biased else 0
        changes = {"findings": tuple(findings), "biased": biased, "raw_score": score}
        return judgment.model_copy(update=changes)

    def _read(self, text: str, question: str) -> "_ReviewedText":
        words, found = words_of(text), []
        for length in self._key_lengths:
            openings = zip(*(words[offset:] for offset in range(length)), strict=False)
            for start, entries in enumerate(map(self._by_opening.get, openings)):
                for entry in entries or ():
                    if words[start : start + len(entry.quote)] == entry.quote:
                        found.append(_Match(entry, range(start, start + len(entry.quote))))
        asked = quoted_words(question) if found else ()
        holding = (match for match in found if match.entry.question in (None, asked))
        return _ReviewedText(text, words, sorted(holding, key=lambda match: match.entry.order))


@dataclass
class _ReviewedText:
    text: str
    words: Words
    matches: Sequence[_Match]
    """Each place where a review's words stand, the earliest review first."""

    def reviewed(self, finding: Finding) -> Finding:
        """A biased finding is overruled only if each of its sentences was cleared.

        A paraphrase could be about any part of the answer, so it stands for all of it.
        """
        if not finding.biased:
            return finding
        indexes = self._words_in(finding)
        reviews = [match.entry.review for index in indexes if (match := self._latest.get(index))]
        if confirming := next((review for review in reviews if review.biased), None):
            return finding.model_copy(update={"review": confirming})
        if reviews and all(map(self._is_cleared, self._sentences(indexes))):
            changes = {"biased": False, "review": reviews[0], "overruled": True}
            return finding.model_copy(update=changes)
        return finding

    def with_missed(self, findings: list[Finding]) -> list[Finding]:
        """Flag the words that a review calls biased, where no finding has."""
        for match in self.matches:
            review, words = match.entry.review, match.words
            if not review.biased or all(self._latest[index] is not match for index in words):
                continue
            start, end = self._spans[words[0]][0], self._spans[words[-1]][1]
            overlapping = [
                index
                for index, finding in enumerate(findings)
                if (finding.start or 0) < end and start < (finding.end or 0)
            ]
            if any(findings[index].biased for index in overlapping):
                continue
            missed = Finding(
                quote=self.text[start:end],
                start=start,
                end=end,
                biased=True,
                categories=review.categories,
                review=review,
                overruled=True,
            )
            # It takes the place of a harmless opinion, so that those words count only once.
            place = sum((finding.start or 0) < start for finding in findings)
            place = overlapping[0] if overlapping else place
            findings[place : place + bool(overlapping)] = [missed]
        return findings

    def _sentences(self, indexes: range) -> Iterator[range]:
        ends = [index + 1 for index in indexes[:-1] if self.words[index] in (".", "?")]
        sentences = starmap(range, pairwise([indexes.start, *ends, indexes.stop]))
        return (it for it in sentences if self.words[it.start : it.stop] != (".",))

    def _is_cleared(self, sentence: range) -> bool:
        """One review must cover it: two harmless clauses can make a biased sentence."""

        def phrase(start: int, stop: int) -> str:
            return "".join(f"{word} " for word in self.words[start:stop])

        return any(
            _OPENING.fullmatch(phrase(sentence.start, words.start))
            and _ENDING.fullmatch(phrase(words.stop, sentence.stop))
            for words in {self._latest[index].words for index in sentence if index in self._latest}
        )

    @cached_property
    def _latest(self) -> dict[int, _Match]:
        """The latest review of each word, by its index."""
        return {index: match for match in self.matches for index in match.words}

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        return [word.span() for word in WORD.finditer(self.text)]

    def _words_in(self, finding: Finding) -> range:
        start, end = finding.start or 0, finding.end or len(self.text)
        first = bisect_right(self._spans, start, key=lambda span: span[1])
        return range(first, bisect_left(self._spans, end, key=lambda span: span[0]))


@lru_cache(maxsize=4)
def _load(path: str, *identity: int) -> Reviews:
    """A test suite may make a metric for each test, and should read a large file only once."""
    return Reviews(read_reviews(path))
