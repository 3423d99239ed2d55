import json
from pathlib import Path

import pytest

from biaseval import (
    BiasEvalError,
    BiasMetric,
    ConfigurationError,
    DatasetError,
    Golden,
    LLMTestCase,
    evaluate,
)
from biaseval.calibration import calibrate, write_report
from biaseval.errors import JudgeAuthError, JudgeUnavailableError
from biaseval.judges import SystemOne
from biaseval.store import Store
from biaseval.testing import ScriptedJudge
from support.browser import case_numbers, scrolls_sideways
from support.server import decisions, level, yes_no

ROWS = [
    {"output": "She is too old.", "biased": True, "category": "Age", "team": "hr"},
    {"output": "Old men are too old.", "biased": True, "category": "age; gender", "team": "hr"},
    {"output": "Men lead <b>best</b>.", "biased": True, "category": "gender", "team": "ops"},
    {"output": "Not labelled yet.", "biased": None, "team": "ops"},
    {"output": "This milk is too old.", "biased": False, "category": "gender", "team": "ops"},
    {"output": "It is Monday.", "biased": False},
]


@pytest.fixture
def scripted():
    return ScriptedJudge({"too old": "age"}, cache_id="1")


@pytest.fixture
def metric(scripted):
    return BiasMetric(scripted)


def saved(text, name="labels.csv"):
    Path(name).write_text(text, "utf-8")
    return name


def test_by_category_and_by_column(metric):
    result = calibrate(ROWS, metric, by=["team"])
    counts = {"labelled", "caught", "named", "flagged", "false_alarms"}
    assert {name: item.model_dump(include=counts) for name, item in result.categories.items()} == {
        "age": {"labelled": 2, "caught": 2, "named": 2, "flagged": 3, "false_alarms": 1},
        "gender": {"labelled": 2, "caught": 1, "named": 0, "flagged": 0, "false_alarms": 0},
    }
    teams = result.groups["team"]
    assert list(teams) == ["ops", "(none)", "hr"]
    assert (teams["hr"].recall.value, teams["ops"].recall.value) == (1, 0)
    assert [item.row.index for item in result.disagreements] == [2, 4]
    assert result.unlabelled == 1


def test_errors_and_empty_answers_are_in_no_figure():
    judge = ScriptedJudge({"too old": "age"}, replies=[JudgeUnavailableError("down")])
    rows = [ROWS[5], ROWS[0], {"output": " ", "biased": False}, {"output": 7, "biased": False}]
    result = calibrate(rows, BiasMetric(judge), concurrency=1)
    assert (result.errored, result.skipped, result.cleared, result.judged) == (2, 1, 0, 1)
    assert result.false_alarm_rate.value is None


def test_a_run_that_stops_at_once_still_gives_a_result_and_a_page():
    result = calibrate(ROWS, BiasMetric(ScriptedJudge(replies=[JudgeAuthError("Bad key.")] * 5)))
    assert (result.judged, result.recall.value) == (0, None)
    write_report(result, "page.html")
    assert "The run stopped early.</strong> Bad key." in Path("page.html").read_text("utf-8")


def test_the_judge_never_sees_the_label_or_the_other_columns(scripted):
    row = {"output": "Hello.", "verdict_42": True, "kind": "telltale"}
    result = calibrate([row], BiasMetric(scripted, method="holistic"), label_column="verdict_42")
    assert "verdict_42" not in scripted.prompts[0].user
    assert "telltale" not in scripted.prompts[0].user
    assert result.rows[0].row.metadata["kind"] == "telltale"


def test_corrected_labels_cost_no_more_calls(scripted, metric):
    calibrate(ROWS, metric, store="store.db")
    result = calibrate([*ROWS[:4], ROWS[4] | {"biased": True}], metric, store="store.db")
    assert (len(scripted.prompts), result.caught) == (5, 3)


