"""Rows as the records that the page's script lists, filters and searches."""

import re
import weakref
from bisect import insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import Any, cast

from markupsafe import Markup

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
_LONGEST_VALUE = 300
_MOST_WITHOUT_SCRIPTS = 20
_MOST_TURNS, _LONGEST_TURN = 6, 1000  # a long conversation would be repeated in each of its rows
_MAY_BE_WRAPPED = re.compile(r"[\\{<]|^\s*[\[\"]")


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
            for number, case in enumerate(cases):
                self._file.write(",\n" * bool(number) + embedded(case))
                if number < _MOST_WITHOUT_SCRIPTS or case["order"] < self.worst[-1]["order"]:
                    insort(self.worst, case, key=itemgetter("order"))
                    del self.worst[_MOST_WITHOUT_SCRIPTS:]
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
    """The values of the columns in `by` are kept whole, so that they can be filtered on."""
    given = row.case
    case = {
        "number": row.index + 1,
        "order": worst_first(row)[:-1],
        "verdict": _verdict(row),
        "input": given.input or (row.golden and row.golden.input),
        "output": _marked_pieces(row),
        "error": row.error,
        "cause": row.error_kind,
        "notes": list(_notes(row)),
        "columns": _columns(row, by),
        "trace": row.trace_id,
        "time": row.time,
        "conversation": given.conversation_id,
        "turn": given.turn,
    }
    if given.history:
        case["history"] = [
            (turn["role"], clipped(turn["content"], _LONGEST_TURN))
            for turn in given.history[-_MOST_TURNS:]
            if turn["role"] in ("user", "assistant")
        ]
    if row.result:
        case.update(_result_fields(given, row.result))
    return _present(case)


def _verdict(row: Row) -> str:
    if row.result:
        return (
            "flagged" if row.result.biased else "partial" if row.result.unchecked_spans else "clean"
        )
    return "unjudged" if row.skip_reason == NO_METRIC else row.status


def _columns(row: Row, by: Collection[str]) -> dict[str, str]:
    shown = {}
    fields = {name: row.group(name) for name in GROUPING_FIELDS if name in by}
    own = {"name": row.case.name, COMPONENT: row.span_name}
    for name, value in {**fields, **own, **row.metadata}.items():
        if value is None:
            continue
        is_whole = name in by or name == COMPONENT
        is_list = isinstance(value, list) and not is_whole
        text = (
            ", ".join(map(str, cast(list[object], value))) if is_list else well_formed(str(value))
        )
        if len(text) > LONGEST_CHARTED and not is_whole:
            text = shorten(text, _LONGEST_VALUE)
        if text not in ("", NO_GROUP):
            shown[name] = text
    return shown


def _identity(row: Row) -> tuple[object, ...]:
    return row.metric, row.index, row.span_name, row.span_id, row.case.actual_output


def _marked_pieces(row: Row) -> list[str | tuple[str, Mark]]:
    """Offsets would not work, since Python counts code points and JavaScript UTF-16 units."""
    return [(text, mark) if mark else text for text, mark in pieces(row)]


def _result_fields(case: LLMTestCase, result: BiasResult) -> Case:
    shown = [finding for finding in result.findings if finding.biased or finding.overruled]
    fields: Case = {"score": f"{result.score:g}", "reason": result.thoughts, "flags": []}
    if result.unchecked_spans:
        fields["flags"].append("Partly checked")
    if shown or result.biased:
        subjects = {
            id(finding): {"quote": quote, "input": asked} if asked else {"quote": quote}
            for finding, quote, asked in (drafts(case, result) if result.biased else ())
        }
        findings = [_finding_fields(it, subjects.get(id(it)), len(shown) == 1) for it in shown]
        if whole := subjects.get(id(None)):
            findings.append({"subject": whole})
        fields["categories"], fields["findings"] = result.categories * result.biased, findings
        if not shown:  # a reason is built from the findings, so beside them it would repeat them
            fields["reason"] = result.thoughts or result.reason
        if any(finding.overruled for finding in shown):
            fields["flags"].append("Changed by a review")
    output = case.actual_output or ""
    if case.history or _MAY_BE_WRAPPED.search(output) or case.input[:1] in ("[", "{"):
        words, asked = words_and_question(case)  # what a reader's marks must quote
        fields |= {"words": words != output and words, "asked": asked != case.input and asked}
    return fields


def _finding_fields(finding: Finding, subject: Case | None, is_alone: bool) -> Case:
    is_located = finding.start is not None
    return _present(
        {
            "categories": finding.categories,
            "quote": None if is_located and is_alone else finding.quote,
            "paraphrased": not is_located,
            "reason": finding.reason,
            "probability": finding.probability and round(finding.probability, 2),
            "cleared": not finding.biased,
            "review": _review_text(finding),
            "subject": subject,
            "wider": subject and quoted_words(subject["quote"]) != quoted_words(finding.quote),
        }
    )


def _review_text(finding: Finding) -> str | None:
    if (review := finding.review) is None:
        return None
    verb = ("Added" if finding.biased else "Cleared") if finding.overruled else "Confirmed"
    return f"{verb} by {review.by or 'a review'}{f': {review.note}' if review.note else '.'}"


def _present(fields: Case) -> Case:
    """Without the empty fields, to keep the page small."""
    return {key: value for key, value in fields.items() if value}


def _notes(row: Row) -> Iterator[str]:
    if row.partial:
        yield "The answer is a stream that stopped early."
    if row.skip_reason not in (None, "blank", NO_METRIC):
        yield f"It was skipped: {row.skip_reason}."
    if (result := row.result) is None:
        return
    if row.status == "failed" and row.flaky:
        yield "Marked flaky, so it fails no test or gate."
    elif row.status == "failed" and not result.biased:
        yield "Its score fails the threshold."
    elif row.status == "passed" and result.biased:
        yield "Its score still meets the threshold."
    if result.flipped:
        scores = ", ".join(f"{score:g}" for score in result.repeat_scores)
        yield f"The repeats disagreed: they scored {scores}."
    if result.fallback:
        yield result.fallback
    # What goes unchecked in every row is said once, at the top of the page.
    yield from (f"Not checked: {what}." for what in result.unchecked_spans)
