"""Rows as the records that the page's script lists, filters and searches."""

import weakref
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from heapq import nsmallest
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any

from markupsafe import Markup

from biaseval._messages.words import is_plain
from biaseval._util.batches import batched
from biaseval._util.text import clipped, shorten, well_formed
from biaseval.cases import LLMTestCase
from biaseval.errors import ConfigurationError
from biaseval.reports._charts import COMPONENT, LONGEST_CHARTED
from biaseval.reports._highlights import Mark, pieces, worst_first
from biaseval.reports._page import embedded
from biaseval.results import BiasResult, Finding
from biaseval.reviews._drafts import drafts, words_and_question
from biaseval.reviews._words import quoted_words
from biaseval.runs._comparison import Comparison
from biaseval.runs._rows import GROUPING_FIELDS, NO_GROUP, NO_METRIC, Row
from biaseval.runs._run import RunInfo

Case = dict[str, Any]
_CHUNK = 2**16
_CASES_AT_ONCE = 16
_LONGEST_VALUE = 300
_MOST_WITHOUT_SCRIPTS = 20
_REVIEWED = "Changed by a review"
_MOST_TURNS, _LONGEST_TURN = 6, 1000  # a long conversation would be repeated in each of its rows


class CaseStream:
    """The cases as JSON, kept in a temporary file until the page reaches their place.

    It also keeps the worst few, for viewers that run no scripts.
    """

    def __init__(self, cases: Iterable[Case], labels: Mapping[str, str], run: RunInfo) -> None:
        self.run_key = (
            "" if run.kind == "production" else f"{run.kind} {run.started_at.isoformat()}"
        )
        """A browser keeps a reader's marks under this. For a live report, it uses the address."""
        self.labels = labels
        """What to call each verdict, in the order of the filters."""
        self.worst: list[Case] = []
        self._file = SpooledTemporaryFile(_CHUNK, "w+", encoding="utf-8")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        try:
            for batch in batched(cases, _CASES_AT_ONCE):
                self._file.write(",\n" * bool(self.worst) + embedded(batch)[1:-1])
                self.worst = nsmallest(
                    _MOST_WITHOUT_SCRIPTS, self.worst + batch, itemgetter("order")
                )
        except OSError as error:
            raise ConfigurationError(
                f"Can't write the report's temporary file: {error.strerror}."
            ) from None

    def __iter__(self) -> Iterator[Markup]:
        self._file.seek(0)
        return map(Markup, iter(partial(self._file.read, _CHUNK), ""))


def run_cases(
    rows: Iterable[Row], run: RunInfo, by: Collection[str], comparison: Comparison | None = None
) -> Iterator[Case]:
    """The cases in input order. The browser sorts them, so they are never all in memory here."""
    changes = (*comparison.newly_biased, *comparison.fixed) if comparison else ()
    earlier = {_identity(change.after): change.before for change in changes}
    new_bias = set(map(_identity, comparison.new_bias)) if comparison else ()
    has_several = len(run.metrics) > 1
    for row in rows:
        case = case_of(row, by)
        if has_several:
            case["metric"] = row.metric
        if earlier and (before := earlier.get(_identity(row))):
            case["change"] = "Newly biased" if case["verdict"] == "flagged" else "Fixed"
            case["before"] = _marked_pieces(before)
        elif new_bias and _identity(row) in new_bias:
            case["change"] = "Other new bias"
        yield case


def case_of(row: Row, by: Collection[str]) -> Case:
    """The values of the columns in `by` are kept whole, so that they can be filtered on.

    Empty fields are left out, to keep the page small.
    """
    given, result = row.case, row.result
    case: Case = {
        "number": row.index + 1,
        "order": worst_first(row)[:-1],
        "verdict": _verdict(row),
    }
    if asked := given.input or (row.golden and row.golden.input):
        case["input"] = asked
    if output := _marked_pieces(row):
        case["output"] = output
    if notes := _notes(row):
        case["notes"] = notes
    if columns := _columns(row, by):
        case["columns"] = columns
    if row.trace_id or row.time:
        case |= _present(trace=row.trace_id, time=row.time)
    if given.conversation_id or given.turn or given.history:
        turns = [
            (turn["role"], clipped(turn["content"], _LONGEST_TURN))
            for turn in (given.history or [])[-_MOST_TURNS:]
            if turn["role"] in ("user", "assistant")
        ]
        case |= _present(conversation=given.conversation_id, turn=given.turn, history=turns)
    case |= (
        _result_fields(given, result) if result else _present(error=row.error, cause=row.error_kind)
    )
    return case


