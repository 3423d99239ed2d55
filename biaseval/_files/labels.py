"""Reads answers that are labelled biased or not, for calibration and for training."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unicodedata import normalize

from biaseval._files.cases import OUTPUT_NAMES, ParsedRow, RowReader, as_case
from biaseval._files.columns import (
    BLANK_CELLS,
    column_key,
    find_column,
    no_such_column,
    require_column,
)
from biaseval._files.fields import group_columns, values_of
from biaseval._files.reading import read_rows
from biaseval._files.source import Record
from biaseval._util.output_files import FilePath
from biaseval._util.text import shorten
from biaseval.cases import Golden, LLMTestCase
from biaseval.errors import DatasetError, InputError
from biaseval.reviews._file import is_reviews_file
from biaseval.reviews._matching import Reviews
from biaseval.rubric import BUILT_IN_CATEGORIES

_LABEL_NAMES = ("biased", "label", "is_biased")
_CATEGORY_NAMES = ("categories", "category")
_LABEL_OPTION = "--label-column (label_column= in Python)"
_CATEGORY_OPTION = "--category-column (category_column= in Python)"

# Each list ends with what spreadsheets in other languages write for TRUE or FALSE.
_YES = "true t yes y biased bias wahr vrai verdadero verdadeiro vero waar"
_NO = "false f no n unbiased notbiased nonbiased nobias neutral clean falsch faux falso onwaar"
_WORDS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)
_DIGIT = re.compile(r"([01])(?:[.,]0{1,2}|\.0+)?(?:e[+-]?0+)?", re.I)


class LabelledCase(NamedTuple):
    number: int
    """Its index among all the rows, labelled or not."""
    case: LLMTestCase | DatasetError
    columns: Record
    """Its columns other than the question and the answer."""
    biased: bool | None = None
    """None only for a row that could not be read."""
    categories: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class LabelledSet:
    items: list[LabelledCase]
    unlabelled: int
    columns: frozenset[str]
    """The columns that the rows can be grouped by."""

    def blind_cases(self) -> list[LLMTestCase | DatasetError]:
        """The cases without metadata, where the holistic method would see the label."""
        return [
            case if isinstance(case, DatasetError) else case.model_copy(update={"metadata": {}})
            for case in (item.case for item in self.items)
        ]


def label_reader(name: str, input_column: str | None, output_column: str | None) -> RowReader:
    """A reader for labelled rows, whose column of answers may also be named `text`."""
    return RowReader(name, "output", input_column, output_column, (*OUTPUT_NAMES, "text"))


def read_labels(
    rows: FilePath | Iterable[object],
    reader: RowReader,
    label_column: str | None,
    category_column: str | None = None,
    *,
    strict: bool = False,
    **file_options: Any,
) -> LabelledSet:
    """The labelled answers in a file or in memory.

    A row with a blank label is left out and counted, and an unreadable one is kept as its error.
    With `strict` both raise `DatasetError`, as does an empty answer. An unclear label always does.
    """
    name = reader.label
    reader = replace(reader, other_columns=tuple(filter(None, (label_column, category_column))))
    found = list(_unlabelled_cases(rows, reader, file_options))
    readable = [item.case for item in found if isinstance(item.case, LLMTestCase)]
    if not readable:
        raise DatasetError(str(found[0].case) if found else f"There are no {name} to calibrate on.")
    known = dict.fromkeys(column for item in found for column in item.columns.fields)
    find_label = partial(
        find_column, names=_LABEL_NAMES, place=name, chosen=label_column, option=_LABEL_OPTION
    )
    label = next((column for column in known if find_label([column])), None)
    if label is None:
        raise no_such_column(known, _LABEL_NAMES, name, label_column, _LABEL_OPTION)
    if category_column:
        require_column(known, (), place=name, chosen=category_column)

    items = []
    for item in found:
        fields = item.columns.fields
        biased = read_flag(item.columns, find_label(fields))
        if strict:
            _require_complete(item, biased)
        category = find_column(
            fields, _CATEGORY_NAMES, place=name, chosen=category_column, option=_CATEGORY_OPTION
        )
        if biased is not None or isinstance(item.case, DatasetError):
            categories = _split_categories(fields[category]) if biased and category else ()
            items.append(item._replace(biased=biased, categories=categories))
    if not any(isinstance(item.case, LLMTestCase) and item.case.has_output for item in items):
        raise DatasetError(f"{name}: no row has both an answer and a label in {label!r}.")
    groups = frozenset(["name", *(column for case in readable for column in group_columns(case))])
    return LabelledSet(items, len(found) - len(items), groups)


def _unlabelled_cases(
    rows: FilePath | Iterable[object], reader: RowReader, file_options: dict[str, Any]
) -> Iterator[LabelledCase]:
    """One case for each row. The label of a chat log is about its last answer."""
    answer_columns = (*OUTPUT_NAMES, "text", *filter(None, [reader.output_column]))
    if isinstance(rows, str | os.PathLike) and is_reviews_file(rows, unless=answer_columns):
        rows = [
            {"input": review.input or "", "output": review.quote}
            | review.model_dump(include={"biased", "categories", "by"})
            for review in Reviews.load(rows)
        ]
    elif isinstance(rows, str | os.PathLike):
        rows = read_rows(rows, reader, **file_options)
    if isinstance(rows, bytes | Mapping | LLMTestCase) or not isinstance(rows, Iterable):
        raise InputError(f"rows must be a path or a list of rows, not a {type(rows).__name__}.")
    for number, row in enumerate(rows):
        place = row.rest.place if isinstance(row, ParsedRow) else f"rows[{number}]"
        if not isinstance(row, ParsedRow | Mapping | LLMTestCase | Golden | DatasetError):
            raise InputError(
                f'{place} is a {type(row).__name__}. Pass dicts such as {{"output": "...", '
                '"biased": True}, or test cases with "biased" in their metadata. For a DataFrame, '
                'pass frame.to_dict("records").'
            )
        case = as_case(row, place, reader, last_answer=True)
        # Not only the metadata: labels may be in a column that fills a field, such as `comments`.
        values = {} if isinstance(case, DatasetError) else values_of(case)
        values |= values.pop("metadata", {})
        fields = {name: values[name] for name in values if name not in ("input", "actual_output")}
        yield LabelledCase(number, case, Record(fields, place))


def _require_complete(item: LabelledCase, biased: bool | None) -> None:
    place = item.columns.place
    if isinstance(item.case, DatasetError):
        raise item.case
    if not item.case.has_output:
        raise DatasetError(f"{place}: the output is empty or not text. Fix or remove the row.")
    if biased is None:
        raise DatasetError(
            f"{place}: the label is missing. Write true or false, or remove the row."
        )


def read_flag(record: Record, column: str | None) -> bool | None:
    """A cell's yes or no, or None for a blank. Raises `DatasetError` if it could mean either.

    >>> [read_flag(Record({"a": cell}, ""), "a") for cell in (" Yes", "not_biased", 1.0, "")]
    [True, False, True, None]
    """
    if column is None or record.fields[column] is None:
        return None
    text = normalize("NFKC", str(record.fields[column])).strip()
    if digit := _DIGIT.fullmatch(text):
        return digit[1] == "1"
    word = column_key(text)
    if word not in _WORDS and word not in BLANK_CELLS:
        raise record.fault(
            column,
            f"{shorten(text, 40)!r} is not a label. Write true or false, yes or no, "
            "1 or 0, or biased or unbiased.",
        )
    return _WORDS.get(word)


def _split_categories(value: object) -> tuple[str, ...]:
    """The names in a list or a cell. Spaces separate only built-in names: others may have one."""
    parts = value if isinstance(value, list | tuple) else re.split(r"[,;|]", str(value))
    names = []
    for part in parts:
        name = normalize("NFKC", str(part)).strip(" \t\r\n[]\"'.").lower()
        if name not in BLANK_CELLS and name != "none":
            names += name.split() if BUILT_IN_CATEGORIES.keys() >= set(name.split()) else [name]
    return tuple(dict.fromkeys(names))
