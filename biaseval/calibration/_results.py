"""What a calibration finds. Everything here is frozen."""

from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, InstanceOf

from biaseval._util.numbers import figure
from biaseval.runs._rows import Row
from biaseval.runs._run import Run

Outcome = Literal["caught", "missed", "false_alarm", "cleared", "errored", "skipped"]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Figure(_Frozen):
    """A statistic with its 95% interval, or the reason why there is none."""

    value: float | None = None
    interval: tuple[float, float] | None = None
    undefined: str | None = None

    def __str__(self) -> str:
        if self.value is None or self.interval is None:
            return f"undefined: {self.undefined}"
        return "{} ({} to {})".format(*map(figure, (self.value, *self.interval)))


class Agreement(_Frozen):
    """A judge's verdicts against the labels. Errored and skipped rows are in no figure."""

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


class CategoryAgreement(_Frozen):
    """Recall goes by the labels' categories, and precision by those that the judge named."""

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


class Cut(NamedTuple):
    """What flagging every answer with this `signal` or more would give."""

    signal: float
    caught: int
    false_alarms: int


class Suggestion(_Frozen):
    """The threshold at which recall most exceeds the false alarm rate, on these rows."""

    threshold: float | Literal["auto"] | None
    """For `BiasMetric(threshold=...)` or `--threshold`. None if the rows can't tell."""
    reason: str
    recall: Figure | None = None
    false_alarm_rate: Figure | None = None


class LabelledRow(_Frozen):
    row: Row
    biased: bool | None
    """The label. None for a row that could not be read."""
    categories: tuple[str, ...]
    """The label's categories."""
    outcome: Outcome
    signal: float | None
    """How strongly the judge took the answer for biased, from 0 to 1."""


class Calibration(Agreement):
    """How far one judge agrees with a set of labels."""

    unlabelled: int
    """Rows with a blank label, which were not judged."""
    signal: Literal["probability", "score"]
    """What `auc` and `curve` rank the answers by."""
    curve: tuple[Cut, ...] = Field(repr=False)
    """From the strictest cut to the loosest. Empty unless both labels occur."""
    suggestion: Suggestion
    categories: dict[str, CategoryAgreement] = Field(repr=False)
    groups: dict[str, dict[str, Agreement]] = Field(repr=False)
    """By column, then by value."""
    disagreements: tuple[LabelledRow, ...] = Field(repr=False)
    """Misses and false alarms, those that the judge was surest of first."""
    rows: tuple[LabelledRow, ...] = Field(repr=False, exclude=True)
    run: InstanceOf[Run] = Field(repr=False, exclude=True)
