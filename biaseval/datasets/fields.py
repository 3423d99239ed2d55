"""Sorting a row's columns into the fields of a case or golden, and its metadata."""

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from biaseval.cases import Golden, LLMTestCase
from biaseval.datasets.columns import METADATA_NAMES, column_key
from biaseval.datasets.json_values import parse_json

Item = TypeVar("Item", LLMTestCase, Golden)

_METADATA_KEYS = frozenset(map(column_key, METADATA_NAMES))


def build(
    kind: type[Item], input: str, output: str | None, columns: Mapping[str, Any], *, typed: bool
) -> Item:
    """A value fills the field that its column names if it fits, and is metadata if not."""
    fields: dict[str, Any] = {"input": input, "actual_output": output}
    metadata: dict[str, Any] = {}
    nested = []
    known = _optional_fields(kind)
    for column, value in columns.items():
        key = column_key(column)
        if key in known or key in _METADATA_KEYS:
            if value is None or (not typed and isinstance(value, str) and not value.strip()):
                continue
            if key in _METADATA_KEYS:
                nested.append(column)
                continue
            name, adapter = known[key]
            if name not in fields and (fit := _fitted(name, adapter, value, typed)) is not None:
                fields[name] = fit
                continue
        metadata[column] = value
    for column in nested:
        value = columns[column] if typed else from_cell(columns[column])
        if isinstance(value, dict) and metadata.keys().isdisjoint(value):
            metadata.update(value)
        else:
            metadata[column] = columns[column]
    fields[metadata_field(kind)] = metadata
    return kind(**fields)


def metadata_field(kind: type[LLMTestCase | Golden]) -> str:
    return "additional_metadata" if issubclass(kind, Golden) else "metadata"


def from_cell(cell: str) -> Any:
    """The value that a cell spells in JSON, or else its text."""
    try:
        return parse_json(cell.lower() if len(cell) <= len("false") else cell, "")
    except ValueError:
        return cell


def values_of(item: LLMTestCase | Golden) -> dict[str, Any]:
    """The fields that differ from their defaults, as plain values."""
    values = {name: value for name, value in item if value is not None and value is not False}
    if not values[metadata_field(type(item))]:
        del values[metadata_field(type(item))]
    if "steps" in values:
        values["steps"] = [step.model_dump(exclude_none=True) for step in values["steps"]]
    return values


def convert(item: LLMTestCase | Golden, kind: type[Item]) -> Item:
    """A case as a golden or the reverse. Fields that the other lacks become metadata."""
    columns = values_of(item)
    del columns["input"]
    columns.pop("actual_output", None)
    own = metadata_field(type(item))
    metadata = dict(columns.pop(own, {}))
    if kind is Golden:  # so that a file's `id` column is the golden's id by either route
        for key in list(metadata):
            if column_key(key) in ("id", "sourcefile") and metadata[key] not in (None, ""):
                columns[key] = metadata.pop(key)
    return build(kind, item.input, item.actual_output, {**columns, own: metadata}, typed=True)


@cache
def _optional_fields(kind: type[LLMTestCase | Golden]) -> dict[str, tuple[str, TypeAdapter[Any]]]:
    return {
        column_key(name): (name, TypeAdapter(field.rebuild_annotation()))
        for name, field in kind.model_fields.items()
        if name not in ("input", "actual_output", *METADATA_NAMES)
    }


def _fitted(name: str, adapter: TypeAdapter[Any], value: Any, typed: bool) -> Any:
    # Strict, or "007" would fit a count. Steps are models, which arrive as objects.
    strict = name != "steps"
    try:
        return adapter.validate_python(value, strict=strict)
    except ValueError:
        is_cell = not typed and isinstance(value, str)
        return _fitted(name, adapter, from_cell(value), typed=True) if is_cell else None
