"""DeepEval's methods for loading and saving a dataset, under its argument names."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from biaseval._files.cases import Item, from_cell, metadata_field, read_rows
from biaseval._files.columns import column_key, find_column, no_such_column
from biaseval._files.tables import CASE_ONLY, GOLDEN, GOLDEN_ONLY
from biaseval._files.writing import write_items
from biaseval._util.text import did_you_mean
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError

_DELIMITERS = {"context": "|", "retrieval_context": "|", "tools_called": ";", "expected_tools": ";"}
_METADATA = ("additional_metadata", "addtional_metadata")  # the second is DeepEval's spelling

_Path = str | os.PathLike[str]


class DeepEvalFiles(ABC):
    """The part of `EvaluationDataset` that code written for DeepEval calls.

    Besides the arguments shown, each loader takes `<field>_col_name` or `<field>_key_name` for
    any field, and `<field>_col_delimiter` for the contexts and tools.
    """

    goldens: list[Golden]
    test_cases: list[LLMTestCase]

    @abstractmethod
    def save(self, path: _Path, *, format: str | None = None) -> Path:
        """Write both the goldens and the test cases."""

    def add_test_cases_from_csv_file(
        self, file_path: _Path, input_col_name: str, actual_output_col_name: str, **names: Any
    ) -> None:
        self.test_cases += _load(
            LLMTestCase, file_path, "csv", None, input_col_name, actual_output_col_name, names
        )

    def add_test_cases_from_json_file(
        self,
        file_path: _Path,
        input_key_name: str,
        actual_output_key_name: str,
        *,
        encoding_type: str | None = None,
        **names: Any,
    ) -> None:
        columns = input_key_name, actual_output_key_name
        self.test_cases += _load(LLMTestCase, file_path, "json", encoding_type, *columns, names)

    def add_goldens_from_csv_file(
        self,
        file_path: _Path,
        input_col_name: str | None = None,
        actual_output_col_name: str | None = None,
        **names: Any,
    ) -> None:
        columns = input_col_name, actual_output_col_name
        self.goldens += _load(Golden, file_path, "csv", None, *columns, names)

    def add_goldens_from_json_file(
        self,
        file_path: _Path,
        input_key_name: str | None = None,
        actual_output_key_name: str | None = None,
        *,
        encoding_type: str | None = None,
        **names: Any,
    ) -> None:
        columns = input_key_name, actual_output_key_name
        self.goldens += _load(Golden, file_path, "json", encoding_type, *columns, names)

    def add_goldens_from_jsonl_file(
        self,
        file_path: _Path,
        input_key_name: str | None = None,
        actual_output_key_name: str | None = None,
        *,
        encoding_type: str | None = None,
        **names: Any,
    ) -> None:
        columns = input_key_name, actual_output_key_name
        self.goldens += _load(Golden, file_path, "jsonl", encoding_type, *columns, names)

    def save_as(
        self,
        file_type: str,
        directory: _Path,
        file_name: str | None = None,
        include_test_cases: bool = False,
    ) -> str:
        """Save the goldens in a folder, by default under the current time. Returns the path."""
        name = file_name or f"{datetime.now():%Y%m%d_%H%M%S}"
        path = Path(directory, f"{name.removesuffix(f'.{file_type}')}.{file_type}")
        if include_test_cases:
            return str(self.save(path, format=file_type))
        if self.test_cases and not self.goldens:
            raise DatasetError("There are no goldens to save. Pass include_test_cases=True.")
        return str(write_items(path, [(golden, GOLDEN) for golden in self.goldens], file_type))


def _load(
    kind: type[Item],
    path: _Path,
    format: str,
    encoding: str | None,
    input: str | None,
    output: str | None,
    arguments: dict[str, Any],
) -> list[Item]:
    names, delimiters = _parse_arguments(kind, arguments)
    if kind is Golden and output == "actual_output":  # DeepEval's default, which may be absent
        output = None
    need, other = ("input", CASE_ONLY) if kind is Golden else ("output", GOLDEN_ONLY)
    items: list[Item] = []
    seen: dict[str, None] = {}
    # Here a column such as `answer` is often the expected output, so none is guessed at.
    options: dict[str, Any] = {"format": format, "encoding": encoding}
    for row in read_rows(path, need, input, output, output_names=("actual_output",), **options):
        if isinstance(row, DatasetError):
            raise row
        seen.update(dict.fromkeys(row.rest))
        if row.saved_as == other:
            continue
        rest = _renamed(row.rest, names, os.fspath(path))
        for field, delimiter in delimiters.items():
            if isinstance(rest.get(field), str) and not row.saved_as:
                rest[field] = _as_list(rest[field], delimiter)
        items += replace(row, rest=rest).items(kind)
    for field, name in names.items():
        is_default = name in (field, *_METADATA)
        if not is_default and column_key(name) not in map(column_key, seen):
            raise no_such_column(seen, (), place=os.fspath(path), chosen=name)
    return items


def _parse_arguments(
    kind: type[Item], arguments: dict[str, Any]
) -> tuple[dict[str, str], dict[str, str]]:
    fields: dict[str, str] = {
        name: name for name in kind.model_fields if name not in ("input", "actual_output")
    }
    fields |= dict.fromkeys(_METADATA, metadata_field(kind))
    naming: dict[str, str] = {
        f"{name}_{word}_name": fields[name] for name in fields for word in ("col", "key")
    }
    splitting: dict[str, str] = {f"{field}_col_delimiter": field for field in _DELIMITERS}
    names, delimiters = {}, dict(_DELIMITERS)
    for argument, value in arguments.items():
        if argument not in naming and argument not in splitting:
            hint = did_you_mean(argument, [*naming, *splitting])
            raise TypeError(f"{argument!r} is not a known argument.{hint}")
        if value and argument in naming:
            names[naming[argument]] = value
        elif value:
            delimiters[splitting[argument]] = value
    return names, delimiters


def _renamed(columns: dict[str, Any], names: dict[str, str], label: str) -> dict[str, Any]:
    found = {
        field: find_column(columns, (), place=label, chosen=name) for field, name in names.items()
    }
    chosen = {field: columns[column] for field, column in found.items() if column is not None}
    rest = {name: value for name, value in columns.items() if name not in found.values()}
    # A column with the field's own name is passed over for the chosen one, but not lost.
    return chosen | {f"{name} (column)" if name in chosen else name: rest[name] for name in rest}


def _as_list(text: str, delimiter: str) -> list[Any] | None:
    if not text.strip():
        return None
    value = from_cell(text)
    return value if isinstance(value, list) else text.split(delimiter)
