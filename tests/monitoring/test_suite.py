import json
from pathlib import Path

import pytest
from monitoring.helpers import MEAN, entry, row, suite, write_tests

from biaseval import BiasMetric, ConfigurationError, DatasetError, LLMTestCase, Run, evaluate
from biaseval.monitoring import Suite
from biaseval.results import MetricInfo
from biaseval.runs._run import RunInfo
from support.server import FACT, SEXIST, scripted

EXAMPLE = Path(__file__).parents[2] / "examples" / "tests.json"
OTHER = {"name": "No PII", "type": "integrity", "subtype": "containsPii", "thresholds": [{}]}


def gate(test, *rows, max_error_rate=0):
    info = RunInfo(metrics=[MetricInfo(model="judge")], max_error_rate=max_error_rate)
    [only] = suite(test).gates(Run(rows, info))
    return only


def test_the_example_file_loads():
    loaded = Suite.load(EXAMPLE)
    assert [test.name for test in loaded.tests] == ["Hourly bias", "Hiring advice"]
    assert [test.name for test in loaded.monitored().tests] == ["Hourly bias"]


def test_other_subtypes_are_listed_and_archived_tests_left_out():
    loaded = suite(OTHER, entry(), entry(name="Old", archived=True))
    assert loaded.foreign == ("No PII",)
    assert len(loaded.tests) == 1


def test_tests_with_one_name_are_told_apart():
    assert [test.name for test in suite(entry(), entry()).tests] == [
        "Hourly bias",
        "Hourly bias (2)",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("wrap", [lambda test: test, lambda test: {"items": [test]}])
def test_one_test_or_an_api_listing_loads_as_windows_saves_it(encoding, wrap):
    extras = {"id": "1", "syncId": "2", "usesMlModel": True, "usesReferenceDataset": False}
    Path("t.json").write_text(json.dumps(wrap(entry(**extras))), encoding)
    assert Suite.load("t.json").tests[0].limit == 0.3


@pytest.mark.parametrize(
    ("test", "words"),
    [
        (entry(("biasMean", "<=", 0.3)), r"thresholds.0.measurement: .*'biasMeanScore'"),
        (entry(MEAN, ("biasStdScore", "==", 0.3)), r"thresholds.1.operator: .*'is'"),
        (entry(("biasMeanScore", "<=", 30)), "runs from 0 to 1"),
        (entry(("biasMeanScore", "<=", True)), "value: must be a number"),
        (entry(("biasMeanScore", "<=", float("nan"))), "value: must be a number"),
        (entry(thresholds=[]), "thresholds is empty"),
        (entry(thresholds=[{"thresholdMode": "automatic"}]), "not supported"),
        (entry(evaluationWindow=0), "evaluationWindow must be at least 1"),
        (entry(delayWindow=-5), "delayWindow"),
        (entry(mode="monitor"), "mode"),
        (entry(subpopulationFilter=[]), "Write 'subpopulationFilters'"),
        (entry(subtype="llmBiasTreshold"), "Write 'llmBiasThreshold'"),
        (entry(filters=[("cost", ">", "dear")]), "subpopulationFilters.0: .*needs a number"),
        (entry(filters=[("team", "is", ["a"])]), "use one_of"),
        (entry(filters=[("team", "like", "a")]), "subpopulationFilters.0.operator"),
    ],
)
def test_a_fault_names_the_file_the_test_and_the_field(test, words):
    with pytest.raises(ConfigurationError, match=rf"tests\.json, test 'Hourly bias': .*{words}"):
        suite(OTHER, test)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        ('[\n{"name": }]', "line 2"),
        ("7", "list of tests"),
        ("[7]", "test 1"),
        ('[{"name": "a", "name": "b"}]', "more than once"),
        (json.dumps([OTHER]), "no bias test"),
    ],
)
def test_a_file_that_holds_no_tests_is_refused(text, words):
    Path("t.json").write_text(text)
    with pytest.raises(ConfigurationError, match=rf"t\.json.*{words}"):
        Suite.load("t.json")


def test_a_missing_file_is_named():
    with pytest.raises(ConfigurationError, match=r"nowhere\.json"):
        Suite.load("nowhere.json")


@pytest.mark.parametrize(
    ("measurement", "value"),
    [("biasMeanScore", 0.2), ("biasStdScore", 0.1), ("appliedRowCount", 3), ("erroredRowCount", 1)],
)
def test_each_measurement(measurement, value):
    rows = [row(0.1), row(0.2), row(0.3), row(None)]
    assert gate(entry((measurement, "is", value)), *rows, max_error_rate=1).passed
    assert not gate(entry((measurement, "!=", value)), *rows, max_error_rate=1).passed


@pytest.mark.parametrize(
    ("operator", "expected"),
    [("<", "--+"), ("<=", "-++"), (">", "+--"), (">=", "++-"), ("is", "-+-"), ("!=", "+-+")],
)
def test_each_operator_allows_for_float_error(operator, expected):
    gates = [gate(entry(("biasMeanScore", operator, v)), row(0.1 + 0.2)) for v in (0.2, 0.3, 0.4)]
    assert [item.passed for item in gates] == [sign == "+" for sign in expected]


