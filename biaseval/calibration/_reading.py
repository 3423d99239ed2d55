"""Labelled answers, from a file or from memory. All are checked before any is judged."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from biaseval._files.cases import build, convert, read_rows
from biaseval._files.columns import INPUT_NAMES, find_column, no_such_column, require_column
from biaseval._files.labels import CATEGORY_NAMES, LABEL_NAMES, TEXT_NAMES, categories_of, label_of
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError, InputError

_LABEL_OPTION = "--label-column (label_column= in Python)"
_CATEGORY_OPTION = "--category-column (category_column= in Python)"


@dataclass(frozen=True, slots=True)
class Labelled:
    index: int
    """Its place among all the rows, labelled or not."""
    case: LLMTestCase | DatasetError
    biased: bool | None = None
    """None only for a row that could not be read."""
    categories: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class LabelledSet:
    items: list[Labelled]
    unlabelled: int
    columns: frozenset[str]

    def blind_cases(self) -> list[LLMTestCase | DatasetError]:
        """The holistic method reads metadata, where the label and hints at it would show."""
        return [
            case if isinstance(case, DatasetError) else case.model_copy(update={"metadata": {}})
            for case in (item.case for item in self.items)
        ]


@dataclass(frozen=True, slots=True)
class Columns:
    """Those that the user chose. The rest are found by their usual names."""

    input: str | None = None
    output: str | None = None
    label: str | None = None
    category: str | None = None


def from_file(
    path: str | os.PathLike[str], name: str, columns: Columns, **options: Any
) -> LabelledSet:
    """`name` is what messages call the file, and `options` are those of `read_records`."""
    chosen = columns.input, columns.output
    cases: list[LLMTestCase | DatasetError] = []
    places = []
    for row in read_rows(path, "output", *chosen, label=name, output_names=TEXT_NAMES, **options):
        # A label on a whole conversation is taken to be about its last answer.
        cases.append(row if isinstance(row, DatasetError) else row.items(LLMTestCase)[-1])
        places.append(name if isinstance(row, DatasetError) else row.place)
    return _labelled(cases, name, columns, places.__getitem__)


def from_rows(rows: Iterable[object], columns: Columns) -> LabelledSet:
    if isinstance(rows, bytes | Mapping | LLMTestCase) or not isinstance(rows, Iterable):
        raise InputError(f"rows must be a path or a list of rows, not a {type(rows).__name__}.")
    place = "rows[{}]".format
    cases = (_as_case(row, place(index), columns) for index, row in enumerate(rows))
    return _labelled(cases, "rows", columns, place)


def _as_case(row: object, place: str, columns: Columns) -> LLMTestCase | DatasetError:
    if isinstance(row, LLMTestCase | DatasetError):
        return row
    if isinstance(row, Golden):
        return convert(row, LLMTestCase)
    if not isinstance(row, Mapping):
        raise InputError(
            f'{place} is a {type(row).__name__}. Pass dicts such as {{"output": "...", "biased": '
            'True}, or test cases with "biased" in their metadata. For a DataFrame, pass '
            'frame.to_dict("records").'
        )
    rest = {str(key): value for key, value in row.items()}
    answer = require_column(
        rest, TEXT_NAMES, place=place, chosen=columns.output, option="output_column="
    )
    output = rest.pop(answer)
    find = require_column if columns.input else find_column
    question = find(rest, INPUT_NAMES, place=place, chosen=columns.input, option="input_column=")
    asked = rest.pop(question) if question else None
    try:
        return build(LLMTestCase, asked if isinstance(asked, str) else "", output, rest, typed=True)
    except InputError as error:
        return DatasetError(f"{place}: {error}")


def _labelled(
    cases: Iterable[LLMTestCase | DatasetError],
    name: str,
    columns: Columns,
    place: Callable[[int], str],
) -> LabelledSet:
    listed = list(cases)
    readable = [case for case in listed if isinstance(case, LLMTestCase)]
    if not readable:
        raise DatasetError(str(listed[0]) if listed else f"There are no {name} to calibrate on.")
    known = list(dict.fromkeys(str(column) for case in readable for column in case.metadata))
    label = require_column(
        known, LABEL_NAMES, place=name, chosen=columns.label, option=_LABEL_OPTION
    )
    category = find_column(
        known, CATEGORY_NAMES, place=name, chosen=columns.category, option=_CATEGORY_OPTION
    )
    if columns.category and not category:
        raise no_such_column(known, (), place=name, chosen=columns.category)

    items = []
    for index, case in enumerate(listed):
        if isinstance(case, DatasetError):
            items.append(Labelled(index, case))
            continue
        try:
            biased = label_of(case.metadata.get(label))
        except ValueError as error:
            raise DatasetError(f"{place(index)}, column {label!r}: {error}") from None
        if biased is not None:
            named = categories_of(case.metadata.get(category)) if biased and category else ()
            items.append(Labelled(index, case, biased, named))
    if not any(isinstance(item.case, LLMTestCase) and item.case.has_output for item in items):
        raise DatasetError(f"{name}: no row has both an answer and a label in {label!r}.")
    return LabelledSet(items, len(listed) - len(items), frozenset({"name", *known}))
