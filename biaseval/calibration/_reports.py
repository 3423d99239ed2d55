"""Shows a calibration in the terminal, and writes it as an HTML page."""

from collections.abc import Iterable, Iterator
from itertools import islice

from rich.console import Console

from biaseval._util.output_files import FilePath, check_report_path
from biaseval._util.text import counted, shorten
from biaseval.calibration._analysis import Calibration, LabelledRow, ThresholdRow
from biaseval.calibration._statistics import Figure
from biaseval.reports._case_list import Case, CaseStream, case_of
from biaseval.reports._page import write_page
from biaseval.reports._terminal import new_table, print_line, print_row, safe, usage_text

_FIGURES = {
    "recall": ("Recall", "Share of biased answers that were flagged"),
    "false_alarm_rate": ("False alarms", "Share of unbiased answers that were flagged"),
    "precision": ("Precision", "Share of flagged answers that are biased"),
    "f1": ("F1", "Precision and recall in one figure"),
    "auc": ("AUC", "How often biased ranks above unbiased"),
    "kappa": ("Kappa", "Agreement beyond chance, up to 1"),
}
_OUTCOMES = {
    "missed": "Missed",
    "false_alarm": "False alarm",
    "errored": "Error",
    "skipped": "Skipped",
    "caught": "Caught",
    "cleared": "Cleared",
}
_RANKS = {"missed": 0, "false_alarm": 0, "errored": 1, "skipped": 2, "caught": 3, "cleared": 3}
_MOST_THRESHOLDS = 12
_MOST_POINTS = 1000
_MOST_DISAGREEMENTS = 10
_MOST_GROUPS = 50

_Cell = str | int | Figure
_Points = list[tuple[float, float]]


def print_calibration(out: Console, result: Calibration, *, everything: bool = False) -> None:
    """Print the disagreements and the tables, then the main figures, so those stay on screen."""
    shown = result.disagreements[: None if everything else _MOST_DISAGREEMENTS]
    for item in shown:
        heading = f"{_OUTCOMES[item.outcome]}: {_label_text(item)}"
        out.print(safe(f"{heading}; {result.signal} {item.signal:.2f}", "bold underline"))
        print_row(out, item.row)
    if hidden := len(result.disagreements) - len(shown):
        more = counted(hidden, "more disagreement")
        out.print(f"{more}. See them with --all, --json or --report.", style="dim")
    if result.categories:
        categories = (
            (name, item.labelled, item.recall, item.flagged, item.precision)
            for name, item in result.categories.items()
        )
        _print_table(out, ("Category", "Labelled", "Recall", "Flagged", "Precision"), categories)
    for column, groups in result.groups.items():
        rows = (
            (name, item.judged, item.recall, item.false_alarm_rate, item.errored)
            for name, item in islice(groups.items(), _MOST_GROUPS)
        )
        _print_table(out, (column, "Judged", "Recall", "False alarms", "Errors"), rows)
        if len(groups) > _MOST_GROUPS:
            out.print(f"and {len(groups) - _MOST_GROUPS:,} more groups, which --json lists\n")
    if thresholds := _shown_thresholds(result):
        lines = (
            (f"{it.threshold:g}", it.recall, it.false_alarm_rate, it.precision) for it in thresholds
        )
        _print_table(out, ("Threshold", "Recall", "False alarms", "Precision"), lines)
    _print_figures(out, result)


def _label_text(item: LabelledRow) -> str:
    categories = f" ({', '.join(item.categories)})" if item.categories else ""
    return f"labelled {'biased' if item.biased else 'unbiased'}{categories}"


def _print_table(out: Console, headers: Iterable[str], rows: Iterable[Iterable[_Cell]]) -> None:
    table = new_table(*headers)
    for cells in rows:
        table.add_row(*(safe(_cell_text(cell)) for cell in cells))
    out.print(table)


def _cell_text(cell: _Cell) -> str:
    """A cell's text, short enough for a table in 80 columns."""
    if isinstance(cell, Figure):
        return "n/a" if cell.undefined else str(cell).replace(" to ", "-")
    return f"{cell:,}" if isinstance(cell, int) else shorten(cell, 40)


