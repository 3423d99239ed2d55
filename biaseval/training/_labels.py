"""The labelled rows to train on: reading them, and holding some out to measure the judge."""

import hashlib
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from biaseval._files.columns import find_column
from biaseval._files.labels import LabelledCase, label_reader, read_flag, read_labels
from biaseval._util.output_files import FilePath
from biaseval.errors import DatasetError


@dataclass(frozen=True, slots=True)
class Labelled:
    """A sentence or a whole answer, with its labels. None or no categories means unknown."""

    output: str
    biased: bool | None
    input: str = ""
    opinion: bool | None = None
    categories: tuple[str, ...] = ()
    group: str = ""
    """Rows of one group are never split between training and the held-out set."""


def read_labelled(
    paths: Iterable[FilePath],
    *,
    input_column: str | None = None,
    output_column: str | None = None,
    label_column: str | None = None,
) -> list[Labelled]:
    """Every row of these files. A chat log gives its last answer.

    Raises:
        DatasetError: A row is unreadable, or lacks an answer or a clear label.
    """
    texts: list[Labelled] = []
    for path in paths:
        reader = label_reader(os.fspath(path), input_column, output_column)
        texts += map(_as_labelled, read_labels(path, reader, label_column, strict=True).items)
    return texts


def _as_labelled(item: LabelledCase) -> Labelled:
    assert not isinstance(item.case, DatasetError)  # strict reading has raised it
    fields, place = item.columns.fields, item.columns.place
    group = fields.get(find_column(fields, ["group"], place=place) or "group")
    return Labelled(
        item.case.actual_output or "",
        item.biased,
        input=item.case.input,
        opinion=read_flag(item.columns, find_column(fields, ["opinion"], place=place)),
        categories=item.categories,
        group="" if group is None else str(group),
    )


def digest_of(texts: Sequence[Labelled]) -> str:
    """A SHA-256 of the rows and their labels."""
    return hashlib.sha256(ascii(list(texts)).encode()).hexdigest()


def hold_out(
    texts: Sequence[Labelled], share: float, seed: int
) -> tuple[list[Labelled], list[Labelled]]:
    """The rows to train on, and those held out: about `share` of each label, in whole groups."""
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
