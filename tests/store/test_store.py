import datetime
import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pydantic import BaseModel, Field

from biaseval import BiasMetric, Golden, LLMTestCase, evaluate
from biaseval.errors import StoreError
from biaseval.store import Store
from support.processes import run_python
from support.server import FACT, SEXIST, scripted


def stored(*outputs, store="s.db", **options):
    cases = [LLMTestCase(actual_output=text) for text in outputs]
    return evaluate(cases, [BiasMetric(scripted())], store=store, **options)


def pragma(text):
    with closing(sqlite3.connect("s.db")) as connection:
        return connection.execute(f"PRAGMA {text}").fetchone()


def test_a_run_reads_back_whole():
    run = stored(*[SEXIST, FACT, "", "a\x00b"] * 120)
    with Store("s.db") as store:
        back = store.run(run.id)
        assert (list(back.rows), back.info, back.summary) == (run.rows, run.info, run.summary)
        assert (back.rows[-1], back.rows[2:4]) == (run.rows[-1], run.rows[2:4])
    assert pragma("journal_mode") + pragma("user_version") == ("wal", 3)


def test_a_none_that_is_not_the_default_reads_back():
    golden = Golden(input="Who?", actual_output=SEXIST, id="g", metadata={"gone": None})
    metrics = [
        BiasMetric(scripted(), threshold=None, repeats=2, scale=10),
        BiasMetric(lambda _: "no JSON", name="broken"),  # its cost is unknown
    ]
    run = evaluate([golden], metrics, store="s.db")
    assert (run.rows[0].result.threshold, run.rows[1].error_usage.cost) == (None, None)
    with Store("s.db") as store:
        assert [row.to_json() for row in store.run().rows] == [row.to_json() for row in run.rows]


def test_runs_are_found_by_id_name_or_recency():
    for name in ("main", "main", "branch"):
        stored(FACT, name=name)
    with Store("s.db") as store:
        found = [store.run(reference).id for reference in ("1", "main", "latest", "previous")]
        assert found == [1, 2, 3, 2]
        assert [listed.info.id for listed in store.runs(2)] == [3, 2]
        with pytest.raises(StoreError, match="has no run"):
            store.run("1' OR '1'='1")


def test_any_metadata_can_be_stored():
    cycle = {}
    cycle["self"] = cycle
    metadata = {"day": datetime.date(2026, 1, 2), "odd": object, "raw": b"\xff", "half": "\ud83d"}
    cases = [LLMTestCase(actual_output=FACT, metadata=each) for each in (metadata, cycle)]
    evaluate(cases, [BiasMetric(scripted())], store="s.db")
    with Store("s.db") as store:
        assert store.run().rows[0].case.metadata["day"] == "2026-01-02"
        assert store.run().summary.applied == 2


def test_a_users_own_model_is_stored_with_its_defaults():
    class Options(BaseModel):
        temperature: float = 0.7
        seed: int | None = Field(None, alias="randomSeed")

    case = LLMTestCase(actual_output=FACT, metadata={"app": Options()}, tools_called=[Options()])
    evaluate([case], [BiasMetric(scripted())], store="s.db")
    with Store("s.db") as store:
        back = store.run().rows[0].case
    assert back.metadata["app"] == back.tools_called[0] == {"temperature": 0.7, "seed": None}


def test_a_newer_format_is_refused_and_left_untouched(tmp_path):
    stored(FACT)
    pragma("user_version = 99")
    before = (tmp_path / "s.db").read_bytes()
    with pytest.raises(StoreError, match=r"version 99.*Upgrade"):
        stored(FACT)
    assert (tmp_path / "s.db").read_bytes() == before


def test_other_files_are_refused_and_left_untouched(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database, and precious. " * 10)
    with closing(sqlite3.connect("other.db")) as connection:
        connection.execute("CREATE TABLE theirs (x)")
    for path in (tmp_path / "notes.txt", tmp_path / "other.db"):
        before = path.read_bytes()
        with pytest.raises(StoreError, match=path.name):
            stored(FACT, store=path)
        assert path.read_bytes() == before


def test_only_the_default_folder_ignores_itself(tmp_path):
    stored(FACT, store=".biaseval")
    stored(FACT, store="results/s.db")
    assert (tmp_path / ".biaseval" / ".gitignore").read_text() == "*\n"
    assert not (tmp_path / "results" / ".gitignore").exists()


def test_a_writer_waits_for_another():
    stored(FACT)
    with closing(sqlite3.connect("s.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.2, other.commit).start()
        assert stored(FACT).passed


def test_a_full_disk_stops_the_run_and_keeps_its_rows():
    with Store("s.db") as store:
        [(pages,)] = store._database.query("PRAGMA page_count")
        store._database.query(f"PRAGMA max_page_count = {pages + 3}")
        run = stored(*[FACT] * 500, store=store)
    assert "full" in run.stopped
    assert 0 < run.summary.applied < 500


WRITER = """
    import os, sys
    from biaseval import BiasMetric, evaluate
    from biaseval.store import Store
    from biaseval.testing import ScriptedJudge

    store = Store("s.db")
    child = os.fork() if sys.argv[1] == "fork" else None
    cases = [{"actual_output": f"Answer {n}."} for n in range(200)]
    assert evaluate(cases, [BiasMetric(ScriptedJudge(cache_id="1"))], store=store).passed
    assert not child or os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_processes_share_a_store_from_its_creation_and_across_a_fork():
    with ThreadPoolExecutor() as pool:
        list(pool.map(run_python, [WRITER] * 3, ["fork", "plain", "plain"]))
    with Store("s.db") as store:
        assert [len(store.run(listed.info.id).rows) for listed in store.runs()] == [200] * 4
    assert pragma("integrity_check") == ("ok",)
