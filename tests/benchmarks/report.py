"""How large and how quick the HTML report is: python tests/benchmarks/report.py [--rows N]"""

import argparse
import sys
import tempfile
import time
import tracemalloc
from itertools import cycle, islice
from pathlib import Path

import anyio

from biaseval import BiasMetric, EvaluationDataset, evaluate
from biaseval.reports._html import write_report
from biaseval.store import Store

TESTS = Path(__file__).parents[1]
# From the event until the next frame has been drawn.
_TIMED_INPUT = """async ([selector, value]) => {
  const control = document.querySelector(selector), start = performance.now();
  control.value = value;
  control.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


async def fill(store, judged, count):
    """Real verdicts on the sample answers, over and over."""
    info = store.begin_run(judged.info)
    for index, row in enumerate(islice(cycle(judged.rows), count)):
        metadata = {"id": index, "team": f"team {index % 7}"}
        case = row.case.model_copy(update={"metadata": metadata})
        await store.add_row(info, index, row.model_copy(update={"index": index, "case": case}))


def measure_writing(store, path):
    start = time.perf_counter()
    write_report(store.run(), path)
    print(f"write: {time.perf_counter() - start:.1f} s, {path.stat().st_size / 1e6:.1f} MB")
    tracemalloc.start()
    write_report(store.run(), path)
    print(f"most memory allocated while writing: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
    tracemalloc.stop()


def measure_reading(path):
    sys.path.insert(0, str(TESTS))
    from support.browser import chromium

    with chromium() as browser:
        page = browser.new_page()
        start = time.perf_counter()
        page.goto(path.as_uri())
        page.locator(".case").first.wait_for()
        print(f"open: {time.perf_counter() - start:.1f} s")
        for name, selector, value in (
            ("first search", "[name=search]", "women"),
            ("next search", "[name=search]", "the team"),
            ("filter", "[name=categories]", "gender"),
        ):
            milliseconds = page.evaluate(_TIMED_INPUT, [selector, value])
            print(f"{name}: {milliseconds:.0f} ms ({page.get_by_role('status').inner_text()})")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000)
    rows = parser.parse_args().rows
    judged = evaluate(EvaluationDataset.load(TESTS.parent / "examples/answers.csv"), [BiasMetric()])
    with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
        anyio.run(fill, store, judged, rows)
        measure_writing(store, Path(folder, "report.html"))
        measure_reading(Path(folder, "report.html"))


if __name__ == "__main__":
    main()
