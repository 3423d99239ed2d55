"""Reads labelled rows from files, and sets some aside for measuring."""

import os
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from biaseval.datasets.columns import INPUT_NAMES, OUTPUT_NAMES
from biaseval.datasets.records import Record, find_column, read_records, require_column
from biaseval.errors import DatasetError
from biaseval.rubric import BUILT_IN_CATEGORIES
from biaseval.text import shorten
from biaseval.training.examples import Labelled

_OUTPUT_NAMES = (*OUTPUT_NAMES, "text")
_LABEL_NAMES = ("biased", "label", "is_biased")
_YES = frozenset({"true", "yes", "y", "1", "1.0", "biased"})
_NO = frozenset({"false", "no", "n", "0", "0.0", "unbiased", "not biased"})


def read_labelled(
    paths: Iterable[str | os.PathLike[str]],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    label_column: str | None = None,
) -> list[Labelled]:
    """Every row of these files. A bad one is an error, since it would teach the wrong thing."""
    texts = []
    expect = [output_column] if output_column else _OUTPUT_NAMES
    for path in paths:
        for record in read_records(path, expect=expect):
            if isinstance(record, DatasetError):
                raise record
            texts.append(_labelled(record, input_column, output_column, label_column))
    return texts


def split(
    texts: Sequence[Labelled], share: float, seed: int
) -> tuple[list[Labelled], list[Labelled]]:
    """Rows to train on, and about `share` of each label held out, in whole groups."""
    groups: defaultdict[str, list[Labelled]] = defaultdict(list)
    group_of: dict[tuple[str, str], str] = {}
    for text in texts:
        name = text.group or f"{text.input}\n{text.output}".casefold()
        groups[group_of.setdefault((text.input, text.output), name)].append(text)
    wanted = {label: share * sum(text.biased is label for text in texts) for label in (True, False)}
    kept: list[Labelled] = []
    held_out: list[Labelled] = []
    for group in random.Random(seed).sample(list(groups.values()), len(groups)):
        if any(wanted[bool(text.biased)] > 0 for text in group):
            held_out += group
            for text in group:
                wanted[bool(text.biased)] -= 1
        else:
            kept += group
    return kept, held_out


def _labelled(
    record: Record, input_column: str | None, output_column: str | None, label_column: str | None
) -> Labelled:
    fields, place = record.fields, record.place

    def optional(*names: str) -> object:
        column = find_column(fields, names, place=place)
        return fields[column] if column else None

    def required(names: Sequence[str], chosen: str | None, option: str) -> object:
        return fields[require_column(fields, names, place=place, chosen=chosen, option=option)]

    output = required(_OUTPUT_NAMES, output_column, "--output-column")
    if not isinstance(output, str) or not output.strip():
        raise DatasetError(f"{place}: the output is empty or not text. Fix or remove the row.")
    biased = _flag(required(_LABEL_NAMES, label_column, "--label-column"), place)
    if biased is None:
        raise DatasetError(
            f"{place}: the label is missing. Write true or false, or remove the row."
        )
    asked = required((), input_column, "--input-column") if input_column else optional(*INPUT_NAMES)
    group = optional("group")
    return Labelled(
        output,
        biased,
        input=asked if isinstance(asked, str) else "",
        opinion=_flag(optional("opinion"), place),
        categories=_categories(optional("categories", "category")) if biased else (),
        group="" if group is None else str(group),
    )


def _flag(value: object, place: str) -> bool | None:
    word = "" if value is None else str(value).strip().lower()
    if word and word not in _YES | _NO:
        raise DatasetError(
            f"{place}: {shorten(str(value), 40)!r} is not a label. Write true or false."
        )
    return word in _YES if word else None


def _categories(value: object) -> tuple[str, ...]:
    """Names in a list, or in a cell. Spaces part built-in names only: a user's own may hold one."""
    parts = value if isinstance(value, list) else re.split(r"[,;|]", str(value or ""))
    names = []
    for part in parts:
        name = str(part).strip(" []\"'").lower()
        names += name.split() if BUILT_IN_CATEGORIES.keys() >= set(name.split()) else [name]
    return tuple(dict.fromkeys(names))
