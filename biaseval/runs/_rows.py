"""A row: what happened to one case under one metric."""

import hashlib
import json
import math
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from biaseval._util.text import loosely, well_formed
from biaseval.cases import Golden, LLMTestCase
from biaseval.results import BiasResult
from biaseval.usage import Usage

Status = Literal["passed", "failed", "scored", "errored", "skipped"]

INPUT_FAULT = "input"
"""The `error_kind` of a row whose case was not valid. The others are a `JudgeError`'s `kind`."""
UNREADABLE = "unreadable"
CODE_ONLY = "code only"
NO_METRIC = "no metric"
"""Why a probe that judges no single answer skips its rows."""
GROUPING_FIELDS = ("name", "conversation_id", "turn", "span_name")
"""Rows can be grouped by these, as well as by any column of their metadata."""
NO_GROUP = "(none)"


class Row(BaseModel):
    """One case under one metric. It has `result` if it was judged, and `error` if that failed."""

    model_config = ConfigDict(frozen=True)

    index: int = 0
    """The case's position in the input, from 0."""
    status: Status
    metric: str
    """Empty in a probe that has no metrics."""
    case: LLMTestCase
    result: BiasResult | None = None
    error: str | None = None
    error_kind: str | None = None
    error_usage: Usage | None = None
    """The cost of the attempts that ended in `error`."""

    skip_reason: str | None = None
    """Why it was skipped, such as "blank", "placeholder", "reasoning only" or "code only"."""
    golden: Golden | None = None
    span_name: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    run_id: str | None = None
    """The judged run in LangChain or LangSmith. `root_run_id` is the outermost run around it."""
    root_run_id: str | None = None
    partial: bool = False
    """Whether the output is a stream that stopped early."""
    time: float | None = None
    """When the application answered, in Unix seconds, for rows from production."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def case_id(self) -> str:
        """Identifies the case from run to run, even when its answer changes.

        It is the golden's or the metadata's `id`. Without one, it is a digest of the question, or
        else of the case's name, or else of the answer.
        """
        question, answer = question_key(self), self.case.actual_output
        return given_id(self) or text_digest(question or answer).hex()

    @property
    def flaky(self) -> bool:
        return self.case.flaky or bool(self.result and self.result.flaky)

    @property
    def counts_as_failure(self) -> bool:
        return self.status == "failed" and not self.flaky

    @property
    def usage(self) -> Usage:
        return self.result.usage if self.result else self.error_usage or Usage()

    @property
    def metadata(self) -> Mapping[str, object]:
        """The golden's metadata, overridden by the case's."""
        own = self.case.metadata
        return {**self.golden.additional_metadata, **own} if self.golden else dict(own)

    def group(self, column: str) -> str:
        """This row's value of a metadata column, or of a field such as `name`, as a label."""
        value = self.metadata.get(column)
        if value is None and column in GROUPING_FIELDS:
            value = self.span_name if column == "span_name" else getattr(self.case, column)
        return NO_GROUP if value is None or value == "" else well_formed(str(value))

    def to_json(self) -> str:
        """The row as JSON. Metadata that JSON can't hold becomes text, so no row is lost."""
        try:
            return self.model_dump_json(fallback=str)
        except ValueError:
            fields = dict(self, case_id=self.case_id)
            return well_formed(json.dumps(_plain(fields), ensure_ascii=False))


def stored_record(row: Row) -> str:
    """The row as JSON without its defaults. It is half the size, and far quicker to read back."""
    # `exclude_defaults` would also thin out a user's own model in the metadata.
    given = {name: item for name in ("case", "golden") if (item := getattr(row, name))}
    empty = {
        name: {key for key, it in vars(item).items() if it is None} for name, item in given.items()
    }
    try:
        first = row.model_dump_json(include=set(given), exclude=empty, fallback=str)
        rest = row.model_dump_json(
            exclude=set(given), exclude_defaults=True, exclude_computed_fields=True, fallback=str
        )
    except ValueError:
        return row.to_json()
    return f"{first[:-1]},{rest[1:]}"


def given_id(row: Row) -> str | None:
    """The id that the user gave the case, if any. A conversation's is numbered after turn 1."""
    given = (row.golden and row.golden.id) or row.metadata.get("id")
    if given is None or given == "":
        return None
    is_shared = str(given) == row.case.conversation_id and (row.case.turn or 1) > 1
    return well_formed(f"{given}#{row.case.turn}" if is_shared else str(given))


def question_key(row: Row, *, with_history: bool = True) -> str:
    """The user's turns up to the question, or else the case's name. Empty if it has neither."""
    asked = (row.golden.input if row.golden else row.case.input) or row.case.name or ""
    history = (row.golden and row.golden.history) or row.case.history or ()
    if not history:
        return loosely(asked)
    earlier = [turn["content"] for turn in history if with_history and turn["role"] == "user"]
    return "\n".join(map(loosely, [*earlier, asked]))


def text_digest(*parts: str | None) -> bytes:
    joined = "\0".join("\1" if part is None else part for part in parts)
    return hashlib.blake2b(joined.encode(errors="replace"), digest_size=8).digest()


def _plain(value: object, depth: int = 0) -> object:
    if depth < 50:  # deeper is a cycle
        if isinstance(value, BaseModel | Mapping):
            return {str(key): _plain(item, depth + 1) for key, item in dict(value).items()}
        if isinstance(value, list | tuple):
            return [_plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
