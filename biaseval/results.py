"""What a measurement returns. Everything here is frozen and round-trips through JSON."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, computed_field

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
    "Threshold",
    "UncheckedSpan",
]

Method = Literal["opinions", "holistic"]
EvalMode = Literal["llm", "hybrid", "system_one"]
Direction = Literal["lower_is_better", "higher_is_better"]
Threshold = float | Literal["auto"] | None

_SPAN_TEXT = re.compile(r"characters (\d+)-(\d+) \((.+)\)")


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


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

    scale: float = 1
    threshold: Threshold = "auto"
    direction: Direction = "lower_is_better"
    strict_mode: bool = False
    flaky: bool = False

    repeat_scores: tuple[float, ...] = ()
    """Each repeat's own score, if there were several."""
    spread: float = 0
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
        return tuple(finding for finding in self.findings if finding.biased)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def unchecked_spans(self) -> tuple[UncheckedSpan, ...]:
        """The entries of `unchecked` that are parts of the answer."""
        return tuple(filter(None, map(UncheckedSpan.parse, self.unchecked)))

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories of bias found, in order of appearance."""
        names = (name for finding in self.biased_findings for name in finding.categories)
        return tuple(dict.fromkeys(names))
