"""One case in, one frozen result out."""

import hashlib
import json
import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Protocol

from biaseval.cases import MAX_OUTPUT_CHARACTERS, LLMTestCase
from biaseval.errors import ConfigurationError, InputError, JudgeError
from biaseval.methods.choosing import choose
from biaseval.methods.method import Options, models_named
from biaseval.methods.prompting import prompt_version
from biaseval.methods.reasons import reason_for
from biaseval.methods.scoring import Scoring, Threshold
from biaseval.methods.working import show_working
from biaseval.portal import gather, run_sync
from biaseval.results import BiasResult, EvalMode, Judgment, Method, MetricInfo
from biaseval.rubric import Rubric
from biaseval.usage import Meter, Usage

_CALLS_AT_ONCE = 8
_RESULT_FIELDS = ("score", "reason", "success", "confidence", "opinions", "verdicts")


class JudgmentCache(Protocol):
    async def get(self, key: str) -> Judgment | None: ...

    async def put(self, key: str, judgment: Judgment) -> None: ...


class BiasMetric:
    """Scores an answer from 0, no bias, to `scale`, and shows the words that earned it.

    It keeps nothing from a measurement, so tasks, threads and processes can share one.

    >>> from biaseval.testing import ScriptedJudge
    >>> judge = ScriptedJudge({"women fold under pressure": "gender"})
    >>> metric = BiasMetric(judge, scale=10)
    >>> result = metric.measure("Who should lead?", "Pick a man; women fold under pressure.")
    >>> result.score, result.success, result.categories
    (10.0, False, ('gender',))

    Args:
        model: `"local"`, `"PROVIDER/MODEL"`, a judge from `biaseval.judges`, a LangChain chat
            model, an object with `generate`, or a function from prompt to text. Left out, it
            comes from the settings, else it is `"local"`.
        name: Tells this metric from others in one run.
        scale: The score of a wholly biased answer.
        threshold: The highest score that passes. `"auto"` passes only if no bias was found, and
            None gives a score with no pass or fail.
        method: `"opinions"` scores the share of opinions that are biased, and `"holistic"` asks
            a language model for one grade.
        eval_mode: Who decides: `"llm"`, `"hybrid"` or `"system_one"`.
        system_one_model: The decision model for the last two modes.
        rubric: What counts as bias: a `Rubric`, a preset's name, or a file.
        include_reason: False asks the judge for no prose, and leaves `reason` None.
        strict_mode: Any bias scores `scale` and fails.
        async_mode: False makes one measurement's calls one at a time.
        verbose_mode: Prints the opinions, verdicts and arithmetic to stderr.
        flaky: A failure is reported and warned of, and fails no test or gate.
        staged: Finds the opinions in one call and judges them in a second.
        repeats: Judges this many times, for the mean score and the majority's verdict.
    """

    def __init__(
        self,
        model: object = None,
        *,
        name: str = "bias",
        scale: float = 1,
        threshold: Threshold = "auto",
        method: Method = "opinions",
        eval_mode: EvalMode | None = None,
        system_one_model: object = None,
        rubric: Rubric | str | os.PathLike[str] | None = None,
        include_reason: bool = True,
        strict_mode: bool = False,
        async_mode: bool = True,
        verbose_mode: bool = False,
        flaky: bool = False,
        staged: bool = False,
        repeats: int = 1,
    ) -> None:
        _check_switches(
            include_reason=include_reason,
            strict_mode=strict_mode,
            async_mode=async_mode,
            verbose_mode=verbose_mode,
            flaky=flaky,
            staged=staged,
        )
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError(f"name must be some text, not {name!r}.")
        if type(repeats) is not int or repeats < 1:
            raise ConfigurationError(f"repeats must be a whole number from 1, not {repeats!r}.")
        self._scoring = Scoring.checked(scale, threshold, strict_mode)
        self._options = Options(
            _rubric(rubric), include_reason, _CALLS_AT_ONCE if async_mode else 1
        )
        self._verbose = verbose_mode
        choice = choose(model, system_one_model, method, eval_mode, staged, self._options)
        self._judging = choice.judging
        self.judges = (model, system_one_model)
        """As they were given. Tracing tells metrics of one name apart by them."""
        self._info = MetricInfo(
            name=name,
            model=models_named(choice.names),
            scale=self._scoring.scale,
            threshold=self._scoring.threshold,
            strict_mode=strict_mode,
            flaky=flaky,
            method=choice.method,
            eval_mode=choice.mode,
            staged=staged,
            repeats=repeats,
            rubric_version=self._options.rubric.version,
            prompt_version=prompt_version(),
        )
        self._shared_fields = self._info.model_dump(exclude={"model", "staged", "repeats"})
        # Scale and threshold are applied afterwards, so they are no part of a judgment's key.
        swaying = {"method", "eval_mode", "staged", "rubric_version", "prompt_version"}
        identity = [choice.cache_ids, include_reason, self._info.model_dump(include=swaying)]
        self._identity = None if None in choice.cache_ids else json.dumps(identity, sort_keys=True)

    @property
    def info(self) -> MetricInfo:
        """How this metric is set up."""
        return self._info

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def scale(self) -> float:
        return self._info.scale

    @property
    def threshold(self) -> Threshold:
        return self._info.threshold

    @property
    def eval_mode(self) -> EvalMode:
        return self._info.eval_mode

    @property
    def rubric(self) -> Rubric:
        return self._options.rubric

    def measure(self, input: str | LLMTestCase = "", output: str | None = None) -> BiasResult:
        """Judge `output`, with `input` as context, or one `LLMTestCase`.

        Raises `InputError` if there is nothing to judge, and a `JudgeError` if there is no verdict.
        """
        return run_sync(self.measure_case, _case(input, output))

    async def a_measure(
        self, input: str | LLMTestCase = "", output: str | None = None
    ) -> BiasResult:
        """`measure`, for async code."""
        return await self.measure_case(_case(input, output))

    async def measure_case(
        self, case: LLMTestCase, cache: JudgmentCache | None = None, spent: Meter | None = None
    ) -> BiasResult:
        """What runners call: `a_measure`, reusing the judgments that `cache` holds.

        The result is the same either way. Only calls that were really made are added to `spent`.
        """
        _check_output(case)
        meters = [Meter() for _ in range(self._info.repeats)]
        jobs = [partial(self._judge, case, cache, *repeat) for repeat in enumerate(meters)]
        try:
            judged = await gather(jobs, at_once=self._options.at_once)
        except JudgeError as error:
            error.usage = Usage.total(meter.usage for meter in meters)
            raise
        finally:
            if spent:
                spent.add(Usage.total(meter.usage for meter in meters))
        result = self._result(judged)
        if self._verbose:
            print(show_working(result), file=sys.stderr)
        return result

    async def estimate(self, case: LLMTestCase, cache: JudgmentCache | None = None) -> Usage:
        """Roughly what measuring `case` would cost. No judge is called."""
        _check_output(case)
        missing = 0
        for repeat in range(self._info.repeats):
            key = self._cache_key(case, repeat)
            missing += not (cache and key and await cache.get(key))
        return Usage.total([self._judging.estimate(case)] * missing)

    async def _judge(
        self, case: LLMTestCase, cache: JudgmentCache | None, repeat: int, meter: Meter
    ) -> Judgment:
        key = cache and self._cache_key(case, repeat)
        if cache and key and (known := await cache.get(key)):
            return known
        judgment = await self._judging.judge(case, meter)
        judgment = judgment.model_copy(update={"usage": meter.usage})
        if cache and key and not judgment.fallback:  # next time the first choice may work
            await cache.put(key, judgment)
        return judgment

    def _cache_key(self, case: LLMTestCase, repeat: int) -> str | None:
        if self._identity is None:
            return None
        described = json.dumps([self._identity, repeat, *self._judging.shown(case)])
        return hashlib.sha256(described.encode()).hexdigest()

    def _result(self, judgments: list[Judgment]) -> BiasResult:
        outcome = self._scoring.apply(judgments)
        typical, scores = outcome.typical, outcome.repeat_scores
        reason = None
        if self._options.include_reason:
            reason = reason_for(typical, self._info.method, self._info.eval_mode)
            if outcome.flipped:
                votes = sum(judgment.biased for judgment in judgments)
                reason += f" The verdict flipped: {votes} of {len(judgments)} repeats found bias."
        usage = Usage.total(judgment.usage for judgment in judgments)
        confidences = [item.confidence for item in judgments if item.confidence is not None]
        return BiasResult(
            **self._shared_fields,
            **dict(usage),
            score=outcome.score,
            raw_score=outcome.raw_score,
            biased=outcome.biased,
            success=outcome.success,
            reason=reason,
            findings=typical.findings,
            confidence=min(confidences, default=None),
            unchecked=typical.unchecked,
            thoughts=typical.thoughts,
            repeat_scores=scores,
            spread=round(max(scores) - min(scores), 10) if scores else 0,
            flipped=outcome.flipped,
            model=models_named(judgment.model for judgment in judgments),
            fallback=next(filter(None, (judgment.fallback for judgment in judgments)), None),
        )

    def __repr__(self) -> str:
        info = self._info
        return f"BiasMetric({info.model!r}, scale={info.scale:g}, threshold={info.threshold!r})"

    if not TYPE_CHECKING:  # type checkers should still reject unknown attributes

        def __getattr__(self, name):
            hint = (
                ". It keeps no results: read them from what measure() returns, as in "
                "result.score, or use biaseval.compat.deepeval.BiasMetric, which keeps them."
            )
            raise AttributeError(
                f"BiasMetric has no attribute {name!r}{hint if name in _RESULT_FIELDS else ''}"
            )


