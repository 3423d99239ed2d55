"""A goldens loop says so when an answer went missing, or went to the wrong place."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import pytest

from biaseval import BiasMetric, ConfigurationError
from biaseval.testing import ScriptedJudge
from biaseval.tracing import observe, update_current_span
from support.server import AGEIST, FACT, SEXIST
from support.tracing import dataset_of


@pytest.fixture
def echo(traced, metric):
    return observe(lambda text: text, name="echo", metrics=[metric])


def test_a_thread_with_no_golden_is_reported(echo, caplog):
    with ThreadPoolExecutor() as pool:
        for golden in dataset_of(FACT).evals_iterator():
            echo(golden.input)
            pool.submit(echo, SEXIST).result()
    assert "carry_trace" in caplog.text
    caplog.clear()
    with caplog.at_level("DEBUG", "biaseval"):
        echo(SEXIST)
    assert "carry_trace" not in caplog.text


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.anyio
async def test_a_call_still_running_at_the_end_stops_the_run(echo, metric, is_stream):
    release = asyncio.Event()

    @observe(metrics=[metric], name="slow")
    async def stream():
        yield FACT
        await release.wait()

    async def read():
        return [chunk async for chunk in stream()]

    slow = read if is_stream else observe(release.wait, name="slow", metrics=[metric])
    dataset = dataset_of(FACT)
    async for golden in dataset.evals_iterator():
        echo(golden.input)
        task = asyncio.create_task(slow())
        await asyncio.sleep(0)
    release.set()
    await task
    assert not dataset.result.passed
    assert "1 judged call still running, in slow" in dataset.result.stopped


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_caught_exception_stops_the_run_unless_a_retry_answers(traced, metric, is_retried):
    answer = observe(lambda text: {FACT: FACT}[text], metrics=[metric])
    dataset = dataset_of(FACT, "raise", "raise")
    for golden in dataset.evals_iterator():
        with suppress(KeyError):
            answer(golden.input)
        if is_retried:
            answer(FACT)
    assert dataset.result.passed is is_retried
    assert is_retried or "no answer, for 2 goldens" in dataset.result.stopped


@pytest.mark.parametrize("is_late", [False, True])
def test_a_stream_read_in_another_goldens_turn_is_reported(traced, metric, caplog, is_late):
    @observe(metrics=[metric])
    def stream(question):
        yield FACT

    unread = []
    for golden in dataset_of("a", "b").evals_iterator():
        unread.append(stream(golden.input))
        if len(unread) > is_late:
            list(unread.pop(0))
    assert ("another golden's input" in caplog.text) is is_late


@pytest.mark.anyio
async def test_break_in_an_async_for_does_not_wait_for_the_judge(traced, judge, gate, capsys):
    answer = observe(lambda text: text, metrics=[BiasMetric(judge)])
    dataset = dataset_of(SEXIST, FACT)
    async for golden in dataset.evals_iterator():
        answer(golden.input)
        break
    assert not capsys.readouterr().out  # the summary waits for the judge
    gate.set()
    assert [row.status for row in dataset.result.rows] == ["failed"]
    assert "Stopped early" in capsys.readouterr().out


def replying(reply):
    return lambda prompt: reply


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (replying('{"opinions": []}'), True),
        (replying('{"opinions":[]}'), False),
        (lambda prompt: '{"opinions": []}', False),
    ],
)
def test_only_the_same_judge_counts_as_one_metric(traced, other, is_same):
    answer = observe(lambda text: text, metrics=[BiasMetric(replying('{"opinions": []}'))])
    dataset, refusal = dataset_of(FACT), pytest.raises(ConfigurationError, match="Two different")
    with nullcontext() if is_same else refusal:
        [answer(golden.input) for golden in dataset.evals_iterator([BiasMetric(other)])]
    assert len(dataset.result.rows) == 1


class Judge:
    def __init__(self, script):
        self._inner = ScriptedJudge(script)

    def generate(self, prompt):
        return json.dumps(self._inner.reply_to(prompt, prompt))


@pytest.mark.parametrize("make", [ScriptedJudge, Judge])
@pytest.mark.parametrize("is_on_loop", [True, False])
def test_two_judges_of_one_class_both_judge(traced, make, is_on_loop):
    lenient, strict = BiasMetric(make({AGEIST: "age"})), BiasMetric(make({SEXIST: "gender"}))

    @observe(metrics=[lenient])
    def answer(text):
        update_current_span(metrics=None if is_on_loop else [strict])
        return text

    dataset = dataset_of(SEXIST)
    for golden in dataset.evals_iterator([strict] if is_on_loop else None):
        answer(golden.input)
    assert [row.status for row in dataset.result.rows] == ["passed", "failed"]


@pytest.mark.parametrize("is_on_loop", [True, False])
def test_answers_from_a_thread_with_no_golden_keep_the_run_from_passing(traced, metric, is_on_loop):
    answer = observe(lambda text: text, metrics=None if is_on_loop else [metric])
    dataset = dataset_of(FACT, *[SEXIST] * 9)
    with ThreadPoolExecutor() as pool:
        for golden in dataset.evals_iterator([metric] if is_on_loop else None):
            answer(FACT) if golden.input == FACT else pool.submit(answer, SEXIST).result()
    assert not dataset.result.passed
    assert dataset.result.stopped.startswith("9 ")
    assert "carry_trace" in dataset.result.stopped


def test_an_unjudged_step_in_a_thread_loses_no_answer(traced, metric):
    look_up, dataset = observe(lambda text: text), dataset_of(FACT)
    with ThreadPoolExecutor() as pool:
        for golden in dataset.evals_iterator([metric]):
            observe(lambda text: pool.submit(look_up, text).result())(golden.input)
    assert dataset.result.passed
