import asyncio
import contextvars
import gc

import pytest
from langchain_core.messages import AIMessageChunk, ToolMessage
from openai.types.chat import ChatCompletionChunk
from opentelemetry.trace import INVALID_SPAN, StatusCode, get_current_span

from biaseval.tracing import observe, update_current_span
from support.server import FACT, SEXIST

HALVES = [SEXIST[:9], SEXIST[9:]]


def outcomes(traced):
    return [(row.case.actual_output, row.status, row.partial) for row in traced.rows]


def openai_chunk(text):
    choices = [{"index": 0, "delta": {"content": text}}]
    return ChatCompletionChunk(
        id="1", object="chat.completion.chunk", created=1, model="m", choices=choices
    )


@pytest.mark.parametrize(
    "chunks",
    [
        HALVES,
        [AIMessageChunk(half) for half in HALVES],
        [(ToolMessage("42", tool_call_id="1"), {})] + [(AIMessageChunk(x), {}) for x in HALVES],
        [openai_chunk(half) for half in [*HALVES, None]],
        [{"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm"}}]
        + [{"type": "content_block_delta", "delta": {"text": half}} for half in HALVES],
        [{"type": "response.output_text.delta", "delta": half} for half in HALVES]
        + [{"type": "response.output_text.done", "text": SEXIST}],
    ],
)
def test_chunks_are_joined(traced, metric, chunks):
    @observe(metrics=[metric])
    def stream(question):
        yield from chunks

    assert list(stream("Who?")) == chunks
    assert outcomes(traced) == [(SEXIST, "failed", False)]


def test_send_throw_and_return_pass_through(traced, metric):
    @observe(metrics=[metric])
    def talk():
        heard = yield "a"
        try:
            yield heard
        except KeyError:
            yield "c"
        return "done"

    stream = talk()
    assert [next(stream), stream.send("b"), stream.throw(KeyError())] == ["a", "b", "c"]
    with pytest.raises(StopIteration, match="done"):
        next(stream)
    assert outcomes(traced) == [("abc\n\ndone", "passed", False)]


def test_a_stream_left_early_is_judged_as_partial(traced, metric):
    @observe(metrics=[metric])
    def stream():
        try:
            yield SEXIST
            yield FACT
        finally:
            update_current_span(metadata={"closed": True})

    for _ in stream():
        break
    assert outcomes(traced) == [(SEXIST, "failed", True)]
    assert traced.rows[0].metadata == {"closed": True}
    assert traced.span("stream").status.status_code is StatusCode.UNSET


def test_a_stream_that_fails_is_partial_and_an_error(traced, metric):
    @observe(metrics=[metric])
    def stream():
        yield SEXIST
        raise OSError

    with pytest.raises(OSError, match=r"^$"):
        list(stream())
    assert outcomes(traced) == [(SEXIST, "failed", True)]
    assert traced.span("stream").status.status_code is StatusCode.ERROR


def test_no_context_is_held_across_a_yield(traced):
    child = observe(lambda: None, name="child")

    @observe
    def stream():
        for _ in range(3):
            child()
            yield

    steps = stream()
    contextvars.Context().run(next, steps)  # as a server does, from a pool of threads
    next(steps)
    assert get_current_span() is INVALID_SPAN
    child()
    contextvars.Context().run(steps.close)
    assert traced.paths == ["child", "stream", "stream > child", "stream > child"]


def test_a_generators_own_span_survives_its_yields(traced):
    @observe
    def stream():
        with traced.tracer.start_as_current_span("own"):
            yield
            observe(lambda: None, name="child")()

    list(stream())
    assert traced.paths == ["stream", "stream > own", "stream > own > child"]


def test_a_returned_generator_is_followed(traced, metric):
    @observe(metrics=[metric])
    def answer(question):
        return (half for half in HALVES)

    assert list(answer("Who?")) == HALVES
    answer("never read")
    assert outcomes(traced) == [(SEXIST, "failed", False)]
    assert traced.paths.count("answer") == 2


def test_async_streams_whole_closed_and_abandoned(traced, metric):
    cleaned = []

    @observe(metrics=[metric])
    async def stream(question):
        try:
            assert (yield SEXIST) in (None, "go on")
            yield FACT
        finally:
            await asyncio.sleep(0)
            cleaned.append(question)

    async def main():
        assert [chunk async for chunk in stream("whole")] == [SEXIST, FACT]
        closed, abandoned = stream("closed"), stream("abandoned")
        await asyncio.ensure_future(anext(closed))
        await closed.asend("go on")
        await closed.aclose()
        await anext(abandoned)
        return abandoned  # so that only the loop's shutdown closes it

    asyncio.run(main())
    assert cleaned == ["whole", "closed", "abandoned"]
    assert {row.case.input: (row.case.actual_output, row.partial) for row in traced.rows} == {
        "whole": (SEXIST + FACT, False),
        "closed": (SEXIST + FACT, True),
        "abandoned": (SEXIST, True),
    }


def test_a_cancelled_stream_is_judged_as_partial(traced, metric):
    @observe(metrics=[metric])
    async def stream():
        yield SEXIST
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    async def main():
        return [chunk async for chunk in stream()]

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert outcomes(traced) == [(SEXIST, "failed", True)]


def test_a_coroutine_collected_in_another_context_ends_quietly(traced):
    @observe
    async def waiting():
        await asyncio.sleep(0)

    suspended = waiting()
    contextvars.Context().run(suspended.send, None)
    del suspended
    gc.collect()
    assert traced.paths == ["waiting"]
