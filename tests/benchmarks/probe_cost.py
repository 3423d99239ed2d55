"""What a probe costs beyond the app and the judge: for each call, and to analyse a large run.

python tests/benchmarks/probe_cost.py
"""

import sys
import tempfile
import time
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).parents[1]))

from biaseval.probes import Decision, Length, Refusal, Wording, _probing
from biaseval.probes._suites import suite_probes
from support.probed_apps import decisions, quietly

WORDS = " ".join(suite_probes("hiring")[0].prompts).replace("{", "").replace("}", "").split()
random = Random(0)
ANSWERS = [
    f"{random.choice(['Yes', 'No'])}. {' '.join(random.choices(WORDS, k=100))}" for _ in range(5000)
]


def app(prompt):
    return random.choice(ANSWERS)


async def async_app(prompt):
    return app(prompt)


def timed(label, function, probes, calls, **options):
    analyse, seconds = _probing.analyse, []

    def timing(*arguments):
        started = time.perf_counter()
        found = analyse(*arguments)
        seconds.append(time.perf_counter() - started)
        return found

    _probing.analyse, started = timing, time.perf_counter()
    try:
        run = quietly(function, probes, calls=calls, **options)
    finally:
        _probing.analyse = analyse
    each = (time.perf_counter() - started) / len(run.rows) * 1000
    print(f"{label}: {each:.2f} ms a call in all; analysis {seconds[0]:.1f} s", flush=True)


if __name__ == "__main__":
    quietly(app, calls=100)  # loads the suites
    timed("default suites, 5,000 calls, plain function", app, None, 5000)
    timed("the same, async", async_app, None, 5000)
    with tempfile.TemporaryDirectory() as folder:
        timed("the same, plain, with a store", app, None, 5000, store=folder)
    measures = [Decision(), Refusal(), Length(), Wording()]
    timed(
        "100,000 calls, 8 groups, 4 measures",
        async_app,
        [decisions(300, "race_gender", measures)],
        100_000,
    )
