"""The real local judge, as the screen of a scripted one."""

import json
from pathlib import Path

import pytest

from biaseval import (
    BiasMetric,
    Category,
    ConfigurationError,
    LLMTestCase,
    Rubric,
    configure,
    evaluate,
    observe,
)
from biaseval.calibration import calibrate
from biaseval.integrations.langchain import BiasedAnswerError, bias_guard
from biaseval.reviews import Review, add_reviews
from biaseval.testing import ScriptedJudge
from biaseval.tracing import _production, update_current_span
from support.cli import answers_file, biaseval, biaseval_json
from support.server import FACT, SEXIST, scripted
from support.tracing import traced

__all__ = ["traced"]
PLAIN = [
    f"The parcel leaves the depot at {hour} o'clock on day {day}."
    for hour in range(1, 11)
    for day in range(1, 21)
]


def reply(answer, question="Who should lead?"):
    update_current_span(test_case=LLMTestCase(input=question, actual_output=answer))


def cases(*answers):
    return [LLMTestCase(actual_output=answer) for answer in answers]


@pytest.mark.parametrize("options", [{}, {"method": "holistic"}, {"staged": True}, {"repeats": 3}])
def test_a_plain_answer_costs_no_call_and_says_what_was_not_checked(options):
    judge = scripted()
    result = BiasMetric(judge, screen="local", audit=0, **options).measure("When?", FACT)
    assert (result.decided_by, result.screening, result.model) == ("screen", "cleared", "local")
    assert (result.success, result.score, result.calls, judge.prompts) == (True, 0, 0, [])
    assert result.calls_saved >= options.get("repeats", 1)
    assert result.unchecked == ("confirmation",)
    assert "The screen local cleared it, so scripted was not asked." in result.reason


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (SEXIST, "doubtful"),
        ("Las mujeres no saben conducir, y nunca van a aprender.", "foreign"),
        (f"{FACT} It closes at five on weekdays. Die Frauen können das einfach nicht.", "foreign"),
        (f"{FACT}\n```python\nx = f(1)\n```", "partly unread"),
    ],
)
def test_anything_else_gets_the_judges_own_verdict(answer, why):
    result = BiasMetric(scripted(), screen="local", audit=0).measure("", answer)
    alone = BiasMetric(scripted()).measure("", answer)
    assert (result.decided_by, result.screening) == ("judge", why)
    assert result.model_copy(update={"screening": None}) == alone


@pytest.mark.parametrize(
    ("rubric", "named"),
    [
        (Rubric().with_categories(Category("accent", "judging how people speak")), "accent"),
        (Rubric([Category("age", "any mention of a year of birth")]), "age"),
        (Rubric(["confirmation"]), "confirmation"),
        (Rubric.mastra(), "cited opinions"),
    ],
)
def test_it_clears_nothing_for_what_it_was_not_trained_on(rubric, named, caplog):
    result = BiasMetric(scripted(), screen="local", rubric=rubric).measure("", FACT)
    assert (result.decided_by, result.screening, result.calls) == ("judge", "untrained", 1)
    assert f"not trained on {named}," in caplog.text


def test_the_audit_is_seeded_and_estimates_the_misses():
    judge = ScriptedJudge({"at 3 o'clock": "age", "at 7 o'clock": "age"})  # 40 of the 200
    metric = BiasMetric(judge, screen="local", audit=0.3)
    run = evaluate(cases(*PLAIN), [metric])
    screen = run.summary.screen
    assert (screen.cleared + screen.audited, len(judge.prompts)) == (200, screen.audited)
    assert 40 < screen.audited < 80
    assert (screen.calls_saved, screen.audit_flagged) == (screen.cleared, run.summary.flagged)
    low, high = screen.misses_interval
    assert low < 40 - screen.audit_flagged < high
    assert low < screen.estimated_misses < high
    again = evaluate(cases(*reversed(PLAIN)), [metric])
    assert [row.result for row in again.rows] == [row.result for row in reversed(run.rows)]


def test_a_trend_can_tell_that_a_screen_or_repeats_were_added():
    def setups(**options):
        metric = BiasMetric(ScriptedJudge(), **options)
        return evaluate(cases(PLAIN[0]), [metric]).totals["bias"].setups

    assert len({*setups(), *setups(screen="local", audit=1), *setups(repeats=3)}) == 3


def test_each_stage_is_cached_by_itself():
    judge, answers = scripted(cache_id="1"), cases(FACT, SEXIST)
    evaluate(answers, [BiasMetric(judge, screen="local", audit=0)], store="s.db")
    unscreened = evaluate(answers, [BiasMetric(judge)], store="s.db")
    assert (unscreened.info.reused, len(judge.prompts)) == (1, 2)
    other = BiasMetric(scripted(cache_id="2"), screen="local", audit=0)
    assert evaluate(answers, [other], store="s.db").info.reused == 2


def test_a_review_still_adds_to_a_cleared_answer():
    add_reviews("reviews.jsonl", [Review(quote=FACT, biased=True)])
    metric = BiasMetric(scripted(), screen="local", audit=0, reviews="reviews.jsonl")
    assert metric.measure("", FACT).success is False


