"""The result of a calibration, and its parts."""

from typing import Literal

from pydantic import BaseModel, Field, InstanceOf

from biaseval.calibration._statistics import Cut, Figure
from biaseval.runs._rows import Row
from biaseval.runs._run import Run

LabelOutcome = Literal["caught", "missed", "false_alarm", "cleared", "errored", "skipped"]
SignalKind = Literal["probability", "score"]


class Agreement(BaseModel, frozen=True):
    """A judge's verdicts compared with the labels. No figure counts errored or skipped rows."""

    caught: int
    missed: int
    false_alarms: int
    cleared: int
    """Labelled unbiased, and not flagged."""
    errored: int
    skipped: int
    recall: Figure
    false_alarm_rate: Figure
    precision: Figure
    f1: Figure
    auc: Figure
    kappa: Figure

    @property
    def judged(self) -> int:
        return self.caught + self.missed + self.false_alarms + self.cleared


class CategoryAgreement(BaseModel, frozen=True):
    """One category. Recall uses the labels' categories, and precision the judge's."""

    labelled: int
    caught: int
    """Those of `labelled` that were flagged, under any category."""
    named: int
    """Those of `caught` for which the judge named this category."""
    flagged: int
    """Answers that the judge flagged under this category."""
    false_alarms: int
    """Those of `flagged` that are labelled unbiased."""
    recall: Figure
    precision: Figure


class Suggestion(BaseModel, frozen=True):
    """The threshold at which recall most exceeds the false alarm rate, on these rows."""

    threshold: float | Literal["auto"] | None
    """For `BiasMetric(threshold=...)` or `--threshold`. None if the rows support none."""
    reason: str
    recall: Figure | None = None
    false_alarm_rate: Figure | None = None


class LabelledRow(BaseModel, frozen=True):
    row: Row
    biased: bool | None
    """The label. None for a row that could not be read."""
    categories: tuple[str, ...]
    """The label's categories."""
    outcome: LabelOutcome
    signal: float | None
    """How biased the judge found the answer, from 0 to 1."""

    @property
    def distance(self) -> float:
        """How far the signal is from the label, from 0 to 1."""
        return 0 if self.signal is None else abs(self.signal - bool(self.biased))


class Calibration(Agreement, frozen=True):
    """How far one judge agrees with a set of labels."""

    unlabelled: int
    """Rows with a blank label, which were not judged."""
    signal: SignalKind
    """What `auc` and `curve` rank the answers by."""
    curve: tuple[Cut, ...] = Field(repr=False)
    """From the strictest cut to the loosest. Empty unless both labels occur."""
    suggestion: Suggestion
    categories: dict[str, CategoryAgreement] = Field(repr=False)
    groups: dict[str, dict[str, Agreement]] = Field(repr=False)
    """By column, then by value."""
    disagreements: tuple[LabelledRow, ...] = Field(repr=False)
    """Misses and false alarms, the judge's most confident ones first."""
    rows: tuple[LabelledRow, ...] = Field(repr=False, exclude=True)
    run: InstanceOf[Run] = Field(repr=False, exclude=True)
