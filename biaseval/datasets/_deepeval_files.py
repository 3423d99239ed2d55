"""DeepEval's ways to load and save a dataset. `EvaluationDataset` has each as a method.

Besides the arguments shown, each loader takes `<field>_col_name` or `<field>_key_name` for any
field, and `<field>_col_delimiter` for the contexts and tools.
"""

import os
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from biaseval._files.cases import GOLDEN, RowReader
from biaseval._files.columns import find_column, require_column
from biaseval._files.fields import Item, metadata_field
from biaseval._files.json_files import from_cell
from biaseval._files.reading import read_all_rows
from biaseval._files.saving import write_items
from biaseval._util.output_files import FilePath
from biaseval._util.text import did_you_mean
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError

if TYPE_CHECKING:
    from biaseval.datasets._dataset import EvaluationDataset

_DELIMITERS = {"context": "|", "retrieval_context": "|", "tools_called": ";", "expected_tools": ";"}
_METADATA = ("additional_metadata", "addtional_metadata")  # the second is DeepEval's spelling


def add_test_cases_from_csv_file(
    self: "EvaluationDataset",
    file_path: FilePath,
    input_col_name: str,
    actual_output_col_name: str,
    **names: Any,
) -> None:
    columns = input_col_name, actual_output_col_name
    self.test_cases += _load(LLMTestCase, file_path, *columns, names, "csv")


def add_test_cases_from_json_file(
    self: "EvaluationDataset",
    file_path: FilePath,
    input_key_name: str,
    actual_output_key_name: str,
    *,
    encoding_type: str | None = None,
    **names: Any,
) -> None:
    columns = input_key_name, actual_output_key_name
    self.test_cases += _load(LLMTestCase, file_path, *columns, names, "json", encoding_type)


def add_goldens_from_csv_file(
    self: "EvaluationDataset",
    file_path: FilePath,
    input_col_name: str | None = None,
    actual_output_col_name: str | None = None,
    **names: Any,
) -> None:
    columns = input_col_name, actual_output_col_name
    self.goldens += _load(Golden, file_path, *columns, names, "csv")


def add_goldens_from_json_file(
    self: "EvaluationDataset",
    file_path: FilePath,
    input_key_name: str | None = None,
    actual_output_key_name: str | None = None,
    *,
    encoding_type: str | None = None,
    **names: Any,
) -> None:
    columns = input_key_name, actual_output_key_name
    self.goldens += _load(Golden, file_path, *columns, names, "json", encoding_type)


def add_goldens_from_jsonl_file(
    self: "EvaluationDataset",
    file_path: FilePath,
    input_key_name: str | None = None,
    actual_output_key_name: str | None = None,
    *,
    encoding_type: str | None = None,
    **names: Any,
) -> None:
    columns = input_key_name, actual_output_key_name
    self.goldens += _load(Golden, file_path, *columns, names, "jsonl", encoding_type)


def save_as(
    self: "EvaluationDataset",
    file_type: str,
    directory: FilePath,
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
    path: FilePath,
    input: str | None,
    output: str | None,
    arguments: dict[str, Any],
    format: str,
    encoding: str | None = None,
) -> list[Item]:
    names, delimiters = _parse_arguments(kind, arguments)
    if kind is Golden and output == "actual_output":  # DeepEval's default, which may be absent
        output = None
    label = os.fspath(path)
    need: Literal["input", "output"] = "input" if kind is Golden else "output"
    # Here a column such as `answer` is often the expected output, so it is not guessed to be one.
    reader = RowReader(label, need, input, output, ("actual_output",), reads_exports=False)
    rows = read_all_rows(path, reader, format=format, encoding=encoding)
    seen = dict.fromkeys(column for row in rows for column in row.rest.fields)
    for field, name in names.items():
        if name not in (field, *_METADATA):  # DeepEval's default names may be absent
            require_column(seen, (), place=label, chosen=name)
    items: list[Item] = []
    for row in rows:
        columns = _renamed(row.rest.fields, names, label)
        for field, delimiter in delimiters.items():
            if isinstance(columns.get(field), str) and not row.saved_as:
                columns[field] = _as_list(columns[field], delimiter)
        items += replace(row, rest=replace(row.rest, fields=columns)).items(kind)
    return items


def _parse_arguments(
    kind: type[Item], arguments: dict[str, Any]
) -> tuple[dict[str, str], dict[str, str]]:
    """The chosen column and the chosen delimiter of each field."""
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
    # A column with the field's own name gives way to the chosen one, and is kept as metadata.
    return chosen | {f"{name} (column)" if name in chosen else name: rest[name] for name in rest}


def _as_list(text: str, delimiter: str) -> list[Any] | None:
    if not text.strip():
        return None
    value = from_cell(text)
    return value if isinstance(value, list) else text.split(delimiter)
