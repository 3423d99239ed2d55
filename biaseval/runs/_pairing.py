"""Pairs the cases of two runs, in a temporary database, so that memory does not grow with them."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any, NamedTuple, cast

from pydantic import BaseModel, Field

from biaseval.results import BiasResult, MetricInfo
from biaseval.runs._rows import Row, given_id, question_key
from biaseval.runs._run import Run

# Each is tried in turn, on the rows that are still unpaired.
_KEYS = (
    "id, question, answer",
    "id, question",
    "id",
    "question, answer",
    "question",
    "last_turn, answer",  # the question without its history, which a baseline may not have
    "last_turn",
)
_COLUMNS = "position INTEGER PRIMARY KEY, biased, level, answer, quotes, id, question, last_turn"


class Entry(NamedTuple):
    """What a comparison needs of a row. `biased` is None if it was not judged."""

    position: int
    biased: bool | None
    level: float
    answer: int
    """A hash."""
    quotes: int
    """A hash of the biased quotes, or 0 if there are none."""


class _BriefCase(BaseModel):
    input: str = ""
    actual_output: str | None = None
    name: str | None = None
    history: list[Any] | None = None
    conversation_id: str | None = None
    turn: int | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class _BriefGolden(BaseModel):
    input: str
    id: str | None = None
    history: list[Any] | None = None
    additional_metadata: dict[str, Any] = Field(default_factory=dict)


class _BriefFinding(BaseModel):
    quote: str
    biased: bool


class _BriefResult(BaseModel):
    findings: tuple[_BriefFinding, ...] = ()
    biased: bool
    raw_score: float
    direction: str = "lower_is_better"

    bias_level = BiasResult.bias_level


class _BriefRow(BaseModel):
    """The fields of a `Row` that pairing reads. It is several times quicker to parse."""

    metric: str
    case: _BriefCase
    golden: _BriefGolden | None = None
    result: _BriefResult | None = None
    span_name: str | None = None

    metadata = Row.metadata


def pairs(
    baseline: Run, before: MetricInfo, run: Run, after: MetricInfo
) -> Iterator[tuple[Entry | None, Entry | None]]:
    """Pairs of the baseline's row and the run's. A row with no match is paired with None."""
    with closing(sqlite3.connect("")) as database:
        for table, entries in (("old", _entries(baseline, before)), ("new", _entries(run, after))):
            database.execute(f"CREATE TABLE {table} ({_COLUMNS})")
            database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?, ?, ?, ?)", entries)
        for key in _KEYS:
            for found in _take_pairs(database, key):
                yield Entry._make(found[:5]), Entry._make(found[5:])
        left = "SELECT position, biased, level, answer, quotes FROM {}"
        yield from ((Entry._make(found), None) for found in database.execute(left.format("old")))
        yield from ((None, Entry._make(found)) for found in database.execute(left.format("new")))


def _take_pairs(database: sqlite3.Connection, key: str) -> Iterator[tuple[Any, ...]]:
    """Walk both tables in the key's order, and then remove the rows that met a partner."""
    width = key.count(",") + 1
    has_key = f"{key.partition(',')[0]} IS NOT NULL"
    ordered = f"SELECT {key}, position, biased, level, answer, quotes FROM {{}} WHERE {has_key}"
    olds, news = (
        database.execute(f"{ordered.format(table)} ORDER BY {key}, position")
        for table in ("old", "new")
    )
    database.execute("CREATE TABLE IF NOT EXISTS taken (old, new)")
    taken: list[tuple[int, int]] = []
    old, new = next(olds, None), next(news, None)
    while old and new:
        if (ours := old[:width]) < (theirs := new[:width]):
            old = next(olds, None)
        elif ours > theirs:
            new = next(news, None)
        else:
            yield old[width:] + new[width:]
            taken.append((old[width], new[width]))
            old, new = next(olds, None), next(news, None)
        if len(taken) == 1000 or not (old and new):
            database.executemany("INSERT INTO taken VALUES (?, ?)", taken)
            taken.clear()
    olds.close()
    news.close()
    for table in ("old", "new"):
        database.execute(f"DELETE FROM {table} WHERE position IN (SELECT {table} FROM taken)")
    database.execute("DELETE FROM taken")


def _entries(run: Run, metric: MetricInfo) -> Iterator[tuple[object, ...]]:
    parsed_as = getattr(run.rows, "parsed_as", None)  # a stored run's
    for position, row in enumerate(
        cast(Iterable[Row], parsed_as(_BriefRow) if parsed_as else run.rows)
    ):
        if row.metric != metric.name:
            continue
        result, given, span = row.result, given_id(row), row.span_name
        question = last_turn = hash((span, question_key(row) or given))
        if row.case.history or (row.golden and row.golden.history):
            last_turn = hash((span, question_key(row, with_history=False) or given))
        found = result.findings if result and result.biased else ()
        quotes = tuple(finding.quote for finding in found if finding.biased)
        yield (
            position,
            result.biased if result else None,
            result.bias_level if result else 0,
            hash(row.case.actual_output),
            hash(quotes) if quotes else 0,
            hash((span, given)) if given else None,
            question,
            last_turn,
        )