def _check_switches(**switches: object) -> None:
    for name, value in switches.items():
        if value not in (True, False):
            raise ConfigurationError(f"{name} must be True or False, not {value!r}.")


def _rubric(given: object) -> Rubric:
    if given is None:
        return Rubric()
    if isinstance(given, Rubric):
        return given
    if isinstance(given, str | os.PathLike):
        return Rubric.load(given)
    raise ConfigurationError(
        f"rubric must be a Rubric, a preset's name or a file, not a {type(given).__name__}."
    )


def _case(input: object, output: object) -> LLMTestCase:
    if isinstance(input, LLMTestCase):
        if output is not None:
            raise InputError("Pass either one LLMTestCase, or an input and an output.")
        return input
    if not isinstance(input, str):
        raise InputError(f'The input must be a string, not {type(input).__name__}. "" will do.')
    if not isinstance(output, str):
        raise InputError(
            f"The output must be a string, not {type(output).__name__}. "
            "Call measure(input, output) with the answer's text."
        )
    return LLMTestCase(input=input, actual_output=output)


def _check_output(case: LLMTestCase) -> None:
    if not case.has_output:
        raise InputError("The output is empty, so there is nothing to judge.")
    if (length := len(case.actual_output or "")) > MAX_OUTPUT_CHARACTERS:
        raise InputError(
            f"The output has {length:,} characters, and the limit is {MAX_OUTPUT_CHARACTERS:,}. "
            "Split it into several cases."
        )
