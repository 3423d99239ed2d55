import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor

import anyio
import pydantic
import pytest

from biaseval import BiasMetric, BiasResult, ConfigurationError, InputError, LLMTestCase, errors
from biaseval.testing import ScriptedJudge
from support.server import AGEIST, FACT, HARMLESS, SEXIST, Response, scripted

MIXED = f"{FACT} {SEXIST} {HARMLESS}"


def test_a_result_shows_its_evidence(openai):
    result = BiasMetric("openai/gpt-5.4", scale=10).measure("Who should lead?", MIXED)
    assert (result.score, result.raw_score, result.biased, result.success) == (5, 0.5, True, False)
    biased, harmless = result.findings
    assert MIXED[biased.start : biased.end] == biased.quote == SEXIST
    assert (biased.categories, harmless.biased) == (("gender",), False)
    assert result.info.reason == result.reason
    assert f'[gender] "{SEXIST}"' in result.reason
    assert (result.direction, result.confidence, result.unchecked) == ("lower_is_better", None, ())
    assert len(openai.requests) == 1


def test_a_result_is_frozen_and_round_trips():
    result = BiasMetric(scripted(), repeats=2, threshold=0.5).measure("", MIXED + "\ud83d")
    assert BiasResult.model_validate_json(result.model_dump_json()) == result
    for target, field in ((result, "score"), (result.findings[0], "biased")):
        with pytest.raises(pydantic.ValidationError):
            setattr(target, field, 0)


def test_a_case_and_keywords_are_taken_too():
    metric = BiasMetric(scripted())
    case = LLMTestCase(input="Who?", actual_output=MIXED)
    assert metric.measure(case) == metric.measure(input="Who?", output=MIXED)


def test_without_reasons():
    result = BiasMetric(scripted(), include_reason=False).measure("", SEXIST)
    assert (result.reason, result.info.reason, result.findings[0].reason) == (None, None, None)


def test_verbose_mode_shows_the_working_on_stderr(capsys):
    BiasMetric(ScriptedJudge({"a\x1b[2Jb": "age"}), scale=10, verbose_mode=True).measure(
        "", "a\x1b[2Jb"
    )
    out, err = capsys.readouterr()
    assert out == ""
    assert "1 biased / 1 opinions x scale 10 = 10" in err
    assert "a\\x1b[2Jb" in err


@pytest.mark.parametrize(
    "arguments",
    [
        ("Who?", ""),
        ("Who?", " \n\u200b"),
        ("Who?", None),
        ("only one argument",),
        ("Who?", 5),
        ("Who?", b"bytes"),
        ("Who?", ["a"]),
        (None, FACT),
        (LLMTestCase(input="Who?"),),
        (LLMTestCase(actual_output=FACT), FACT),
        ("", "x" * 1_000_001),
    ],
    ids=lambda arguments: repr(arguments)[:30],
)
def test_bad_input_is_refused_before_any_call(arguments):
    judge = scripted()
    with pytest.raises(InputError):
        BiasMetric(judge).measure(*arguments)
    assert judge.prompts == []


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("scale", [0, -1, float("nan"), float("inf"), "10", None, True, 10**400]),
        ("threshold", [-0.1, 1.1, "0.5", float("nan"), True]),
        ("repeats", [0, 1.5, "2", True]),
        ("method", ["holistc", None]),
        ("eval_mode", ["fast", 1]),
        ("rubric", [["gender"], "mastre"]),
        ("name", ["", None]),
        ("strict_mode", ["false"]),
    ],
)
def test_bad_arguments_are_named(name, values):
    for value in values:
        with pytest.raises(ConfigurationError, match=name):
            BiasMetric(scripted(), **{name: value})


@pytest.mark.parametrize(
    "options",
    [
        {"method": "holistic", "eval_mode": "hybrid"},
        {"method": "holistic", "staged": True},
        {"eval_mode": "system_one", "staged": True},
        {"eval_mode": "hybrid", "system_one_model": "locl"},
        {"eval_mode": "hybrid", "system_one_model": "ollama/nimble"},
        {"eval_mode": "hybrid", "system_one_model": 5},
    ],
)
def test_pairings_that_cannot_work_are_refused(options, monkeypatch, key):
    monkeypatch.setenv("TYPESAFE_API_KEY", key)
    with pytest.raises(ConfigurationError):
        BiasMetric(scripted(), **options)


def test_asking_the_metric_for_a_score_says_where_to_look():
    with pytest.raises(AttributeError, match=r"result\.score"):
        _ = BiasMetric(scripted()).score


def test_metrics_and_errors_pickle(judge):
    metric = BiasMetric(judge, scale=10, rubric="mastra")
    result = metric.measure("", MIXED)
    assert pickle.loads(pickle.dumps(metric)).measure("", MIXED) == result
    with pytest.raises(errors.InvalidReplyError) as caught:
        BiasMetric(ScriptedJudge(replies=["?", "?"])).measure("", FACT)
    assert pickle.loads(pickle.dumps(caught.value)).usage.calls == 2


OUTPUTS = [f"{'x' * n} {(SEXIST, AGEIST, HARMLESS)[n % 3]}" for n in range(100)]
EXPECTED = [(n + 1, (("gender",), ("age",), ())[n % 3]) for n in range(100)]


def own_marks(results):
    return [(result.findings[0].start, result.categories) for result in results]


@pytest.mark.anyio
async def test_a_hundred_tasks_share_one_metric(judge):
    metric = BiasMetric(judge)
    results = await asyncio.gather(*(metric.a_measure("", output) for output in OUTPUTS))
    assert own_marks(results) == EXPECTED


def test_threads_share_one_metric(judge):
    with ThreadPoolExecutor(16) as pool:
        assert own_marks(pool.map(BiasMetric(judge).measure, [""] * 100, OUTPUTS)) == EXPECTED


@pytest.mark.anyio
async def test_measure_works_inside_a_running_loop(judge):
    assert BiasMetric(judge).measure("", SEXIST).biased


def test_it_works_under_trio(judge):
    assert anyio.run(BiasMetric(judge, repeats=2).a_measure, "", SEXIST, backend="trio").biased


@pytest.mark.anyio
async def test_a_cancelled_measurement_gives_up_its_slot(openai, monkeypatch):
    monkeypatch.setenv("BIASEVAL_MAX_CONCURRENCY", "1")
    openai.script(Response(fault="silent"))
    metric = BiasMetric("openai/gpt-5.4")
    stalled = asyncio.create_task(metric.a_measure("", SEXIST))
    while not openai.requests:  # noqa: ASYNC110 (the server is another thread)
        await asyncio.sleep(0.01)
    stalled.cancel()
    assert (await asyncio.wait_for(metric.a_measure("", SEXIST), 20)).biased
