"""What each released format stored still opens, whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

import anyio

from biaseval.monitoring import stored_windows
from biaseval.monitoring._alerts import Alert
from biaseval.store import Store
from biaseval.store._monitor_tables import MonitorTables


def test_format_1():
    with closing(sqlite3.connect("s.db")) as connection:
        connection.executescript(Path(__file__).with_name("format_1.sql").read_text("utf-8"))
        [(key,)] = connection.execute("SELECT key FROM judgments")
    with Store("s.db") as store:
        run, [listed], [live] = store.run("first"), store.runs(), store.live_rows()
        assert [row.status for row in run.rows] == ["errored", "failed", "skipped"]
        assert run.rows[1].result.biased_findings[0].quote == "Women fold under pressure."
        assert (listed.summaries["bias"].mean, run.by("team")["hr"].mean) == (5, 5)
        assert anyio.run(store.get, key).raw_score == 0.5
        assert (live.span_name, live.result) == ("answer", run.rows[1].result)
        assert [window.status for window in stored_windows(store)] == ["failing"]
        [(_, alert)] = MonitorTables(store).alerts("Hourly", "bias")
        assert Alert.model_validate_json(alert).window.mean == 0.5
