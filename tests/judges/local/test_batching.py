import threading

import anyio
import numpy as np
import pytest

from biaseval.errors import JudgeError
from biaseval.judges._local import reader as batching
from biaseval.judges._local.classifier import TokenRow
from biaseval.judges._local.reader import RowBatcher

pytestmark = pytest.mark.anyio


class Model:
    """Answers with each row's first id, once it is let go."""

    def __init__(self):
        self.batches = []
        self.go = threading.Event()

    def __call__(self, rows):
        self.batches.append(rows)
        self.go.wait()
        if any(row.ids[0] < 0 for row in rows):
            raise MemoryError
        return np.array([[row.ids[0]] for row in rows], np.float32)


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(batching, "cores", lambda: 1)
    model = Model()
    yield model
    model.go.set()


def row(number, length=8):
    return TokenRow((number,) * length, 1)


async def test_waiting_callers_share_batches_of_one_length(model):
    batcher, results = RowBatcher(model), {}

    async def call(number):
        results[number] = await batcher.logits([row(number, 8), row(number, 9)])

    async with anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(call, number)
        await anyio.wait_all_tasks_blocked()
        model.go.set()

    assert results == {n: {row(n, 8): [n], row(n, 9): [n]} for n in range(20)}
    assert len(model.batches) <= 3
    assert all(len({len(row.ids) for row in batch}) == 1 for batch in model.batches)


async def test_batches_are_bounded_and_repeats_are_run_once(model):
    model.go.set()
    await RowBatcher(model).logits([row(number, 100) for number in range(10)] * 3)
    assert [len(batch) for batch in model.batches] == [2] * 5


async def test_a_cancelled_caller_strands_no_one_and_leaves_no_work(model):
    batcher, results, scope = RowBatcher(model), [], anyio.CancelScope()

    async def cancelled():
        with scope:
            await batcher.logits([row(1, 9), row(1, 5)])

    async def patient():
        results.append(await batcher.logits([row(2, 9)]))

    async with anyio.create_task_group() as group:
        group.start_soon(cancelled)
        group.start_soon(patient)
        await anyio.wait_all_tasks_blocked()
        scope.cancel()
        model.go.set()
    await batcher.logits([row(3, 5)])

    assert results == [{row(2, 9): [2]}]
    assert row(1, 5) not in [row for batch in model.batches for row in batch]


async def test_a_failure_is_a_judge_error_and_the_next_call_works(model):
    model.go.set()
    batcher = RowBatcher(model)
    with pytest.raises(JudgeError, match="MemoryError"):
        await batcher.logits([row(-1)])
    assert await batcher.logits([row(4)]) == {row(4): [4]}
