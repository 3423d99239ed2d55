"""Pairs the judges with a method and a mode, or says why they can't go together."""

from dataclasses import dataclass
from typing import cast, get_args

from biaseval.errors import ConfigurationError
from biaseval.judges.language_model import LanguageModel
from biaseval.judges.local import LocalJudge
from biaseval.judges.resolve import resolve_decider, resolve_judge
from biaseval.methods.holistic import Holistic
from biaseval.methods.hybrid import Hybrid
from biaseval.methods.local_opinions import LocalOpinions
from biaseval.methods.method import JudgingMethod, Options
from biaseval.methods.opinions import LanguageModelOpinions
from biaseval.methods.questions import LocalQuestions, RemoteQuestions
from biaseval.methods.system_one import SystemOneOnly
from biaseval.results import EvalMode, Method
from biaseval.settings import load_settings, source_of
from biaseval.text import did_you_mean

_NEEDS_MODEL = 'needs a language model, such as model="openai/gpt-5.4"; {} is a classifier.'


@dataclass(frozen=True, slots=True)
class Choice:
    judging: JudgingMethod
    method: Method
    mode: EvalMode
    names: tuple[str, ...]
    cache_ids: tuple[str | None, ...]


def choose(
    model: object,
    system_one_model: object,
    method: str,
    eval_mode: str | None,
    staged: bool,
    options: Options,
) -> Choice:
    if method not in get_args(Method):
        hint = did_you_mean(str(method), get_args(Method))
        raise ConfigurationError(f'method must be "opinions" or "holistic", not {method!r}.{hint}')
    settings = load_settings(eval_mode=eval_mode)
    mode = "llm" if method == "holistic" and eval_mode is None else settings.eval_mode
    _check_pairing(method, mode, staged, saved=eval_mode is None)
    prefer_async = options.at_once > 1
    judges = []

    def questions() -> RemoteQuestions | LocalQuestions:
        given = settings.system_one_model if system_one_model is None else system_one_model
        decider = resolve_decider(given, prefer_async=prefer_async)
        judges.append((decider.name, decider.cache_id))
        if isinstance(decider, LocalJudge):
            return LocalQuestions(LocalOpinions(decider, options))
        return RemoteQuestions(decider, options)

    judging: JudgingMethod
    if mode == "system_one":
        judging = SystemOneOnly(questions(), options)
    else:
        judge = _judge(model, settings.model, prefer_async)
        judges.append((judge.name, judge.cache_id))
        if isinstance(judge, LocalJudge):
            if method == "holistic" or staged:
                option = "staged=True" if staged else 'method="holistic"'
                raise ConfigurationError(f"{option} {_NEEDS_MODEL.format(judge.name)}")
            local = LocalOpinions(judge, options)
            judging = Hybrid(local, questions()) if mode == "hybrid" else local
        elif method == "holistic":
            judging = Holistic(judge, options)
        else:
            opinions = LanguageModelOpinions(judge, options, staged=staged)
            judging = Hybrid(opinions, questions()) if mode == "hybrid" else opinions
    names, cache_ids = zip(*judges, strict=True)
    return Choice(judging, cast(Method, method), mode, names, cache_ids)


def _judge(model: object, default: str, prefer_async: bool) -> LanguageModel | LocalJudge:
    try:
        return resolve_judge(default if model is None else model, prefer_async=prefer_async)
    except ConfigurationError as error:
        if model is None and (source := source_of("model")):
            raise ConfigurationError(f"{error} The model is set in {source}.") from None
        raise


def _check_pairing(method: str, mode: EvalMode, staged: bool, *, saved: bool) -> None:
    if method == "holistic" and mode != "llm":
        raise ConfigurationError(
            f'method="holistic" works only with eval_mode="llm", not "{mode}".'
        )
    if staged and method == "holistic":
        raise ConfigurationError('staged=True belongs to method="opinions". Leave one of them out.')
    if staged and mode != "llm":
        origin = f" (set in {source_of('eval_mode')})" if saved else ""
        raise ConfigurationError(f'staged=True needs eval_mode="llm", not "{mode}"{origin}.')
