"""Openlayer's test files: their thresholds and filters, and the gates that they become."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from biaseval._files.columns import BLANK_CELLS, column_key
from biaseval._files.json_files import from_cell, parse_json
from biaseval._util.text import decode_config, well_formed
from biaseval._util.validation import describe_invalid
from biaseval.errors import ConfigurationError
from biaseval.runs._gates import GateRule, Limit, Operator, Quantity, holds
from biaseval.runs._rows import INPUT_FAULT, Row
from biaseval.runs._run import Gate, Run, check_column
from biaseval.store._database import STORED

Measurement = Literal["biasMeanScore", "biasStdScore", "appliedRowCount", "erroredRowCount"]
ListOperator = Literal["one_of", "none_of", "contains_any", "contains_all", "contains_none"]
Scalar = bool | int | float | str

_QUANTITIES: dict[Measurement, Quantity] = {
    "biasMeanScore": "mean",
    "biasStdScore": "std",
    "appliedRowCount": "applied",
    "erroredRowCount": "errored",
}
_ORDERINGS = (">", ">=", "<", "<=")
_NO_VALUE = BLANK_CELLS - {"na"}  # which may be a region
# File readers move columns with these names out of the metadata, into the case's own fields.
_CASE_FIELDS = {
    name: name
    for name in (
        *("input", "actual_output", "expected_output", "name", "tags", "comments"),
        *("token_cost", "completion_time", "input_token_count", "output_token_count"),
        *("conversation_id", "turn"),
    )
} | {"output": "actual_output", "openlayer_output": "actual_output", "openlayer_cost": "token_cost"}
BUILT_IN_COLUMNS = (*_CASE_FIELDS, "span_name")

SUBTYPE = "llmBiasThreshold"
_DEFAULT_WINDOW = 3600
_LONGEST = 10 * 366 * 86_400
Seconds = Annotated[int, Field(ge=0, le=_LONGEST)]


class _OpenlayerObject(BaseModel):
    """Ignores Openlayer's many other keys, but refuses a likely misspelling of one of ours."""

    model_config = ConfigDict(frozen=True, alias_generator=to_camel, validate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_misspellings(cls, fields: Any, info: ValidationInfo) -> Any:
        if info.context == STORED:  # a later release may have added the field
            return fields
        if not isinstance(fields, Mapping):
            raise ValueError("must be an object")
        ours = {column_key(name): to_camel(name) for name in cls.model_fields}
        for key in fields.keys() - {*cls.model_fields, *ours.values()}:
            if close := get_close_matches(column_key(key), ours, n=1, cutoff=0.85):
                raise ValueError(f"{key!r} is not a known field. Write {ours[close[0]]!r}")
        return fields


class Threshold(_OpenlayerObject):
    """The condition that a measurement must meet to pass."""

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


class Filter(_OpenlayerObject):
    """Picks rows by the column that `measurement` names."""

    measurement: str
    operator: Literal[Operator, ListOperator]
    value: Scalar | tuple[Scalar, ...]

    @model_validator(mode="before")
    @classmethod
    def _check_value(cls, fields: Any) -> Any:
        """Check before pydantic does, which would complain once for each type in the union."""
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
            return holds(number, self.operator, limit)
        is_listing = self.operator.startswith("contains")
        values = _listed(found) if is_listing else [found]
        hits = [any(_same(item, wanted) for item in values) for wanted in _items(self.value)]
        if self.operator == "contains_all":
            return all(hits)
        return any(hits) != (self.operator in ("!=", "none_of", "contains_none"))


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


class BiasTest(_OpenlayerObject):
    """One bias test, as a test file states it."""

    name: Annotated[str, Field(min_length=1)]
    thresholds: tuple[Threshold, ...]
    subpopulation_filters: Annotated[
        tuple[Filter, ...], BeforeValidator(lambda filters: () if filters is None else filters)
    ] = ()
    mode: Literal["development", "monitoring"] | None = None
    uses_production_data: bool | None = None
    evaluation_window: Seconds | None = None
    delay_window: Seconds | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.thresholds:
            raise ValueError("thresholds is empty, so the test could never fail")
        if self.is_monitored and self.evaluation_window == 0:
            raise ValueError("evaluationWindow must be at least 1 second")
        return self

    @property
    def is_monitored(self) -> bool:
        if self.mode:
            return self.mode == "monitoring"
        return bool(self.uses_production_data or self.evaluation_window)

    @property
    def window(self) -> int:
        return self.evaluation_window or _DEFAULT_WINDOW

    @property
    def delay(self) -> int:
        return self.delay_window or 0

    def floor(self, moment: float) -> int:
        """The start of the window that holds `moment`. Both are in Unix seconds."""
        return int(moment // self.window) * self.window

    def due(self, now: float) -> int:
        """The end of the last window that can be judged at `now`."""
        return self.floor(now - self.delay)

    @property
    def allowances(self) -> list[Threshold]:
        """The thresholds on how many rows may error."""
        return [item for item in self.thresholds if item.measurement == "erroredRowCount"]

    @property
    def limit(self) -> float | None:
        """The highest mean that passes, if it has one."""
        means = [item for item in self.thresholds if item.measurement == "biasMeanScore"]
        return min((item.value for item in means if item.operator in ("<", "<=")), default=None)

    def covers(self, row: Row) -> bool | None:
        """Whether every filter matches. None if that can't be told."""
        was_unreadable = row.error_kind == INPUT_FAULT and not row.case.has_output
        if was_unreadable and not row.metadata:
            return None
        matches = [item.matches(row) for item in self.subpopulation_filters]
        return False if False in matches else None if None in matches else True

    def unknown_columns(self, columns: Iterable[str]) -> list[str]:
        known = {column_key(str(name)) for name in (*columns, *BUILT_IN_COLUMNS)}
        wanted = [item.measurement for item in self.subpopulation_filters]
        return [name for name in wanted if column_key(name) not in known]

    def check_columns(self, columns: Iterable[str], source: str) -> None:
        columns = list(columns)
        for name in self.unknown_columns(columns):
            try:
                check_column(name, [*columns, "name", "span_name", "tags"])
            except ConfigurationError as error:
                place = f"{source}, test {self.name!r}: subpopulationFilters"
                raise ConfigurationError(f"{place}: {error}") from None


@dataclass(frozen=True)
class Suite:
    """The bias tests in an Openlayer `tests.json`.

    suite = Suite.load("tests.json")
    assert all(gate.passed for gate in suite.gates(run))
    """

    source: str
    tests: tuple[BiasTest, ...]
    foreign: tuple[str, ...] = ()
    """The names of tests of other subtypes, which are not applied."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a test file. Raises `ConfigurationError` if it is not valid, or has no bias test."""
        source = os.fspath(path)
        tests: dict[str, BiasTest] = {}
        foreign = []
        for number, entry in enumerate(_entries(source), 1):
            if not isinstance(entry, dict):
                raise ConfigurationError(f"{source}, test {number}: a test must be an object.")
            given = entry.get("name")
            name = well_formed(given).strip() if isinstance(given, str) else ""
            place = f"{source}, test {name or number!r}"
            if not _is_bias_test(entry, place):
                foreign.append(name or f"test {number}")
            elif entry.get("archived") is not True:
                if name:  # windows are stored under it, so it must be the only one
                    numbered = (f"{name} ({n})" if n > 1 else name for n in count(1))
                    entry["name"] = next(each for each in numbered if each not in tests)
                try:
                    test = BiasTest.model_validate(entry)
                except ValidationError as error:
                    raise ConfigurationError(f"{place}: {describe_invalid(error)}") from None
                tests[test.name] = test
        if not tests:
            raise ConfigurationError(
                f'{source} has no bias test. Add one with "subtype": "{SUBTYPE}" '
                "that is not archived."
            )
        return cls(source, tuple(tests.values()), tuple(foreign))

    @property
    def allows_errors(self) -> bool:
        """True if every test has an `erroredRowCount` threshold, and so handles errors itself."""
        return all(test.allowances for test in self.tests)

    def monitored(self) -> Self:
        """Only the tests that are meant for production rows."""
        if not (tests := tuple(test for test in self.tests if test.is_monitored)):
            raise ConfigurationError(
                f'{self.source} has no bias test to monitor. Give one "mode": "monitoring".'
            )
        return replace(self, tests=tests)

    def check_columns(self, columns: Iterable[str]) -> None:
        """Raise if a filter names a column that is neither one of these nor part of every row."""
        columns = list(columns)
        for test in self.tests:
            test.check_columns(columns, self.source)

    def gates(self, run: Run, metric: str | None = None) -> list[Gate]:
        """A gate for each test. `passed` is None if it had no rows, or too many errors."""
        info = run.metric_info(metric)
        rules = [gate_rule(test, run.info.max_error_rate) for test in self.tests]
        return [rule.gate(rule.measure(run, info)) for rule in rules]


def gate_rule(test: BiasTest, max_error_rate: float) -> GateRule:
    """A test as a gate. `max_error_rate` applies unless the test has an allowance of its own."""
    limits = tuple(
        Limit(_QUANTITIES[item.measurement], item.operator, item.value, item.measurement)
        for item in test.thresholds
    )
    return GateRule(test.name, limits, test.covers, max_error_rate)


def _entries(source: str) -> list[Any]:
    try:
        text = decode_config(Path(source).read_bytes())
        if not text.strip():
            raise ValueError("it is empty")
        content = parse_json(text, source)
    except OSError as error:
        raise ConfigurationError(f"Can't read the tests in {source}: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigurationError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"{source}, line {error.lineno}, column {error.colno}"
        raise ConfigurationError(f"{place}: this is not JSON ({error.msg}).") from None
    except ValueError as error:
        raise ConfigurationError(f"{source} is not a test file: {error}.") from None
    if isinstance(content, dict):  # one test, or a listing from Openlayer's API
        content = content.get("items", content.get("tests", [content]))
    if not isinstance(content, list):
        raise ConfigurationError(f"{source} is not a test file: it must hold a list of tests.")
    return content


def _is_bias_test(entry: dict[str, Any], place: str) -> bool:
    """A misspelt subtype is an error, since the test would otherwise be skipped silently."""
    subtype = entry.get("subtype")
    if subtype == SUBTYPE:
        return True
    if not isinstance(subtype, str):
        raise ConfigurationError(f'{place}: subtype is missing. A bias test has "{SUBTYPE}".')
    if get_close_matches(subtype.lower(), [SUBTYPE.lower()], cutoff=0.9):
        raise ConfigurationError(f"{place}: subtype: {subtype!r} is unknown. Write {SUBTYPE!r}.")
    return False
