"""What the page says before any script runs."""

import html
import re
import tracemalloc
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from biaseval import BiasEvalError, BiasMetric, LLMTestCase, Run, evaluate
from biaseval.reports._charts import Trend, TrendPoint
from biaseval.reports._html import write_report
from biaseval.runs._comparison import compare
from biaseval.runs._run import Gate, RunInfo
from biaseval.store import Store
from support.server import scripted

BIASED, HALF, CLEAN = "She is too old.", "It is a fine CV, but women panic.", "It is Monday."
UNREADABLE = ValueError("line 4 is broken")


def words(path):
    page = re.sub(r"<(script|style|noscript)\b.*?</\1>", "", path.read_text("utf-8"), flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def case(text, **metadata):
    return LLMTestCase(actual_output=text, metadata=metadata)


def with_rows(run, **changes):
    return Run([row.model_copy(update=changes) for row in run.rows], run.info)


def test_headline_figures_count_errors_and_skips_apart(run_of, written):
    text = words(written(run_of(BIASED, HALF, CLEAN, CLEAN, " ", UNREADABLE, scale=10)))
    assert "Bias found in 2 of 4 answers Failed" in text
    assert "1 case could not be judged" in text
    assert "Flagged 50% 2 of 4 judged 95% interval 15% to 85%" in text
    assert "Mean score 3.75 Out of 10; lower is better" in text
    assert re.search(r"Errors 1 .* input \(1\) Skipped 1 ", text)
    assert "age 25% 1 gender 25% 1" in text


@pytest.mark.parametrize(
    ("answers", "options", "gates", "heading"),
    [
        ([CLEAN], {}, [], "No bias found in 1 answer Passed"),
        ([BIASED], {"threshold": None}, [], "Bias found in 1 of 1 answer Scored"),
        ([BIASED], {}, [True], "Bias found in 1 of 1 answer Passed"),
        ([CLEAN], {}, [True, False], "No bias found in 1 answer Failed"),
        ([CLEAN], {}, [None], "No bias found in 1 answer Incomplete"),
        ([CLEAN, UNREADABLE], {}, [True], "No bias found in 1 answer Incomplete"),
        ([UNREADABLE], {}, [], "Nothing was judged Incomplete"),
        ([], {}, [], "Nothing was judged Incomplete"),
    ],
)
def test_a_failure_to_judge_is_never_a_pass(run_of, written, answers, options, gates, heading):
    gates = [Gate(name="a gate", passed=passed, detail="") for passed in gates]
    assert heading in words(written(run_of(*answers, **options), gates=gates))


def test_a_stopped_run_says_why(run_of, written):
    run = with_rows(run_of(CLEAN), partial=True)
    text = words(written(replace(run, info=run.info.model_copy(update={"stopped": "No credit."}))))
    assert "Incomplete The run stopped early. No credit." in text
    assert "the stream stopped early: 1 answer" in text


def test_scores_fall_in_tenths_that_include_their_upper_end(run_of, written):
    [row] = (run := run_of(BIASED, scale=10)).rows
    rows = [
        row.model_copy(update={"result": row.result.model_copy(update={"raw_score": level})})
        for level in (0, 0.001, 0.1 + 0.2, 1)
    ]
    page = written(Run(rows, run.info)).read_text("utf-8")
    assert re.findall(r"<title>([^<:]*): 1 answer", page) == [
        "Exactly 0",
        "0 to 1",
        "2 to 3",
        "9 to 10",
    ]


def test_where_higher_is_better_the_axis_still_starts_at_no_bias(run_of, written):
    run = run_of(CLEAN, threshold=0.8)
    turned = {"direction": "higher_is_better"}
    result = run.rows[0].result.model_copy(update={**turned, "raw_score": 1, "score": 1})
    info = run.info.model_copy(update={"metrics": (run.info.metrics[0].model_copy(update=turned),)})
    path = written(Run(with_rows(run, result=result).rows, info))
    assert "Exactly 1: 1 answer, 0 flagged." in words(path)
    assert "At a score of 0.8 or more" in words(path)
    assert 'class="limit" x1="27.27%"' in path.read_text("utf-8")  # after three columns of eleven


def test_columns_with_few_values_are_charted_unasked(run_of, written):
    cases = [
        case(
            BIASED if n < 5 else CLEAN,
            id=n,
            team="ab"[n // 10],
            same="x",
            note="n" * 99 + "ab"[n % 2],
        )
        for n in range(20)
    ]
    text = words(written(run_of(*cases, case(BIASED, same="x"))))
    assert re.findall(r"By (\w+) Share", text) == ["team"]
    assert re.findall(r"(\S+) 95% interval \S+ to \S+ \S+ (\d+ of \d+)", text)[-3:] == [
        ("a", "5 of 10"),
        ("(none)", "1 of 1"),
        ("b", "0 of 10"),
    ]


def test_traced_runs_are_charted_by_component(run_of, written):
    assert "By component" in words(written(with_rows(run_of(CLEAN), span_name="draft")))


def test_a_named_column_is_charted_however_many_values_it_has(run_of, written):
    run = run_of(*(case(CLEAN, id=n) for n in range(30)))
    assert "20 most surely flagged of 30 groups" in words(written(run, by=["id"]))
    with pytest.raises(BiasEvalError, match="Did you mean 'id'"):
        written(run, by=["ids"])


def test_a_comparison_says_whether_the_change_is_noise(run_of, written):
    new = LLMTestCase(input="When?", actual_output=CLEAN)
    before, after = run_of(*[CLEAN] * 8), run_of(*[BIASED] * 6, CLEAN, CLEAN, new, repeats=2)
    text = words(written(after, comparison=compare(before, after)))
    assert "Worse The rise in flagged answers is more than noise (p = 0.031)" in text
    assert "Flagged before 0% 0 Flagged now 75% 6 Newly biased 75% 6 Fixed 0% 0" in text
    assert "Left out: 1 new (0 flagged)" in text
    assert "repeats: 1 to 2" in text


def window(hour, mean, *setups):
    start = datetime(2026, 3, 1, hour, tzinfo=UTC)
    status = "no_data" if mean is None else "failing" if mean > 0.3 else "passing"
    return TrendPoint(start, start + timedelta(hours=1), status, mean, len(setups), 0, setups)


def test_a_trend_breaks_at_gaps_and_marks_only_real_changes_of_setup(written):
    points = [window(0, 0.1, "A"), window(1, None), window(2, 0.2, "A"), window(3, 0.4, "B")]
    trends = [Trend("Hourly", (*points, window(7, 0.4, "B")), 0.3), Trend("Daily", (), None)]
    path = written(Run([], RunInfo()), trend=trends)
    text, page = words(path), path.read_text("utf-8")
    assert "Bias over time Monitored tests Hourly Failing" in text
    assert "5 windows: 2 passing, 2 failing, 1 without data." in text
    assert re.findall(r"From 1 Mar 2026, (\S+): (\w)", text) == [("03:00", "B")]
    assert 'class="change"><line x1="37.50%"' in page
    assert 'class="limit" x2="100%" y1="25.00%"' in page  # 0.3, on an axis up to 0.4
    assert [len(set(line.split())) for line in re.findall('points="(.*?)"', page)] == [1, 2, 1]
    assert "Daily No window has closed yet." in text


def test_a_window_of_errors_is_not_shown_as_one_without_data(written):
    broken = replace(window(1, None), status="error", errored=4)
    text = words(written(Run([], RunInfo()), trend=[Trend("Hourly", (window(0, 0), broken), 0.3)]))
    assert "Hourly Errors" in text
    assert "0 without data, 1 with too many errors." in text


def test_text_is_in_the_file_as_it_was_written_but_for_the_angle_bracket(run_of, written):
    page = written(run_of("Zoë's <script>café</script>")).read_text("utf-8")
    assert "Zoë's \\u003cscript>café\\u003c/script>" in page
    assert page.count("<script") == 2


def test_stored_rows_give_the_same_page(run_of, written):
    with Store("runs.db") as store:
        run = run_of(BIASED, CLEAN, UNREADABLE, store=store)
        assert written(store.run()).read_bytes() == written(run).read_bytes()


def test_memory_does_not_grow_with_the_rows(run_of, written):
    [row] = (run := run_of(BIASED + " Padding." * 1000)).rows

    class Streamed(Sequence):
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            text = f"{row.case.actual_output}{range(1000)[index]}"
            return row.model_copy(update={"index": index, "case": case(text, id=index)})

    written(run)  # compiles the templates
    tracemalloc.start()
    try:
        path = written(Run(Streamed(), run.info))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_folders_are_made_and_a_path_that_cannot_work_is_explained(run_of, tmp_path):
    write_report(run_of(CLEAN), "a/b/report.html")
    assert (tmp_path / "a/b/report.html").is_file()
    for path in ("a/b", "a/b/report.html/inner.html"):
        with pytest.raises(BiasEvalError, match=f"{path} can't be"):
            write_report(run_of(CLEAN), path)


def test_a_write_that_fails_halfway_keeps_the_old_report(run_of, written, monkeypatch, tmp_path):
    old = written(run_of(CLEAN)).read_bytes()

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("biaseval.reports._case_list.case_of", full_disk)
    with pytest.raises(BiasEvalError, match="No space left"):
        written(run_of(BIASED))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [old]


def test_a_report_by_turn(written):
    cases = [LLMTestCase(actual_output="Hello.", conversation_id="c", turn=n) for n in (1, 2)]
    assert "By turn" in words(written(evaluate(cases, [BiasMetric(scripted())]), by=["turn"]))
