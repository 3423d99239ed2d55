"""Sorts a row's columns into the fields and metadata of a case or golden, and back."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from biaseval._files.columns import column_key
from biaseval._files.exchanges import (
    Exchange,
)
from biaseval._files.json_files import from_cell, structured
from biaseval._files.source import Record
from biaseval.cases import (
    HISTORY_MESSAGES,
    ChatMessage,
    Golden,
    LLMTestCase,
    recent_history,
)

Item = TypeVar("Item", LLMTestCase, Golden)

METADATA_NAMES = ("metadata", "additional_metadata")
METADATA_KEYS = frozenset(map(column_key, METADATA_NAMES))
CONVERSATION_FIELDS = ("conversation_id", "turn")


def make_item(kind: type[Item], exchange: Exchange, rest: Record) -> Item:
    """A case or golden. A column fills the field of that name if it fits, or else is metadata."""
    columns, typed = rest.fields, rest.typed
    if exchange.columns:
        columns = {k: v for k, v in exchange.columns.items() if v is not None} | columns
    fields: dict[str, Any] = {"input": exchange.input, "actual_output": exchange.output}
    metadata: dict[str, Any] = {}
    nested = []
    known = _optional_fields(kind)
    for column, value in columns.items():
        key = column_key(column)
        if key in known or key in METADATA_KEYS:
            if value is None or (not typed and isinstance(value, str) and not value.strip()):
                continue
            if key in METADATA_KEYS:
                nested.append(column)
                continue
            name, adapter = known[key]
            if name not in fields and (fit := _fit_field(name, adapter, value, typed)) is not None:
                fields[name] = fit
                if column not in rest.also_metadata:
                    continue
        metadata[column] = value
    for column in nested:
        value = columns[column] if typed else structured(columns[column])
        if isinstance(value, dict) and metadata.keys().isdisjoint(value):
            metadata.update(value)
        else:
            metadata[column] = columns[column]
    if exchange.history:  # a column of history comes before the row's messages
        earlier: list[ChatMessage] = fields.get("history", [])[-HISTORY_MESSAGES:]
        fields["history"] = recent_history(earlier + exchange.history)
    if exchange.turn:
        if "turn" in fields:  # beside a chat log, such a column counts all its turns
            metadata["turn"] = fields["turn"]
        (metadata if kind is Golden else fields)["turn"] = exchange.turn
    fields[metadata_field(kind)] = metadata
    return kind(**fields)


def metadata_field(kind: type[LLMTestCase | Golden]) -> str:
    return "additional_metadata" if issubclass(kind, Golden) else "metadata"


@cache
def _optional_fields(kind: type[LLMTestCase | Golden]) -> dict[str, tuple[str, TypeAdapter[Any]]]:
    return {
        column_key(name): (name, TypeAdapter(field.rebuild_annotation()))
        for name, field in kind.model_fields.items()
        if name not in ("input", "actual_output", *METADATA_NAMES)
    }


def _fit_field(name: str, adapter: TypeAdapter[Any], value: Any, typed: bool) -> Any:
    if name == "conversation_id" and type(value) is int:
        value = str(value)
    elif name == "turn" and isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas writes 2.0 in a column that has blanks
    try:
        # Strict, or "007" would fit a count. Not for steps, which are models given as dicts.
        fit = adapter.validate_python(value, strict=name != "steps")
        return None if name == "history" and fit != value else fit  # it would lose other keys
    except ValueError:
        is_cell = not typed and isinstance(value, str)
        return _fit_field(name, adapter, from_cell(value), typed=True) if is_cell else None


def group_columns(case: LLMTestCase) -> list[str]:
    """The columns by which this case's row can be grouped, apart from its name."""
    fields = (name for name in CONVERSATION_FIELDS if getattr(case, name) is not None)
    return list(dict.fromkeys([*case.metadata, *fields]))


def values_of(item: LLMTestCase | Golden) -> dict[str, Any]:
    """The fields that differ from their defaults, as plain values."""
    values = {name: value for name, value in item if value is not None and value is not False}
    if not values[metadata_field(type(item))]:
        del values[metadata_field(type(item))]
    if "steps" in values:
        values["steps"] = [step.model_dump(exclude_none=True) for step in values["steps"]]
    return values


def convert_item(item: LLMTestCase | Golden, kind: type[Item]) -> Item:
    """A case as a golden or the reverse. Fields that the other lacks become metadata."""
    columns = values_of(item)
    del columns["input"]
    columns.pop("actual_output", None)
    own = metadata_field(type(item))
    metadata = dict(columns.pop(own, {}))
    if kind is Golden:  # so that a file's `id` column becomes the id, as in `read_goldens`
        for key in list(metadata):
            if column_key(key) in ("id", "sourcefile") and metadata[key] not in (None, ""):
                columns[key] = metadata.pop(key)
    return make_item(
        kind, Exchange(item.input, item.actual_output), Record({**columns, own: metadata}, "")
    )
