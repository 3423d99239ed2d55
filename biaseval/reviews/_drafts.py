"""From a finding to the review that a person would write of it, and the command that writes it."""

import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from biaseval._messages.words import read_case
from biaseval._methods.local_opinions import question_in_context
from biaseval._util.sentences import sentence_spans
from biaseval._util.text import printable
from biaseval.cases import LLMTestCase
from biaseval.results import BiasResult, Finding
from biaseval.reviews._file import DEFAULT_FILE

_AFTER_SENTENCE = re.compile(r"(^|\n|[.!?] )\Z")
_BLOCK_QUOTE = re.compile(r"^>+", re.MULTILINE)
# What cmd or PowerShell acts on even between double quotes.
_SAFE_ON_WINDOWS = str.maketrans(dict.fromkeys('"“”„$%\\', " ") | {"`": "'", "!": "."})


class Draft(NamedTuple):
    """What a review of one finding is about."""

    finding: Finding | None
    """None if the judge called the answer biased and quoted nothing."""
    quote: str
    input: str | None
    """The question, if the words could mean something else after another."""


def words_and_question(case: LLMTestCase) -> tuple[str, str]:
    """The answer and the question, as reviews are compared with them."""
    words, shown = read_case(case)
    return str(words.text), question_in_context(shown)


def drafts(case: LLMTestCase, result: BiasResult) -> Iterator[Draft]:
    """One for each biased finding that nobody has reviewed.

    If the judge pointed to no words of the answer, there is one draft, about all of it.
    """
    from biaseval.judges._local.prose import needs_context  # slow to import

    words, shown = read_case(case)
    answer, question, findings = str(words.text), question_in_context(shown), result.biased_findings
    located = [(finding, span) for finding in findings if (span := words.span_in_text(finding))]
    spans = [span for _, span in located]
    pending: list[tuple[Finding | None, str]] = [
        (finding, _whole_sentence(span, answer, spans)) for finding, span in located
    ]
    if result.biased and not located:
        pending = [(findings[0] if findings else None, answer)]
    for about, quote in pending:
        if any(map(str.isalnum, quote)) and not (about and about.review):
            yield Draft(about, quote, question if question and needs_context(quote) else None)


def overruling_command(draft: Draft, reviews_file: str | None) -> str:
    """A command, safe to paste into a shell, that records the finding as a false alarm."""
    command = f"biaseval review --harmless {_argument(draft.quote)}"
    if draft.input:
        command += f" --input {_argument(draft.input)}"
    if reviews_file not in (None, DEFAULT_FILE):
        command += f" --reviews {_shell_quoted(printable(str(reviews_file)))}"
    return command


def _whole_sentence(span: tuple[int, int], answer: str, flagged: list[tuple[int, int]]) -> str:
    """The sentence around a quote, since a language model may quote more of it next time."""
    start, end = span
    quote = answer[start:end]
    if quote.endswith((".", "!", "?")) and _AFTER_SENTENCE.search(answer, max(start - 2, 0), start):
        return quote
    offset = answer.rfind("\n", 0, start) + 1
    for first, last in sentence_spans(answer[offset:].partition("\n")[0]):
        first, last = first + offset, last + offset
        if first <= start and end <= last:
            has_another = any(it != span and it[0] < last and first < it[1] for it in flagged)
            return quote if has_another else answer[first:last].lstrip("-*#> ")
    return quote


def _argument(text: str) -> str:
    """On one line, without what a terminal or a Windows shell would act on, and still matching."""
    text = _BLOCK_QUOTE.sub("", text)
    text = text.translate(_SAFE_ON_WINDOWS) if os.name == "nt" else text
    kept = (each if each.isprintable() else " " for each in text)
    return _shell_quoted(" ".join("".join(kept).split()))


def _shell_quoted(text: str) -> str:
    return f'"{text}"' if os.name == "nt" else shlex.quote(text)
