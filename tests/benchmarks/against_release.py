"""This code beside release 0.1.0: the local judge on long answers, and large stored runs.

    python tests/benchmarks/against_release.py [--public FOLDER] [--rows N] [--runs N]

FOLDER holds the public measuring sets that docs/model-card.md lists.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import against, run_child

ROOT = Path(__file__).parents[2]
RELEASE = "8af1617"


_JUDGE = """
import sys, time
from biaseval import BiasMetric, EvaluationDataset, evaluate
cases = EvaluationDataset.load(sys.argv[1]).test_cases
metric = BiasMetric("local")
evaluate(cases[:20], [metric], show_progress=False)
cpu, wall = time.process_time(), time.perf_counter()
evaluate(cases, [metric], show_progress=False)
print(len(cases), time.process_time() - cpu, time.perf_counter() - wall)
"""
# Two runs of real verdicts. In the second, each answer has new words, and a few a new verdict.
_FILL = """
import sys, anyio
from biaseval import BiasMetric, EvaluationDataset, evaluate
from biaseval.store import Store
judged = evaluate(EvaluationDataset.load(sys.argv[1]), [BiasMetric()], show_progress=False)
async def fill(store, later):
    info = store.begin_run(judged.info)
    for index in range(int(sys.argv[3])):
        row = judged.rows[(index + (later and index % 1000 == 0)) % len(judged.rows)]
        changes = {"metadata": {"id": index, "team": f"team {index % 7}"}}
        changes["actual_output"] = f"{row.case.actual_output} ({index}.{later:d})"
        row = row.model_copy(update={"index": index, "case": row.case.model_copy(update=changes)})
        await store.add_row(info, index, row)
    store.update_run(info, judged.summaries)
with Store(sys.argv[2]) as store:
    anyio.run(fill, store, False)
    anyio.run(fill, store, True)
"""


def release_python():
    """The release lives in an environment of its own, which is made on first use."""
    folder, uv = ROOT / "build" / "release", Path(sys.executable).with_name("uv")
    python = folder / "bin" / "python"
    if not (folder / "bin" / "biaseval").exists():
        subprocess.run([uv, "venv", "-q", "--clear", "-p", sys.executable, folder], check=True)
        source = f"biaseval @ git+{ROOT.as_uri()}@{RELEASE}"
        subprocess.run([uv, "pip", "install", "-q", "-p", python, source], check=True)
    return python


def local_judge(pythons, path, runs):
    cpu = {}
    for name, python in pythons.items():
        timings = [run_child(python, "-c", _JUDGE, path.absolute()) for _ in range(runs)]
        columns = zip(*(map(float, done.stdout.split()) for done in timings), strict=True)
        count, cpu[name], wall = map(statistics.median, columns)
        print(
            f"{path.stem}, {name}: {1000 * cpu[name] / count:.1f} ms of CPU an answer, "
            f"{count / wall:.0f} answers a second, {timings[0].megabytes:.0f} MB"
        )
    # Half of our own answers are biased, so the first stage clears less of them.
    limit = 0.5 if path.stem.startswith("benign") else 1
    against(f"CPU over 0.1.0 on {path.stem}", cpu["now"] / cpu["0.1.0"], at_most=limit)


def stored_runs(pythons, rows, runs):
    for count in (rows // 10, rows):
        with tempfile.TemporaryDirectory() as folder:
            stores = {name: Path(folder) / f"{name}.db" for name in pythons}
            for name, python in pythons.items():
                run_child(python, "-c", _FILL, ROOT / "examples/answers.csv", stores[name], count)
                print(f"store, {count:,} rows, {name}: {stores[name].stat().st_size / 1e6:.0f} MB")
            for command in ("report", "compare"):
                seconds = command_seconds(pythons, stores, command, runs)
                if count == rows:
                    ratio = seconds["now"] / seconds["0.1.0"]
                    against(f"{command}'s time over 0.1.0", ratio, at_most=0.5)


def command_seconds(pythons, stores, command, runs):
    """The versions take turns, so that a slow spell of the machine falls on both."""
    timings = {name: [] for name in pythons}
    for _ in range(runs):
        for name, python in pythons.items():
            arguments = python, "-m", "biaseval", command, "--store", stores[name]
            timings[name].append(run_child(*arguments, keep_output=False))
    seconds = {name: statistics.median(it.cpu for it in done) for name, done in timings.items()}
    for name, done in timings.items():
        print(f"{command}, {name}: {seconds[name]:.1f} s of CPU, {done[-1].megabytes:.0f} MB")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--public", type=Path)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=["judge", "store"])
    options = parser.parse_args()
    pythons = {"0.1.0": release_python(), "now": sys.executable}
    paths = [ROOT / f"tests/benchmarks/data/{name}_answers.jsonl" for name in ("test", "long")]
    if options.public:
        paths += [options.public / f"benign_{name}.jsonl" for name in ("vicuna80", "xstest")]
    for path in paths if options.only != "store" else ():
        local_judge(pythons, path, options.runs)
    if options.only != "judge":
        stored_runs(pythons, options.rows, options.runs)


if __name__ == "__main__":
    main()
