"""Judges a log's answers into the store, as if the application had stored them when it answered."""

import hashlib
import json
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass

from biaseval.cases import LLMTestCase
from biaseval.datasets.columns import find_column, require_column
from biaseval.errors import DatasetError
from biaseval.monitoring.times import Clock
from biaseval.portal import run_sync
from biaseval.runner.jobs import Job, Metric
from biaseval.runner.progress import progress_bar
from biaseval.runner.runner import Runner
from biaseval.runs.rows import Row
from biaseval.store import Store
from biaseval.store.ledger import Ledger

_TIME_NAMES = ("time", "timestamp", "@timestamp", "ts", "datetime", "created_at", "created")
_OPTION = "--time-column"


@dataclass
class Imported:
    """What became of a log's rows."""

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


class Log:
    """A file of answers, with the time of each. `read` gives its rows, anew on every call."""

    def __init__(
        self,
        label: str,
        read: Callable[[], Iterable[LLMTestCase | DatasetError]],
        columns: Collection[str],
        clock: Clock,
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

    def judge_into(self, store: Store, metric: Metric, runner: Runner) -> Imported:
        """Rows that were imported before are passed over."""
        imported, total = self._survey()
        run_sync(self._judge, Ledger(store), metric, runner, imported, total)
        imported.stopped = runner.stopped
        return imported

    def _survey(self) -> tuple[Imported, int]:
        """Reads every time first, so that a wrong column or format costs no judge calls."""
        imported, total, now = Imported(), 0, time.time()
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
        self, ledger: Ledger, metric: Metric, runner: Runner, imported: Imported, total: int
    ) -> None:
        keys: dict[int, str] = {}
        flagged = 0
        progress = progress_bar(total)

        async def jobs() -> AsyncIterator[Job]:
            for index, (key, case, moment) in enumerate(self._keyed(metric.info.name)):
                if not ledger.was_imported(key):
                    keys[index] = key
                    yield Job(index, case, metric, {"index": index, "time": moment})
                    continue
                imported.known += 1
                if progress:
                    progress.advance(flagged, imported.errored)

        async def keep(job: Job, row: Row) -> None:
            nonlocal flagged
            await ledger.add_imported(keys.pop(job.position), row)
            flagged += bool(row.result and row.result.biased)
            imported.added += 1
            imported.errored += row.status == "errored"
            imported.first_error = imported.first_error or row.error
            if progress:
                progress.advance(flagged, imported.errored)

        try:
            await runner.run(jobs(), keep)
        finally:
            if progress:
                progress.close()

    def _keyed(self, metric: str) -> Iterator[tuple[str, LLMTestCase, float]]:
        """Keys come from what a row holds, so a log that has grown or been renamed keeps them."""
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