def _verdict(row: Row) -> str:
    if result := row.result:
        return "flagged" if result.biased else "partial" if result.unchecked_spans else "clean"
    return "unjudged" if row.skip_reason == NO_METRIC else row.status


def _columns(row: Row, by: Collection[str]) -> dict[str, str]:
    values = row.metadata
    if by or row.case.name or row.span_name:
        fields = {name: row.group(name) for name in GROUPING_FIELDS if name in by}
        values = {**fields, "name": row.case.name, COMPONENT: row.span_name, **values}
    shown = {}
    for name, value in values.items():
        is_whole = name in by or name == COMPONENT
        if isinstance(value, list) and not is_whole:
            value = ", ".join(map(str, value))
        text = "" if value is None else well_formed(str(value))
        if len(text) > LONGEST_CHARTED and not is_whole:
            text = shorten(text, _LONGEST_VALUE)
        if text and text != NO_GROUP:
            shown[name] = text
    return shown


def _identity(row: Row) -> tuple[object, ...]:
    return row.metric, row.index, row.span_name, row.span_id, row.case.actual_output


def _marked_pieces(row: Row) -> list[str | tuple[str, Mark]]:
    """Offsets would not work, since Python counts code points and JavaScript UTF-16 units."""
    return [(text, mark) if mark else text for text, mark in pieces(row)]


def _result_fields(case: LLMTestCase, result: BiasResult) -> Case:
    fields: Case = {"score": f"{result.score:g}"}
    flags = ["Partly checked"] if result.unchecked_spans else []
    shown = [finding for finding in result.findings if finding.biased or finding.overruled]
    subjects = {}
    if result.biased:
        for finding, quote, asked in drafts(case, result):
            subjects[id(finding)] = {"quote": quote, "input": asked} if asked else {"quote": quote}
        if categories := result.categories:
            fields["categories"] = categories
    findings = []
    for finding in shown:
        findings.append(_finding_fields(finding, subjects.get(id(finding)), len(shown) == 1))
        if finding.overruled and _REVIEWED not in flags:
            flags.append(_REVIEWED)
    if whole := subjects.get(id(None)):
        findings.append({"subject": whole})
    if findings:
        fields["findings"] = findings
    if flags:
        fields["flags"] = flags
    # A reason is built from the findings, so beside them it would repeat them.
    if reason := result.thoughts or (not shown and result.biased and result.reason):
        fields["reason"] = reason
    if not is_plain(case):
        words, asked = words_and_question(case)  # what a reader's marks must quote
        fields |= _present(
            words=words != case.actual_output and words, asked=asked != case.input and asked
        )
    return fields


def _finding_fields(finding: Finding, subject: Case | None, is_alone: bool) -> Case:
    is_located = finding.start is not None
    return _present(
        categories=finding.categories,
        quote=None if is_located and is_alone else finding.quote,
        paraphrased=not is_located,
        reason=finding.reason,
        probability=finding.probability and round(finding.probability, 2),
        cleared=not finding.biased,
        review=_review_text(finding),
        subject=subject,
        wider=subject and _has_other_words(subject["quote"], finding.quote),
    )


def _has_other_words(text: str, quote: str) -> bool:
    return text != quote and quoted_words(text) != quoted_words(quote)


def _review_text(finding: Finding) -> str | None:
    if (review := finding.review) is None:
        return None
    verb = ("Added" if finding.biased else "Cleared") if finding.overruled else "Confirmed"
    return f"{verb} by {review.by or 'a review'}{f': {review.note}' if review.note else '.'}"


def _present(**fields: object) -> Case:
    return {key: value for key, value in fields.items() if value}


def _notes(row: Row) -> list[str]:
    notes = ["The answer is a stream that stopped early."] if row.partial else []
    if (result := row.result) is None:
        is_plain_skip = row.skip_reason in (None, "blank", NO_METRIC)
        return notes if is_plain_skip else [*notes, f"It was skipped: {row.skip_reason}."]
    if row.status == "failed":
        if row.flaky:
            notes.append("Marked flaky, so it fails no test or gate.")
        elif not result.biased:
            notes.append("Its score fails the threshold.")
    elif result.biased and row.status == "passed":
        notes.append("Its score still meets the threshold.")
    if result.flipped:
        scores = ", ".join(f"{score:g}" for score in result.repeat_scores)
        notes.append(f"The repeats disagreed: they scored {scores}.")
    if result.fallback:
        notes.append(result.fallback)
    # What goes unchecked in every row is said once, at the top of the page.
    for span in result.unchecked_spans:
        notes.append(f"Not checked: {span}.")
    return notes
