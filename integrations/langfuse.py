"""Puts scores on Langfuse, on the judged observations."""

from typing import TYPE_CHECKING

from biaseval._util.validation import import_extra
from biaseval.tracing._scores import Score, ScoreSender

if TYPE_CHECKING:
    from langfuse import Langfuse

__all__ = ["LangfuseScores"]


class LangfuseScores(ScoreSender):
    """Use it as `biaseval.configure(on_result=LangfuseScores())`.

    Args:
        client: By default, the application's own, from `langfuse.get_client()`.

    Raises:
        ConfigurationError: The `langfuse` extra is not installed.
    """

    _platform = "Langfuse"

    def __init__(self, *, client: "Langfuse | None" = None) -> None:
        self._client: Langfuse = client or import_extra("langfuse", "langfuse").get_client()
        super().__init__()

    def _send(self, scores: list[Score]) -> None:
        """The client makes the batches, retries them, and logs those that fail."""
        for score in scores:
            self._client.create_score(
                name=score.row.metric,
                value=score.result.score,
                data_type="NUMERIC",
                trace_id=score.row.trace_id,
                observation_id=score.row.span_id,
                score_id=score.id.hex,
                comment=score.explanation,
                metadata=score.metadata,
            )
        self._client.flush()
