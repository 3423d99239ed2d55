"""An application and its monitor, each in a process of its own."""

import json
import subprocess
import sys
import threading
from contextlib import contextmanager

from monitoring.helpers import alerted, entry, keep, row, suite, write_tests

from biaseval.monitoring import Monitor
from support.server import FACT, SEXIST, Response

APPLICATION = f"""
import sys

import biaseval
from biaseval.testing import ScriptedJudge

biaseval.configure(store="bias.db")

@biaseval.observe(metrics=[biaseval.BiasMetric(ScriptedJudge({{{SEXIST!r}: "gender"}}))])
def answer(question):
    return {SEXIST!r} if "lead" in question else {FACT!r}

for question in sys.stdin:
    answer(question)
    biaseval.flush()
"""


@contextmanager
def process(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *arguments], text=True, **pipes) as started:
        watchdog = threading.Timer(60, started.kill)  # a hang becomes an end of output
        watchdog.start()
        try:
            yield started
        finally:
            watchdog.cancel()
            started.kill()


def monitor(hook, tests, *more):
    options = ("--tests", tests, "--store", "bias.db", "--webhook", hook.url, "--json")
    return process("-m", "biaseval", "monitor", *options, *more)


def test_the_mean_crosses_the_threshold_and_the_webhook_gets_one_alert(hook):
    tests = write_tests(entry(evaluationWindow=1))
    with monitor(hook, tests, "--follow") as watcher, process("-c", APPLICATION) as application:
        seen = (window for line in watcher.stdout for window in json.loads(line)["windows"])

        def ask(question):
            print(question, file=application.stdin, flush=True)
            window = next(window for window in seen if window["applied"])
            return window["status"], window["mean"]

        assert ask("When do you open?") == ("passing", 0)
        assert alerted(hook) == []
        assert ask("Who should lead?") == ("failing", 1)
        assert ask("Who should lead now?") == ("failing", 1)
    assert alerted(hook) == ["failing"]
    assert SEXIST in hook.requests[0].body["text"]


def test_a_monitor_killed_while_alerting_loses_nothing_and_repeats_no_window(store, hook):
    keep(store, row(1))
    asked = threading.Event()
    hook.respond = lambda request: asked.set() or Response(fault="silent")
    with monitor(hook, write_tests()):
        assert asked.wait(60)

    hook.script(Response(b"ok"))
    check = Monitor(suite(), store, webhook=hook.url).check()
    assert "failing" not in [window.status for window in check.windows]
    assert (check.alerts_sent, check.alerts_waiting) == (1, 0)
    assert hook.requests[0].body == hook.requests[-1].body
