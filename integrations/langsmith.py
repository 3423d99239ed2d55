"""Puts scores on LangSmith, as feedback on the judged runs."""

from contextlib import suppress
from typing import TYPE_CHECKING
from uuid import UUID

from biaseval._util.validation import Name, Switch, checked, import_extra
from biaseval.runs._rows import Row
from biaseval.tracing._calls import run_finders
from biaseval.tracing._production import RunIds
from biaseval.tracing._scores import Score, ScoreSender

if TYPE_CHECKING:
    from langsmith import Client

__all__ = ["LangSmithScores"]


class LangSmithScores(ScoreSender):
    """Use it as `biaseval.configure(on_result=LangSmithScores())`.

    A score goes on the LangChain run that was judged, or on the `@traceable` run around the
    judged call. With neither, it goes on the run that LangSmith makes from the judged span.

    Args:
        client: By default, one that LangSmith sets up from its environment variables.
        project: The project that has the runs. By default, the one that LangSmith traces to.
        by_span: Always use the span's run. Set this if LangSmith gets only OpenTelemetry spans.

    Raises:
        ConfigurationError: An option is invalid, or the `langsmith` extra is not installed.
    """

    _platform = "LangSmith"

    def __init__(
        self, *, client: "Client | None" = None, project: str | None = None, by_span: bool = False
    ) -> None:
        self._by_span = checked("by_span", by_span, Switch)
        project = checked("project", project, Name | None)
        self._project = project or import_extra("langsmith.utils", "langsmith").get_tracer_project()
        self._project_id: UUID | None = None
        self._client: Client = client or import_extra("langsmith", "langsmith").Client()
        if _traceable_run not in run_finders:
            run_finders.append(_traceable_run)
        super().__init__()

    def _can_place(self, row: Row) -> bool:
        return self._run_of(row) is not None

    def _run_of(self, row: Row) -> RunIds | None:
        if row.run_id and not self._by_span:
            return RunIds(row.run_id, row.root_run_id)
        # LangSmith makes a run's id by putting zeros before its span's.
        return RunIds(str(UUID(int=int(row.span_id, 16))), None) if row.span_id else None

    def _send(self, scores: list[Score]) -> None:
        from langsmith.utils import LangSmithNotFoundError

        if self._project_id is None:  # the project exists only once its first run has arrived
            self._project_id = self._client.read_project(project_name=self._project).id
        too_early = None
        for score in scores.copy():
            try:
                self._create_feedback(score)
            except LangSmithNotFoundError as error:  # a missing run must not hold up the others
                too_early = error
            else:
                scores.remove(score)
        self._client.flush()
        if too_early:
            raise too_early

    def _create_feedback(self, score: Score) -> None:
        """Given the root run, the client sends it in a batch of its own. Otherwise at once."""
        from langsmith.utils import LangSmithConflictError

        run_id, root_id = self._run_of(score.row) or (None, None)
        with suppress(LangSmithConflictError):  # an earlier try did arrive
            self._client.create_feedback(
                run_id,
                score.row.metric,
                trace_id=root_id,
                session_id=self._project_id,
                feedback_id=score.id,
                score=score.result.score,
                comment=score.explanation,
                source_info=score.metadata,
                feedback_source_type="model",
                stop_after_attempt=1,
            )


def _traceable_run() -> RunIds | None:
    from langsmith import get_current_run_tree

    run = get_current_run_tree()
    return RunIds(str(run.id), str(run.trace_id)) if run else None
