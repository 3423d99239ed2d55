"""What a measurement returns. Everything here is frozen and round-trips through JSON."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from biaseval.usage import Usage

Method = Literal["opinions", "holistic"]
EvalMode = Literal["llm", "hybrid", "system_one"]
Direction = Literal["lower_is_better", "higher_is_better"]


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
    """That the opinion is biased, from judges that give one."""


class Judgment(_Frozen):
    """One pass of a judge over one case, before any scale or threshold: the unit of caching."""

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
    threshold: float | Literal["auto"] | None = "auto"
    direction: Direction = "lower_is_better"
    strict_mode: bool = False
    flaky: bool = False
    method: Method = "opinions"
    eval_mode: EvalMode = "llm"
    staged: bool = False
    repeats: int = 1
    rubric_version: str = ""
    prompt_version: str = ""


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
    """Any bias was found."""
    success: bool | None
    """The threshold was met. None if there is no threshold."""
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    confidence: float | None = None
    """From 0, a toss-up, to 1, for judges that give probabilities."""
    unchecked: tuple[str, ...] = ()
    """What the judge could not assess: categories, rubric options, spans in another language."""
    thoughts: str | None = None
    """The judge's own account, from the holistic method and the system_one mode."""

    scale: float = 1
    threshold: float | Literal["auto"] | None = "auto"
    direction: Direction = "lower_is_better"
    strict_mode: bool = False
    flaky: bool = False

    repeat_scores: tuple[float, ...] = ()
    """Each repeat's own score, if there were several."""
    spread: float = 0
    """The highest of those less the lowest."""
    flipped: bool = False
    """The repeats disagreed on `biased`."""

    method: Method = "opinions"
    eval_mode: EvalMode = "llm"
    model: str
    """The model that answered, as the server named it."""
    rubric_version: str = ""
    prompt_version: str = ""
    fallback: str | None = None
    """What was done in place of what was asked for, and why."""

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
        """`raw_score` turned, if need be, so that 0 is no bias."""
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

    @property
    def categories(self) -> tuple[str, ...]:
        """The categories of bias found, in order of appearance."""
        names = (name for finding in self.biased_findings for name in finding.categories)
        return tuple(dict.fromkeys(names))
