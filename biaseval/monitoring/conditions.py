"""Openlayer's `{measurement, operator, value}`: a threshold on scores, or a filter on rows."""

import math
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, field_validator, model_validator
from pydantic.alias_generators import to_camel

from biaseval.datasets.columns import column_key
from biaseval.datasets.fields import from_cell
from biaseval.methods.scoring import at_most
from biaseval.runs.rows import Row

Measurement = Literal["biasMeanScore", "biasStdScore", "appliedRowCount", "erroredRowCount"]
Operator = Literal["is", "!=", ">", ">=", "<", "<="]
ListOperator = Literal["one_of", "none_of", "contains_any", "contains_all", "contains_none"]
Scalar = bool | int | float | str

_ORDERINGS = (">", ">=", "<", "<=")
_NO_VALUE = ("", "nan", "null", "n/a")
# File readers move columns with these names out of the metadata, into the case's own fields.
_CASE_FIELDS = {
    name: name
    for name in (
        *("input", "actual_output", "expected_output", "name", "tags", "comments"),
        *("token_cost", "completion_time", "input_token_count", "output_token_count"),
    )
} | {"output": "actual_output", "openlayer_output": "actual_output", "openlayer_cost": "token_cost"}
BUILT_IN_COLUMNS = (*_CASE_FIELDS, "span_name")


class Entry(BaseModel):
    """Openlayer has many keys that mean nothing here, so only a near miss of ours is refused."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, fields: Any) -> Any:
        if not isinstance(fields, Mapping):
            raise ValueError("must be an object")
        ours = {column_key(name): to_camel(name) for name in cls.model_fields}
        for key in fields.keys() - {*cls.model_fields, *ours.values()}:
            if close := get_close_matches(column_key(key), ours, n=1, cutoff=0.85):
                raise ValueError(f"{key!r} is not a known field. Write {ours[close[0]]!r}")
        return fields


class Threshold(Entry):
    """States the condition for passing."""

    measurement: Measurement
    operator: Operator
    value: float

    @model_validator(mode="before")
    @classmethod
    def _refuse_automatic(cls, fields: Any) -> Any:
        if isinstance(fields, Mapping) and "automatic" in (
            fields.get("thresholdMode"),
            fields.get("threshold_mode"),
        ):
            raise ValueError('thresholdMode "automatic" is not supported. Give a fixed value')
        return fields

    @field_validator("value", mode="before")
    @classmethod
    def _as_number(cls, value: object) -> float:
        if (number := _number(value)) is None or number < 0:
            raise ValueError(f"must be a number from 0, not {value!r}")
        return number

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.measurement.endswith("Score") and self.value > 1:
            raise ValueError(f"{self.measurement} runs from 0 to 1, but value is {self.value:g}")
        return self

    def holds(self, measured: float) -> bool:
        return _compare(measured, self.operator, self.value)

    def __str__(self) -> str:
        return f"{self.measurement} {self.operator} {self.value:.10g}"


class Filter(Entry):
    """Picks rows by the column that `measurement` names."""

    measurement: str
    operator: Literal[Operator, ListOperator]
    value: Scalar | tuple[Scalar, ...]

    @model_validator(mode="before")
    @classmethod
    def _check_value(cls, fields: Any) -> Any:
        """Before pydantic, which would complain once for each kind of value."""
        if isinstance(fields, Mapping) and "value" in fields:
            operator, value = fields.get("operator"), fields["value"]
            if operator in _ORDERINGS and _number(value) is None:
                raise ValueError(f"the operator {operator} needs a number as its value")
            if operator in ("is", "!=") and not isinstance(value, Scalar):
                raise ValueError(f"the operator {operator} needs one value. For a list use one_of")
            if not all(isinstance(item, Scalar) for item in _items(value)):
                raise ValueError("value must be text, a number, true, false or a list of those")
        return fields

    def matches(self, row: Row) -> bool | None:
        """False for a row with no value, and None if its value can't be compared."""
        found = _value_in(row, self.measurement)
        if found is None or str(found).strip().lower() in _NO_VALUE:
            return False
        if self.operator in _ORDERINGS:
            number, limit = _number(found), _number(self.value)
            if number is None or limit is None:
                return None
            return _compare(number, self.operator, limit)
        is_listing = self.operator.startswith("contains")
        held = _listed(found) if is_listing else [found]
        hits = [any(_same(item, wanted) for item in held) for wanted in _items(self.value)]
        if self.operator == "contains_all":
            return all(hits)
        return any(hits) != (self.operator in ("!=", "none_of", "contains_none"))


def _compare(left: float, operator: str, right: float) -> bool:
    """Numbers that differ only by float error are equal, whichever the operator."""
    equal = (at_most(left, right) and at_most(right, left)) or abs(left - right) < 1e-12
    if equal:
        return operator in ("is", ">=", "<=")
    return operator == "!=" or operator.startswith("<" if left < right else ">")


def _value_in(row: Row, column: str) -> object:
    metadata = row.metadata
    if column in metadata:
        return metadata[column]
    columns = {name: getattr(row.case, field) for name, field in _CASE_FIELDS.items()}
    columns |= {"span_name": row.span_name, **metadata}
    return {column_key(str(name)): value for name, value in columns.items()}.get(column_key(column))


def _number(value: object) -> float | None:
    """A CSV file's numbers are text."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _same(found: object, wanted: Scalar) -> bool:
    text = str(found).strip()
    if isinstance(wanted, bool):
        return text.lower() in (("true", "yes", "1") if wanted else ("false", "no", "0"))
    if isinstance(found, bool):
        return text.lower() == str(wanted).lower()
    if text == str(wanted):
        return True
    # Whole numbers may be ids, which are too long for a float.
    is_exact = isinstance(wanted, float) or (isinstance(wanted, int) and abs(wanted) < 2**53)
    return is_exact and _number(found) == wanted


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def _listed(found: object) -> list[Any]:
    """A cell holds a list as JSON, or with commas between the items."""
    if not isinstance(found, str):
        return _items(found)
    parsed = from_cell(found) if found.lstrip().startswith("[") else None
    return parsed if isinstance(parsed, list) else found.split(",")
