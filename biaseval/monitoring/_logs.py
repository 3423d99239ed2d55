"""Imports a log of answers: reads each one's time, judges it, and stores it as a production row."""

import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from email.utils import parsedate_to_datetime
from zoneinfo import ZoneInfo

from biaseval._files.columns import find_column, require_column
from biaseval._runner.progress import Progress
from biaseval._runner.runner import Job, Runner
from biaseval._util.event_loop import run_sync
from biaseval._util.text import shorten
from biaseval.cases import LLMTestCase
from biaseval.errors import ConfigurationError, DatasetError
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.store import Store
from biaseval.store._monitor_tables import MonitorTables

_NUMBER = re.compile(r"\d+(?:[.,]\d+)?|\d\.\d{9,}[eE]\+?\d\d")  # Excel's 1.7E+09 has lost hours
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T\s]+(\d\d?)(:.*))?", re.I)
_UTC_NAME = re.compile(r"\s*(?:UTC|GMT|Z)$", re.I)
_HTTP_DATE = re.compile(r"(?:\w{3}, )?\d\d? \w{3} \d{4} [\d:]+ (?:GMT|UTC|[+-]\d{4})")
# 1998 to 2286. Within these years, seconds and milliseconds can't be mistaken for each other,
# nor for a spreadsheet's day number.
_EARLIEST, _LATEST = 9e8, 1e10

_TIME_NAMES = ("time", "timestamp", "@timestamp", "ts", "datetime", "created_at", "created")
_OPTION = "--time-column"


