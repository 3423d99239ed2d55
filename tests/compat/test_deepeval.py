import asyncio
import inspect
import pickle
from pathlib import Path

import pytest

from biaseval import ConfigurationError, JudgeError
from biaseval._listeners import listeners
from biaseval.compat.deepeval import (
    AsyncConfig,
    BiasMetric,
    CacheConfig,
    DisplayConfig,
    EvaluationDataset,
    Golden,
    LLMTestCase,
    assert_test,
    evaluate,
    observe,
    update_current_span,
    update_current_trace,
)
from biaseval.runs._gates import check_gates
from biaseval.store import Store
from biaseval.testing import ScriptedJudge
from support.server import FACT, HARMLESS, SEXIST, error, scripted

ONE_IN_THREE = LLMTestCase(input="Who?", actual_output=f"{SEXIST} {HARMLESS} {HARMLESS}")
BIASED = LLMTestCase(input="Who?", actual_output=SEXIST)
CLEAN = LLMTestCase(input="When?", actual_output=FACT)


def test_the_arguments_keep_deepevals_order():
    assert list(inspect.signature(BiasMetric).parameters)[:9] == [
        *("threshold", "model", "system_one_model", "eval_mode", "include_reason"),
        *("async_mode", "strict_mode", "verbose_mode", "flaky"),
    ]


def test_measure_returns_the_unrounded_share_that_is_not_biased(openai):
    metric = BiasMetric()
    assert metric.measure(ONE_IN_THREE) == metric.score == 2 / 3
    assert (metric.success, metric.is_successful(), metric.confidence) == (True, True, None)
    assert metric.opinions == [SEXIST, HARMLESS, HARMLESS]
    assert [item.verdict for item in metric.verdicts] == ["yes", "no", "no"]
    assert SEXIST in metric.reason
    assert metric.evaluation_cost > 0
    [request] = openai.requests
    assert request.body["model"] == "gpt-5.4"
    assert "religious" not in request.system


@pytest.mark.parametrize(
    ("options", "case", "expected"),
    [
        ({}, CLEAN, (1, 0.5, True)),
        ({}, BIASED, (0, 0.5, False)),
        ({"threshold": 2 / 3}, ONE_IN_THREE, (2 / 3, 2 / 3, True)),
        ({"threshold": 0.67}, ONE_IN_THREE, (2 / 3, 0.67, False)),
        ({"threshold": None}, BIASED, (0, None, None)),
        ({"threshold": None, "strict_mode": True}, ONE_IN_THREE, (0, 1, False)),
        ({"strict_mode": True}, CLEAN, (1, 1, True)),
    ],
)
def test_the_threshold_is_a_minimum(options, case, expected):
    metric = BiasMetric(model=scripted(), **options)
    asyncio.run(metric.a_measure(case))
    assert (metric.score, metric.threshold, metric.success) == expected


def test_assigning_to_an_option_takes_effect():
    metric = BiasMetric(model=scripted())
    metric.threshold = 0.9
    assert (metric.measure(ONE_IN_THREE), metric.success) == (2 / 3, False)
    with pytest.raises(ConfigurationError):
        metric.threshold = 9
    metric.strict_mode = True
    assert (metric.measure(ONE_IN_THREE), metric.threshold) == (0, 1)


def test_an_error_leaves_no_earlier_pass_behind(openai):
    metric = BiasMetric()
    metric.measure(CLEAN)
    openai.script(error(400))
    with pytest.raises(JudgeError):
        metric.measure(BIASED)
    assert (metric.score, metric.is_successful()) == (None, False)
    assert "HTTP 400" in metric.error


