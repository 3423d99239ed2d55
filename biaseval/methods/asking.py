"""Puts one kind of question to a language model, and asks again if the reply is unusable."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Generic, TypeVar

from biaseval.errors import InvalidReplyError, TruncatedReplyError
from biaseval.judges.calls import call_judge
from biaseval.judges.language_model import LanguageModel, Prompt
from biaseval.methods.prompting import render
from biaseval.methods.replies import Shape, parse_reply
from biaseval.methods.shapes import schema_for
from biaseval.rubric import Rubric
from biaseval.text import estimate_tokens
from biaseval.usage import Meter, Usage

T = TypeVar("T")

_TYPICAL_TO_HIGH = 0.75  # estimate_tokens errs high; a forecast should not


class Asker(Generic[Shape]):
    def __init__(
        self,
        judge: LanguageModel,
        template: str,
        shape: type[Shape],
        rubric: Rubric,
        include_reason: bool,
    ) -> None:
        self.judge = judge
        self._shape = shape
        system = render(template, rubric, include_reason=include_reason)
        self._prompt = Prompt(system, "", schema_for(shape, rubric, include_reason), shape)
        self.fixed_tokens = estimate_tokens(system + json.dumps(self._prompt.schema))

    async def ask(self, text: str, read: Callable[[Shape], T], meter: Meter) -> tuple[T, str]:
        """What `read` makes of the reply, and the model that gave it. `read` may reject it."""
        try:
            return await self._ask_once(text, text, read, meter)
        except TruncatedReplyError:
            raise
        except InvalidReplyError as error:
            note = f"Your last reply was unusable: {error}. Reply with the one JSON object alone."
        try:
            return await self._ask_once(f"{text}\n{note}", text, read, meter)
        except TruncatedReplyError:
            raise
        except InvalidReplyError as error:
            raise InvalidReplyError(
                f"{self.judge.name} gave no usable verdict in two tries: {error}. "
                "If the address is right, try a stronger model, or one with structured output."
            ) from None

    def estimate(self, text: str, reply_tokens: int) -> Usage:
        sent = round((self.fixed_tokens + estimate_tokens(text)) * _TYPICAL_TO_HIGH)
        cost = self.judge.cost_of(sent, reply_tokens)
        return Usage(calls=1, input_tokens=sent, output_tokens=reply_tokens, cost=cost)

    async def _ask_once(
        self, message: str, judged: str, read: Callable[[Shape], T], meter: Meter
    ) -> tuple[T, str]:
        complete = partial(self.judge.complete, replace(self._prompt, user=message))
        reply = await call_judge(self.judge, "chat", complete, meter)
        return read(parse_reply(reply.text, self._shape, judged)), reply.model
