"""A test case in the making: what the application has said so far about a span or a trace."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from biaseval._messages.answers import answer_in
from biaseval._messages.messages import document_text, question_in
from biaseval._runner.runner import checked_metrics
from biaseval._util.text import did_you_mean
from biaseval.cases import LLMTestCase
from biaseval.errors import InputError
from biaseval.metric import Metric

Metrics = tuple[Metric, ...]


class CaseFields(TypedDict, total=False):
    input: object
    output: object
    metadata: Mapping[str, Any] | None
    expected_output: str | None
    context: Sequence[object] | None
    retrieval_context: Sequence[object] | None
    tools_called: list[Any] | None
    expected_tools: list[Any] | None
    tags: list[str] | None


def optional_metrics(metrics: Iterable[Metric] | None) -> Metrics:
    return checked_metrics(metrics) if metrics else ()


def wants_steps(metrics: Metrics) -> bool:
    return any(metric.info.method == "holistic" for metric in metrics)


@dataclass(slots=True)
class Draft:
    fields: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)

    def update(self, test_case: LLMTestCase | None, changes: CaseFields) -> None:
        if test_case is not None:
            if not isinstance(test_case, LLMTestCase):
                raise InputError(
                    f"test_case must be an LLMTestCase, not {type(test_case).__name__}."
                )
            given = {name: value for name, value in test_case if value is not None}
            self.metadata.update(given.pop("metadata"))
            self.fields.update(given)
        for name, value in changes.items():
            if name not in CaseFields.__annotations__:
                hint = did_you_mean(name, CaseFields.__annotations__)
                raise InputError(f"{name!r} is not part of a span's test case.{hint}")
            if value is None:
                continue
            if name == "metadata":
                if not isinstance(value, Mapping):
                    raise InputError(f"metadata must be a dict, not {type(value).__name__}.")
                self.metadata.update({str(key): item for key, item in value.items()})
            elif name == "input":
                self.fields["input"] = question_in(value) or ""
            elif name == "output":
                self.fields["actual_output"] = answer_in(value)
            elif name in ("context", "retrieval_context") and isinstance(value, list | tuple):
                self.fields[name] = [_as_text(item) for item in value]
            else:
                self.fields[name] = value


def _as_text(document: object) -> object:
    """What has no text stays as it is, for the case to refuse."""
    return document if (text := document_text(document)) is None else text


def build_case(fields: Mapping[str, Any]) -> tuple[LLMTestCase, str | None]:
    """The case, and what is wrong with it. A bad field costs a row, and never the request."""
    try:
        return LLMTestCase(**fields), None
    except InputError as error:
        texts = {name: fields[name] for name in ("input", "actual_output") if name in fields}
        return LLMTestCase(**texts), str(error)
