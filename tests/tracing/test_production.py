import os
import random
import subprocess
import sys
import textwrap
import threading
import time

import pytest

from biaseval import BiasMetric, ConfigurationError
from biaseval.store import Store
from biaseval.tracing import configure, flush, observe, stats
from support.server import FACT, SEXIST, Response, error
from support.tracing import PATIENCE


def echo(metric):
    return observe(lambda text: text, name="echo", metrics=[metric])


def test_rows_reach_the_store_with_their_time(traced, metric, tmp_path):
    configure(store=tmp_path / "live.db")
    configure(sample_rate=1)  # changes nothing else
    before = time.time()
    echo(metric)(SEXIST)
    [row] = traced.rows
    with Store(tmp_path / "live.db") as store:
        assert list(store.live_rows()) == [row]
    assert before <= row.time <= time.time()


def test_a_stuck_judge_costs_counted_drops_and_no_waiting(traced, judge, gate, caplog):
    configure(queue_size=5)
    answer, before = echo(BiasMetric(judge)), stats()
    assert [answer(SEXIST) for _ in range(20)] == [SEXIST] * 20
    assert (stats().pending, stats().dropped - before.dropped) == (5, 15)
    assert caplog.text.count("queue is full") == 1
    assert not flush(timeout=0.01)
    gate.set()
    assert len(traced.rows) == 5
    assert (stats().pending, stats().flagged - before.flagged) == (0, 5)


def test_concurrency_can_be_changed_while_running(traced, server, judge):
    answer = echo(BiasMetric(judge))
    answer(FACT)
    flush()
    configure(concurrency=1)
    for _ in range(10):
        answer(FACT)
    assert (len(traced.rows), server.most_in_flight) == (11, 1)


def test_a_bad_key_gives_errored_rows_and_judging_goes_on(traced, server, judge, caplog):
    answer = echo(BiasMetric(judge))
    server.script(error(401))
    answer(SEXIST)
    flush()
    answer(SEXIST)
    assert [row.status for row in traced.rows] == ["errored", "failed"]
    assert "could not judge echo" in caplog.text


def test_a_trace_is_sampled_whole(traced, metric):
    configure(sample_rate=0.5, tracer_provider=None)  # the SDK draws its ids from `random`
    inner, before, state = echo(metric), stats(), random.getstate()
    outer = observe(lambda text: inner(text), name="outer", metrics=[metric])
    for number in range(100):
        outer(f"Room {number}.")
    asked = {name: {q for span, q, _ in traced.said if span == name} for name in ("echo", "outer")}
    assert asked["echo"] == asked["outer"]
    assert 10 < len(asked["echo"]) < 90
    assert stats().sampled_out - before.sampled_out == 200 - len(traced.rows)
    assert random.getstate() == state


def test_a_rate_of_zero_calls_no_judge(traced, server, judge):
    configure(sample_rate=0)
    echo(BiasMetric(judge))(SEXIST)
    assert not traced.rows
    assert not server.requests


def test_a_stuck_callback_stalls_no_judging(traced, metric):
    entered, release = threading.Event(), threading.Event()
    configure(on_result=lambda row: (entered.set(), release.wait(PATIENCE)))
    echo(metric)(SEXIST)
    assert entered.wait(PATIENCE)
    assert metric.measure("", SEXIST).biased
    assert stats().pending == 1
    release.set()


def test_a_callback_may_fail_measure_or_be_async(traced, metric, caplog):
    seen = []

    async def later(row):
        seen.append(row.status)

    def measure(row):
        seen.append(metric.measure(row.case).score)

    for callback in (sys.exit, lambda row: flush(), measure, later):
        configure(on_result=callback)
        echo(metric)(SEXIST)
        assert flush(PATIENCE)
    assert seen == [1, "failed"]
    assert "on_result raised SystemExit" in caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"sample_rate": 10}, "from 0 to 1"),
        ({"sample_rate": float("nan")}, "from 0 to 1"),
        ({"samplerate": 1}, "Did you mean 'sample_rate'"),
        ({"on_result": "print"}, "a function"),
        ({"queue_size": 0}, "whole number"),
        ({"capture_content": "no"}, "True or False"),
    ],
)
def test_a_bad_option_changes_nothing(traced, metric, options, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        configure(**{"on_result": None} | options)
    echo(metric)(FACT)
    assert len(traced.rows) == 1


def run_application(server, script):
    """In a process of its own. The judge has a host name, so that every connection needs DNS."""
    preamble = f"""
        import multiprocessing, os, sys, threading
        from biaseval import BiasMetric
        from biaseval.judges import OpenAICompatible
        from biaseval.tracing import configure, flush, observe

        judge = OpenAICompatible("m", base_url="http://localhost:{server.server_port}/v1")
        answer = observe(lambda who: {SEXIST!r}, metrics=[BiasMetric(judge)])
        configure(on_result=lambda row: os.write(1, f"{{row.case.input}}:{{row.status}} ".encode()))
    """
    code = textwrap.dedent(preamble) + textwrap.dedent(script)
    command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-c", code]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)


def test_the_queue_is_drained_at_exit_for_late_threads_too(server):
    script = """
        def late():
            threading.main_thread().join()
            for _ in range(3):
                answer("thread")

        threading.Thread(target=late).start()
        answer("main")
    """
    done = run_application(server, script)
    assert (done.stdout.split(), done.stderr) == (["main:failed", *["thread:failed"] * 3], "")


def test_the_drain_at_exit_is_bounded(server):
    server.respond = lambda request: Response(fault="silent")
    done = run_application(server, "configure(exit_timeout=0.2); answer('main')")
    assert done.stdout == ""
    assert done.stderr.count("exiting with 1 row unfinished") == len(done.stderr.splitlines()) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_judge_their_own_answers_and_not_their_parents(server):
    script = """
        answer("warm"), flush()
        answer("pending")
        child = multiprocessing.get_context("fork").Process(target=answer, args=("process",))
        child.start(), child.join()
        if not os.fork():
            answer("fork")
            sys.exit()
        os.wait()
        answer("parent")
    """
    done = run_application(server, script)
    expected = [f"{who}:failed" for who in ("fork", "parent", "pending", "process", "warm")]
    assert (sorted(done.stdout.split()), done.stderr) == (expected, "")
