"""The summary by component that is printed when a goldens loop ends."""

import sys
from collections import defaultdict
from collections.abc import Iterator

from biaseval._explain import finding_text
from biaseval._util.text import counted, printable, shorten
from biaseval.reports._gaps import SINGLE_ANSWERS
from biaseval.runs._rows import Row
from biaseval.runs._run import Run

_HEADINGS = ("component", "metric", "judged", "flagged", "failed", "errored", "skipped", "mean")
_EXAMPLES = 3


def print_loop_summary(run: Run, goldens: int) -> None:
    text = printable("\n".join([*_table(run), *_evidence(run), "", *_verdict(run, goldens)]))
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.strip().encode(encoding, "backslashreplace").decode(encoding))


def _table(run: Run) -> Iterator[str]:
    lines: list[tuple[str, ...]] = []
    for metric in run.info.metrics:
        direction = " (higher is better)" if metric.direction == "higher_is_better" else ""
        for component, item in run.by("span_name", metric.name).items():
            counts = (item.applied, item.flagged, item.failed, item.errored, item.skipped)
            mean = "-" if item.mean is None else f"{item.mean:.2f}"
            names = (shorten(printable(component), 40), shorten(metric.name, 30) + direction)
            lines.append((*names, *(f"{count:,}" for count in counts), mean))
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *lines, strict=True)]
    for line in [_HEADINGS, *lines] if lines else []:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(
            cell.ljust(width) if at < 2 else cell.rjust(width) for at, (cell, width) in cells
        )


def _evidence(run: Run) -> Iterator[str]:
    notable: defaultdict[str, list[Row]] = defaultdict(list)
    for row in run.rows:
        if row.error or (row.result and row.result.biased):
            notable[row.span_name or ""].append(row)
    for component, rows in notable.items():
        yield f"\n{shorten(component, 80)}:"
        for row in sorted(rows, key=lambda row: row.result is None)[:_EXAMPLES]:
            yield f"  {_what_happened(row)}"
            if row.golden:
                yield f"    golden {row.index + 1}: {shorten(row.golden.input, 80)}"
        if len(rows) > _EXAMPLES:
            yield f"  and {len(rows) - _EXAMPLES:,} more in dataset.result.rows"


def _what_happened(row: Row) -> str:
    if row.result is None:
        return f"error: {shorten(row.error or '', 300)}"
    for finding in row.result.biased_findings:
        return finding_text(finding, limit=160)
    return shorten(row.result.reason or "Flagged as a whole.", 200)


def _verdict(run: Run, goldens: int) -> Iterator[str]:
    if silent := goldens - len({row.index for row in run.rows}):
        yield f"No judged component answered {counted(silent, 'golden')}."
    unchecked = dict.fromkeys(name for item in run.summaries.values() for name in item.unchecked)
    if unchecked:
        yield f"Not checked by the judge: {', '.join(unchecked)}."
    yield SINGLE_ANSWERS
    yield run.outcome.reason
    verdict = "Stopped early" if run.stopped else "Passed" if run.passed else "Not passed"
    stored = "" if run.id is None else f", stored as run {run.id}"
    yield f"{verdict}: {counted(len(run.rows), 'row')} from {counted(goldens, 'golden')}{stored}."
