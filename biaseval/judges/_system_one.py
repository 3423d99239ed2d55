"""The System One wire format, spoken by TypeSafe's Jev, Ollama, llama.cpp and others."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Unpack

from pydantic import Field

from biaseval._http.credentials import Address, bearer, from_environment, required_key
from biaseval._http.faults import Fault
from biaseval._util.validation import checked
from biaseval.judges._base import Decider, Decisions, Questions
from biaseval.judges._http_models import ConnectionOptions, HttpModel
from biaseval.usage import Meter

_TYPESAFE_HOST = "api.typesafe.ai"
_RequestBytes = Annotated[int, Field(strict=True, ge=4_000), "at least 4,000"]


class SystemOne(HttpModel, Decider):
    """A decision model. Without `base_url` it is TypeSafe's; with one, the key is optional.

    >>> SystemOne("nimble", base_url="http://localhost:11434")
    SystemOne('nimble', url='http://localhost:11434/v1/systemone')
    """

    path = "/v1/systemone"
    key_hint = "TYPESAFE_API_KEY or api_key"

    def __init__(
        self,
        model: str = "jev-latest",
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        max_request_bytes: int = Decider.max_request_bytes,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        if base_url is None:  # TypeSafe's key never goes to an address given in code
            self.provider = "typesafe"
            base_url = from_environment("TYPESAFE_BASE_URL") or f"https://{_TYPESAFE_HOST}"
            api_key = api_key or from_environment("TYPESAFE_API_KEY")
        if Address(base_url, self.path, str(model)).host == _TYPESAFE_HOST:
            api_key = required_key(api_key, model, "TYPESAFE_API_KEY", keyless="system_one_model")
        checked("max_request_bytes", max_request_bytes, _RequestBytes)
        super().__init__(
            model, base_url.rstrip("/").removesuffix("/v1"), bearer(api_key), **options
        )
        self.max_request_bytes = max_request_bytes
        self.cache_id = f"{self._identity} {max_request_bytes}"

    async def decide(
        self, state: Mapping[str, Any], questions: Questions, meter: Meter
    ) -> Decisions:
        return await self._send(_Decision(self, state, questions, meter))


@dataclass(frozen=True, slots=True)
class _Decision:
    """One set of questions' request to the server: an `Exchange`."""

    model: SystemOne
    state: Mapping[str, Any]
    questions: Questions
    meter: Meter

    def request(self) -> Mapping[str, Any]:
        return {"model": self.model.model, "state": self.state, "questions": self.questions}

    def count(self, reply: Mapping[str, Any] | None, failed: bool) -> None:
        self.meter.add(self.model._usage_of(reply, failed))

    def read(self, reply: Mapping[str, Any]) -> Decisions:
        answering = self.model._answering_model(reply)
        return Decisions.read(reply.get("answers"), self.questions, answering)

    def adapt(self, fault: Fault) -> bool:
        return False  # every field is required
