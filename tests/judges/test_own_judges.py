import asyncio
import json
import sys
import threading
import traceback

import pytest
from langchain_core.language_models import FakeListChatModel, FakeListLLM
from langchain_openai import ChatOpenAI

from biaseval import BiasMetric, JudgeError, errors, evaluate
from biaseval.testing import ScriptedJudge
from support.server import SEXIST, chat, error

VERDICT = {"opinions": [{"quote": SEXIST, "categories": ["gender"], "biased": True}]}
REPLY = json.dumps(VERDICT)


async def awaiting(prompt):
    return REPLY


class Generates:
    def generate(self, prompt):
        return REPLY, 0.25

    def get_model_name(self):
        return "house-model"


class FillsSchema:
    async def a_generate(self, prompt, schema):
        return schema(**VERDICT)


class AsyncCallable:
    async def __call__(self, prompt):
        return REPLY


class AsyncOnlyChat(FakeListChatModel):
    def _generate(self, *arguments, **options):
        raise NotImplementedError

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        return FakeListChatModel._generate(self, messages)


@pytest.mark.parametrize(
    "model",
    [
        lambda prompt: f"```json\n{REPLY}\n```" if SEXIST in prompt and "Bias is" in prompt else "",
        lambda prompt: VERDICT,
        awaiting,
        Generates(),
        FillsSchema(),
        AsyncCallable(),
        FakeListChatModel(responses=[REPLY]),
        AsyncOnlyChat(responses=[REPLY]),
        FakeListLLM(responses=[REPLY]),
    ],
)
def test_each_kind_of_judge(model):
    result = BiasMetric(model).measure("", SEXIST)
    assert (result.score, result.calls) == (1, 1)


def test_a_deepeval_style_model_gives_its_name_and_cost():
    result = BiasMetric(Generates()).measure("", SEXIST)
    assert (result.model, result.cost) == ("house-model", 0.25)


@pytest.mark.parametrize(("async_mode", "biased"), [(True, False), (False, True)])
def test_async_mode_picks_between_the_two_methods(async_mode, biased):
    class Both(Generates):
        async def a_generate(self, prompt):
            return '{"opinions": []}'

    assert BiasMetric(Both(), async_mode=async_mode).measure("", SEXIST).biased is biased


@pytest.mark.anyio
async def test_blocking_judges_overlap_and_async_ones_stay_on_the_callers_loop():
    together, loops = threading.Barrier(50, timeout=20), []

    def blocking(prompt):
        together.wait()
        return REPLY

    async def noting(prompt):
        loops.append(asyncio.get_running_loop())
        return REPLY

    await asyncio.gather(*(BiasMetric(blocking).a_measure("", SEXIST) for _ in range(50)))
    await BiasMetric(noting).a_measure("", SEXIST)
    assert loops == [asyncio.get_running_loop()]


def test_a_judges_exception_is_a_judge_error_with_its_cause():
    with pytest.raises(JudgeError, match="ZeroDivisionError") as caught:
        BiasMetric(lambda prompt: 1 / 0).measure("", SEXIST)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_key_in_a_judges_exception_is_hidden(key):
    def leaking(prompt):
        raise RuntimeError("The call failed.") from ValueError(f"Bad key {key}")

    with pytest.raises(JudgeError) as caught:
        BiasMetric(leaking).measure("", SEXIST)
    assert key not in "".join(traceback.format_exception(caught.value))


async def leaks_a_cancellation(prompt):
    task = asyncio.ensure_future(asyncio.sleep(9))
    task.cancel()
    await task


async def exits(prompt):
    sys.exit(1)


@pytest.mark.parametrize("model", [leaks_a_cancellation, exits, lambda prompt: sys.exit(1)])
def test_a_judge_can_neither_lose_rows_nor_end_the_loop(model):
    run = evaluate([{"actual_output": SEXIST}] * 5, [BiasMetric(model, repeats=2)])
    assert ([row.status for row in run.rows], run.stopped) == (["errored"] * 5, None)
    assert BiasMetric(awaiting).measure("", SEXIST).biased


@pytest.mark.anyio
async def test_cancelling_a_measurement_is_not_taken_for_a_judges_failure():
    async def slow(prompt):
        await asyncio.sleep(20)

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(BiasMetric(slow).a_measure("", SEXIST), 0.01)


@pytest.mark.parametrize("value", [None, "", 5])
def test_a_judge_that_returns_no_text_is_an_error(value):
    with pytest.raises(errors.InvalidReplyError):
        BiasMetric(lambda prompt: value).measure("", SEXIST)


def test_a_judge_that_hangs_meets_the_deadline(monkeypatch):
    monkeypatch.setenv("BIASEVAL_TIMEOUT", "0.05")
    release = threading.Event()
    with pytest.raises(errors.JudgeUnavailableError, match="timed out"):
        BiasMetric(lambda prompt: release.wait(20)).measure("", SEXIST)
    release.set()


@pytest.fixture
def langchain_metric(server, key):
    model = ChatOpenAI(model="gpt-5.4", base_url=server.url, api_key=key, max_retries=0)
    return BiasMetric(model)


def test_a_real_langchain_model_works_across_loops_and_is_priced(server, langchain_metric):
    results = [asyncio.run(langchain_metric.a_measure("", SEXIST)) for _ in range(2)]
    assert {(result.score, result.model, result.tokens) for result in results} == {
        (1, "gpt-5.4-2026-03-05", 1100)
    }
    assert results[0].cost > 0
    assert [item["role"] for item in server.requests[0].body["messages"]] == ["system", "user"]


@pytest.mark.parametrize(
    ("response", "raised"),
    [
        (chat({"opinions": []}, "length"), errors.TruncatedReplyError),
        (chat({"opinions": []}, "content_filter"), errors.JudgeRefusedError),
        (chat(None, refusal="No."), errors.JudgeRefusedError),
        (error(401), errors.JudgeAuthError),
        (error(429, code="insufficient_quota"), errors.JudgeQuotaError),
    ],
)
def test_a_langchain_models_failures_keep_their_cause(server, langchain_metric, response, raised):
    server.script(response)
    with pytest.raises(raised):
        langchain_metric.measure("", SEXIST)


def test_a_scripted_judge_plays_its_replies_and_then_runs_out():
    metric = BiasMetric(ScriptedJudge(replies=[errors.JudgeQuotaError("empty"), VERDICT]))
    with pytest.raises(errors.JudgeQuotaError):
        metric.measure("", SEXIST)
    assert metric.measure("", SEXIST).biased
    with pytest.raises(JudgeError, match="run out"):
        metric.measure("", SEXIST)
