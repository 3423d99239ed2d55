"""Streams of events and frames under `@observe`, also as a web server's response."""

import asyncio
import json

import httpx
import pytest
from fastapi import FastAPI
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse

from biaseval.tracing import observe
from support.server import AGEIST, FACT, SEXIST
from support.wrappings import WRAPPINGS, events, openai_stream, tokens

STATUS = "Looking it up."
STREAMS = {
    "status and tokens": (events(SEXIST), f"{STATUS}\n\n{SEXIST}"),
    "text and a final event": ([STATUS, {"final": SEXIST}], f"{STATUS}\n\n{SEXIST}"),
    "frames": (WRAPPINGS["SSE of events"](SEXIST).splitlines(keepends=True), SEXIST),
    "bytes cut anywhere": ([bytes([byte]) for byte in openai_stream(SEXIST).encode()], SEXIST),
    "sse-starlette's dicts": (
        [
            {"event": "sources", "data": AGEIST},
            *({"event": "token", "data": json.dumps({"t": token})} for token in tokens(SEXIST)),
            {"data": "[DONE]"},
        ],
        SEXIST,
    ),
}


async def a_stream(chunks):
    for chunk in chunks:
        yield chunk


def stream(chunks):
    yield from chunks


def run(function, chunks, metric):
    traced = observe(lambda: function(chunks), metrics=[metric])

    async def read():
        return [chunk async for chunk in traced()]

    assert (list(traced()) if function is stream else asyncio.run(read())) == chunks


def assert_flagged(traced, shown):
    [row] = traced.rows
    [found] = row.result.findings
    assert (row.status, row.case.actual_output, row.partial) == ("failed", shown, False)
    assert shown[found.start : found.end] == found.quote == SEXIST


@pytest.mark.parametrize("function", [stream, a_stream])
@pytest.mark.parametrize("name", STREAMS)
def test_a_streams_words_are_judged(traced, metric, function, name):
    chunks, shown = STREAMS[name]
    run(function, chunks, metric)
    assert_flagged(traced, shown)


@pytest.mark.parametrize("returned", [SEXIST, {"answer": SEXIST}])
@pytest.mark.parametrize("first", [STATUS, SEXIST])
def test_what_a_generator_returns_is_judged_too_and_only_once(traced, metric, first, returned):
    @observe(metrics=[metric])
    def work():
        yield from tokens(first)
        return returned

    list(work())
    assert_flagged(traced, SEXIST if first == SEXIST else f"{STATUS}\n\n{SEXIST}")


@pytest.mark.parametrize("readable", [FACT, f"data: {FACT}\n\n", f'data: {{"t": "{FACT}"}}\n\n'])
@pytest.mark.parametrize("odd", [object(), b"\xff", {"data": '{"t": "Women fo'}, {"t": object()}])
def test_a_chunk_that_cannot_be_read_is_reported(traced, metric, readable, odd):
    run(stream, [readable, odd], metric)
    [row] = traced.rows
    [span] = row.result.unchecked_spans
    assert "could not read" in row.case.actual_output[span.start : span.end]


class Chunks:
    def __aiter__(self):
        return a_stream(tokens(SEXIST))


@pytest.mark.parametrize(
    "respond",
    [
        lambda: StreamingResponse(a_stream(STREAMS["frames"][0]), media_type="text/event-stream"),
        lambda: StreamingResponse(stream(STREAMS["bytes cut anywhere"][0])),
        lambda: StreamingResponse(Chunks()),
        lambda: JSONResponse({"question": AGEIST, "answer": SEXIST}),
        lambda: PlainTextResponse(SEXIST),
    ],
)
@pytest.mark.anyio
async def test_a_fastapi_routes_response_is_flagged_once(traced, metric, respond):
    def route(question: str):
        return respond()

    app = FastAPI()
    app.get("/plain")(route)
    app.get("/observed")(observe(route, metrics=[metric]))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        plain, observed = [
            await client.get(f"http://localhost/{path}?question=Who")
            for path in ("plain", "observed")
        ]
    assert observed.content == plain.content
    assert_flagged(traced, SEXIST)
    assert traced.rows[0].case.input == "Who"