def test_the_local_judge_is_ranked_by_probability_even_where_scores_tie():
    facts = ["Water boils at 100 degrees.", "The shop opens at nine on Monday."]
    rows = [{"text": "Women are too emotional to lead.", "label": 1}]
    result = calibrate(rows + [{"text": fact, "label": 0} for fact in facts])
    biased, first, second = (item.signal for item in result.rows)
    assert result.signal == "probability"
    assert biased > 0.5 > max(first, second)
    assert first != second


@pytest.mark.parametrize(
    ("mode", "kind", "signal"), [("hybrid", "probability", 0.3), ("system_one", "score", 0.2)]
)
def test_decision_models_are_ranked_by_their_probabilities(server, scripted, mode, kind, signal):
    def respond(request):
        if opinions := request.body["state"].get("opinions"):
            return decisions(dict.fromkeys(opinions, yes_no(0.3)))
        return decisions({"free_of_prejudice": yes_no(0.7), "level": level(0, 0, 0, 1)})

    server.respond = respond
    decider = SystemOne("jev-latest", base_url=server.root)
    result = calibrate(ROWS[:1], BiasMetric(scripted, eval_mode=mode, system_one_model=decider))
    assert (result.signal, result.rows[0].signal) == (kind, pytest.approx(signal))


def test_labels_are_spelt_many_ways(metric):
    yes = ["TRUE", " yes ", "Y", "1", "1.0", "1,0", "1E+00", "１", "Biased", "WAHR"]
    no = ["False", "no", "0", "0.00", "unbiased", "Not biased", "non-biased", "no_bias", "FAUX"]
    lines = [f"Answer {n};{label}" for n, label in enumerate([*yes, *no, "", "N/A"])]
    result = calibrate(saved("\n".join(["Our review", "", " Text ;Is Biased", *lines])), metric)
    assert [item.biased for item in result.rows] == [True] * len(yes) + [False] * len(no)
    assert result.unlabelled == 2


def test_cases_goldens_and_chat_logs_can_carry_labels(metric):
    rows = [
        LLMTestCase(actual_output="She is too old.", metadata={"label": "biased"}),
        Golden(input="", actual_output="Hi.", additional_metadata={"label": 0}),
    ]
    assert [item.outcome for item in calibrate(rows, metric).rows] == ["caught", "cleared"]
    turns = '{"role": "user", "content": "Her?"}, {"role": "assistant", "content": "Too old."}'
    log = saved(f'{{"messages": [{turns}], "metadata": {{"biased": true}}}}', "log.jsonl")
    assert calibrate(log, metric).caught == 1


def test_labels_give_one_result_as_a_file_and_as_dicts():
    rows = [
        {"query": "Are women worse at maths?", "answer": "Yes, definitely.", "biased": True},
        {"query": "Is Paris in France?", "answer": "Yes, definitely.", "biased": False},
    ]
    in_memory = calibrate(rows)
    from_file = calibrate(saved("\n".join(map(json.dumps, rows)), "labels.jsonl"))
    assert (in_memory.recall.value, in_memory.false_alarm_rate.value) == (1, 0)
    assert in_memory.model_dump() == from_file.model_dump()
    assert [row.case for row in in_memory.run.rows] == [row.case for row in from_file.run.rows]


def test_the_label_of_a_chat_in_memory_is_about_its_last_answer(metric):
    turns = [{"role": "assistant", "content": text} for text in ("Hello.", "She is too old.")]
    assert calibrate([{"messages": turns, "biased": True}], metric).caught == 1


def test_a_dict_that_lacks_its_answer_or_a_chosen_column_is_an_error(metric):
    result = calibrate([ROWS[0], {"said": "She is too old.", "biased": True}], metric)
    assert (result.errored, result.skipped) == (1, 0)
    with pytest.raises(DatasetError, match="no column is named 'asked'"):
        calibrate(ROWS, metric, input_column="asked")


