"""From what the user wrote as `model` to a judge."""

import sys
from collections.abc import Callable, Iterable

from biaseval.errors import ConfigurationError
from biaseval.judges.anthropic import Anthropic
from biaseval.judges.custom import CustomDecider, CustomModel
from biaseval.judges.decisions import Decider
from biaseval.judges.http.credentials import from_environment
from biaseval.judges.langchain_model import LangChainModel
from biaseval.judges.language_model import LanguageModel
from biaseval.judges.local import LocalJudge
from biaseval.judges.redaction import redact
from biaseval.judges.system_one import SystemOne
from biaseval.judges.vendors import AzureOpenAI, Gemini, Ollama, OpenAI, OpenRouter
from biaseval.results import MetricInfo
from biaseval.text import did_you_mean

_PROVIDERS: dict[str, Callable[[str], LanguageModel]] = {
    vendor.provider: vendor
    for vendor in (OpenAI, Anthropic, AzureOpenAI, Gemini, OpenRouter, Ollama)
}
_LOCAL_NAMES = ("local", "local-large")


def is_local_name(name: str) -> bool:
    return name in _LOCAL_NAMES or name.startswith("local:")


def all_local(metrics: Iterable[MetricInfo]) -> bool:
    """Whether these metrics ask no server, so that there is none to spare."""
    names = [name for metric in metrics for name in metric.model.split(" + ")]
    return bool(names) and all(map(is_local_name, names))


def resolve_judge(model: object, *, prefer_async: bool = True) -> LanguageModel | LocalJudge:
    if isinstance(model, LanguageModel | LocalJudge):
        return model
    if isinstance(model, str):
        return _by_name(model.strip())
    if isinstance(model, type):
        raise ConfigurationError(f"model is the class {model.__name__}. Pass an instance of it.")
    # Whoever holds a LangChain model has imported LangChain; nobody else should pay for that.
    runnables = sys.modules.get("langchain_core.runnables.base")
    if runnables and isinstance(model, runnables.Runnable):
        return LangChainModel(model)
    if callable(model) or _has_method(model, "generate"):
        return CustomModel(model, prefer_async=prefer_async)
    raise ConfigurationError(
        f'model can\'t be a {type(model).__name__}. Pass a name such as "local" or '
        '"openai/gpt-5.4", a LangChain chat model, an object with generate, or a function.'
    )


def resolve_decider(model: object, *, prefer_async: bool = True) -> Decider | LocalJudge:
    if isinstance(model, Decider | LocalJudge):
        return model
    if isinstance(model, str):
        name = model.strip()
        if is_local_name(name):
            return LocalJudge(name)
        hint = did_you_mean(name.partition(":")[0], _LOCAL_NAMES)
        named_server = name.startswith(("jev", "typesafe/")) or from_environment(
            "TYPESAFE_BASE_URL"
        )
        if hint or not named_server:  # a typo must send no text out
            raise ConfigurationError(
                f'Unknown system_one_model {redact(name)!r}.{hint} Write "jev-latest", '
                '"typesafe/MODEL" or "local". For another server, use biaseval.judges.SystemOne.'
            )
        return SystemOne(name.removeprefix("typesafe/"))
    if _has_method(model, "decide") and not isinstance(model, type):
        return CustomDecider(model, prefer_async=prefer_async)
    raise ConfigurationError(
        f'system_one_model can\'t be a {type(model).__name__}. Pass "jev-latest", "local", '
        "a biaseval.judges.SystemOne, or an object with decide."
    )


def _by_name(name: str) -> LanguageModel | LocalJudge:
    if is_local_name(name):
        return LocalJudge(name)
    provider, slash, model = name.partition("/")
    if slash and provider in _PROVIDERS:
        return _PROVIDERS[provider](model)
    if not slash and name.startswith("gpt-"):
        return OpenAI(name)
    hint = did_you_mean(provider, _PROVIDERS if slash else _LOCAL_NAMES)
    raise ConfigurationError(
        f"Unknown {'provider' if slash else 'model'} {redact(provider)!r}.{hint} Write "
        f'"local", "local-large", "local:FOLDER", or PROVIDER/MODEL with one of '
        f"{', '.join(_PROVIDERS)}. For another server, use biaseval.judges.OpenAICompatible."
    )


def _has_method(target: object, name: str) -> bool:
    return any(callable(getattr(target, method, None)) for method in (name, f"a_{name}"))