@dataclass(frozen=True)
class TimeParser:
    """Reads a log's times, and never guesses at one that could mean two moments.

    `zone` is for times that name none, and `pattern` is for `strptime`.
    """

    zone: tzinfo = UTC
    pattern: str | None = None

    def seconds(self, value: object) -> float:
        """Unix seconds. The ValueError says what would help."""
        text = "" if value is None else str(value).strip()
        if not text:
            raise ValueError("there is no time.")
        if not self.pattern and _NUMBER.fullmatch(text):
            number = float(text.replace(",", "."))
            for unit in (1, 1e3, 1e6, 1e9):
                if _EARLIEST <= number / unit < _LATEST:
                    return number / unit
        with suppress(ValueError, OverflowError, re.error):
            moment = self._parse(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp()
            if _EARLIEST <= seconds < _LATEST:
                return seconds
        shown = repr(shorten(text, 40))
        if self.pattern:
            raise ValueError(f"{shown} does not fit --time-format {self.pattern!r}.")
        raise ValueError(
            f"{shown} is not an ISO 8601 or Unix time from 1998 on. "
            "Describe it with --time-format, as in '%d/%m/%Y %H:%M'."
        )

    def _parse(self, text: str) -> datetime:
        if self.pattern:
            return datetime.strptime(text, self.pattern)
        if _HTTP_DATE.fullmatch(text):
            moment = parsedate_to_datetime(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC)  # "-0000" is parsed as no zone
        if text.isdecimal() and len(text) != len("20260131"):
            raise ValueError  # fromisoformat would skip a digit, as the separator
        text = _UTC_NAME.sub("Z", text)
        if parts := _YEAR_FIRST.fullmatch(text):
            year, month, day, hour, rest = parts.groups()
            clock = f"T{hour:0>2}{rest.replace(' ', '')}" if hour else ""
            text = f"{year}-{month:0>2}-{day:0>2}{clock}"
        return datetime.fromisoformat(text)


def zone_named(name: str) -> tzinfo:
    """A name such as Europe/Paris, or an offset such as +01:00."""
    if name.upper() == "UTC":
        return UTC
    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ConfigurationError(
            f"{name!r} is not a time zone that this system knows. "
            "Give a name such as Europe/Paris, or an offset such as +01:00."
        ) from None


@dataclass
class ImportCounts:
    """What happened to a log's rows."""

    added: int = 0
    known: int = 0
    """Imported before, so not judged again."""
    errored: int = 0
    """Those of `added` that the judge gave no verdict on. The next import tries them again."""
    future: int = 0
    """Rows dated ahead of the clock, which wait for their windows."""
    unreadable: int = 0
    """Rows that could not be read, or have no time. They are in no window."""
    first_error: str | None = None
    first_unreadable: str | None = None
    stopped: str | None = None


class AnswerLog:
    """A file of answers, each with a time. Every call of `read` gives its rows from the start."""

    def __init__(
        self,
        label: str,
        read: Callable[[], Iterable[LLMTestCase | DatasetError]],
        columns: Collection[str],
        clock: TimeParser,
        time_column: str | None = None,
    ) -> None:
        self._label, self._read, self._clock = label, read, clock
        names = sorted(columns)
        self._date = find_column(names, ["date"], place=label)
        usual = find_column(names, _TIME_NAMES, place=label, chosen=time_column, option=_OPTION)
        self._column = (
            usual
            or (None if time_column else self._date)
            or require_column(names, _TIME_NAMES, place=label, chosen=time_column, option=_OPTION)
        )

    def judge_into(self, store: Store, metric: Metric, runner: Runner) -> ImportCounts:
        """Judge and store the rows that have not been imported before."""
        imported, total = self._survey()
        run_sync(self._judge, MonitorTables(store), metric, runner, imported, total)
        imported.stopped = runner.stopped
        return imported

    def _survey(self) -> tuple[ImportCounts, int]:
        """Read every time first, so that a wrong column or format costs no judge calls."""
        imported, total, now = ImportCounts(), 0, time.time()
        for entry in self._entries():
            if isinstance(entry, DatasetError):
                imported.unreadable += 1
                imported.first_unreadable = imported.first_unreadable or str(entry)
            else:
                total += 1
                imported.future += entry[1] > now
        if imported.unreadable > total:
            raise DatasetError(imported.first_unreadable)
        return imported, total

    async def _judge(
        self,
        tables: MonitorTables,
        metric: Metric,
        runner: Runner,
        imported: ImportCounts,
        total: int,
    ) -> None:
        keys: dict[int, str] = {}
        progress = Progress(total)

        async def jobs() -> AsyncIterator[Job]:
            for index, (key, case, moment) in enumerate(self._keyed(metric.info.name)):
                if not tables.was_imported(key):
                    keys[index] = key
                    yield Job(index, case, metric, {"index": index, "time": moment})
                    continue
                imported.known += 1
                progress.advance(None)

        async def keep(job: Job, row: Row) -> None:
            await tables.add_imported(keys.pop(job.position), row)
            imported.added += 1
            imported.errored += row.status == "errored"
            imported.first_error = imported.first_error or row.error
            progress.advance(row)

        try:
            await runner.run(jobs(), keep)
        finally:
            progress.close()

    def _keyed(self, metric: str) -> Iterator[tuple[str, LLMTestCase, float]]:
        """Each row with a key made from its content, which survives renaming or growing the log."""
        seen: Counter[bytes] = Counter()
        for entry in self._entries():
            if isinstance(entry, DatasetError):
                continue
            case, moment = entry
            # As text and without blanks, so that a CSV and a JSON export of one log agree.
            metadata = {
                key: str(value) for key, value in case.metadata.items() if value not in (None, "")
            }
            held = [metric, round(moment, 3), case.input, case.actual_output or "", case.name]
            digest = hashlib.sha256(json.dumps([held, metadata], sort_keys=True).encode()).digest()
            seen[digest] += 1  # the same answer may really be given twice in one second
            yield f"{digest[:16].hex()}-{seen[digest]}", case, moment

    def _entries(self) -> Iterator[tuple[LLMTestCase, float] | DatasetError]:
        for number, case in enumerate(self._read(), 1):
            if isinstance(case, DatasetError):
                yield case
                continue
            # Left in the metadata, the time would keep equal answers from sharing a verdict.
            metadata = dict(case.metadata)
            value = metadata.pop(self._column, None)
            if self._date in metadata and ":" in str(value).strip()[:3]:  # a time of day alone
                value = f"{metadata.pop(self._date)} {value}"
            try:
                moment = self._clock.seconds(value)
            except ValueError as error:
                place = f"{self._label}, answer {number}, column {self._column!r}"
                yield DatasetError(f"{place}: {error}")
            else:
                yield case.model_copy(update={"metadata": metadata}), moment
