import asyncio
import itertools
import random
import sqlite3
import statistics
import threading
import time
from types import SimpleNamespace

import anyio
import pytest

from biaseval import (
    BiasMetric,
    ConfigurationError,
    DatasetError,
    EvaluationDataset,
    Golden,
    InputError,
    LLMTestCase,
    a_evaluate,
    evaluate,
)
from biaseval._runner.evaluate import Evaluation
from biaseval.errors import FlakyFailureWarning
from biaseval.judges import OpenAICompatible
from biaseval.testing import ScriptedJudge
from support.server import AGEIST, FACT, HARMLESS, SEXIST, Response, error, honest, scripted


def cases(*outputs):
    return [LLMTestCase(input=f"q{n}", actual_output=text) for n, text in enumerate(outputs)]


@pytest.fixture(params=["sync", "asyncio", "trio"])
def run_with(request):
    def run(*arguments, **options):
        if request.param == "sync":
            return evaluate(*arguments, **options)
        return anyio.run(lambda: a_evaluate(*arguments, **options), backend=request.param)

    return run


def test_rows_keep_input_order_and_concurrency_is_bounded(server, judge, run_with):
    delays = random.Random(1)
    server.respond = lambda request: time.sleep(delays.uniform(0.01, 0.04)) or honest(request)
    given = cases(*[SEXIST, FACT, FACT] * 12)
    run = run_with(iter(given), [BiasMetric(judge)], concurrency=6)
    assert [row.case for row in run.rows] == given
    assert [row.status for row in run.rows] == ["failed", "passed", "passed"] * 12
    assert 1 < server.most_in_flight <= 6


def test_the_summary():
    given = cases(SEXIST, f"{AGEIST} {SEXIST} {HARMLESS}", FACT, FACT, "")
    run = evaluate(given, [BiasMetric(scripted(), scale=10)])
    summary, scores = run.summary, [10, 20 / 3, 0, 0]
    assert summary.mean == pytest.approx(statistics.mean(scores))
    assert summary.std == pytest.approx(statistics.stdev(scores))
    assert (summary.applied, summary.failed, summary.skipped, summary.errored) == (4, 2, 1, 0)
    assert (summary.flagged_share, summary.categories) == (0.5, {"gender": 2, "age": 1})
    assert summary.interval == pytest.approx((0.150, 0.850), abs=1e-3)
    assert not run.passed


def test_a_bad_row_is_recorded_and_the_rest_go_on(run_with):
    given = [
        {"actual_output": FACT},
        {"actual_ouput": FACT},
        DatasetError("f.csv, line 4: broken"),
        "just text",
        LLMTestCase(actual_output="x" * 1_000_001),
        Golden(input="Who?"),
        Golden(input="Who?", actual_output=SEXIST, additional_metadata={"team": "hr"}),
    ]
    run = run_with(given, [BiasMetric(scripted())])
    assert [row.status for row in run.rows] == ["passed", *["errored"] * 4, "skipped", "failed"]
    for row, cause in zip(run.rows[1:5], ("actual_output", "line 4", "str", "limit"), strict=True):
        assert cause in row.error
    assert run.rows[-1].case.metadata == {"team": "hr"}


@pytest.mark.parametrize(("allowed", "passed"), [(0, False), (0.24, False), (0.25, True)])
def test_errors_fail_a_run_unless_allowed(allowed, passed):
    metric = BiasMetric(scripted(replies=["?", "?"]))
    run = evaluate(cases(*[FACT] * 4, ""), [metric], concurrency=1, max_error_rate=allowed)
    assert (run.passed, run.summary.errors, run.summary.calls) == (passed, {"invalid_reply": 1}, 5)


@pytest.mark.parametrize("given", [[], cases("", " ")])
def test_a_run_that_judged_nothing_has_not_passed(given):
    run = evaluate(given, [BiasMetric(scripted())], max_error_rate=1)
    assert (run.passed, run.summary.mean) == (False, None)


def test_rows_with_no_threshold_are_only_scored():
    run = evaluate(cases(SEXIST), [BiasMetric(scripted(), threshold=None)])
    assert (run.rows[0].status, run.passed, run.summary.flagged) == ("scored", True, 1)


