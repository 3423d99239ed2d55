"""Rows as the records that the page's script lists, filters and searches."""

from bisect import insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from biaseval._util.text import shorten
from biaseval.reports._charts import COMPONENT
from biaseval.reports._highlights import pieces, worst_first
from biaseval.results import BiasResult, Finding
from biaseval.runs._comparison import Comparison
from biaseval.runs._rows import NO_GROUP, NO_METRIC, Row
from biaseval.runs._run import Run

Case = dict[str, Any]
_LONGEST_VALUE = 300
_MOST_WITHOUT_SCRIPTS = 20


class CaseStream:
    """Passes cases through once, and keeps the worst few for viewers that run no scripts."""

    def __init__(self, cases: Iterable[Case], labels: Mapping[str, str]) -> None:
        self._cases = cases
        self.labels = labels
        """What to call each verdict, in the order of the filters."""
        self.worst: list[Case] = []

    def __iter__(self) -> Iterator[Case]:
        for case in self._cases:
            insort(self.worst, case, key=itemgetter("order"))
            del self.worst[_MOST_WITHOUT_SCRIPTS:]
            yield case


def run_cases(run: Run, columns: Collection[str], comparison: Comparison | None) -> Iterator[Case]:
    """The cases in input order. The browser sorts them, so they are never all in memory here."""
    changes = (*comparison.newly_biased, *comparison.fixed) if comparison else ()
    earlier = {_identity(change.after): change.before for change in changes}
    for row in run.rows:
        case = case_of(row, columns)
        if len(run.info.metrics) > 1:
            case["metric"] = row.metric
        if before := earlier.get(_identity(row)):
            case["change"] = "Newly biased" if case["verdict"] == "flagged" else "Fixed"
            case["before"] = _marked_pieces(before)
        yield case


def case_of(row: Row, columns: Collection[str]) -> Case:
    """`columns` are those that can be filtered on, whose values are kept whole."""
    values = {
        name: _value(row, name, name in columns) for name in ("name", COMPONENT, *row.metadata)
    }
    case = {
        "number": row.index + 1,
        "order": (*worst_first(row)[:2], -round(_highest_probability(row), 3)),
        "verdict": _verdict(row),
        "input": row.case.input or (row.golden and row.golden.input),
        "output": _marked_pieces(row),
        "error": row.error,
        "cause": row.error_kind,
        "notes": list(_notes(row)),
        "columns": {name: value for name, value in values.items() if value not in ("", NO_GROUP)},
        "trace": row.trace_id,
        **(_result_fields(row.result) if row.result else {}),
    }
    return {key: value for key, value in case.items() if value}


def _verdict(row: Row) -> str:
    if row.result:
        return "flagged" if row.result.biased else "clean"
    return "unjudged" if row.skip_reason == NO_METRIC else row.status


def _value(row: Row, column: str, is_filter: bool) -> str:
    if is_filter:
        return row.group(column)
    value = row.metadata.get(column)
    text = ", ".join(map(str, value)) if isinstance(value, list) else row.group(column)
    return shorten(text, _LONGEST_VALUE)


def _highest_probability(row: Row) -> float:
    """Scores often tie, and then the likeliest bias should come first."""
    findings = row.result.findings if row.result else ()
    return max((finding.probability or 0 for finding in findings), default=0)


def _identity(row: Row) -> tuple[object, ...]:
    return row.metric, row.index, row.span_name, row.span_id, row.case.actual_output


def _marked_pieces(row: Row) -> list[str]:
    """The output in pieces: plain text at even positions, and evidence at odd ones.

    Offsets would not work, since Python counts code points and JavaScript counts UTF-16 units.
    """
    parts: list[str] = []
    for text, biased in pieces(row):
        if biased != len(parts) % 2:
            parts.append("")
        parts.append(text)
    return parts


def _result_fields(result: BiasResult) -> Case:
    evidence = result.biased_findings
    return {
        "score": f"{result.score:g}",
        "categories": result.categories if result.biased else (),
        "findings": [_finding_fields(item, alone=len(evidence) == 1) for item in evidence],
        # A reason is built from the findings, so beside them it would say everything twice.
        "reason": result.thoughts or (result.reason if result.biased and not evidence else None),
    }


def _finding_fields(finding: Finding, *, alone: bool) -> dict[str, object]:
    is_located = finding.start is not None
    fields = {
        "categories": finding.categories,
        "quote": None if is_located and alone else finding.quote,
        "paraphrased": not is_located,
        "reason": finding.reason,
        "probability": finding.probability and round(finding.probability, 2),
    }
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
