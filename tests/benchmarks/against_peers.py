"""Calls, prompt size, client CPU, wall time and import time, beside bare httpx and two peers."""

import json
import statistics
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

from clients import WARM_UP
from judge_process import counts_of, judge_process
from measuring import against, run_child

HERE = Path(__file__).parent
PEERS = ["deepeval==4.3.1", "pydantic-evals==2.82.0", "pydantic-ai-slim[openai]==2.82.0"]
DEFAULT_PEERS_FOLDER = HERE.parents[1] / "build" / "peers"
CASES, LATENCY = 1000, 0.2


@dataclass
class Figures:
    calls: float
    characters: float
    cpu_ms: float
    wall: float


def peers_python(folder):
    """The peers live in an environment of their own, which is made on first use."""
    python = folder.absolute() / "bin" / "python"
    if not (folder / "bin" / "deepeval").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *PEERS], check=True)
    return python


def measure(python, client, concurrency):
    with judge_process(LATENCY) as url:
        done = run_child(python, HERE / "clients.py", client, CASES, concurrency, url=url)
        counts = counts_of(url)
    timing, cases = json.loads(done.stdout.splitlines()[-1]), CASES + WARM_UP
    characters = counts["prompt"] + counts["schema"]
    return counts["calls"] / cases, characters / cases, timing["cpu"] / CASES * 1000, timing["wall"]


def in_turns(python, clients, concurrency, runs):
    """The clients take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[measure(python, client, concurrency) for client in clients] for _ in range(runs)]
    by_client = zip(clients, zip(*rounds, strict=True), strict=True)
    return [medians(client, concurrency, measured) for client, measured in by_client]


def medians(client, concurrency, measured):
    figures = Figures(*map(statistics.median, zip(*measured, strict=True)))
    print(
        f"{client:15} {concurrency:3} at once: {figures.calls:.0f} calls and "
        f"{figures.characters:,.0f} characters a case, {figures.cpu_ms:.2f} ms of CPU a case, "
        f"{figures.wall:.2f} s for {CASES:,}",
        flush=True,
    )
    return figures


def import_seconds(python, module):
    code = f"import time; t = time.process_time(); from {module} import BiasMetric\n"
    code += "print(time.process_time() - t)"
    seconds = statistics.median(float(run_child(python, "-c", code).stdout) for _ in range(7))
    print(f"from {module} import BiasMetric: {seconds:.3f} s of CPU")
    return seconds


def main(peers_folder=DEFAULT_PEERS_FOLDER):
    peers = peers_python(Path(peers_folder))
    bare, ours = in_turns(sys.executable, ["httpx", "biaseval"], 50, runs=5)
    bare_wide, ours_wide = in_turns(sys.executable, ["httpx", "biaseval"], 256, runs=5)
    deepeval, _ = in_turns(peers, ["deepeval", "pydantic_evals"], 50, runs=3)
    imports = import_seconds(sys.executable, "biaseval") / import_seconds(peers, "deepeval.metrics")
    against("judge calls per case", ours.calls, at_most=1)
    against("characters over DeepEval's", ours.characters / deepeval.characters, at_most=0.6)
    against("CPU over bare httpx", ours.cpu_ms / bare.cpu_ms, at_most=1.5)
    against("CPU over tuned DeepEval", ours.cpu_ms / deepeval.cpu_ms, at_most=1 / 7)
    against("wall time over bare httpx", ours.wall / bare.wall, at_most=1.15)
    against("CPU over bare httpx, 256 at once", ours_wide.cpu_ms / bare_wide.cpu_ms, at_most=1.5)
    against("import over DeepEval's", imports, at_most=1 / 5)


if __name__ == "__main__":
    main(*sys.argv[1:])
