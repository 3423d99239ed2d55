import signal
import subprocess
import sys
import threading

import pytest

from support.cli import answers_file, biaseval_json
from support.processes import BIASEVAL
from support.server import FACT, SEXIST, Response, honest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

IN_FLIGHT = 16


@pytest.mark.parametrize(("name", "code"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_a_rerun_repeats_only_the_calls_that_were_in_flight(remote, name, code):
    command = ["score", answers_file(*[SEXIST, FACT] * 100), "--concurrency", str(IN_FLIGHT)]
    halfway = threading.Event()

    def stalling(request):
        if len(remote.requests) < 100:
            return honest(request)
        halfway.set()
        return Response(fault="silent")

    remote.respond = stalling
    with subprocess.Popen(
        [*BIASEVAL, *command],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
    ) as process:
        reached = halfway.wait(60)
        process.send_signal(getattr(signal, name))
    assert (reached, process.returncode) == (True, code)
    [unfinished] = biaseval_json("runs")["runs"]
    assert unfinished["stopped"]
    assert unfinished["summaries"]["bias"]["applied"] >= 100 - 2 * IN_FLIGHT

    remote.respond = honest
    resumed = biaseval_json(*command)
    assert len(remote.requests) <= 200 + IN_FLIGHT
    assert resumed["rows"] == biaseval_json(*command, "--no-store")["rows"]
