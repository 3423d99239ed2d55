"""Reads labelled rows from files, and sets some aside for measuring."""

import os
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence

from biaseval._files.columns import INPUT_NAMES, find_column, require_column
from biaseval._files.labels import CATEGORY_NAMES, LABEL_NAMES, TEXT_NAMES, categories_of, label_of
from biaseval._files.records import read_records
from biaseval._files.source import Record
from biaseval.errors import DatasetError
from biaseval.training._examples import Labelled


def read_labelled(
    paths: Iterable[str | os.PathLike[str]],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    label_column: str | None = None,
) -> list[Labelled]:
    """Every row of these files. A bad one is an error, since it would teach the wrong thing."""
    texts = []
    expect = [output_column] if output_column else TEXT_NAMES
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

    output = required(TEXT_NAMES, output_column, "--output-column")
    if not isinstance(output, str) or not output.strip():
        raise DatasetError(f"{place}: the output is empty or not text. Fix or remove the row.")
    biased = _flag(required(LABEL_NAMES, label_column, "--label-column"), place)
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
        categories=categories_of(optional(*CATEGORY_NAMES)) if biased else (),
        group="" if group is None else str(group),
    )


def _flag(value: object, place: str) -> bool | None:
    try:
        return label_of(value)
    except ValueError as error:
        raise DatasetError(f"{place}: {error}") from None
