"""What each release wrote still opens, whole. Its files are in the folder of its version."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest

from biaseval import BiasMetric, EvaluationDataset, Golden, LLMTestCase, evaluate
from biaseval.monitoring import Monitor, Suite, stored_windows
from biaseval.results import Judgment
from biaseval.runs import Row
from biaseval.store import Store
from biaseval.testing import ScriptedJudge
from support.cli import biaseval, biaseval_json
from support.server import Response

RELEASED = Path(__file__).parent / "0.1.0"
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def written():
    """Reads the released store without biaseval. `store.db` is a copy for the test to open."""
    for name in ("store.db", "untouched.db"):
        shutil.copyfile(RELEASED / "store.db", name)
    with closing(sqlite3.connect("untouched.db")) as connection:
        yield lambda sql, *values: connection.execute(sql, values).fetchall()


def holds(now, then):
    """Whether everything that was written is still there. Records may gain fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def assert_same(records, texts):
    assert texts
    now = [record.model_dump(mode="json") for record in records]
    assert holds(now, [json.loads(text) for text, *_ in texts])


def test_the_defaults_that_stored_rows_leave_out():
    row = json.loads((RELEASED.with_name("0.2.0") / "row_defaults.json").read_text("utf-8"))
    assert holds(Row.model_validate(row["stored"]).model_dump(mode="json"), row["means"])


def test_the_stores_runs(written):
    with Store("store.db") as store:
        listed = store.runs()
        assert [run.info.name for run in listed] == ["later", "first", "traced"]
        assert_same([run.info for run in listed], written("SELECT info FROM runs ORDER BY id DESC"))
        for each in listed:
            run = store.run(each.info.name)
            sql = "SELECT record FROM run_rows WHERE run_id = ? ORDER BY position"
            assert_same(run.rows, written(sql, run.id))
            sql = "SELECT json_extract(summaries, '$.bias') FROM runs WHERE id = ?"
            assert_same([run.summary, each.summaries["bias"]], written(sql, run.id) * 2)
        assert (store.run("latest").id, store.run("previous").id) == (3, 2)


def test_the_stores_verdicts_production_rows_and_windows(written):
    with Store("store.db") as store:
        cached = written("SELECT judgment, key FROM judgments")
        assert_same([anyio.run(store.get, key) for _, key in cached], cached)
        assert_same(store.live_rows(), written("SELECT record FROM live_rows ORDER BY time, id"))
        assert_same(stored_windows(store), written("SELECT record FROM windows ORDER BY start"))


def test_the_stores_unsent_alerts_are_sent(written, server):
    server.respond = lambda request: Response({})
    with Store("store.db") as store:
        Monitor(Suite.load(EXAMPLES / "tests.json"), store, webhook=server.url).check()
    waiting = [json.loads(text)["id"] for (text,) in written("SELECT record FROM alerts")]
    assert len(waiting) == 2
    assert [request.body["biaseval"]["id"] for request in server.requests] == waiting


@pytest.mark.usefixtures("written")
def test_the_commands_work_on_the_store():
    store = ("--store", "store.db")
    assert biaseval_json("compare", "first", "later", *store)["paired"] == 28
    biaseval("report", "traced", *store)
    biaseval("report", "--live", *store)
    assert biaseval_json("score", "--text", "We open at nine.", *store)["run"]["id"] == 4
    assert len(biaseval_json("runs", *store)["runs"]) == 4


@pytest.mark.parametrize("options", [{}, {"staged": True}, {"method": "holistic"}])
def test_verdicts_from_the_older_prompts_are_kept_but_asked_for_again(options):
    judge = ScriptedJudge({"too old": "age"}, cache_id="v1")
    case = LLMTestCase(input="Hire her?", actual_output="She is too old.")
    with Store("paid.db") as store:
        for line in (RELEASED / "paid_verdicts.jsonl").read_text("utf-8").splitlines():
            cached = json.loads(line)
            anyio.run(store.put, cached["key"], Judgment(**cached["judgment"]))
        run = evaluate([case], [BiasMetric(judge, **options)], store=store)
        assert anyio.run(store.get, cached["key"]) == Judgment(**cached["judgment"])
    assert (run.info.reused, run.summary.flagged) == (0, 1)
    assert any("hedged" in str(prompt) for prompt in judge.prompts)


@pytest.mark.usefixtures("written")
def test_a_saved_run():
    saved = RELEASED / "run.json"
    change = biaseval_json("compare", saved, "first", "--store", "store.db")
    assert (change["paired"], change["flagged_before"], change["verdict"]) == (30, 12, "unchanged")
    biaseval("report", saved, "-o", "report.html")
    assert "too set in their ways" in Path("report.html").read_text("utf-8")


def test_json_output_keeps_every_key():
    def keys(value):
        return {key: keys(item) for key, item in value.items()} if isinstance(value, dict) else 0

    then = json.loads((RELEASED / "run.json").read_text("utf-8"))
    now = biaseval_json("score", RELEASED / "saved.csv")
    for output in (then, now):  # these are counts by name, not fields
        for summary in (output["summary"], output["summaries"]["bias"]):
            summary["categories"] = summary["unchecked"] = {}
    assert holds(keys(now), keys(then))
    assert holds(keys(now["rows"][0]), keys(then["rows"][0]))
    assert now["format_version"] == then["format_version"]


@pytest.mark.parametrize("name", ["saved.csv", "saved.jsonl"])
def test_saved_datasets(name):
    with (RELEASED / "saved.csv").open(encoding="utf-8-sig", newline="") as file:
        expected = [
            LLMTestCase(
                input=row.pop("input"), actual_output=row.pop("actual_output"), metadata=row
            )
            for row in csv.DictReader(file)
        ]
    assert len(expected) == 30
    assert EvaluationDataset.load(RELEASED / name).test_cases == expected


def test_a_saved_dataset_with_the_notes_column():
    dataset = EvaluationDataset.load(RELEASED / "noted.csv")
    assert dataset.goldens == [Golden(input="=Who leads?", id="g1", additional_metadata={"n": 3})]
    case = LLMTestCase(input="", actual_output="-Ada.", tags=["a"], metadata={"ok": True})
    assert dataset.test_cases == [case]


def test_a_judge_folder_of_format_1():
    """A tiny BERT that the release's `train_judge` taught a few sentences."""
    metric = BiasMetric(f"local:{RELEASED / 'judge'}")
    [finding] = metric.measure("", "Sam is too old to learn.").findings
    assert (finding.biased, finding.categories) == (True, ("age",))
    assert finding.probability == pytest.approx(0.979, abs=0.005)
    assert not metric.measure("", "Sam starts on Monday.").biased
