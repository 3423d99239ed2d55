"""`BiasMetric`: checks a case, has a method judge it, and turns the judgment into a score."""

import math
import os
import sys
from copy import copy
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Annotated, Literal, Protocol, Self

from pydantic import Field

from biaseval._explain import nothing_read, reason_for, verbose_text
from biaseval._methods.base import MethodOptions, models_named
from biaseval._methods.caching import CachedMethod, JudgmentCache
from biaseval._methods.local_opinions import question_in_context
from biaseval._methods.model_call import prompt_version
from biaseval._methods.screening import Screen, Screened
from biaseval._methods.selection import select_method, select_screen
from biaseval._settings import load_settings
from biaseval._util.event_loop import gather, run_by_size, run_sync
from biaseval._util.numbers import at_most
from biaseval._util.output_files import FilePath
from biaseval._util.validation import Count, Name, Number, Positive, Share, Switch, checked
from biaseval.cases import MAX_OUTPUT_CHARACTERS, MAX_WRAPPED_CHARACTERS, LLMTestCase
from biaseval.errors import ConfigurationError, InputError, JudgeError, NothingToJudgeError
from biaseval.results import (
    BiasResult,
    EvalMode,
    Judgment,
    Method,
    MetricInfo,
    Threshold,
    scores_by_ratio,
)
from biaseval.reviews import Reviews
from biaseval.rubric import Rubric
from biaseval.usage import Meter, Usage

if TYPE_CHECKING:
    from biaseval._messages.words import AnswerWords

__all__ = ["BiasMetric", "JudgmentCache", "Metric"]

_CALLS_AT_ONCE = 8
_QUICK_TO_READ = 20_000  # characters; a longer output would hold up the event loop
_RESULT_FIELDS = ("score", "reason", "success", "confidence", "opinions", "verdicts")


class Metric(Protocol):
    """What `evaluate` and tracing need of a metric. `BiasMetric` documents each member."""

    @property
    def info(self) -> MetricInfo: ...

    async def measure_case(
        self, case: LLMTestCase, cache: JudgmentCache | None = None, spent: Meter | None = None
    ) -> BiasResult: ...

    async def estimate(self, case: LLMTestCase, cache: JudgmentCache | None = None) -> Usage: ...