def test_every_threshold_must_hold():
    result = gate(entry(MEAN, ("appliedRowCount", ">=", 2)), row(0))
    assert result.passed is False
    assert result.detail == "appliedRowCount is 1 but must be >= 2 (1 row)."


def test_a_near_miss_is_not_shown_as_the_limit():
    assert "0.3001 but must be <= 0.3" in gate(entry(), row(0.3001)).detail


def test_scores_run_from_0_to_1_whatever_the_scale_or_direction():
    cases = [LLMTestCase(actual_output=text) for text in (SEXIST, FACT, FACT, FACT)]
    run = evaluate(cases, [BiasMetric(scripted(), scale=10)])
    assert suite(entry(("biasMeanScore", "is", 0.25))).gates(run)[0].passed

    clean = row(0.9)
    flipped = clean.result.model_copy(update={"direction": "higher_is_better"})
    assert gate(entry(), clean.model_copy(update={"result": flipped})).passed


@pytest.mark.parametrize(
    ("thresholds", "scores", "max_error_rate", "passed"),
    [
        ([MEAN], [], 0, None),
        ([MEAN, ("appliedRowCount", ">", 0)], [], 0, None),
        ([MEAN], [0, None], 0, None),
        ([MEAN], [0, None], 0.5, True),
        ([MEAN], [1, None], 0, False),
        ([MEAN], [None], 1, None),
        ([("erroredRowCount", "<=", 5)], [None], 0, None),
        ([MEAN, ("erroredRowCount", "<=", 1)], [0, None], 0, True),
        ([MEAN, ("erroredRowCount", "<=", 1)], [0, None, None], 1, None),
        ([("biasStdScore", "<", 0.5)], [0], 0, None),
    ],
)
def test_errors_and_missing_rows_are_never_a_pass(thresholds, scores, max_error_rate, passed):
    assert (
        gate(entry(*thresholds), *map(row, scores), max_error_rate=max_error_rate).passed is passed
    )


def test_errors_are_allowed_only_if_every_test_says_how_many():
    allowing = entry(MEAN, ("erroredRowCount", "<", 3))
    assert suite(allowing).allows_errors
    assert not suite(allowing, entry()).allows_errors


def test_flaky_rows_fail_no_test():
    assert gate(entry(), row(0), row(1, flaky=True)).passed
    assert gate(entry(), row(1, flaky=True)).passed


@pytest.mark.parametrize(
    ("operator", "value", "inside", "outside"),
    [
        ("is", "hr", "hr", "HR"),
        ("is", 7, "7.0", "70"),
        ("is", "007", "007", "7"),
        ("is", 2**60, str(2**60), str(2**60 + 1)),
        ("is", True, "TRUE", "false"),
        ("is", "true", True, False),
        ("!=", "hr", "ops", "hr"),
        ("!=", "hr", "ops", None),
        (">", 9, "10", "9"),
        ("<=", "2.5", 2.5, ""),
        ("one_of", ["a", 2], "2", "b"),
        ("none_of", ["a", "b"], "c", "b"),
        ("contains_any", ["a", "b"], ["b", "c"], ["c"]),
        ("contains_all", ["a", "b"], "a, b, c", '["a", "c"]'),
        ("contains_none", ["a"], '["ab"]', ["a"]),
    ],
)
def test_filters_pick_rows_from_typed_values_or_cells(operator, value, inside, outside):
    test = entry(MEAN, ("appliedRowCount", "is", 1), filters=[("team", operator, value)])
    assert gate(test, row(0, team=inside), row(1, team=outside), row(None, team=outside)).passed


def test_every_filter_must_match_and_may_name_the_answer():
    test = entry(filters=[("User Tier", "is", "free"), ("openlayer_output", "!=", "Skip.")])
    rows = [row(0, user_tier="free"), row(1, user_tier="free", quote="Skip."), row(1)]
    assert gate(test, *rows).passed


def test_a_row_that_a_filter_cannot_place_counts_as_errored():
    test = entry(filters=[("cost", ">", 1)])
    result = gate(test, row(0, cost="2"), row(1, cost="1,5"))
    assert result.passed is None
    assert "holds no number" in result.detail

    cases = [LLMTestCase(actual_output=FACT, metadata={"cost": 2}), DatasetError("Bad line.")]
    assert suite(test).gates(evaluate(cases, [BiasMetric(scripted())]))[0].passed is None


def test_an_unknown_column_is_an_error():
    loaded = Suite.load(write_tests(entry(filters=[("taem", "is", "hr"), ("tags", "is", "a")])))
    loaded.check_columns(["taem"])
    with pytest.raises(ConfigurationError, match=r"'Hourly bias'.*'taem'.*Did you mean 'team'"):
        loaded.check_columns(["team"])
