"""A store that is full or locked: rows are retried, and a window with lost ones never passes."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import pytest
from monitoring.helpers import MEAN, entry, suite

from biaseval import BiasMetric
from biaseval.errors import StoreError
from biaseval.monitoring import Monitor
from biaseval.store import _database
from biaseval.tracing import _writer, configure, flush, observe, stats
from support.server import FACT, SEXIST, scripted
from support.tracing import PATIENCE

LONG = f"{SEXIST} {FACT * 500}"  # it needs new pages
DECADE = 10 * 365 * 86400  # one window, so that no test runs across a boundary


@pytest.fixture
def answer(traced, store, monkeypatch):
    monkeypatch.setattr(_database, "_BUSY_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(_writer, "_RETRY_WAITS", (0, 0))
    configure(store=store)
    made = observe(lambda text: text, metrics=[BiasMetric(scripted())])
    made(FACT)
    assert flush(PATIENCE)
    return made


@contextmanager
def locked(store):
    with closing(sqlite3.connect(store.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def full(store):
    store._database.query("PRAGMA max_page_count = 1")  # as many as it has now
    yield
    store._database.query("PRAGMA max_page_count = 100000")


def window(store, *thresholds, **fields):
    tests = suite(entry(*thresholds, evaluationWindow=DECADE, **fields))
    [found] = Monitor(tests, store).check(datetime.now(UTC) + timedelta(seconds=DECADE)).windows
    return found


@pytest.mark.parametrize("fault", [locked, full])
def test_lost_rows_are_counted_and_their_window_does_not_pass(traced, answer, store, fault):
    before = stats().lost
    with fault(store):
        answer(LONG), answer(LONG)
        assert not flush(PATIENCE)
    assert stats().lost - before == 2
    assert len(traced.rows) == 3  # the callback still gets them, and a loss is reported once
    assert SEXIST not in Path(f"{store.path}-lost").read_text()
    found = window(store, MEAN, ("erroredRowCount", "<=", 5), filters=[("input", "is", FACT)])
    assert (found.status, found.applied, found.lost) == ("error", 1, 2)
    assert "lost 2 rows" in found.detail
    assert window(store, name="Another test").lost == 2


def test_a_row_is_tried_again(answer, store, monkeypatch):
    add, faults = store.add_live_row, [StoreError("Full.")] * 2

    async def add_later(row):
        if faults:
            raise faults.pop()
        await add(row)

    monkeypatch.setattr(store, "add_live_row", add_later)
    answer(SEXIST)
    assert flush(PATIENCE)
    found = window(store)
    assert (found.status, found.applied, found.lost) == ("failing", 2, 0)


def test_rows_dropped_behind_a_blocked_store_are_missed_by_their_window(answer, store, monkeypatch):
    add, blocked, freed = store.add_live_row, threading.Event(), threading.Event()

    async def add_later(row):
        blocked.set()
        await anyio.to_thread.run_sync(freed.wait, PATIENCE)
        await add(row)

    monkeypatch.setattr(store, "add_live_row", add_later)
    monkeypatch.setattr(_writer, "_BLOCKED_AFTER", 0)
    configure(queue_size=1)
    answer(FACT)
    assert blocked.wait(PATIENCE)
    answer(SEXIST)
    freed.set()
    assert flush(PATIENCE)
    found = window(store)
    assert (found.status, found.applied, found.lost) == ("error", 2, 1)


def test_a_note_waits_until_the_disk_has_room(answer, store):
    (notes := Path(f"{store.path}-lost")).mkdir()  # so that it can't be written
    with full(store):
        answer(LONG)
        assert not flush(PATIENCE)
    notes.rmdir()
    answer(FACT)
    assert flush(PATIENCE)
    assert window(store).lost == 1


def test_a_row_that_is_waiting_when_the_process_exits_is_lost(answer, store):
    script = f"""
import sqlite3, time, biaseval
from biaseval.testing import ScriptedJudge
from biaseval.tracing._production import production_queue
biaseval.configure(store={str(store.path)!r}, exit_timeout=0)
other = sqlite3.connect({str(store.path)!r})
other.execute("BEGIN IMMEDIATE")
biaseval.observe(lambda: "Hello.", metrics=[biaseval.BiasMetric(ScriptedJudge())])()
while not production_queue.get().writer._waiting:
    time.sleep(0.01)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60, capture_output=True)
    assert window(store).lost == 1
