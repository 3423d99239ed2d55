"""What became of one case under one metric."""

import json
import math
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

from biaseval.cases import Golden, LLMTestCase
from biaseval.results import BiasResult
from biaseval.text import well_formed
from biaseval.usage import Usage

Status = Literal["passed", "failed", "scored", "errored", "skipped"]

INPUT_FAULT = "input"
"""The `error_kind` of a row that was at fault itself. Others are a `JudgeError`'s `kind`."""
NO_GROUP = "(none)"


class Row(BaseModel):
    """`result` is set if the case was judged, and `error` if it could not be."""

    model_config = ConfigDict(frozen=True)

    index: int = 0
    """The case's place in the input, from 0."""
    status: Status
    metric: str
    case: LLMTestCase
    result: BiasResult | None = None
    error: str | None = None
    error_kind: str | None = None
    error_usage: Usage | None = None
    """What the attempts cost that ended in `error`."""

    golden: Golden | None = None
    span_name: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    partial: bool = False
    """The output is a stream that stopped early."""
    time: float | None = None
    """When the application answered, in Unix seconds, for rows from production."""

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
        """The golden's metadata, then the case's."""
        inherited = self.golden.additional_metadata if self.golden else {}
        return {**inherited, **self.case.metadata}

    def group(self, column: str) -> str:
        """This row's value of a metadata column, or of `name` or `span_name`, as a label."""
        value = self.metadata.get(column)
        if value is None:
            value = {"name": self.case.name, "span_name": self.span_name}.get(column)
        return NO_GROUP if value is None or value == "" else well_formed(str(value))

    def to_json(self) -> str:
        """Metadata that JSON can't hold becomes text, so that no row is lost to it."""
        try:
            return self.model_dump_json(fallback=str)
        except ValueError:
            return well_formed(json.dumps(_plain(self), ensure_ascii=False))


def _plain(value: object, depth: int = 0) -> object:
    if depth < 50:  # deeper is a cycle
        if isinstance(value, BaseModel | Mapping):
            return {str(key): _plain(item, depth + 1) for key, item in dict(value).items()}
        if isinstance(value, list | tuple):
            return [_plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
