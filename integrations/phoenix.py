"""Puts scores on Arize Phoenix, as annotations of the judged spans."""

from typing import TYPE_CHECKING

from biaseval._util.validation import import_extra
from biaseval.tracing._scores import Score, ScoreSender

if TYPE_CHECKING:
    from phoenix.client import Client
    from phoenix.client.resources.spans import SpanAnnotationData

__all__ = ["PhoenixScores"]


class PhoenixScores(ScoreSender):
    """Use it as `biaseval.configure(on_result=PhoenixScores())`.

    Args:
        client: By default, one that Phoenix sets up from its environment variables.

    Raises:
        ConfigurationError: The `phoenix` extra is not installed.
    """

    _platform = "Phoenix"

    def __init__(self, *, client: "Client | None" = None) -> None:
        self._client: Client = client or import_extra("phoenix.client", "phoenix").Client()
        super().__init__()

    def _send(self, scores: list[Score]) -> None:
        # Without `sync`, Phoenix holds an annotation until its span arrives, which is often later.
        self._client.spans.log_span_annotations(span_annotations=list(map(_annotation, scores)))


def _annotation(score: Score) -> "SpanAnnotationData":
    annotation: SpanAnnotationData = {
        "span_id": score.row.span_id or "",
        "name": score.row.metric,
        "annotator_kind": "LLM",
        "identifier": score.id.hex,
        "result": {"label": score.row.status, "score": score.result.score},
        "metadata": score.metadata,
    }
    if score.explanation:
        annotation["result"]["explanation"] = score.explanation
    return annotation