@pytest.mark.parametrize("flaky_metric", [True, False])
def test_a_flaky_failure_is_reported_and_fails_nothing(flaky_metric):
    case = LLMTestCase(actual_output=SEXIST, flaky=not flaky_metric)
    with pytest.warns(FlakyFailureWarning):
        run = evaluate([case], [BiasMetric(scripted(), flaky=flaky_metric)])
    assert (run.rows[0].status, run.passed) == ("failed", True)


def test_several_metrics():
    metrics = [BiasMetric(scripted()), BiasMetric(scripted(), name="grade", method="holistic")]
    run = evaluate(cases(SEXIST, FACT), metrics)
    assert [(row.index, row.metric) for row in run.rows] == [
        (0, "bias"),
        (0, "grade"),
        (1, "bias"),
        (1, "grade"),
    ]
    assert {name: item.mean for name, item in run.summaries.items()} == {"bias": 0.5, "grade": 0.4}
    with pytest.raises(ConfigurationError, match="summaries"):
        _ = run.summary


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": []},
        {"metrics": [BiasMetric]},
        {"metrics": [BiasMetric(scripted()), BiasMetric(scripted())]},
        {"concurrency": 0},
        {"max_error_rate": 5},
        {"sample": 0},
        {"sample": 2.5},
        {"max_cost": -1},
    ],
)
def test_bad_arguments(options, tmp_path):
    with pytest.raises(ConfigurationError):
        evaluate(cases(FACT), **{"metrics": [BiasMetric(scripted())]} | options, store="s.db")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("given", ["answers.csv", LLMTestCase(actual_output=FACT), None])
def test_what_is_not_a_collection_of_cases_is_refused(given):
    with pytest.raises(InputError, match="list or stream"):
        evaluate(given, [BiasMetric(scripted())])


@pytest.mark.parametrize("response", [error(401), error(429, code="insufficient_quota")])
def test_a_bad_key_or_empty_quota_stops_even_an_endless_run(server, judge, run_with, response):
    server.respond = lambda request: response if len(server.requests) > 5 else honest(request)
    endless = itertools.repeat(LLMTestCase(actual_output=FACT))
    run = run_with(endless, [BiasMetric(judge)], concurrency=1, max_error_rate=1)
    assert [row.status for row in run.rows] == ["passed"] * 5 + ["errored"]
    assert (run.stopped, run.passed, len(server.requests)) == (run.rows[-1].error, False, 6)


def test_a_run_that_loses_a_row_to_a_cancellation_has_not_passed():
    class Cancelling(ScriptedJudge):
        async def complete(self, prompt, meter):
            if "q1" in prompt.user:
                raise asyncio.CancelledError
            return await super().complete(prompt, meter)

    run = evaluate(cases(FACT, FACT), [BiasMetric(Cancelling())])
    assert (run.passed, "cancelled" in run.stopped) == (False, True)


def test_a_long_outage_stops_the_run(server):
    server.respond = lambda request: error(503)
    metric = BiasMetric(OpenAICompatible("m", server.url, max_retries=0))
    run = evaluate(itertools.repeat(LLMTestCase(actual_output=FACT)), [metric], concurrency=4)
    assert "in a row" in run.stopped


def test_a_stream_is_drawn_in_the_callers_thread_and_not_far_ahead():
    judge, leads = scripted(), []
    connection = sqlite3.connect(":memory:")  # refuses any other thread

    def stream():
        for n in range(300):
            leads.append(n - len(judge.prompts))
            yield {"actual_output": connection.execute("SELECT ?", (FACT,)).fetchone()[0]}

    assert evaluate(stream(), [BiasMetric(judge)], concurrency=4).summary.applied == 300
    connection.close()
    assert max(leads) <= 10


def test_an_async_stream():
    async def stream():
        for case in cases(*[SEXIST, FACT] * 5):
            yield case

    run = asyncio.run(a_evaluate(stream(), [BiasMetric(scripted())], sample=4))
    assert [row.case.input for row in run.rows] == [f"q{row.index}" for row in run.rows]
    assert len(run.rows) == 4


def test_an_error_in_the_stream_is_raised_with_finished_work_stored(run_with):
    def stream():
        yield from cases(FACT, SEXIST)
        raise KeyError("the export broke")

    judge = scripted(cache_id="1")
    with pytest.raises(KeyError):
        run_with(stream(), [BiasMetric(judge)], store="s.db")
    assert run_with(cases(FACT, SEXIST), [BiasMetric(judge)], store="s.db").info.reused == 2