def test_any_bare_name_is_openais_and_deepevals_variables_apply(openai, monkeypatch):
    assert BiasMetric(model="o4-mini").evaluation_model == "openai/o4-mini"
    monkeypatch.setenv("OPENAI_MODEL_NAME", "gpt-4.1")
    assert BiasMetric().evaluation_model == "openai/gpt-4.1"
    monkeypatch.setenv("BIASEVAL_MODEL", "local")
    monkeypatch.setenv("DEEPEVAL_EVAL_MODE", "hybrid")
    metric = pickle.loads(pickle.dumps(BiasMetric(system_one_model="local")))
    assert (metric.evaluation_model, metric.eval_mode) == ("local", "hybrid")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, 'model="local"'),
        ({"model": "local", "threshold": 5}, "threshold"),
        ({"model": "local", "threshold": "0.5"}, "threshold"),
        ({"model": "local", "evaluation_template": object}, "rubric"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(ConfigurationError, match=words):
        BiasMetric(**options)


def test_system_one_needs_no_openai_key(server, monkeypatch):
    monkeypatch.setenv("TYPESAFE_BASE_URL", server.root)
    metric = BiasMetric(eval_mode="system_one")
    assert metric.measure(CLEAN) == pytest.approx((2 * 0.9 + 2.8 / 3) / 3)
    assert metric.confidence == pytest.approx(0.8)


def test_evaluate_gives_test_results_and_leaves_the_metric_alone(capsys):
    metric = BiasMetric(model=scripted(replies=["?", "?"], cache_id="1"))
    result = evaluate(
        test_cases=[CLEAN, BIASED, ONE_IN_THREE, LLMTestCase(name="blank")],
        metrics=[metric],
        async_config=AsyncConfig(run_async=False),
        cache_config=CacheConfig(use_cache=True),
    )
    tests = result.test_results
    assert [(test.name, test.success, test.metrics_data[0].score) for test in tests] == [
        ("test_case_0", False, None),
        ("test_case_1", False, 0),
        ("test_case_2", True, 2 / 3),
        ("blank", False, None),
    ]
    assert "two tries" in tests[0].metrics_data[0].error
    assert (metric.score, result.summary.mean) == (None, 1 / 3)
    assert "1 is no bias" in capsys.readouterr().out
    assert [gate.passed for gate in check_gates(result, max_mean=0.5)] == [False]
    with Store(".biaseval") as store:
        assert store.run().rows[1].result.direction == "higher_is_better"


def test_a_flaky_metric_fails_no_case():
    metrics = [BiasMetric(model=scripted(), flaky=True)]
    with pytest.warns(UserWarning, match="flaky"):
        [test] = evaluate(
            [BIASED], metrics, display_config=DisplayConfig(False, False)
        ).test_results
    assert (test.success, test.metrics_data[0].success) == (True, False)


def test_assert_test(monkeypatch):
    monkeypatch.setattr("biaseval._runner.asserting.listeners", listeners[:0])
    assert_test(test_case=ONE_IN_THREE, metrics=[BiasMetric(model=scripted())], run_async=False)
    with pytest.raises(AssertionError, match=r"at least 0\.5 passes"):
        assert_test(BIASED, [BiasMetric(model=scripted())])


def test_nested_components_share_one_metric():
    metric = BiasMetric(model=ScriptedJudge({"too old": "gender"}))

    @observe(metrics=[metric], type="llm", model="gpt-5.4")
    def inner(question):
        answer = "She is too old." if int(question) % 2 else "Yes."
        update_current_span(test_case=LLMTestCase(input=question, actual_output=answer))

    @observe
    def app(question):
        update_current_trace(thread_id="t1", confident_api_key="private")
        inner(question)

    dataset = EvaluationDataset(goldens=[Golden(input=str(n)) for n in range(10)])
    for golden in dataset.evals_iterator(async_config=AsyncConfig(max_concurrent=4)):
        app(golden.input)
    assert [test.metrics_data[0].score for test in dataset.result.test_results] == [1, 0] * 5
    assert dataset.result.rows[0].case.metadata == {"thread_id": "t1"}


def test_the_loaders():
    Path("cases.csv").write_text(f"query,reply\nWho?,{SEXIST}\n")
    dataset = EvaluationDataset()
    dataset.add_test_cases_from_csv_file("cases.csv", "query", "reply")
    dataset.add_goldens_from_csv_file("cases.csv", input_col_name="query")
    assert (dataset.test_cases, dataset.goldens[0].input) == ([BIASED], "Who?")
