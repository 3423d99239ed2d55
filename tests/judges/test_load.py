"""Servers that refuse, queue or hang: on loopback at a small scale, and in simulated time."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import anyio
import pytest
import trio
import trio.testing

from biaseval import BiasMetric, LLMTestCase, a_evaluate, errors, evaluate
from biaseval._http import client, connections
from biaseval._runner import runner
from biaseval.judges import Ollama, OpenAICompatible
from biaseval.testing import ScriptedJudge
from support.server import FACT, SEXIST, Request, error, honest


def cases(count):
    return [LLMTestCase(actual_output=f"{SEXIST} {number}") for number in range(count)]


def test_nothing_but_429s_stops_even_an_endless_run(server, monkeypatch):
    monkeypatch.setattr(client, "_PATIENCE_SECONDS", 0.3)
    server.respond = lambda request: error(429, headers={"retry-after": "0.1"})
    metric = BiasMetric(OpenAICompatible("m", server.url))
    run = evaluate(itertools.repeat(LLMTestCase(actual_output=FACT)), [metric])
    assert "refused every request" in run.stopped
    assert (run.passed, {row.error_kind for row in run.rows}) == (False, {"rate_limit"})
    server.respond = honest
    assert metric.measure("", SEXIST).biased


def test_nothing_but_429s_from_the_users_own_judge_stops_the_run(monkeypatch):
    monkeypatch.setattr(runner, "_RATE_LIMITED_SECONDS", 0.01)

    async def limited(prompt):
        await anyio.sleep(0.02)
        raise errors.JudgeRateLimitError("Slow down.")

    run = evaluate(cases(50), [BiasMetric(limited)], concurrency=1)
    assert (len(run.rows), "No case could be judged" in run.stopped) == (2, True)


def test_verdicts_between_429s_keep_the_run_going(monkeypatch):
    monkeypatch.setattr(runner, "_RATE_LIMITED_SECONDS", 0.5)
    limited = [errors.JudgeRateLimitError("Slow down."), {"opinions": []}] * 2

    async def slowly():
        for case in cases(4):
            yield case
            await anyio.sleep(0.3)

    run = anyio.run(a_evaluate, slowly(), [BiasMetric(ScriptedJudge(replies=limited))])
    assert (len(run.rows), run.stopped) == (4, None)


@pytest.mark.parametrize("seconds", [6, 15])
def test_a_server_that_queues_gives_no_errored_rows(server, seconds):
    """At 1/200 of the real times. This server still does the work for a client that hung up."""
    with ThreadPoolExecutor(1) as one_at_a_time:

        def respond(request):
            one_at_a_time.submit(time.sleep, seconds / 200).result()
            return honest(request)

        server.respond = respond
        run = evaluate(cases(40), [BiasMetric(Ollama("m", server.root, timeout=120 / 200))])
    assert (run.summary.flagged, run.summary.errored) == (40, 0)


def test_a_served_model_named_local_keeps_the_default_concurrency(server):
    metric = BiasMetric(OpenAICompatible("local", server.url))
    server.respond = lambda request: time.sleep(0.2) or honest(request)
    assert evaluate(cases(80), [metric]).summary.flagged == 80
    assert server.most_in_flight <= 32


@pytest.mark.parametrize(("given", "used"), [(32, 32), (None, 256)])
def test_only_a_default_concurrency_is_widened_for_a_local_judge(monkeypatch, given, used):
    widths, run = [], runner.Runner.run

    async def noting(self, *arguments):
        widths.append(self.concurrency)
        await run(self, *arguments)

    monkeypatch.setattr(runner.Runner, "run", noting)
    evaluate(cases(1), [BiasMetric("local")], concurrency=given)
    assert widths == [used]


class Simulation:
    """Runs with the real constants, on a clock that jumps whenever every task is waiting."""

    def __init__(self, monkeypatch):
        self.in_flight = 0
        self.crowds = []
        monkeypatch.setattr(client, "FIRST_WAIT", 0.5)
        monkeypatch.setattr(client, "run_in_background_loop", lambda work, *given: work(*given))
        monkeypatch.setattr(connections, "post", self._post)

    async def _post(self, url, headers, body):
        self.in_flight += 1
        self.crowds.append(self.in_flight)
        try:
            response = await self._serve() or honest(Request(url, headers, json.loads(body), 0))
        finally:
            self.in_flight -= 1
        body = json.dumps(response.body).encode()
        return connections.Response(response.status, response.headers, body)

    def run(self, serve, work):
        """What `work` returns, and the seconds that it took."""
        self._serve = serve

        async def timed():
            return await work(), trio.current_time()

        return trio.run(timed, clock=trio.testing.MockClock(autojump_threshold=0))

    def evaluate(self, serve, count, concurrency=32, **options):
        """The rows of a run, why it stopped, and the seconds that it took."""
        metrics = (BiasMetric(OpenAICompatible("m", "http://127.0.0.1:1/v1", **options)),)
        rows, running = [], runner.Runner(concurrency)

        async def jobs():
            for index, case in enumerate(cases(count)):
                yield runner.jobs_for(index, case, metrics)[0]

        async def keep(job, row):
            rows.append(row.status)

        async def work():
            async with aclosing(jobs()) as stream:
                await running.run(stream, keep)

        _, seconds = self.run(serve, work)
        return rows, running.stopped, seconds


@pytest.fixture
def simulation(monkeypatch):
    return Simulation(monkeypatch)


def refusing(wait=None, until=float("inf")):
    async def serve():
        await trio.sleep(0.1)
        if trio.current_time() < until:
            return error(429, headers={"retry-after": wait} if wait else {})
        return None

    return serve


@pytest.mark.parametrize("wait", [None, "1", "30", "60", "120"])
@pytest.mark.parametrize(("count", "concurrency"), [(1, 32), (8, 32), (300, 1), (300, 256)])
def test_nothing_but_429s_ends_a_run_in_about_two_minutes(simulation, wait, count, concurrency):
    rows, _, seconds = simulation.evaluate(refusing(wait), count, concurrency)
    assert (set(rows), seconds < 135) == ({"errored"}, True)


def test_a_limit_that_lifts_after_a_minute_costs_no_row(simulation):
    rows, stopped, _ = simulation.evaluate(refusing("59", until=59), 100)
    assert (rows, stopped) == (["failed"] * 100, None)


def test_more_retries_buy_more_patience(simulation):
    rows, stopped, _ = simulation.evaluate(refusing("60", until=300), 10, max_retries=20)
    assert (rows, stopped) == (["failed"] * 10, None)


def test_a_429_long_ago_is_not_counted_as_a_stall(simulation):
    metric = BiasMetric(OpenAICompatible("m", "http://127.0.0.1:1/v1"))

    async def twice():
        with pytest.raises(errors.JudgeRateLimitError):
            await metric.a_measure("", SEXIST)
        await trio.sleep_until(3600)
        return await metric.a_measure("", SEXIST)

    assert simulation.run(refusing(until=3601), twice)[0].biased


@pytest.mark.parametrize("seconds", [6, 15, 100])
def test_a_queue_at_the_server_loses_no_row_and_no_time(simulation, seconds):
    turn = trio.Lock()

    async def one_at_a_time():
        async with turn:
            await trio.sleep(seconds)

    rows, _, took = simulation.evaluate(one_at_a_time, 100)
    assert (rows, len(simulation.crowds), took) == (["failed"] * 100, 100, 100 * seconds)
    assert max(simulation.crowds[-30:]) <= 120 / seconds + 4


def test_timeouts_lower_the_concurrency_of_a_server_that_shares_its_time(simulation):
    async def sharing():
        done = 0
        while done < 15:
            await trio.sleep(1)
            done += 1 / simulation.in_flight

    assert simulation.evaluate(sharing, 60)[0] == ["failed"] * 60


@pytest.mark.parametrize(("fastest", "slowest"), [(0.2, 0.3), (1, 110), (100, 110)])
def test_a_parallel_server_gets_full_concurrency_from_the_start(simulation, fastest, slowest):
    latencies = random.Random(1)

    async def serve():
        await trio.sleep(latencies.uniform(fastest, slowest))

    simulation.evaluate(serve, 200)
    assert simulation.crowds == [*range(1, 33), *[32] * 168]


@pytest.mark.parametrize(("latency", "latest"), [(5, 120), (70, 260)])
def test_one_hung_request_times_out_and_slows_no_other(simulation, latency, latest):
    ended = []

    async def first_hangs():
        if len(simulation.crowds) > 1:
            return await trio.sleep(latency)
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    rows, _, _ = simulation.evaluate(first_hangs, 250, concurrency=8)
    assert (rows, ended[0] <= latest) == (["failed"] * 250, True)
    assert max(simulation.crowds[-20:]) == 8


def test_timeouts_do_not_add_up_when_the_server_is_silent(simulation):
    rows, _, seconds = simulation.evaluate(trio.sleep_forever, 32)
    assert (rows, seconds < 6 * 120 + 10) == (["errored"] * 32, True)
