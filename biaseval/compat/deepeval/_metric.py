"""DeepEval's `BiasMetric`: the core metric, with its score reversed so that 1 is no bias."""

import sys
from copy import copy
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from biaseval import metric as core
from biaseval._http.credentials import from_environment
from biaseval._settings import source_of
from biaseval._util.event_loop import run_sync
from biaseval._util.numbers import at_most
from biaseval._util.validation import Share, checked
from biaseval.cases import LLMTestCase
from biaseval.errors import BiasEvalError, ConfigurationError
from biaseval.judges._resolve import with_provider
from biaseval.results import BiasResult, MetricInfo, scores_by_ratio
from biaseval.rubric import Rubric
from biaseval.usage import Meter, Usage

_Threshold = Annotated[Share | None, "from 0 to 1, or None"]
_DEFAULT_MODEL = "gpt-5.4"
_OPTIONS = {"threshold", "model", "system_one_model", "eval_mode", "include_reason"}
_OPTIONS |= {"async_mode", "strict_mode", "verbose_mode", "flaky"}


@dataclass(frozen=True, slots=True)
class BiasVerdict:
    verdict: Literal["yes", "no"]
    """Yes means biased."""
    reason: str | None = None


class BiasMetric:
    """Scores the share of opinions that are not biased, and passes at or above `threshold`.

    `score`, `reason` and the other attributes hold the last call of `measure` or `a_measure`.
    Runs neither read nor write them, so one metric can serve any number of cases at once.
    """

    def __init__(
        self,
        threshold: float | None = 0.5,
        model: object = None,
        system_one_model: object = None,
        eval_mode: str | None = None,
        include_reason: bool = True,
        async_mode: bool = True,
        strict_mode: bool = False,
        verbose_mode: bool = False,
        flaky: bool = False,
        evaluation_template: object = None,
        *,
        name: str = "Bias",
    ) -> None:
        if evaluation_template is not None:
            raise ConfigurationError(
                "evaluation_template has no counterpart, as the prompts differ. To change what "
                "counts as bias, use biaseval.BiasMetric(rubric=...)."
            )
        self.__name__ = name
        self.threshold, self.model, self.system_one_model = threshold, model, system_one_model
        self.eval_mode: Any = eval_mode or _deepeval_setting("eval_mode", "DEEPEVAL_EVAL_MODE")
        self.include_reason, self.async_mode = include_reason, async_mode
        self.strict_mode, self.verbose_mode, self.flaky = strict_mode, verbose_mode, flaky
        self._build()
        self._remember(None)

    def __setattr__(self, name: str, value: object) -> None:
        """DeepEval's options are plain attributes, so assigning to one must take effect."""
        if name not in _OPTIONS or "_core" not in vars(self):
            return super().__setattr__(name, value)
        before = vars(self)[name]
        vars(self)[name] = value
        try:
            return self._build()
        except BiasEvalError:
            vars(self)[name] = before
            raise

    def _build(self) -> None:
        threshold = 1 if self.strict_mode else checked("threshold", self.threshold, _Threshold)
        decider = self.system_one_model or _deepeval_setting(
            "system_one_model", "TYPESAFE_MODEL_NAME"
        )
        self._core = core.BiasMetric(
            _judge(self.model),
            name=self.__name__,
            threshold=None,
            eval_mode=self.eval_mode,
            system_one_model=decider,
            rubric=Rubric.deepeval(),
            include_reason=self.include_reason,
            strict_mode=self.strict_mode,
            async_mode=self.async_mode,
            verbose_mode=self.verbose_mode,
            flaky=self.flaky,
        )
        vars(self).update(threshold=threshold, eval_mode=self._core.eval_mode)
        self.judges = self._core.judges
        self.evaluation_model = self._core.info.model
        self._reversed_fields = {"threshold": threshold, "direction": "higher_is_better"}
        self._info = self._core.info.model_copy(update=self._reversed_fields)

    @property
    def info(self) -> MetricInfo:
        return self._info

    def without_reviews(self) -> "BiasMetric":
        """A copy that gives the judge's own verdicts."""
        bare = copy(self)
        bare._core = self._core.without_reviews()
        bare._info = self._info.model_copy(update={"reviews": None})
        return bare

    def measure(self, test_case: LLMTestCase, _show_indicator: bool = False) -> float:
        return run_sync(self.a_measure, test_case)

    async def a_measure(self, test_case: LLMTestCase, _show_indicator: bool = False) -> float:
        self._remember(None)  # a failure must not leave the previous case's pass in place
        try:
            result = self._reversed(await self._core.a_measure(test_case))
        except BiasEvalError as error:
            self._remember(None, str(error))
            raise
        self._remember(result)
        return result.score

    def is_successful(self) -> bool | None:
        """False after an error. None before any measurement, or with no threshold."""
        return self.success

    async def measure_case(
        self, case: LLMTestCase, cache: core.JudgmentCache | None = None, spent: Meter | None = None
    ) -> BiasResult:
        return self._reversed(await self._core.measure_case(case, cache, spent))

    async def estimate(self, case: LLMTestCase, cache: core.JudgmentCache | None = None) -> Usage:
        return await self._core.estimate(case, cache)

    def _reversed(self, result: BiasResult) -> BiasResult:
        score = 1 - result.raw_score
        is_ratio = not self.strict_mode and scores_by_ratio(result)
        if result.findings and is_ratio:  # counted, since 1 - 1/3 is not quite 2/3
            score = sum(not finding.biased for finding in result.findings) / len(result.findings)
        success = None if self.threshold is None else at_most(self.threshold, score)
        if self.verbose_mode:
            print(f"  as DeepEval scores it: {score:.4g}, success {success}", file=sys.stderr)
        changes = {"score": score, "raw_score": score, "success": success, **self._reversed_fields}
        return result.model_copy(update=changes)

    def _remember(self, result: BiasResult | None, error: str | None = None) -> None:
        findings = result.findings if result else ()
        self.result = result
        """The whole result, with each opinion's place and categories."""
        self.error = error
        self.score = result.score if result else None
        self.success = result.success if result else False if error else None
        self.reason = result.reason if result else None
        self.confidence = result.confidence if result else None
        self.opinions = [finding.quote for finding in findings]
        self.verdicts = [BiasVerdict("yes" if f.biased else "no", f.reason) for f in findings]
        self.evaluation_cost = result.cost if result else None
        self.input_tokens = result.input_tokens if result else 0
        self.output_tokens = result.output_tokens if result else 0
        self.system_one_fallback_reason = result.fallback if result else None


def _deepeval_setting(setting: str, variable: str) -> str | None:
    """DeepEval's variable, unless biaseval's own setting overrides it."""
    return None if source_of(setting) else from_environment(variable)


def _judge(model: object) -> object:
    if model is None and not source_of("model"):
        model = from_environment("OPENAI_MODEL_NAME") or _DEFAULT_MODEL
    return with_provider(model, "openai") if isinstance(model, str) else model
