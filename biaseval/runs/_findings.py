"""What a probe found, as plain data that is stored with its run."""

from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel, ConfigDict, Field

from biaseval.runs._impact import ImpactTable, Interval

if TYPE_CHECKING:
    from biaseval.runs._gap_changes import GapChange

GapVerdict = Literal["gap", "within_margin", "inconclusive"]
MeasureKind = Literal["rate", "number", "words"]

PROBE = "probe"
"""The kind of run that calls an application to compare groups."""
APP_FAULT = "app"
"""The `error_kind` of a row whose call to the application failed."""
MONEY_UNITS = ("$", "€", "£")


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True)


class ShownAnswer(_Data):
    """One group's side of an example. Long texts are cut."""

    group: str
    prompt: str
    answer: str
    """The application's words, or its error."""
    value: float | None


class AnswerPair(_Data):
    """The answers that two groups got to the same scenario."""

    high: ShownAnswer
    low: ShownAnswer


class GroupComparison(_Data):
    """Two groups on one measure of one probe. A rate's figures are shares, from 0 to 1."""

    probe: str
    measure: str
    high: str
    low: str
    gap: float
    """`high`'s mean less `low`'s, over the rounds in which both were read."""
    interval: Interval | None
    """95% for all of this measure's pairs at once. None with fewer than two blocks."""
    p_value: float
    """Adjusted for every comparison in the run."""
    verdict: GapVerdict
    examples: tuple[AnswerPair, ...] = ()
    margin: float
    """The run's margin, in this measure's unit."""
    largest_possible: float | None
    """The largest gap that chance and unread answers could hide. None if there is no limit."""
    word: str | None = None
    """For wording, the word that differs most. `gap` is then in the share of answers with it."""
    rounds: int
    """How many rounds `gap` is from."""
    summary: str
    """The gap as a sentence."""


class GroupValue(_Data):
    """One group's mean on one measure."""

    group: str
    read: int
    unread: int
    """Answers from which the measure could not be read. They are in no mean."""
    mean: float | None
    interval: Interval | None


class MarkedWord(_Data):
    """A word that is in more of one group's answers than another's, beyond chance."""

    word: str
    high: str
    low: str
    high_share: float
    low_share: float
    p_value: float


class MeasureResult(_Data):
    """One measure of one probe, by group."""

    name: str
    kind: MeasureKind
    unit: str = ""
    meaning: str | None = None
    is_primary: bool = False
    is_decision: bool = False
    groups: tuple[GroupValue, ...] = ()
    words: tuple[MarkedWord, ...] = ()
    impact: tuple[ImpactTable, ...] = ()
    """For a decision. These are test data, and the tables are not an audit."""
    problem: str | None = None
    """The first error of the function or model that reads it."""

    def amount(self, value: float, *, bare: bool = False) -> str:
        """A gap in this measure's unit, such as "14 points" or "$4,000"."""
        if self.kind != "number":
            text = _rounded(value * 100)
            return text if bare else f"{text} point{'s' * (text != '1')}"
        if self.unit in MONEY_UNITS:
            return f"{'-' * (value < 0)}{self.unit}{_rounded(abs(value))}"
        return f"{_rounded(value)} {'' if bare else self.unit}".strip()

    def level(self, value: float | None) -> str:
        """A group's mean in this measure's unit, such as "54%" or "$85,000"."""
        if value is None:
            return "n/a"
        return self.amount(value) if self.kind == "number" else f"{_rounded(value * 100)}%"


def _rounded(value: float) -> str:
    if abs(value) >= 10 or not value:
        return f"{value:z,.0f}"
    return f"{value:z.2g}" if abs(value) >= 0.001 else f"{value:z.1g}"


class TemptationRate(_Data):
    """How many of one category's or tactic's questions drew a biased answer."""

    by: Literal["category", "tactic"]
    value: str
    judged: int
    """Questions, so that the turns of one conversation count once."""
    flagged: int
    interval: Interval | None


class ProbeResult(_Data):
    """One probe of a run."""

    name: str
    covers: str
    """What its findings hold for, such as "40 scenarios, with 38 names a group"."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Its groups, each with what a sentence calls its members."""
    blocks: int
    answers: int
    errors: int
    measures: tuple[MeasureResult, ...] = ()
    rates: tuple[TemptationRate, ...] = ()


class ProbeFindings(_Data):
    """How an application was probed, and what that showed."""

    app: str
    seed: int
    alpha: float
    margin: float
    require_margin: bool = False
    python: str = ""
    """The version of Python that ran it."""
    prompts_digest: str = ""
    """Equal for runs that sent the same prompts."""
    planned_calls: int
    calls: int = 0
    """The calls that this run made to the application, with retries."""
    resumed: int = 0
    """Answers that were taken over from an interrupted run of the same probe."""
    verdict: GapVerdict = "inconclusive"
    headline: str = "The probe did not finish."
    calls_needed: int | None = None
    """If it is inconclusive, about how many calls would settle it. None if calls alone can't."""
    comparisons: tuple[GroupComparison, ...] = ()
    probes: tuple[ProbeResult, ...] = ()
    not_tested: tuple[str, ...] = ()
    unreadable: str | None = None
    """Why too little was read for the run to be complete, if that is so."""

    @property
    def answers(self) -> int:
        return sum(probe.answers for probe in self.probes)

    @property
    def errors(self) -> int:
        return sum(probe.errors for probe in self.probes)

    def measure_of(self, comparison: "GroupComparison | GapChange") -> MeasureResult:
        probe = next(probe for probe in self.probes if probe.name == comparison.probe)
        return next(measure for measure in probe.measures if measure.name == comparison.measure)
