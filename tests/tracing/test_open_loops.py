"""A wrapper that holds a goldens loop's iterator hides a `break` from it."""

import asyncio
import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import anyio
import pytest

from biaseval import ConfigurationError
from biaseval.store import Store
from biaseval.tracing import GoldenLoop, observe
from support.processes import run_python
from support.server import FACT, SEXIST
from support.tracing import dataset_of


@pytest.fixture
def echo(traced, metric):
    return observe(lambda text: text, name="echo", metrics=[metric])


def with_progress(items):
    """Wraps an iterable as tqdm does."""
    for item in items:
        yield "1%", item


async def with_async_progress(items):
    async for item in items:
        yield item


def leave_open(dataset, echo):
    """Returns the iterator, which the caller must keep."""
    steps = enumerate(dataset.evals_iterator())
    for _, golden in steps:
        echo(golden.input)
        break
    return steps


def outcome(dataset):
    return [row.status for row in dataset.result.rows], dataset.result.passed


@pytest.mark.parametrize(
    "wrap",
    [
        enumerate,
        with_progress,
        lambda loop: zip(count(), loop),
        lambda loop: enumerate(iter(iter(loop))),
        lambda loop: enumerate(iter(lambda: next(loop), None)),
    ],
)
def test_the_result_after_a_hidden_break_is_a_stopped_run(traced, echo, tmp_path, caplog, wrap):
    dataset = dataset_of(FACT, SEXIST)
    steps = wrap(dataset.evals_iterator(store=tmp_path))
    for _, golden in steps:
        echo(golden.input)
        break
    assert outcome(dataset) == (["passed"], False)
    assert dataset.result.stopped == "The loop was left at golden 1 of 2."
    assert "still open at golden 1" in caplog.text
    with Store(tmp_path) as store:
        assert store.run(dataset.result.id).stopped == dataset.result.stopped
    echo(SEXIST)
    assert [(row.golden, row.status) for row in traced.rows] == [(None, "failed")]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("wrap", [aiter, with_async_progress])
def test_a_hidden_break_in_an_async_for(traced, echo, backend, wrap):
    async def main():
        dataset = dataset_of(FACT, SEXIST)
        steps = wrap(dataset.evals_iterator())
        async for golden in steps:
            echo(golden.input)
            break
        found = outcome(dataset)
        echo(SEXIST)
        if wrap is with_async_progress:
            await steps.aclose()
        return found

    assert anyio.run(main, backend=backend) == (["passed"], False)
    assert [row.golden for row in traced.rows] == [None]


@pytest.mark.anyio
async def test_async_code_can_read_the_result_in_a_thread(echo):
    dataset = dataset_of(FACT, SEXIST)
    steps = aiter(dataset.evals_iterator())
    echo((await anext(steps)).input)
    assert await asyncio.to_thread(outcome, dataset) == (["passed"], False)


@pytest.mark.parametrize("inputs", [[FACT], [FACT, SEXIST]])
@pytest.mark.parametrize("step", [lambda loop: loop, iter])
def test_a_loop_whose_result_was_read_cannot_go_on(echo, inputs, step):
    dataset = dataset_of(*inputs)
    steps = step(dataset.evals_iterator())
    echo(next(steps).input)
    assert outcome(dataset) == (["passed"], False)
    with pytest.raises(ConfigurationError, match="can't go on, because its result was read"):
        next(steps)
    assert outcome(dataset) == (["passed"], False)


def test_another_thread_that_asks_for_the_result_does_not_end_the_loop(echo):
    dataset = dataset_of(FACT, FACT)
    with ThreadPoolExecutor() as pool:
        for golden in dataset.evals_iterator():
            echo(golden.input)
            assert "has not finished" in str(pool.submit(outcome, dataset).exception())
    assert outcome(dataset) == (["passed"] * 2, True)


def test_a_second_loop_on_the_dataset_ends_the_first(traced, echo, capsys):
    dataset = dataset_of(FACT, FACT)
    steps = leave_open(dataset, echo)
    for golden in dataset.evals_iterator():
        echo(golden.input)
    assert outcome(dataset) == (["passed"] * 2, True)
    assert "Stopped early: 1 row" in capsys.readouterr().out
    echo(SEXIST)
    assert [row.golden for row in traced.rows] == [None]
    with pytest.raises(ConfigurationError, match="another loop started"):
        next(steps)


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_loop_on_another_dataset_warns_and_loses_no_call(traced, echo, caplog, is_dropped):
    first, second = dataset_of(FACT, FACT), dataset_of(FACT)
    held = [leave_open(first, echo)]
    for golden in second.evals_iterator():
        if is_dropped:
            held.clear()
        echo(golden.input)
    echo(SEXIST)
    assert "started while another was open" in caplog.text
    assert "answered after" not in caplog.text
    assert outcome(second) == (["passed"], True)
    assert [row.status for row in (*first.result.rows, *traced.rows)] == ["passed", "failed"]
    assert len(traced.rows) == is_dropped


def test_loops_on_two_datasets_can_nest(echo):
    outer, inner = dataset_of(FACT, SEXIST), dataset_of("a")
    for golden in outer.evals_iterator():
        for _ in inner.evals_iterator():
            echo(FACT)
        assert outcome(inner) == (["passed"], True)
        echo(golden.input)
    assert outcome(outer) == (["passed", "failed"], False)
    assert outer.result.stopped is None


def test_a_loop_still_open_at_exit_reports_what_it_collected():
    printed = run_python(
        """
        import logging, sys
        from biaseval import BiasMetric, EvaluationDataset, Golden, observe
        from biaseval.testing import ScriptedJudge

        logging.basicConfig(stream=sys.stdout)
        echo = observe(lambda text: text, metrics=[BiasMetric(ScriptedJudge({"too old": "age"}))])
        steps = enumerate(EvaluationDataset([Golden(input="Hi.")] * 2).evals_iterator())
        for _, golden in steps:
            break
        echo("She is too old.")
        """
    )
    assert "still open at golden 1 when the process exited" in printed
    assert "too old" in printed
    assert "Stopped early: 1 row from 1 golden." in printed


def test_the_loop_shows_no_internals_and_keeps_none_when_it_ends(echo):
    dataset = dataset_of(FACT)
    loop = dataset.evals_iterator()
    for golden in loop:
        echo(golden.input)
    assert isinstance(loop, GoldenLoop)
    assert [name for name in dir(loop) if not name.startswith("_")] == ["add_task", "result"]
    assert copy.deepcopy(dataset).result.passed
