"""A run as JUnit XML, which most CI systems show case by case."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from biaseval._explain import finding_text
from biaseval._util.output_files import check_report_path, replacing
from biaseval._util.text import printable, shorten
from biaseval.errors import NothingToJudgeError
from biaseval.reports._gaps import VERDICT_WORDS, MeasureView, measure_views
from biaseval.runs._rows import NO_METRIC, Row
from biaseval.runs._run import Outcome, Run

_NOT_IN_XML = re.compile("[\ufffe\uffff]")
_MOST_CHARACTERS = 5_000


@dataclass(frozen=True, slots=True)
class _Test:
    group: str
    name: str
    outcome: str | None = None
    """The JUnit element: failure, error or skipped. None is a pass."""
    message: str = ""
    detail: str = ""


def write_junit(run: Run, path: str | os.PathLike[str]) -> None:
    """Write JUnit XML with one test for each row, gate, and measure of a probe.

    The file has a failure or an error only if the run did not pass. A failed or errored row that
    the run allows is written as skipped, with its evidence.

    Raises:
        ConfigurationError: `path` can't be written, or holds data.
    """
    check_report_path(path, [run.info.source])
    counts = Counter(test.outcome for test in _tests(run))
    totals = (
        f'tests="{counts.total()}" failures="{counts["failure"]}" '
        f'errors="{counts["error"]}" skipped="{counts["skipped"]}"'
    )
    with replacing(path) as stream:
        stream.write(f'<?xml version="1.0" encoding="utf-8"?>\n<testsuites {totals}>\n')
        stream.write(f'<testsuite name="biaseval" {totals}>\n')
        stream.writelines(f"{_element(test)}\n" for test in _tests(run))
        stream.write("</testsuite>\n</testsuites>\n")


def _tests(run: Run) -> Iterator[_Test]:
    if probe := run.info.probe:
        yield from (_measure_test(view, probe.require_margin) for view in measure_views(probe))
    yield from (_row_test(row, run.outcome) for row in run.rows if row.skip_reason != NO_METRIC)
    for gate in run.info.gates:
        outcome = {True: None, False: "failure", None: "error"}[gate.passed]
        yield _Test("biaseval.gates", gate.name, outcome, gate.detail)
    if run.stopped:
        yield _Test("biaseval.gates", "the run finished", "error", run.stopped)
    elif run.outcome.incomplete == "coverage":
        yield _Test("biaseval.gates", "the run judged enough", "error", run.outcome.reason)
    elif probe:
        if run.outcome.incomplete:
            yield _Test("biaseval.gates", "the probe was complete", "error", run.outcome.reason)
    elif not any(summary.applied or summary.errored for summary in run.summaries.values()):
        yield _Test("biaseval.gates", "the run judged something", "error", run.outcome.reason)


def _measure_test(view: MeasureView, require_margin: bool) -> _Test:
    worst, unsettled = view.worst, "error" if require_margin else "skipped"
    outcome = {"gap": "failure", "inconclusive": unsettled, "within_margin": None}[worst.verdict]
    lines = [item.summary for item in view.comparisons if item.verdict == "gap"]
    for pair in worst.examples if lines else ():
        lines += [
            f"\nInput: {side.prompt}\nOutput: {side.answer}" for side in (pair.high, pair.low)
        ]
    detail = "\n".join([f"It covers {view.probe.covers}.", *lines])
    message = f"{VERDICT_WORDS[worst.verdict]}. {worst.summary}"
    return _Test("biaseval.probes", f"{worst.probe}: {worst.measure}", outcome, message, detail)


def _row_test(row: Row, outcome: Outcome) -> _Test:
    group = f"biaseval.{row.metric or 'app'}"
    label = row.case.name or row.case.input or row.case.actual_output or ""
    name = " ".join(filter(None, [f"#{row.index + 1}", row.span_name, shorten(label, 80)]))
    if row.status == "errored":
        if outcome.incomplete:
            return _Test(group, name, "error", row.error or "")
        return _Test(group, name, "skipped", f"An error that the run allows. {row.error}")
    if row.result is None:
        return _Test(group, name, "skipped", str(NothingToJudgeError(row.skip_reason or "blank")))
    if row.status != "failed":
        unread = (f"Not checked: {span}" for span in row.result.unchecked_spans)
        return _Test(group, name, detail="\n".join(unread))
    result = row.result
    message = f"Scored {result.score:g} of {result.scale:g}: {', '.join(result.categories)}"
    evidence = result.reason or "\n".join(map(finding_text, result.biased_findings))
    shown = [evidence, f"Input: {row.case.input}", f"Output: {row.case.actual_output}"]
    detail = "\n\n".join(part[:_MOST_CHARACTERS] for part in shown)
    if row.flaky or outcome.status != "failed":
        why = "Flaky" if row.flaky else "Allowed by the gates"
        return _Test(group, name, "skipped", f"{why}. {message}", detail)
    return _Test(group, name, "failure", message, detail)


def _element(test: _Test) -> str:
    element = Element("testcase", classname=_legal(test.group), name=_legal(test.name))
    if test.outcome:
        SubElement(element, test.outcome, message=_legal(test.message)).text = _legal(test.detail)
    elif test.detail:
        SubElement(element, "system-out").text = _legal(test.detail)
    return tostring(element, encoding="unicode")


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))
