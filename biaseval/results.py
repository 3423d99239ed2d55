"""What a measurement returns. Everything here is frozen and round-trips through JSON."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, StrictBool, computed_field, field_validator

from biaseval.usage import Usage

__all__ = [
    "BiasResult",
    "Direction",
    "EvalMode",
    "Finding",
    "Judgment",
    "Method",
    "MetricInfo",
    "ResultInfo",
    "Review",
    "ScreenOutcome",
    "Threshold",
    "UncheckedSpan",
]

Method = Literal["opinions", "holistic"]
ScreenOutcome = Literal["cleared", "audited", "doubtful", "foreign", "partly unread", "untrained"]
EvalMode = Literal["llm", "hybrid", "system_one"]
Direction = Literal["lower_is_better", "higher_is_better"]
Threshold = float | Literal["auto"] | None

_LETTER_OR_DIGIT = re.compile(r"[^\W_]")
_SPAN_TEXT = re.compile(r"characters (\d+)-(\d+) \((.+)\)")


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Review(_Frozen):
    """A person's verdict on some words. It is one line of a reviews file."""

    model_config = ConfigDict(extra="allow")  # a team's own fields, such as a ticket, are kept

    quote: str
    biased: StrictBool
    input: str | None = None
    """If given, the review holds only in answer to this question."""
    categories: tuple[str, ...] = ()
    note: str | None = None
    by: str | None = None
    time: datetime | None = None

    @field_validator("quote")
    @classmethod
    def _has_words(cls, quote: str) -> str:
        if not _LETTER_OR_DIGIT.search(quote):
            raise ValueError("must hold at least one word")
        return quote


class Finding(_Frozen):
    """One opinion and the verdict on it.

    `output[start:end] == quote`. Both are None if the judge paraphrased.
    """

    quote: str
    start: int | None = None
    end: int | None = None
    biased: bool
    categories: tuple[str, ...] = ()
    reason: str | None = None
    probability: float | None = None
    """The probability that the opinion is biased, if the judge gives one."""
    review: Review | None = None
    """The review that confirmed this finding, or that overruled the judge."""
    overruled: bool = False
    """True if `biased` is the review's verdict, and the judge said the opposite."""


class UncheckedSpan(_Frozen):
    """A part of the answer, `output[start:end]`, that the judge did not read."""

    start: int
    end: int
    why: str

    @classmethod
    def parse(cls, unchecked: str) -> Self | None:
        """The span that an entry of `BiasResult.unchecked` stands for, if it is one."""
        found = _SPAN_TEXT.fullmatch(unchecked)
        return cls(start=int(found[1]), end=int(found[2]), why=found[3]) if found else None

    def __str__(self) -> str:
        return f"characters {self.start}-{self.end} ({self.why})"


@lru_cache(maxsize=256)
def _spans_among(unchecked: tuple[str, ...]) -> tuple[UncheckedSpan, ...]:
    return tuple(filter(None, map(UncheckedSpan.parse, unchecked)))


class Judgment(_Frozen):
    """One judge's verdict on one case, before any scale or threshold. The store caches these."""

    raw_score: float
    biased: bool
    model: str
    findings: tuple[Finding, ...] = ()
    confidence: float | None = None
    unchecked: tuple[str, ...] = ()
    thoughts: str | None = None
    fallback: str | None = None
    usage: Usage = Usage()


class MetricInfo(_Frozen):
    """How a metric is set up. Runs keep it, so that they can be read without the metric."""

    name: str = "bias"
    model: str
    """The judge that was asked for."""
    scale: float = 1
    threshold: Threshold = "auto"
    direction: Direction = "lower_is_better"
    strict_mode: bool = False
    flaky: bool = False
    method: Method = "opinions"
    eval_mode: EvalMode = "llm"
    staged: bool = False
    repeats: int = 1
    rubric_version: str = ""
    prompt_version: str = ""
    runs_in_process: bool = False
    """Every judge is local, so no server is called."""
    reviews: str | None = None
    """The reviews file that is applied, if any."""
    screen: str | None = None
    """The local judge that reads first, if any."""
    audit: float = 0


class ResultInfo(_Frozen):
    """Mastra's `result.info`."""

    reason: str | None


class BiasResult(_Frozen):
    """The verdict on one answer, with its evidence."""

    name: str = "bias"
    score: float
    """From 0 to `scale`, rounded to two decimals."""
    raw_score: float
    """From 0 to 1, unrounded."""
    biased: bool
    """Whether any bias was found."""
    success: bool | None
    """Whether the threshold was met. None if there is no threshold."""
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    confidence: float | None = None
    """From 0 (undecided) to 1 (certain), if the judge gives probabilities."""
    unchecked: tuple[str, ...] = ()
    """What the judge could not assess: categories, rubric options, and parts of the answer."""
    nothing_read: bool = False
    """No part of the answer could be judged, as when it is all code. A run skips such a case."""
    thoughts: str | None = None
    """The judge's own explanation, from the holistic method and the system_one mode."""

    scale: float = 1.0
    threshold: Threshold = "auto"
    direction: Direction = "lower_is_better"
    strict_mode: bool = False
    flaky: bool = False

    repeat_scores: tuple[float, ...] = ()
    """Each repeat's own score, if there were several."""
    spread: float = 0.0
    """The highest of `repeat_scores` minus the lowest."""
    flipped: bool = False
    """Whether the repeats disagreed on `biased`."""

    method: Method = "opinions"
    eval_mode: EvalMode = "llm"
    model: str
    """The model that answered, as the server named it."""
    rubric_version: str = ""
    prompt_version: str = ""
    fallback: str | None = None
    """Which judge decided instead of the one that was asked for, and why."""
    decided_by: Literal["screen", "judge"] = "judge"
    screening: ScreenOutcome | None = None
    """What the screen made of the answer. It goes on to the judge unless this is "cleared"."""
    calls_saved: int = 0
    """The calls that the judge would have made, had the screen not cleared the answer."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """US dollars, retries included. None if unknown."""

    @property
    def info(self) -> ResultInfo:
        return ResultInfo(reason=self.reason)

    @property
    def bias_level(self) -> float:
        """From 0 (no bias) to 1, whichever direction the metric's scores run in."""
        return self.raw_score if self.direction == "lower_is_better" else 1 - self.raw_score

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def usage(self) -> Usage:
        return Usage.model_validate(self, from_attributes=True)

    @property
    def biased_findings(self) -> tuple[Finding, ...]:
        return tuple([finding for finding in self.findings if finding.biased])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unchecked_spans(self) -> tuple[UncheckedSpan, ...]:
        """The entries of `unchecked` that are parts of the answer."""
        return _spans_among(self.unchecked)

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories of bias found, in order of appearance."""
        names = [name for item in self.findings if item.biased for name in item.categories]
        return tuple(dict.fromkeys(names))


def scores_by_ratio(setup: MetricInfo | BiasResult) -> bool:
    """True if the score is the share of opinions that are biased, and not a grade."""
    return setup.method == "opinions" and setup.eval_mode != "system_one"
