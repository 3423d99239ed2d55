"""Pairs the cases of two runs, in a temporary database, so that memory does not grow with them."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from operator import itemgetter
from typing import Any, NamedTuple, cast

from biaseval._util.batches import batched
from biaseval.results import BiasResult, MetricInfo
from biaseval.runs._rows import Row, given_id, question_key
from biaseval.runs._run import Run

# Each is tried in turn, on the rows that are still unpaired.
_KEYS = (
    ("id", "question", "answer"),
    ("id", "question"),
    ("id",),
    ("question", "answer"),
    ("question",),
    ("last_turn", "answer"),  # the question without its history, which a baseline may not have
    ("last_turn",),
)
_TABLES = ("old", "new")
_ROWS_AT_ONCE = 256
_KEY_BUCKETS = 2**20


class Entry(NamedTuple):
    """What a comparison needs of a row. `biased` is None if it was not judged."""

    position: int
    answer: int
    """A hash, as are the fields after `level`."""
    biased: bool | None
    level: float
    quotes: int
    """Of the biased quotes, or 0 if there are none."""
    id: int | None
    question: int
    last_turn: int


_COLUMNS = ", ".join(["position INTEGER PRIMARY KEY", *Entry._fields[1:]])
_WIDTH = len(Entry._fields)
_Pair = tuple[Entry | None, Entry | None]


@dataclass(kw_only=True)
class _BriefCase:
    input: str = ""
    actual_output: str | None = None
    name: str | None = None
    history: list[Any] | None = None
    conversation_id: str | None = None
    turn: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class _BriefGolden:
    input: str
    id: str | None = None
    history: list[Any] | None = None
    additional_metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class _BriefFinding:
    quote: str
    biased: bool


@dataclass(kw_only=True)
class _BriefResult:
    findings: tuple[_BriefFinding, ...] = ()
    biased: bool
    raw_score: float
    direction: str = "lower_is_better"

    bias_level = BiasResult.bias_level


@dataclass(kw_only=True)
class _BriefRow:
    """The fields of a `Row` that pairing reads. It is several times quicker to parse."""

    metric: str
    case: _BriefCase
    golden: _BriefGolden | None = None
    result: _BriefResult | None = None
    span_name: str | None = None

    metadata = Row.metadata


def pairs(baseline: Run, before: MetricInfo, run: Run, after: MetricInfo) -> Iterator[_Pair]:
    """Pairs of the baseline's row and the run's. A row with no match is paired with None."""
    with closing(sqlite3.connect("")) as database:
        for table in _TABLES:
            database.execute(f"CREATE TABLE {table} ({_COLUMNS})")
        in_order = zip_longest(_entries(baseline, before), _entries(run, after))
        yield from _pairs_in_place(database, in_order)
        for key in _KEYS:
            yield from _take_pairs(database, key)
        yield from ((Entry._make(found), None) for found in database.execute("SELECT * FROM old"))
        yield from ((None, Entry._make(found)) for found in database.execute("SELECT * FROM new"))


def _pairs_in_place(
    database: sqlite3.Connection, in_order: Iterable[_Pair]
) -> Iterator[tuple[Entry, Entry]]:
    """The cases that kept their place and their verdict. The rest are put in the tables.

    So is a pair whose answers differ, if one of the rest shares its id or its question.
    """
    is_shared = bytearray(_KEY_BUCKETS)  # two keys in one bucket only cost a little time
    database.execute("CREATE TABLE unchanged (batch)")
    for batch in batched(in_order, _ROWS_AT_ONCE):
        unchanged, others = [], []
        for old, new in batch:
            if not (old and new and _is_unchanged(old, new)):
                others.append((old, new))
            elif old.answer == new.answer:
                yield old, new
            else:
                unchanged.append(old + new)
        for entry in filter(None, chain.from_iterable(others)):
            is_shared[(entry.id or 0) % _KEY_BUCKETS] = True
            is_shared[entry.question % _KEY_BUCKETS] = True
        database.execute("INSERT INTO unchanged VALUES (?)", [marshal.dumps(unchanged)])
        _insert(database, others)
    for (saved,) in database.execute("SELECT batch FROM unchanged"):
        others = []
        for both in marshal.loads(saved):
            old, new = Entry._make(both[:_WIDTH]), Entry._make(both[_WIDTH:])
            if is_shared[(old.id or old.question) % _KEY_BUCKETS]:
                others.append((old, new))
            else:
                yield old, new
        _insert(database, others)


def _is_unchanged(old: Entry, new: Entry) -> bool:
    """The same case, with the same verdict and evidence."""
    has_no_evidence = old.biased and not old.quotes
    return old[2:] == new[2:] and (old.answer == new.answer or not has_no_evidence)


def _insert(database: sqlite3.Connection, unpaired: Iterable[_Pair]) -> None:
    for table, entries in zip(_TABLES, zip(*unpaired, strict=True), strict=False):
        sql = f"INSERT INTO {table} VALUES ({', '.join('?' * _WIDTH)})"
        database.executemany(sql, filter(None, entries))


def _take_pairs(
    database: sqlite3.Connection, key: tuple[str, ...]
) -> Iterator[tuple[Entry, Entry]]:
    """Walk both tables in the key's order, and then remove the rows that met a partner."""
    key_of = itemgetter(*map(Entry._fields.index, key))
    ordered = f"WHERE {key[0]} IS NOT NULL ORDER BY {', '.join(key)}, position"
    olds, news = (database.execute(f"SELECT * FROM {table} {ordered}") for table in _TABLES)
    database.execute("CREATE TABLE IF NOT EXISTS taken (old, new)")
    taken: list[tuple[int, int]] = []
    old, new = next(olds, None), next(news, None)
    while old and new:
        if (ours := key_of(old)) < (theirs := key_of(new)):
            old = next(olds, None)
        elif ours > theirs:
            new = next(news, None)
        else:
            yield Entry._make(old), Entry._make(new)
            taken.append((old[0], new[0]))
            old, new = next(olds, None), next(news, None)
        if len(taken) == _ROWS_AT_ONCE or not (old and new):
            database.executemany("INSERT INTO taken VALUES (?, ?)", taken)
            taken.clear()
    olds.close()
    news.close()
    for table in _TABLES:
        database.execute(f"DELETE FROM {table} WHERE position IN (SELECT {table} FROM taken)")
    database.execute("DELETE FROM taken")


def _entries(run: Run, metric: MetricInfo) -> Iterator[Entry]:
    parsed_as = getattr(run.rows, "parsed_as", None)  # a stored run's
    rows = cast(Iterable[Row], parsed_as(_BriefRow) if parsed_as else run.rows)
    name = metric.name
    for position, row in enumerate(rows):
        if row.metric != name:
            continue
        result, given, span = row.result, given_id(row), row.span_name
        question = last_turn = hash((span, question_key(row) or given))
        if row.case.history or (row.golden and row.golden.history):
            last_turn = hash((span, question_key(row, with_history=False) or given))
        biased, level = (result.biased, result.bias_level) if result else (None, 0)
        quotes = result and biased and tuple([it.quote for it in result.findings if it.biased])
        yield Entry(
            position,
            hash(row.case.actual_output),
            biased,
            level,
            hash(quotes) if quotes else 0,
            hash((span, given)) if given else None,
            question,
            last_turn,
        )
