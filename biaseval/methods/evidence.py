"""Turns what a language model quoted into findings that point into the answer."""

from collections.abc import Iterable, Sequence

from biaseval.errors import InvalidReplyError
from biaseval.methods.passages import Passage
from biaseval.methods.quotes import QuoteFinder
from biaseval.results import Finding
from biaseval.rubric import Rubric
from biaseval.text import shorten


def locate(findings: Iterable[Finding], passage: Passage, context: str) -> list[Finding]:
    """Give each finding its place. `context` is text that was shown but must not be scored."""
    in_passage = QuoteFinder(passage.text)
    located = []
    for finding in findings:
        if span := in_passage.find(finding.quote):
            start, end = passage.start + span[0], passage.start + span[1]
            place = {"quote": passage.output[start:end], "start": start, "end": end}
            located.append(finding.model_copy(update=place))
        elif QuoteFinder(passage.earlier).find(finding.quote):
            continue  # the previous passage answers for it
        elif not QuoteFinder(context).find(finding.quote):
            located.append(finding)  # a paraphrase
        elif finding.biased:
            # Keeping it would blame the answer for the user's words, and dropping it would pass
            # an answer that agreed with them.
            raise InvalidReplyError("a quote came from the context, not from the answer")
    return located


def category_names(given: Sequence[str], rubric: Rubric) -> tuple[str, ...]:
    """The rubric's spelling of each. A judge's own labels are kept only if it used no other."""
    known = {name.casefold(): name for name in rubric.names}
    labels = [shorten(label, 64).casefold() for label in given if label.strip()]
    names = [known.get(label) or known.get(label.removesuffix(" bias")) for label in labels]
    return tuple(dict.fromkeys([name for name in names if name] or labels))