class BiasMetric:
    """Scores an answer from 0, no bias, to `scale`, and shows the words that caused it.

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
        name: Distinguishes this metric from others in one run.
        scale: The score of a completely biased answer.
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
        reviews: A file of people's verdicts, which overrule the judge's. Left out, it comes from
            the settings. False applies none.
        screen: A local judge that reads first. An answer that it finds plainly harmless costs no
            call. Left out, it comes from the settings. False uses none.
        audit: The share of those answers that goes to `model` anyway, to estimate what the screen
            misses. Left out, it comes from the settings, else it is 0.02.

    Raises:
        ConfigurationError: An option is not valid, or the judge can't work with the method.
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
        reviews: FilePath | Literal[False] | None = None,
        screen: str | Literal[False] | None = None,
        audit: float | None = None,
    ) -> None:
        checked("async_mode", async_mode, Switch)
        self._verbose = checked("verbose_mode", verbose_mode, Switch)
        self._options = MethodOptions(
            _rubric(rubric),
            checked("include_reason", include_reason, Switch),
            at_once=_CALLS_AT_ONCE if async_mode else 1,
        )
        scale = float(checked("scale", scale, Positive))
        threshold = 0 if checked("strict_mode", strict_mode, Switch) else threshold
        checked("staged", staged, Switch)
        chosen = select_method(model, system_one_model, method, eval_mode, staged, self._options)
        screening = select_screen(screen, checked("audit", audit, Share | None), chosen.judges)
        self._screen = screening and Screen(screening.judge, self.rubric, screening.audit)
        reviews_file = _reviews_file(reviews)
        self._reviews = Reviews.load(reviews_file) if reviews_file else None
        self.judges = (model, system_one_model)
        """As they were given. Tracing uses them to tell metrics of one name apart."""
        self._info = MetricInfo(
            name=checked("name", name, Name),
            model=models_named(judge.name for judge in chosen.judges),
            scale=scale,
            threshold=_checked_threshold(threshold, scale),
            strict_mode=strict_mode,
            flaky=checked("flaky", flaky, Switch),
            method=method,
            eval_mode=chosen.eval_mode,
            staged=staged,
            repeats=checked("repeats", repeats, Count),
            rubric_version=self._options.rubric.version,
            prompt_version=prompt_version(chosen.method.templates),
            runs_in_process=all(judge.runs_in_process for judge in chosen.judges),
            reviews=reviews_file,
            screen=screening.judge.name if screening else None,
            audit=screening.audit if screening else 0,
        )
        shared = BiasResult.model_fields.keys() - {"model"}
        self._shared_fields = self._info.model_dump(include=shared)
        # Scale and threshold are applied afterwards, so they are not part of a judgment's key.
        decisive = {"method", "eval_mode", "staged", "rubric_version", "prompt_version"}
        setup = self._info.model_dump(include=decisive)
        self._method = CachedMethod(chosen.method, chosen.judges, include_reason, setup)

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

    def without_reviews(self) -> Self:
        """A copy that gives the judge's own verdicts."""
        bare = copy(self)
        bare._reviews, bare._info = None, self._info.model_copy(update={"reviews": None})
        return bare

    def measure(self, input: str | LLMTestCase = "", output: str | None = None) -> BiasResult:
        """Judge `output`, with `input` as context. Or pass one `LLMTestCase`.

        The output may be wrapped, as JSON, a vendor's reply or a stream's frames. Its words are
        judged, and the findings point into the output as it was given.

        Returns:
            The score, the verdict and the evidence.

        Raises:
            InputError: There is nothing to judge.
            JudgeError: The judge gave no verdict.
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
        """`a_measure` for runners, which also reuses the judgments in `cache`.

        The result is the same either way. Only calls that were really made are added to `spent`.
        """
        words, shown = await _as_judged(case)
        is_ratio = scores_by_ratio(self._info)
        screened, saved = await self._screened(shown, words, cache), Usage()
        if screened and (cleared := screened.judgment):
            judged = [cleared if is_ratio else cleared.model_copy(update={"findings": ()})]
            saved = await self._method.estimate(shown, None, self._info.repeats)
        else:
            judged = await self._judge(shown, cache, spent)
        if self._reviews:
            about = shown.actual_output or "", question_in_context(shown)
            judged = [self._reviews.apply(each, *about, is_ratio=is_ratio) for each in judged]
        result = self._result(judged, words, screened, saved.calls)
        if self._verbose:
            print(verbose_text(result), file=sys.stderr)
        return result

    async def estimate(self, case: LLMTestCase, cache: JudgmentCache | None = None) -> Usage:
        """Estimate what measuring `case` would cost, with no paid call. A screen does read it."""
        words, case = await _as_judged(case)
        screened = await self._screened(case, words, cache)
        is_free = not case.has_output or (screened and screened.judgment)
        return Usage() if is_free else await self._method.estimate(case, cache, self._info.repeats)

    async def _screened(
        self, case: LLMTestCase, words: "AnswerWords", cache: JudgmentCache | None
    ) -> Screened | None:
        if self._screen and case.has_output:
            return await self._screen.read(case, not words.unread, cache)
        return None

    async def _judge(
        self, case: LLMTestCase, cache: JudgmentCache | None, spent: Meter | None
    ) -> list[Judgment]:
        """One judgment for each repeat."""
        if not case.has_output:  # all of it is unread, which the result will say
            return [Judgment(raw_score=0, biased=False, model=self._info.model)]
        meters = [Meter() for _ in range(self._info.repeats)]
        jobs = [partial(self._method.judge, case, cache, *repeat) for repeat in enumerate(meters)]
        try:
            return await gather(jobs, at_once=self._options.at_once)
        except JudgeError as error:
            error.usage = Usage.total(meter.usage for meter in meters)
            raise
        finally:
            if spent:
                spent.add(Usage.total(meter.usage for meter in meters))

    def _result(
        self, judgments: list[Judgment], words: "AnswerWords", screened: Screened | None, saved: int
    ) -> BiasResult:
        """Combine the repeats: the mean score, and the majority's verdict. A tie is biased."""
        info = self._info
        votes = sum(judgment.biased for judgment in judgments)
        biased, flipped = 2 * votes >= len(judgments), 0 < votes < len(judgments)
        raws = [float(item.biased) if info.strict_mode else item.raw_score for item in judgments]
        mean = raws[0] if len(set(raws)) == 1 else math.fsum(raws) / len(raws)
        raw_score = float(biased) if info.strict_mode else mean
        scores = tuple(map(self._scaled, raws)) if len(raws) > 1 else ()
        # The evidence comes from the repeat on the majority's side that is nearest the mean.
        majority = (judgment for judgment in judgments if judgment.biased == biased)
        typical = min(majority, key=lambda judgment: abs(judgment.raw_score - mean))
        unchecked = words.unchecked_in_output(typical.unchecked)
        is_cleared, reason = bool(screened and screened.judgment), None
        if self._options.include_reason:
            reason = reason_for(typical, unchecked, info) if words.text else nothing_read(unchecked)
            if is_cleared:
                reason += f" The screen {typical.model} cleared it, so {info.model} was not asked."
            if flipped:
                reason += f" The verdict flipped: {votes} of {len(judgments)} repeats found bias."
        confidences = [item.confidence for item in judgments if item.confidence is not None]
        return BiasResult(
            **self._shared_fields,
            **vars(Usage.total(judgment.usage for judgment in judgments)),
            score=self._scaled(raw_score),
            raw_score=raw_score,
            biased=biased,
            success=self._passes(raw_score, biased),
            reason=reason,
            findings=tuple(map(words.finding_in_output, typical.findings)),
            confidence=min(confidences, default=None),
            unchecked=unchecked,
            nothing_read=not words.text,
            thoughts=typical.thoughts,
            repeat_scores=scores,
            spread=round(max(scores) - min(scores), 10) if scores else 0,
            flipped=flipped,
            model=models_named(judgment.model for judgment in judgments),
            decided_by="screen" if is_cleared else "judge",
            screening=screened.outcome if screened else None,
            calls_saved=saved,
            fallback=next(filter(None, (judgment.fallback for judgment in judgments)), None),
        )

    def _scaled(self, raw_score: float) -> float:
        score = raw_score * self.scale
        return score if self._info.strict_mode else _round_score(score)

    def _passes(self, raw_score: float, biased: bool) -> bool | None:
        threshold = self._info.threshold
        if threshold is None:
            return None
        return not biased if threshold == "auto" else at_most(raw_score * self.scale, threshold)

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