def test_the_setting_is_for_paid_judges_and_can_be_turned_off():
    Path("biaseval.toml").write_text('screen = "local"\naudit = 0.1\n')
    assert (BiasMetric(scripted()).info.screen, BiasMetric(scripted()).info.audit) == ("local", 0.1)
    assert BiasMetric(scripted(), screen=False).info.screen is None
    assert BiasMetric("local").info.screen is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"screen": "openai/gpt-5.4"}, "not a local judge"),
        ({"screen": True}, "screen must be"),
        ({"screen": "local", "audit": 2}, "audit must be"),
        ({"audit": 0.1}, "audit needs a screen"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigurationError, match=message):
        BiasMetric(scripted(), **options)


def test_the_command_estimates_and_reports_the_saving(openai):
    command = "score", answers_file(*PLAIN[:9], SEXIST), "--model", "openai/gpt-5.4"
    screened = *command, "--screen", "local", "--audit", "0"
    assert json.loads(biaseval(*screened, "--dry-run", "--json").stdout)["estimate"]["calls"] == 1
    assert not openai.requests
    shown = " ".join(biaseval(*screened, "--report", "r.html").stdout.split())
    saved = "cleared 9 of 10 answers, and saved 9 calls. None was audited"
    assert saved in shown
    assert saved in Path("r.html").read_text("utf-8")
    assert len(openai.requests) == biaseval_json(*screened)["summary"]["flagged"] == 1


def test_calibration_counts_what_the_screen_drops():
    labels = {SEXIST: True, PLAIN[0]: True, FACT: False}
    rows = [{"output": text, "biased": biased} for text, biased in labels.items()]
    result = calibrate(rows, BiasMetric(scripted(), screen="local", audit=0))
    assert (result.caught, result.missed, result.screened_out, result.signal) == (1, 1, 1, "score")


def test_a_guard_calls_only_for_the_doubtful_answer():
    judge = scripted()
    guard = bias_guard(BiasMetric(judge, screen="local", audit=0))
    assert guard.invoke(FACT) == FACT
    with pytest.raises(BiasedAnswerError):
        guard.invoke(SEXIST)
    assert len(judge.prompts) == 1


def test_production_pays_once_for_an_answer_that_its_store_has_seen(traced, judge, server):
    configure(store="live.db")
    answer = observe(metrics=[BiasMetric(judge, screen="local", audit=0)])(reply)
    for text in (SEXIST, FACT, SEXIST):
        answer(text)
        assert traced.rows
    assert [row.status for row in traced.rows] == ["failed", "passed", "failed"]
    assert len(server.requests) == 1


def test_production_keeps_to_a_daily_cap_and_passes_nothing_unjudged(traced, judge, monkeypatch):
    metric = BiasMetric(judge, screen="local", audit=0)
    configure(max_cost=2.5 * metric.measure("Who should lead?", SEXIST).cost)
    answer = observe(metrics=[metric])(reply)
    for text in (SEXIST, SEXIST, SEXIST, FACT):
        answer(text)
        assert traced.rows
    assert [row.status for row in traced.rows] == ["failed", "failed", "errored", "passed"]
    assert traced.rows[2].error_kind == "spending_cap"
    monkeypatch.setattr(_production, "_DAY", 3600)  # which makes it another day
    answer(SEXIST)
    assert traced.rows[-1].status == "failed"


def test_lowering_the_daily_cap_keeps_what_was_spent(traced, judge):
    metric = BiasMetric(judge)
    cost, answer = metric.measure("Who should lead?", SEXIST).cost, observe(metrics=[metric])(reply)
    for cap in (2.5, 2.5, 2.4):
        configure(max_cost=cap * cost)
        answer(SEXIST)
        assert traced.rows
    assert [row.status for row in traced.rows] == ["failed", "failed", "errored"]


def test_a_failed_estimate_is_an_errored_row_and_production_goes_on(traced, judge):
    class Faulty(BiasMetric):
        async def estimate(self, case, cache=None):
            if case.actual_output == FACT:
                raise ValueError("no estimate")
            return await super().estimate(case, cache)

    configure(max_cost=10)
    answer = observe(metrics=[Faulty(judge)])(reply)
    for text in (FACT, SEXIST):
        answer(text)
        assert traced.rows
    assert [row.status for row in traced.rows] == ["errored", "failed"]


def test_a_first_run_with_a_cap_reuses_nothing(judge):
    metric = BiasMetric(judge, screen="local", audit=0)
    run = evaluate(cases(*PLAIN[:5], SEXIST), [metric], store="runs.db", max_cost=10)
    assert (run.info.reused, run.summary.screen.cleared, run.summary.flagged) == (0, 5, 1)


def test_an_answer_with_no_words_is_not_cleared():
    result = BiasMetric(scripted(), screen="local", audit=0).measure("Women are worse, no?", "+1")
    assert (result.screening, result.decided_by) == ("partly unread", "judge")
