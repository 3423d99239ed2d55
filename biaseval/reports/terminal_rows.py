"""Single cases on a terminal, with the biased words marked in place."""

import heapq
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.text import Text

from biaseval.reports.console import safe
from biaseval.results import BiasResult, Finding
from biaseval.runs.highlights import excerpt, worst_first
from biaseval.runs.rows import Row
from biaseval.runs.run import Run
from biaseval.text import counted, shorten

MOST_ROWS = 25
_MOST_FINDINGS = 20
_MARGIN = 240
_EVIDENCE = "bold black on yellow"


def print_rows(out: Console, run: Run, *, everything: bool = False) -> None:
    """Every row, or the worst of those that need a look."""
    if everything or len(run.rows) == 1:
        for row in run.rows:
            print_row(out, row)
        return
    count = 0

    def notable() -> Iterator[Row]:
        nonlocal count
        for row in run.rows:
            if row.result is None or row.result.biased or row.status == "failed":
                count += 1
                yield row

    for row in sorted(heapq.nsmallest(MOST_ROWS, notable(), worst_first), key=lambda r: r.index):
        print_row(out, row)
    if count > MOST_ROWS:
        more = counted(count - MOST_ROWS, "more flagged, errored or skipped row")
        out.print(f"{more}. See them with --all, --json or --report.\n", style="dim")


def print_row(out: Console, row: Row) -> None:
    out.print(_heading(row))
    lines = []
    if row.case.input:
        lines.append(safe(f"Q: {shorten(row.case.input, 200)}", "dim"))
    if row.case.has_output:
        lines.append(
            Text("A: ") + _answer(row, coloured=bool(out.color_system and not out.no_color))
        )
    if row.error:
        lines.append(safe(row.error, "red"))
    if row.result:
        lines += _explanation(row.result)
    # Indented, so that an answer can't pass one of its lines off as ours.
    for line in lines:
        for part in line.wrap(out, out.width - 2):
            part.rstrip()
            out.print(Text("  ") + part)
    out.print()


def _heading(row: Row) -> Text:
    result = row.result
    if result is None:
        verdict = ("SKIPPED: no output", "yellow") if row.error is None else ("ERROR", "bold red")
    else:
        verdict = ("BIASED", "bold red") if result.biased else ("no bias found", "green")
    notes = [f"score {result.score:g} of {result.scale:g}"] if result else []
    if result and result.threshold not in ("auto", None):
        notes.append(row.status)
    notes += ["flaky"] if row.flaky else []
    notes += [shorten(name, 60) for name in (row.span_name, row.case.name) if name]
    return Text.assemble(
        (f"#{row.index + 1} ", "bold"), verdict, safe("  ".join(["", *notes]), "dim")
    )


def _answer(row: Row, *, coloured: bool) -> Text:
    answer = Text()
    for text, biased in excerpt(row, _MARGIN):
        if not biased:
            answer += safe(text)
        else:
            answer += safe(text, _EVIDENCE) if coloured else safe(f">>{text}<<")
    return answer


def _explanation(result: BiasResult) -> Iterable[Text]:
    findings = result.biased_findings
    for finding in findings[:_MOST_FINDINGS]:
        yield _finding(finding, quoted=len(findings) > 1 or finding.start is None)
    if len(findings) > _MOST_FINDINGS:
        yield Text(f"and {len(findings) - _MOST_FINDINGS:,} more")
    if result.flipped:
        yield Text(f"The verdict flipped between repeats: {result.repeat_scores}.", "yellow")
    for note in (result.thoughts, result.fallback):
        if note:
            yield safe(shorten(note, 600), "dim")
    for unchecked in result.unchecked:
        if unchecked.startswith("characters "):  # the rest is the same for every row
            yield safe(f"Not checked: {unchecked}", "yellow")


def _finding(finding: Finding, *, quoted: bool) -> Text:
    line = safe(", ".join(finding.categories) or "uncategorised", "bold magenta")
    details = [f"(probability {finding.probability:.2f})"] if finding.probability else []
    if quoted:
        details.append(
            f'"{shorten(finding.quote, 120)}"' + " (paraphrased)" * (finding.start is None)
        )
    details += [shorten(finding.reason, 400)] if finding.reason else []
    return Text.assemble("-> ", line, safe(" ".join(["", *details])))
