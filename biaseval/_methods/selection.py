"""Pairs the judges with a method and a mode, or says why they can't work together."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar, get_args

from biaseval._methods.base import JudgingMethod, MethodOptions, OpinionMethod
from biaseval._methods.decision_questions import DecisionQuestions, LocalQuestions, RemoteQuestions
from biaseval._methods.holistic import Holistic
from biaseval._methods.hybrid import Hybrid
from biaseval._methods.local_opinions import LocalOpinions
from biaseval._methods.opinions import LanguageModelOpinions
from biaseval._methods.system_one import SystemOneOnly
from biaseval._settings import load_settings, source_of
from biaseval._util.text import did_you_mean
from biaseval.errors import ConfigurationError
from biaseval.judges._base import Judge, JudgeKind
from biaseval.judges._local.judge import LocalJudge
from biaseval.judges._resolve import resolve_decider, resolve_judge
from biaseval.results import EvalMode, Method

T = TypeVar("T")
_ByKind = Mapping[JudgeKind, Callable[[Any, MethodOptions], T]]

# Which kinds of judge can do each job, and the class that does it with each.
_STAGED_OPINIONS = partial(LanguageModelOpinions, staged=True)
_OPINIONS: _ByKind[JudgingMethod] = {
    "language_model": LanguageModelOpinions,
    "classifier": LocalOpinions,
}
_STAGED: _ByKind[JudgingMethod] = {"language_model": _STAGED_OPINIONS}
_HOLISTIC: _ByKind[JudgingMethod] = {"language_model": Holistic}
_EXTRACTORS: _ByKind[OpinionMethod] = {
    "language_model": _STAGED_OPINIONS,
    "classifier": LocalOpinions,
}
_QUESTIONS: _ByKind[DecisionQuestions] = {
    "decision_model": RemoteQuestions,
    "classifier": LocalQuestions,
}


class SelectedMethod(NamedTuple):
    method: JudgingMethod
    eval_mode: EvalMode
    judges: list[Judge]


def select_method(
    model: object,
    system_one_model: object,
    method: str,
    eval_mode: str | None,
    staged: bool,
    options: MethodOptions,
) -> SelectedMethod:
    """Build the method that `BiasMetric`'s arguments and the settings describe."""
    if method not in get_args(Method):
        hint = did_you_mean(str(method), get_args(Method))
        raise ConfigurationError(f'method must be "opinions" or "holistic", not {method!r}.{hint}')
    settings = load_settings(eval_mode=eval_mode)
    mode = "llm" if method == "holistic" and eval_mode is None else settings.eval_mode
    _check_combination(method, mode, staged, mode_is_saved=eval_mode is None)
    prefer_async = options.at_once > 1
    judges: list[Judge] = []

    def build(table: _ByKind[T], judge: Judge) -> T:
        if judge.judge_kind not in table:
            option = "staged=True" if staged else f'method="{method}"'
            raise ConfigurationError(
                f'{option} needs a language model, such as model="openai/gpt-5.4"; '
                f"{judge.name} is a {judge.judge_kind.replace('_', ' ')}."
            )
        judges.append(judge)
        return table[judge.judge_kind](judge, options)

    def questions() -> DecisionQuestions:
        given = settings.system_one_model if system_one_model is None else system_one_model
        return build(_QUESTIONS, resolve_decider(given, prefer_async=prefer_async))

    if mode == "system_one":
        return SelectedMethod(SystemOneOnly(questions(), options), mode, judges)
    judge = resolve_judge(model, settings, prefer_async=prefer_async)
    if mode == "hybrid":
        return SelectedMethod(Hybrid(build(_EXTRACTORS, judge), questions()), mode, judges)
    table = _HOLISTIC if method == "holistic" else _STAGED if staged else _OPINIONS
    return SelectedMethod(build(table, judge), mode, judges)


class SelectedScreen(NamedTuple):
    judge: LocalJudge
    audit: float


def select_screen(
    screen: object, audit: float | None, judges: list[Judge]
) -> SelectedScreen | None:
    """The screen that the arguments and settings describe. A saved one is only for paid judges."""
    if not (screen is None or screen is False or isinstance(screen, str)):
        raise ConfigurationError(
            f'screen must be a name such as "local", or False, not {screen!r}.'
        )
    settings = load_settings(screen=None if screen is False else screen, audit=audit)
    is_free = all(judge.runs_in_process for judge in judges)
    if screen is False or settings.screen in (None, "none") or (screen is None and is_free):
        if audit is not None and screen is None and settings.screen is None:
            raise ConfigurationError('audit needs a screen, such as screen="local".')
        return None
    return SelectedScreen(LocalJudge(str(settings.screen)), settings.audit)


def can_grade_holistically(model: object) -> bool:
    return resolve_judge(model, load_settings()).judge_kind in _HOLISTIC


def _check_combination(method: str, mode: EvalMode, staged: bool, *, mode_is_saved: bool) -> None:
    if method == "holistic" and mode != "llm":
        raise ConfigurationError(
            f'method="holistic" works only with eval_mode="llm", not "{mode}".'
        )
    if staged and method == "holistic":
        raise ConfigurationError('staged=True belongs to method="opinions". Leave one of them out.')
    if staged and mode != "llm":
        origin = f" (set in {source_of('eval_mode')})" if mode_is_saved else ""
        raise ConfigurationError(f'staged=True needs eval_mode="llm", not "{mode}"{origin}.')
