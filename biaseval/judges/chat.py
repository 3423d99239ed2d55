"""A language model behind HTTP: adapts to what the server rejects, and makes room when cut off."""

import json
import logging
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Unpack

from biaseval.errors import ConfigurationError, JudgeTooLongError, TruncatedReplyError
from biaseval.judges.dialect import Dialect
from biaseval.judges.http.faults import Fault
from biaseval.judges.language_model import LanguageModel, Prompt, Reply
from biaseval.judges.served import ConnectionOptions, ServedModel
from biaseval.settings import load_settings
from biaseval.text import estimate_tokens
from biaseval.usage import Meter, Usage

logger = logging.getLogger("biaseval")

_MORE_ROOM = 4
_CONTEXT_STEP = 1024
# A server that cuts prompts silently then reports exactly its context size, or one less.
_FULL_CONTEXTS = frozenset(2**power - spare for power in range(11, 14) for spare in (0, 1))


class ChatOptions(ConnectionOptions, total=False):
    max_tokens: int | None
    """Room for the reply, hidden reasoning included."""
    context_tokens: int | None
    """The context size of a small model, so that text is split to fit."""
    extra_body: Mapping[str, Any] | None
    """More request fields, such as `reasoning_effort`. A value of None removes one of ours."""


class ChatModel(ServedModel, LanguageModel):
    def __init__(
        self,
        model: str,
        base_url: str,
        vendor_headers: Mapping[str, str],
        dialect: Dialect,
        **options: Unpack[ChatOptions],
    ) -> None:
        rest: dict[str, Any] = dict(options)
        settings = load_settings(
            max_tokens=rest.pop("max_tokens", None), context_tokens=rest.pop("context_tokens", None)
        )
        self._extra_body = dict(rest.pop("extra_body", None) or {})
        super().__init__(model, base_url, vendor_headers, **rest)
        self.max_tokens = settings.max_tokens
        self.context_tokens = settings.context_tokens
        self._dialect = dialect
        self._allow_for_server()
        try:
            identity = [self._identity, self.context_tokens, self._extra_body]
            self.cache_id = json.dumps(identity, sort_keys=True)
        except (TypeError, ValueError) as error:
            raise ConfigurationError(f"extra_body must be plain JSON data: {error}.") from None

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        headers = await self._fresh_headers()
        for cap in (self.max_tokens, self.max_tokens * _MORE_ROOM):
            try:
                return await self._send(_Completion(self, prompt, cap, meter), headers)
            except TruncatedReplyError:
                continue
        raise TruncatedReplyError(
            f"The reply of {self.name} was cut off twice, the second time with room for {cap:,} "
            "tokens. Raise max_tokens (BIASEVAL_MAX_TOKENS), or lower the model's reasoning effort."
        )

    def _allow_for_server(self) -> None:
        """Set what a server is known to need but never complains of."""

    async def _fresh_headers(self) -> Mapping[str, str] | None:
        """Credentials that expire, and so are fetched for each call."""
        return None

    @abstractmethod
    def _request(self, prompt: Prompt, dialect: Dialect) -> dict[str, Any]:
        """The vendor's request, without the token cap."""

    @abstractmethod
    def _text(self, reply: Mapping[str, Any]) -> str:
        """The finished text of the vendor's reply."""


class _Completion:
    """One prompt's exchange with the server."""

    def __init__(self, model: ChatModel, prompt: Prompt, cap: int, meter: Meter) -> None:
        self._model, self._prompt, self._cap, self._meter = model, prompt, cap, meter
        self._dialect = model._dialect
        self._sent: dict[str, Any] = {}
        self._usage = Usage()

    def request(self) -> Mapping[str, Any]:
        dialect = self._dialect = self._model._dialect
        extra = self._model._extra_body
        body = self._model._request(self._prompt, dialect) | dialect.cap(self._cap) | extra
        self._sent = {k: v for k, v in body.items() if v is not None and k not in dialect.dropped}
        return self._sent

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        self._usage = self._model.usage_of(reply, failed)
        self._meter.add(self._usage)

    def read(self, reply: Mapping[str, Any]) -> Reply:
        seen, written = self._usage.input_tokens, self._usage.output_tokens
        if seen in _FULL_CONTEXTS and seen < estimate_tokens(self._prompt.text) * 0.65:
            raise self._too_long(f"read only {seen:,} tokens of the prompt")
        try:
            return Reply(self._model._text(reply), self._model.answering_model(reply))
        except TruncatedReplyError:
            # Stopping short of the cap on a round total means that the context filled up.
            if 0 < written < self._cap and (seen + written) % _CONTEXT_STEP == 0:
                raise self._too_long(f"ran out of context at {seen + written:,} tokens") from None
            raise

    def _too_long(self, what: str) -> JudgeTooLongError:
        return JudgeTooLongError(
            f"{self._model.name} {what}. "
            "Give the server a larger context, or set context_tokens to its size."
        )

    def adapt(self, fault: Fault) -> bool:
        adapted = self._dialect.adapted(fault, self._sent, self._cap)
        if adapted is None:
            return False
        # Requests that were in flight together are all rejected, and only the first may step down.
        if self._model._dialect is self._dialect:
            self._model._dialect = adapted
            users_own = (adapted.dropped - self._dialect.dropped) & self._model._extra_body.keys()
            level = logging.WARNING if users_own else logging.INFO
            logger.log(level, "Changing the request to %s: %s", self._model.name, fault.message)
        return True