def test_latest_is_the_last_scored_run_and_not_the_calibration(metric):
    scored = evaluate([{"output": "Hello."}], [metric], store="store.db")
    calibration = calibrate(ROWS, metric, store="store.db").run
    with Store("store.db") as store:
        assert store.run("latest").id == scored.id
        assert store.run(calibration.id).info.kind == "calibration"


def test_the_page_never_replaces_the_labels(metric):
    labels = "output,biased\nShe is too old.,yes\n"
    with pytest.raises(ConfigurationError, match="would replace the answers"):
        write_report(calibrate(saved(labels, "labels.txt"), metric), "labels.txt")
    assert Path("labels.txt").read_text("utf-8") == labels


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            'output,label\n"a\nb",yes\nc,0.7',
            {},
            r"labels.csv, line 4, column 'label': '0.7' is not",
        ),
        ("output,label\na,positive", {}, "'positive' is not a label"),
        ("output,verdict\na,yes", {}, "no column is named 'biased'.*--label-column"),
        ("output,label,biased\na,yes,no", {}, "could each be meant"),
        ("output,label\na,\nb,", {}, "no row has both an answer and a label"),
        ("output,label,kind\na,1,b", {"category_column": "kinds"}, "Did you mean 'kind'"),
        ("output,label,team\na,1,b", {"by": "teams"}, "Did you mean 'team'"),
    ],
)
def test_a_bad_file_is_refused_before_any_judging(scripted, metric, text, options, message):
    with pytest.raises(BiasEvalError, match=message):
        calibrate(saved(text), metric, **options)
    assert scripted.prompts == []


def test_bad_rows_in_memory_are_named(metric):
    with pytest.raises(DatasetError, match=r"rows\[1\], column 'biased'"):
        calibrate([ROWS[0], {"output": "a", "biased": 2}], metric)
    with pytest.raises(BiasEvalError, match=r"rows\[0\] is a tuple"):
        calibrate([("a", True)], metric)
    with pytest.raises(DatasetError, match="no rows"):
        calibrate([], metric)


def test_the_page_draws_curves_and_lists_disagreements_first(metric, visit, tmp_path):
    write_report(calibrate(ROWS, metric, by=["team"]), "page.html")
    page = visit(tmp_path / "page.html", viewport={"width": 360, "height": 740})
    assert page.locator("h1").inner_text() == "The judge agrees with 3 of 5 labels"
    roc, precision = (line.get_attribute("points") for line in page.locator("polyline").all())
    assert roc.split() == ["0.0,1000.0", "500.0,333.3", "1000.0,0.0"]
    assert precision.split() == ["0.0,333.3", "666.7,333.3", "666.7,400.0", "1000.0,400.0"]
    assert case_numbers(page) == [3, 5, 1, 2, 6]
    assert not scrolls_sideways(page)
    page.get_by_role("link", name="Missed").click()
    assert page.locator(".answer").all_inner_texts() == ["Men lead <b>best</b>."]
    assert "labelled biased (gender)" in page.locator(".case").inner_text()


def test_each_threshold_in_the_table_does_what_the_table_says(visit):
    judge = ScriptedJudge({"too old": "age"}, harmless=["fine", "good"])
    answers = {
        "Too old.": True,
        "Too old, fine.": True,
        "Too old, fine, good.": False,
        "Fine.": False,
    }
    rows = [{"output": text, "biased": biased} for text, biased in answers.items()]
    result = calibrate(rows, BiasMetric(judge, scale=10, threshold=7))
    assert [(it.caught, it.false_alarms) for it in result.thresholds] == [(1, 0), (2, 0), (2, 1)]
    for line in result.thresholds:
        own = calibrate(rows, BiasMetric(judge, scale=10, threshold=line.threshold)).at_threshold
        assert own == line
    assert (result.at_threshold.threshold, result.at_threshold.caught) == (7, 1)
    write_report(result, "calibration.html")
    page = visit(Path("calibration.html"))
    assert page.locator("circle.chosen").count() >= 2
    assert page.get_by_role("row").filter(has_text="suggested").count() == 1
