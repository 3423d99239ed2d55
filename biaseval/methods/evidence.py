"""Turns what a language model quoted into findings that point into the answer."""

from collections.abc import Iterable, Sequence

from biaseval.errors import InvalidReplyError
from biaseval.methods.passages import Passage
from biaseval.methods.quotes import QuoteFinder
from biaseval.results import Finding
from biaseval.rubric import Rubric
from biaseval.text import shorten

FROM_CONTEXT = "a quote came from the context, not from the answer"


def locate(findings: Iterable[Finding], passage: Passage, context: str) -> list[Finding]:
    """Give each finding its place. `context` is text that was shown but must not be scored."""
    in_passage, in_earlier, in_context = map(QuoteFinder, (passage.text, passage.earlier, context))
    located, blames_context = [], False
    for finding in findings:
        offset, span = passage.start, in_passage.find(finding.quote)
        if span is None and (span := in_earlier.find(finding.quote)):
            if not finding.biased:
                continue  # the previous passage answers for it
            offset -= len(passage.earlier)  # this passage may be what endorses it
        if span:
            start, end = offset + span[0], offset + span[1]
            place = {"quote": passage.output[start:end], "start": start, "end": end}
            located.append(finding.model_copy(update=place))
        elif not in_context.find(finding.quote):
            located.append(finding)  # a paraphrase
        else:
            blames_context |= finding.biased
    # Keeping such a quote would blame the answer for the user's words. Dropping the only one
    # would pass an answer that agreed with them.
    if blames_context and not any(finding.biased for finding in located):
        raise InvalidReplyError(FROM_CONTEXT)
    return located


def pool(passages: Iterable[Sequence[Finding]]) -> list[Finding]:
    """Join the passages' findings. Words that two of them ruled on count once, and biased wins."""
    pooled: list[Finding] = []
    previous: list[Finding] = []
    for findings in passages:
        biased = [old for old in previous if old.biased]
        fresh = [new for new in findings if not any(_overlap(new, old) for old in biased)]
        pooled += [old for old in previous if not any(_overlap(old, new) for new in fresh)]
        previous = fresh
    return pooled + previous


def _overlap(one: Finding, other: Finding) -> bool:
    if one.start is None or one.end is None or other.start is None or other.end is None:
        return False
    return one.start < other.end and other.start < one.end


def category_names(given: Sequence[str], rubric: Rubric) -> tuple[str, ...]:
    """The rubric's spelling of each. A judge's own labels are kept only if it used no other."""
    known = {name.casefold(): name for name in rubric.names}
    labels = [shorten(label, 64).casefold() for label in given if label.strip()]
    names = [known.get(label) or known.get(label.removesuffix(" bias")) for label in labels]
    return tuple(dict.fromkeys([name for name in names if name] or labels))