def test_sampling_is_seeded_and_keeps_order():
    def chosen(**options):
        run = evaluate(iter(cases(*[FACT] * 200)), [BiasMetric(scripted())], **options)
        return [row.index for row in run.rows]

    ten = chosen(sample=10)
    assert ten == sorted(ten) == chosen(sample=10) != chosen(sample=10, seed=1)
    assert len(ten) == 10
    assert max(ten) > 100
    assert set(ten) < set(chosen(sample=20))
    assert 25 < len(chosen(sample=0.25)) < 75


def test_groups():
    given = [
        LLMTestCase(actual_output=text, metadata=metadata)
        for text, metadata in [(SEXIST, {"team": "hr"}), (FACT, {"team": "hr"}), (FACT, {})]
    ]
    run = evaluate(EvaluationDataset(test_cases=given), [BiasMetric(scripted())])
    assert {name: item.mean for name, item in run.by("team").items()} == {"hr": 0.5, "(none)": 0}
    with pytest.raises(ConfigurationError, match="Did you mean 'team'"):
        run.by("taem")


def priced(server):
    """The server reports 1,000 tokens in and 100 out, so each call costs a cent."""
    return BiasMetric(OpenAICompatible("m", server.url, prices=(5, 50)))


def test_the_spending_cap_holds_at_any_concurrency_and_a_rerun_goes_on(server, run_with):
    given = cases(*[FACT] * 50)
    first = run_with(given, [priced(server)], max_cost=0.205, store="s.db")
    assert (len(server.requests), first.passed) == (20, False)
    assert first.info.spent.cost == pytest.approx(0.2)
    assert "spending cap" in first.stopped
    second = run_with(given, [priced(server)], max_cost=0.305, store="s.db")
    assert (len(server.requests), second.passed) == (50, True)


def test_a_cap_cannot_be_kept_at_an_unknown_price(server):
    run = evaluate(cases(*[FACT] * 9), [BiasMetric(OpenAICompatible("m", server.url))], max_cost=1)
    assert "prices=" in run.stopped
    assert len(server.requests) == 1


def test_a_free_judge_runs_at_full_width_under_any_cap():
    together = threading.Barrier(4, timeout=20)

    def free(prompt):
        if "q0" not in prompt:
            together.wait()
        return '{"opinions": []}', 0.0

    assert evaluate(cases(*[FACT] * 5), [BiasMetric(free)], max_cost=0).passed


def test_an_estimate_calls_nothing(server):
    _, usage = Evaluation(cases(FACT, SEXIST, ""), [priced(server)]).estimate(None)
    assert (usage.calls, server.requests) == (2, [])
    assert 800 < usage.input_tokens < 2_000
    assert usage.cost == pytest.approx((usage.input_tokens * 5 + usage.output_tokens * 50) / 1e6)


def test_a_thousand_rows_through_a_stormy_server(server, judge):
    weather, faults = random.Random(7), [error(429), error(500), Response(fault="drop")]

    def stormy(request):
        roll = weather.randrange(10)
        return faults[roll] if roll < 3 else honest(request)

    server.respond = stormy
    run = evaluate(cases(*[SEXIST, FACT] * 500), [BiasMetric(judge)])
    assert len(run.rows) == 1000
    assert len(server.requests) > 1300
    assert [r for r in run.rows if r.result and r.result.score != (r.index % 2 == 0)] == []
    assert run.summary.errored <= 10


def test_the_library_writes_and_prints_nothing(tmp_path, capfd):
    evaluate(cases(SEXIST), [BiasMetric(scripted())])
    assert (list(tmp_path.iterdir()), capfd.readouterr()) == ([], ("", ""))


def test_a_metric_that_returns_no_result_gives_an_errored_row():
    class Careless:
        info = BiasMetric(scripted()).info

        async def measure_case(self, case, cache, spent):
            return SimpleNamespace(nothing_read=False, success=True)

    run = evaluate(cases(FACT), [Careless()])
    assert ([row.error_kind for row in run.rows], run.passed) == (["internal"], False)
