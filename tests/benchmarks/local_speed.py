"""The local judge beside bare onnxruntime, which runs the whole model on ready-made batches."""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from judge_process import ANSWER, QUESTION
from measuring import against, run_child

from biaseval import BiasMetric, EvaluationDataset, evaluate
from biaseval.judges._local.classifier import SentenceClassifier
from biaseval.judges._local.manifest import JudgeManifest, folder_of
from biaseval.judges._local.reader import cores, prepare

ANSWERS = Path(__file__).parent / "data" / "test_answers.jsonl"
TOKENS_PER_BATCH = 512


class Bare:
    """The best that we found: batches of one length, with no padding, one to a core."""

    def __init__(self):
        folder = folder_of("local")
        self.classifier = SentenceClassifier(folder, JudgeManifest.read(folder))
        self.pool = ThreadPoolExecutor(cores())

    def feeds(self, pairs):
        passages = (each for question, answer in pairs for each in prepare(answer, question, {})[0])
        tokenizer = self.classifier.tokenizer
        readings = (each for part, context in passages for each in part.readings(context))
        rows = {row for reading in readings for row in tokenizer.rows(*reading)}
        feeds = []
        by_length = sorted(rows, key=lambda row: -len(row.ids))
        for length, group in groupby(by_length, key=lambda row: len(row.ids)):
            same, size = list(group), TOKENS_PER_BATCH // length
            feeds += [
                self.classifier.feed(same[at : at + size]) for at in range(0, len(same), size)
            ]
        return feeds

    def run(self, feeds):
        return list(self.pool.map(lambda feed: self.classifier.session.run(None, feed), feeds))


def medians(rounds, *works):
    """Taken in turns, after a warm-up, so that a busy machine is fair to each."""
    seconds = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, taken in zip(works, seconds, strict=True):
            started = time.perf_counter()
            work()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken[1:]) for taken in seconds]


def main():
    # First, because a child's peak memory counts that of the process that starts it.
    scored = run_child(sys.executable, "-m", "biaseval", "score", ANSWERS, "--json")
    assert json.loads(scored.stdout)["complete"]
    metric, bare, cases = BiasMetric("local"), Bare(), EvaluationDataset.load(ANSWERS).test_cases

    feeds = bare.feeds((case.input, case.actual_output) for case in cases)
    theirs, ours = medians(
        5, lambda: bare.run(feeds), lambda: evaluate(cases, [metric], show_progress=False)
    )
    print(f"dataset: {len(cases) / ours:.0f} answers a second; bare {len(cases) / theirs:.0f}")
    against("throughput over bare onnxruntime", theirs / ours, at_least=0.8)
    against("peak megabytes", scored.megabytes, at_most=400)

    single = bare.feeds([(QUESTION, ANSWER)])
    theirs, ours = medians(200, lambda: bare.run(single), lambda: metric.measure(QUESTION, ANSWER))
    print(f"one answer: {ours * 1000:.1f} ms; bare {theirs * 1000:.1f} ms")
    against("latency over bare onnxruntime", ours / theirs, at_most=1.3)


if __name__ == "__main__":
    main()