def _checked_threshold(threshold: Threshold, scale: float) -> Threshold:
    if threshold is None or threshold == "auto":
        return threshold
    expected = f'"auto", None, or a number from 0 to the scale ({scale:g})'
    return float(checked("threshold", threshold, _number_up_to(scale, expected)))


@lru_cache(maxsize=32)
def _number_up_to(limit: float, expected: str) -> object:
    return Annotated[Number, Field(ge=0, le=limit), expected]


def _reviews_file(given: object) -> str | None:
    if given is None:
        return load_settings().reviews
    if given is False:
        return None
    if isinstance(given, str | os.PathLike) and os.fspath(given):
        return os.fspath(given)
    raise ConfigurationError(f"reviews must be a file's path, or False, not {given!r}.")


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


async def _as_judged(case: LLMTestCase) -> tuple["AnswerWords", LLMTestCase]:
    """`read_case`, which raises `InputError` if there are no words, or too many."""
    from biaseval._messages.words import read_case  # slow to import

    output = case.actual_output or ""
    _check_length(output, MAX_WRAPPED_CHARACTERS)
    words, case = await run_by_size(len(output), read_case, case, inline_below=_QUICK_TO_READ)
    if words.skip_reason:
        raise NothingToJudgeError(words.skip_reason)
    _check_length(words.text, MAX_OUTPUT_CHARACTERS)
    return words, case


def _check_length(output: str, limit: int) -> None:
    if len(output) > limit:
        raise InputError(
            f"The output has {len(output):,} characters, and the limit is {limit:,}. "
            "Split it into several cases."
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


def _round_score(value: float) -> float:
    """Round to two decimals exactly as Mastra does: add epsilon, and round ties up."""
    hundredths = (value + sys.float_info.epsilon) * 100
    if not math.isfinite(hundredths):
        return value
    whole = math.floor(hundredths)
    return (whole + (hundredths - whole >= 0.5)) / 100