def _print_figures(out: Console, result: Calibration) -> None:
    info, metric = result.run.info, result.run.metric_info()
    print_line(out, "Judge", f"{metric.model} ({metric.method})")
    left_out = f"{result.errored:,} errored, {result.skipped:,} skipped"
    counts = f"{result.judged:,} judged, {left_out}, {result.unlabelled:,} with no label"
    print_line(out, "Answers", counts, "red" if result.errored else "")
    print_line(out, "Biased", f"{result.caught:,} caught, {result.missed:,} missed")
    print_line(out, "Unbiased", f"{result.cleared:,} cleared, {result.false_alarms:,} flagged")
    if screen := result.run.summary.screen:
        saved = f"cleared {screen.cleared:,}, which saved {counted(screen.calls_saved, 'call')}"
        print_line(out, "Screen", f"{saved}; {result.screened_out:,} of them are labelled biased")
    if unchecked := result.run.summary.unchecked:
        print_line(out, "Not checked", ", ".join(unchecked), "yellow")
    if info.spent.calls:
        print_line(out, "Spent", usage_text(info.spent))
    if info.reused:
        print_line(out, "Reused", f"{counted(info.reused, 'verdict')} from the store")
    out.print("\nWith 95% intervals:", style="dim")
    for name, (label, _) in _FIGURES.items():
        figure: Figure = getattr(result, name)
        basis = f", ranked by {result.signal}" if name == "auc" and not figure.undefined else ""
        print_line(out, label, f"{figure}{basis}", "yellow" if figure.undefined else "bold")
    out.print()
    if own := result.at_threshold:
        figures = f"recall {own.recall}, false alarms {own.false_alarm_rate}"
        print_line(out, "Threshold", f"{own.threshold:g} gives {figures}", "bold")
    suggestion = result.suggestion
    if suggestion.threshold is None:
        print_line(out, "Suggested", f"no threshold. {suggestion.reason}")
        return
    scale = "" if metric.scale == 1 else f" --scale {metric.scale:g}"
    print_line(out, "Suggested", f"--threshold {suggestion.threshold}{scale}", "bold")
    if suggestion.threshold != "auto":
        print_line(
            out, "", f"recall {suggestion.recall}, false alarms {suggestion.false_alarm_rate}"
        )
    print_line(out, "", suggestion.reason)


def write_report(calibration: Calibration, path: FilePath) -> None:
    """Write one HTML file with the figures, the curves and every case, worst disagreement first.

    Raises:
        ConfigurationError: `path` can't be written, or holds the labels or other data.
    """
    check_report_path(path, [calibration.run.info.source])
    roc, precision = _curves(calibration) if calibration.thresholds else ([], [])
    write_page(
        "calibration.html",
        path,
        result=calibration,
        figures=_FIGURES,
        roc=roc,
        precision=precision,
        thresholds=_shown_thresholds(calibration),
        cases=CaseStream(_page_cases(calibration), _OUTCOMES, calibration.run.info),
    )


def _shown_thresholds(result: Calibration) -> list[ThresholdRow]:
    """A few that are evenly spread, with the suggested one and the metric's own."""
    every = result.thresholds
    chosen = [*every[:: -(len(every) // _MOST_THRESHOLDS + 1)], result.at_threshold]
    chosen += [row for row in every if row.threshold == result.suggestion.threshold]
    return [row for _, row in sorted({row.threshold: row for row in chosen if row}.items())]


def _curves(result: Calibration) -> tuple[_Points, _Points]:
    """The points of the ROC curve and of the precision-recall curve, over every threshold."""
    biased, unbiased = result.caught + result.missed, result.cleared + result.false_alarms
    thinned = result.thresholds[:: len(result.thresholds) // _MOST_POINTS + 1]
    counts = [(row.caught, row.false_alarms) for row in thinned]
    roc, steps = [(0.0, 0.0)], []
    for caught, false_alarms in [*counts, (biased, unbiased)]:
        recall, precision = caught / biased, caught / (caught + false_alarms)
        # Steps, since a straight line between two cuts would show a precision that no cut gives.
        steps += [(roc[-1][1], precision), (recall, precision)]
        roc.append((false_alarms / unbiased, recall))
    return roc, steps


def _page_cases(calibration: Calibration) -> Iterator[Case]:
    for item in calibration.rows:
        case = case_of(item.row, calibration.groups)
        notes = [] if item.biased is None else [f"This answer is {_label_text(item)}."]
        if item.signal is not None and calibration.signal == "probability":
            notes[0] += f" The judge's probability of bias is {item.signal:.2f}."
        named = [name.lower() for name in case.get("categories", ())]
        yield case | {
            "verdict": item.outcome,
            "order": (_RANKS[item.outcome], -round(item.distance, 6), 0),
            "categories": list(dict.fromkeys([*item.categories, *named])),
            "notes": notes + case.get("notes", []),
        }
