"""Stores move from format to format without loss, and records can gain fields."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from biaseval import BiasMetric, LLMTestCase, evaluate
from biaseval.errors import StoreError
from biaseval.monitoring import stored_windows
from biaseval.store import Store, _database
from biaseval.testing import ScriptedJudge
from support.cli import biaseval, biaseval_json

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
NEWEST = 3


@pytest.fixture
def old_store():
    shutil.copyfile(RELEASED / "store.db", "old.db")
    return "old.db"


def sql(path, statement, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def layout(path):
    columns = "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, 2"
    return sql(path, "PRAGMA user_version")[0][0], sql(path, columns)


def row_counts(path):
    with Store(path) as store:
        return [len(store.run(name).rows) for name in ("traced", "first", "later")]


def test_migrations_are_numbered_without_gaps():
    names = sorted(path.name for path in Path(_database.__file__).with_name("migrations").iterdir())
    assert [int(name[:3]) for name in names] == list(range(1, NEWEST + 1))


def test_a_migrated_store_has_the_layout_of_a_new_one(old_store):
    assert layout(old_store)[0] == 1
    for path in (old_store, "new.db"):
        Store(path).close()
    assert layout(old_store) == layout("new.db")
    assert layout(old_store)[0] == NEWEST


def test_a_migration_that_fails_leaves_the_format_before_it(old_store, monkeypatch):
    broken = [*_database._migrations(), ["DELETE FROM run_rows", "SELECT * FROM nowhere"]]
    with monkeypatch.context() as patch:
        patch.setattr(_database, "_migrations", lambda: broken)
        with pytest.raises(StoreError, match="nowhere"):
            Store(old_store)
    assert layout(old_store)[0] == NEWEST
    assert row_counts(old_store) == [2, 30, 30]


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize("at", ["ADD COLUMN outcome", "PRAGMA user_version =", "COMMIT"])
def test_a_kill_during_a_migration_changes_nothing(old_store, at):
    code = f"""
import signal
from biaseval.store import Store, _database

def connect(path, connect=_database._new_connection):
    connection = connect(path)
    connection.set_trace_callback(lambda sql: {at!r} in sql and signal.raise_signal(9))
    return connection

_database._new_connection = connect
Store("old.db")
"""
    before = layout(old_store)
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert layout(old_store) == before
    assert row_counts(old_store) == [2, 30, 30]


@pytest.mark.parametrize("path", ["old.db", "new.db"])
@pytest.mark.usefixtures("old_store")
def test_processes_that_open_a_store_at_once_migrate_it_once(path):
    """Each reads the old format version, and only then are they all allowed to go on."""
    code = """
import sys
from biaseval.store import Store, _database

def migrate(*arguments, migrate=_database._migrate):
    _database._migrate = migrate
    print("ready", flush=True)
    sys.stdin.readline()
    migrate(*arguments)

_database._migrate = migrate
print(len(Store(sys.argv[1]).runs()))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", code, path], **pipes) for _ in range(3)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 3
    for process in processes:
        os.write(process.stdin.fileno(), b"\n")
    printed = [process.communicate(timeout=60)[0].strip() for process in processes]
    assert printed == ["3" if path == "old.db" else "0"] * 3
    assert layout(path)[0] == NEWEST


def test_an_old_store_that_is_read_only_can_be_read(old_store, monkeypatch):
    def read_only(path, connect=_database._new_connection):  # root ignores a file's permissions
        if not path:
            return connect(path)
        return sqlite3.connect(f"file:{path}?mode=ro", uri=True, isolation_level=None)

    monkeypatch.setattr(_database, "_new_connection", read_only)
    assert row_counts(old_store) == [2, 30, 30]
    assert "readonly" in biaseval("score", "--text", "Hi.", "--store", old_store, code=2).stderr
    assert layout(old_store)[0] == 1


def with_new_fields(value):
    """Every record gains a field, except dicts that are keyed by the user's own names."""
    if isinstance(value, list):
        return [with_new_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    own = ("metadata", "additional_metadata", "categories", "errors", "unchecked", "summaries")
    fields = {key: item if key in own else with_new_fields(item) for key, item in value.items()}
    return fields | {"modes": {"from": "a later release"}}  # close to a test's "mode"


def test_records_with_fields_from_a_later_release_open(old_store):
    def everything():
        with Store(old_store) as store:
            runs = [store.run(listed.info.id) for listed in store.runs()]
            rows = [(run.info, list(run.rows)) for run in runs]
            return rows, list(store.live_rows()), stored_windows(store)

    before = everything()
    columns = {"runs": "info", "run_rows": "record", "live_rows": "record", "windows": "record"}
    for table, column in columns.items():
        for rowid, text in sql(old_store, f"SELECT rowid, {column} FROM {table}"):
            changed = json.dumps(with_new_fields(json.loads(text)))
            sql(old_store, f"UPDATE {table} SET {column} = ? WHERE rowid = ?", changed, rowid)
    assert everything() == before


def test_a_saved_run_with_fields_from_a_later_release_opens():
    saved = json.loads((RELEASED / "run.json").read_text("utf-8"))
    Path("run.json").write_text(json.dumps(with_new_fields(saved)))
    assert biaseval_json("compare", "run.json", RELEASED / "run.json")["paired"] == 30


@pytest.mark.parametrize("damage", ['{"status": "pas', '{"status": 7}', "[]"])
@pytest.mark.parametrize(
    ("table", "column", "command"),
    [
        ("run_rows", "record", ["report", "first"]),
        ("runs", "info", ["runs"]),
        ("runs", "summaries", ["runs"]),
        ("runs", "outcome", ["report"]),
        ("windows", "record", ["report", "--live"]),
    ],
)
def test_a_damaged_record_is_a_store_error(old_store, table, column, command, damage):
    Store(old_store).close()
    damage = damage.replace('"status": 7', '"status": 7, "metrics": 7')
    sql(old_store, f"UPDATE {table} SET {column} = ?", damage)
    error = biaseval(*command, "--store", old_store, code=2).stderr
    assert "old.db has a damaged" in error


@pytest.mark.parametrize("damage", ["'{\"raw_sc'", "'{}'", "CAST(x'ff00fe' AS TEXT)"])
def test_a_damaged_verdict_is_judged_again_and_replaced(damage):
    judge = ScriptedJudge({"too old": "age"}, cache_id="v1")

    def run():
        return evaluate([LLMTestCase(actual_output="Too old.")], [BiasMetric(judge)], store="s.db")

    run()
    sql("s.db", f"UPDATE judgments SET judgment = {damage}")
    runs = [run(), run()]
    assert [(each.summary.flagged, each.info.reused) for each in runs] == [(1, 0), (1, 1)]
    assert len(judge.prompts) == 2
