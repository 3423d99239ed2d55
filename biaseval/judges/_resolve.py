"""Turns what the user passed as a model into a judge."""

import sys
from collections.abc import Callable

from biaseval._http.credentials import from_environment
from biaseval._settings import Settings, source_of
from biaseval._util.redaction import redact
from biaseval._util.text import did_you_mean
from biaseval.errors import ConfigurationError
from biaseval.judges._base import Decider, Judge, LanguageModel
from biaseval.judges._clouds import AzureOpenAI, Bedrock, Vertex
from biaseval.judges._custom import CustomDecider, CustomModel, LangChainModel
from biaseval.judges._local.judge import LocalJudge
from biaseval.judges._local.manifest import SHIPPED
from biaseval.judges._system_one import SystemOne
from biaseval.judges._vendors import Anthropic, Gemini, Ollama, OpenAI, OpenRouter

_PROVIDERS: dict[str, Callable[..., LanguageModel]] = {
    vendor.provider: vendor
    for vendor in (OpenAI, Anthropic, AzureOpenAI, Bedrock, Gemini, Vertex, OpenRouter, Ollama)
}
_LOCAL_NAMES = tuple(SHIPPED)


def resolve_judge(
    model: object, settings: Settings, *, prefer_async: bool = True, timeout: float | None = None
) -> Judge:
    """The judge for `BiasMetric(model)`. With None, it is the one that the settings name."""
    if model is None:
        try:
            return _by_name(settings.model)
        except ConfigurationError as error:
            origin = f" The model is set in {source}." if (source := source_of("model")) else ""
            raise ConfigurationError(f"{error}{origin}") from None
    if isinstance(model, Judge):
        return model
    if isinstance(model, str):
        return _by_name(model.strip(), timeout)
    if isinstance(model, type):
        raise ConfigurationError(f"model is the class {model.__name__}. Pass an instance of it.")
    # A user who has a LangChain model has imported LangChain. Others should not wait for that.
    runnables = sys.modules.get("langchain_core.runnables.base")
    if runnables and isinstance(model, runnables.Runnable):
        return LangChainModel(model)
    if callable(model) or _has_method(model, "generate"):
        return CustomModel(model, prefer_async=prefer_async)
    raise ConfigurationError(
        f'model can\'t be a {type(model).__name__}. Pass a name such as "local" or '
        '"openai/gpt-5.4", a LangChain chat model, an object with generate, or a function.'
    )


def resolve_decider(model: object, *, prefer_async: bool = True) -> Judge:
    """The judge for `BiasMetric(system_one_model=...)`."""
    if isinstance(model, Decider | LocalJudge):
        return model
    if isinstance(model, str):
        name = model.strip()
        if _is_local_name(name):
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


def with_provider(name: str, provider: str) -> str:
    """`name` as `PROVIDER/MODEL`, unless it has a provider already or names a local model."""
    is_local = _is_local_name(name.strip()) or _is_self_hosted_name(name.strip())
    return name if "/" in name or is_local else f"{provider}/{name}"


def _by_name(name: str, timeout: float | None = None) -> Judge:
    if _is_local_name(name):
        return LocalJudge(name)
    provider, slash, model = name.partition("/")
    if slash and provider in _PROVIDERS:
        return _PROVIDERS[provider](model, timeout=timeout)
    if (
        not slash
        and _is_self_hosted_name(name)
        and not did_you_mean(name.split(":")[0], _LOCAL_NAMES)
    ):
        raise ConfigurationError(
            f"{redact(name)!r} looks like a model that you serve yourself, so it is not sent to "
            f'OpenAI. Write "ollama/{redact(name)}", or use biaseval.judges.OpenAICompatible.'
        )
    if not slash and name.startswith("gpt-"):
        return OpenAI(name, timeout=timeout)
    hint = did_you_mean(provider, _PROVIDERS if slash else _LOCAL_NAMES)
    raise ConfigurationError(
        f"Unknown {'provider' if slash else 'model'} {redact(provider)!r}.{hint} Write "
        '"local", "local-large", "local-multilingual", "local:FOLDER", or PROVIDER/MODEL with '
        f"one of {', '.join(_PROVIDERS)}. "
        "For another server, use biaseval.judges.OpenAICompatible."
    )


def _has_method(target: object, name: str) -> bool:
    return any(callable(getattr(target, method, None)) for method in (name, f"a_{name}"))


def _is_self_hosted_name(name: str) -> bool:
    """True for an Ollama tag or an open-weight GPT, unless OpenAI's address points elsewhere."""
    is_tag = ":" in name and not name.startswith("ft:")  # OpenAI's fine-tunes have colons too
    return (is_tag or name.startswith("gpt-oss")) and not from_environment("OPENAI_BASE_URL")


def _is_local_name(name: str) -> bool:
    return name in _LOCAL_NAMES or name.startswith("local:")
