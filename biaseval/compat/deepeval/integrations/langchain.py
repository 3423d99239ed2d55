"""Stands in for `deepeval.integrations.langchain`."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from biaseval.compat.deepeval._tested_traces import keep_for_test
from biaseval.compat.deepeval._tracing import core_fields
from biaseval.integrations.langchain import BiasCallbackHandler
from biaseval.metric import Metric
from biaseval.tracing._calls import CaseDraft, CaseFields, TracedCall

__all__ = ["CallbackHandler"]


class CallbackHandler(BiasCallbackHandler):
    """Traces a chain or graph. `metrics` judge what it returns, and the rest describe its trace."""

    def __init__(
        self,
        name: str | None = None,
        tags: list[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        thread_id: str | None = None,
        user_id: str | None = None,
        metrics: Iterable[Metric] | None = None,
        **labels: Any,
    ) -> None:
        super().__init__(metrics, final_only=True)
        given = {"tags": tags, "metadata": metadata, "thread_id": thread_id, "user_id": user_id}
        self._name = name
        self._fields = cast(CaseFields, core_fields(given | labels))
        CaseDraft().update(None, self._fields)  # a misspelt keyword fails now, not in a callback

    def _call(self, *run: Any) -> TracedCall:
        call = super()._call(*run)
        if call.parent is None:
            call.name = self._name or call.name
            call.draft = call.draft or CaseDraft()
            call.draft.update(None, self._fields)
        keep_for_test(call)
        return call
