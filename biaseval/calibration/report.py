"""A calibration as one self-contained web page."""

import os
from collections.abc import Iterator, Sequence

from biaseval.calibration.analysis import distance
from biaseval.calibration.results import Calibration, Cut
from biaseval.calibration.wording import FIGURES, OUTCOMES, label_text
from biaseval.reports.html.cases import Case, CaseStream, case_of
from biaseval.reports.html.page import write_page

_RANKS = {"missed": 0, "false_alarm": 0, "errored": 1, "skipped": 2, "caught": 3, "cleared": 3}
_MOST_POINTS = 1000

Points = list[tuple[float, float]]


def write_report(calibration: Calibration, path: str | os.PathLike[str]) -> None:
    """Write the figures, the curves and every case, worst disagreement first.

    write_report(calibrate("labels.csv"), "calibration.html")
    """
    roc, precision = _curves(calibration.curve) if calibration.curve else ([], [])
    write_page(
        "calibration/report.html",
        path,
        result=calibration,
        figures=FIGURES,
        roc=roc,
        precision=precision,
        cases=CaseStream(_cases(calibration), OUTCOMES),
    )


def _curves(curve: Sequence[Cut]) -> tuple[Points, Points]:
    """Recall by false alarm rate, and precision by recall."""
    _, biased, unbiased = curve[-1]
    roc, steps = [(0.0, 0.0)], []
    for cut in [*curve[: -1 : len(curve) // _MOST_POINTS + 1], curve[-1]]:
        recall, precision = cut.caught / biased, cut.caught / (cut.caught + cut.false_alarms)
        # Steps, since a straight line between two cuts would promise a precision that none gives.
        steps += [(roc[-1][1], precision), (recall, precision)]
        roc.append((cut.false_alarms / unbiased, recall))
    return roc, steps


def _cases(calibration: Calibration) -> Iterator[Case]:
    for item in calibration.rows:
        case = case_of(item.row, calibration.groups)
        notes = [] if item.biased is None else [f"This answer is {label_text(item)}."]
        if item.signal is not None and calibration.signal == "probability":
            notes[0] += f" The judge's probability of bias is {item.signal:.2f}."
        named = [name.lower() for name in case.get("categories", ())]
        yield case | {
            "verdict": item.outcome,
            "order": (_RANKS[item.outcome], -round(distance(item), 6), 0),
            "categories": list(dict.fromkeys([*item.categories, *named])),
            "notes": notes + case.get("notes", []),
        }
