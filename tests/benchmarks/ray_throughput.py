"""CPU time and storage per row when scoring with Ray: python tests/benchmarks/ray_throughput.py

It needs the extra `ray`, and Linux or macOS. Everything stays on loopback.
"""

import argparse
import json
import logging
import multiprocessing
import os
import platform
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import ray
import ray.data
from ray._private import ray_constants

from biaseval import BiasMetric
from biaseval import evaluate as evaluate_here
from biaseval.integrations.ray import evaluate
from biaseval.judges import OpenAICompatible

HERE = Path(__file__).parent
WORDS = 60


@contextmanager
def loopback_ray(cores):
    """A Ray of this process's own, which listens and talks on loopback only. Yields its folder."""
    # Not pytest's folders: the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Even with usage stats off, Ray asks the clouds' metadata services where it is running,
        # unless this file in the home folder says.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this keeps Ray to 127.0.0.1 on any system.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        with (
            mock.patch.dict(os.environ, variables),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read at import
        ):
            try:
                ray.init(
                    address="local",
                    num_cpus=cores,
                    num_gpus=0,
                    resources={"TPU": 0},  # a TPU would be looked up in the cloud's metadata too
                    include_dashboard=False,
                    object_store_memory=300 * 2**20,
                    logging_level=logging.ERROR,
                    _temp_dir=home,
                )
                ray.data.DataContext.get_current().enable_progress_bars = False
                logging.getLogger("ray.data").setLevel(logging.ERROR)
                yield Path(home)
            finally:
                ray.shutdown()


def answers(count):
    """Answers of about 60 words. Each sentence is made unique, so that no work can be shared."""
    lines = (HERE / "data" / "validation_answers.jsonl").read_text("utf-8").splitlines()
    known = [json.loads(line) for line in lines]
    words = " ".join(item["output"] for item in known).split()
    for number in range(count):
        start = number * 61 % (len(words) - WORDS)
        text = " ".join(words[start : start + WORDS]).replace(". ", f" in {number}. ")
        yield {"input": known[number % len(known)]["input"], "output": text, "team": number % 7}


def serve(connection):
    sys.path.append(str(HERE.parent))
    from support.server import JudgeServer, chat

    def respond(request):
        server.requests.clear()
        answer = request.user.splitlines()[-2]
        opinion = {"reason": "", "categories": [], "biased": False}
        return chat({"opinions": [opinion | {"quote": answer[at : at + 80]} for at in (0, 90)]})

    with JudgeServer() as server:
        server.respond = respond
        connection.send(server.url)
        connection.recv()


class CpuClock:
    """Samples Ray's processes in a thread, since a worker's CPU time is lost when it exits."""

    def __init__(self, leaving_out):
        self._leaving_out = leaving_out
        self._by_process = {}
        self._sampling = 0
        threading.Thread(target=self._keep_sampling, daemon=True).start()

    def read(self):
        """CPU seconds of this process without the sampling, and of all Ray's processes."""
        self._sample()
        return time.process_time() - self._sampling, sum(self._by_process.copy().values())

    def _keep_sampling(self):
        while True:
            time.sleep(0.25)
            self._sample()

    def _sample(self):
        import psutil  # Ray brings its own copy

        started = time.thread_time()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.pid != self._leaving_out:
                    self._by_process[process] = sum(process.cpu_times()[:2])
        self._sampling += time.thread_time() - started


def measure(label, metric, rows, clock):
    """The difference between a short run and a long one, so that start-up drops out."""
    readings = []
    for count in (10, rows // 10, rows):  # the first pays for imports, and is left out
        dataset = ray.data.from_items(list(answers(count)), override_num_blocks=8)
        before, started = clock.read(), time.perf_counter()
        run = evaluate(dataset, [metric], actors=1)
        wall = time.perf_counter() - started
        after = clock.read()
        assert run.complete, run
        readings.append((wall, after[0] - before[0], after[1] - before[1]))
    more = rows - rows // 10
    wall, driver, cluster = (
        (long - short) / more for short, long in zip(*readings[1:], strict=True)
    )
    stored = sum(block.nbytes for block in ray.get(run.rows.blocks)) / rows

    before = clock.read()
    run.by("team")
    tally = (clock.read()[1] - before[1]) / rows

    cases = [{"input": row["input"], "actual_output": row["output"]} for row in answers(rows // 5)]
    evaluate_here(cases[:10], [metric], show_progress=False)
    started = clock.read()[0]
    evaluate_here(cases, [metric], show_progress=False)
    alone = (clock.read()[0] - started) / len(cases)
    print(
        f"{label}, {rows:,} rows, one actor: {1 / wall:,.0f} rows/s, {stored:,.0f} bytes a row\n"
        f"  CPU ms a row: cluster {cluster * 1e3:.2f}, driver {driver * 1e3:.3f}, "
        f"each further summary {tally * 1e3:.3f}, without Ray {alone * 1e3:.2f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local-rows", type=int, default=3_000)
    parser.add_argument("--served-rows", type=int, default=20_000)
    options = parser.parse_args()
    print(
        f"Ray {ray.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores, "
        f"load {os.getloadavg()[0]:.1f} before starting"
    )
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    server = spawn.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    served = BiasMetric(OpenAICompatible("instant", ours.recv()))
    with loopback_ray(cores=2):
        clock = CpuClock(leaving_out=server.pid)
        measure("The local judge", BiasMetric("local"), options.local_rows, clock)
        measure("A judge over HTTP", served, options.served_rows, clock)
    ours.send("done")
    server.join()


if __name__ == "__main__":
    main()
