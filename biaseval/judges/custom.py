"""The user's own judges: a function, an object with `generate`, or one with `decide`."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol

from pydantic import BaseModel

from biaseval.errors import InvalidReplyError
from biaseval.judges.decisions import Decider, Decisions, Questions
from biaseval.judges.language_model import LanguageModel, Prompt, Reply, finished_text
from biaseval.judges.messages import message_text
from biaseval.judges.user_code import call_user_code
from biaseval.settings import load_settings
from biaseval.usage import Meter, Usage


class DecisionModel(Protocol):
    """Your own decision model. `decide` may be async, or be named `a_decide`.

    Questions and answers are dicts in System One's form, under the same keys:
    `{"type": "noul", "instructions": ...}` is answered by `{"noul": 0.9}`, and a `score` question
    by `{"score": 2.8, "probabilities": {"0": 0, "1": 0, "2": 0.2, "3": 0.8}}`.
    """

    def decide(self, state: Mapping[str, Any], questions: Questions) -> Any:
        """Return the answers, or a pair of the answers and their cost in dollars."""


class UsersJudge:
    """The name, cache id and deadline of an object that the user supplied."""

    def __init__(self, target: Any) -> None:
        self._target = target
        self.name = _name_of(target)
        cache_id = getattr(target, "cache_id", None)
        self.cache_id = None if cache_id is None else f"own:{cache_id}"
        settings = load_settings(context_tokens=getattr(target, "context_tokens", None))
        self.context_tokens = settings.context_tokens
        self._timeout = settings.timeout

    async def _call(self, function: Callable[[], Any]) -> Any:
        return await call_user_code(function, f"The judge {self.name}", deadline=self._timeout)

    async def _call_counted(self, function: Callable[[], Any], meter: Meter) -> Any:
        cost = None
        try:
            value = await self._call(function)
            is_pair = isinstance(value, tuple) and len(value) == 2
            if is_pair and isinstance(value[1], int | float | None):  # DeepEval's convention
                value, cost = value
            return value
        finally:
            meter.add(Usage(calls=1, cost=cost))

    def _method(self, name: str, prefer_async: bool) -> Callable[..., Any]:
        names = (f"a_{name}", name) if prefer_async else (name, f"a_{name}")
        methods = (getattr(self._target, name, None) for name in names)
        return next(filter(callable, methods), self._target)


class CustomModel(UsersJudge, LanguageModel):
    """A function from prompt to text, or an object with `generate` or `a_generate`."""

    def __init__(self, target: Any, *, prefer_async: bool) -> None:
        super().__init__(target)
        self._generate = self._method("generate", prefer_async)
        self._takes_schema = _has_parameter(self._generate, "schema")

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        schema = {"schema": prompt.reply_type} if self._takes_schema else {}
        value = await self._call_counted(partial(self._generate, prompt.text, **schema), meter)
        return Reply(self._text(value), self.name)

    def _text(self, value: object) -> str:
        if hasattr(value, "content") and hasattr(value, "response_metadata"):
            return message_text(self.name, value)
        if isinstance(value, BaseModel):
            return value.model_dump_json()
        if isinstance(value, dict):
            return json.dumps(value, default=str)
        if value is None or isinstance(value, str | list):
            return finished_text(self.name, value, None)
        raise InvalidReplyError(f"it returned {type(value).__name__}, not text")


class CustomDecider(UsersJudge, Decider):
    """An object with `decide` or `a_decide`."""

    def __init__(self, target: Any, *, prefer_async: bool) -> None:
        super().__init__(target)
        self._decide = self._method("decide", prefer_async)

    async def decide(
        self, state: Mapping[str, Any], questions: Questions, meter: Meter
    ) -> Decisions:
        answers = await self._call_counted(partial(self._decide, state, questions), meter)
        return Decisions.read(answers, questions, self.name)


def _name_of(target: Any) -> str:
    named = getattr(target, "get_model_name", None)
    candidates = [named() if callable(named) else None]
    candidates += [
        getattr(target, name, None) for name in ("model_name", "model", "name", "__name__")
    ]
    return next(
        (name for name in candidates if isinstance(name, str) and name), type(target).__name__
    )


def _has_parameter(function: Callable[..., Any], name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
