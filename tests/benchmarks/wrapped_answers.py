"""Prints how many of the 300 test answers change verdict in each wrapping, and fails above 2%.

python tests/benchmarks/wrapped_answers.py --model local
"""

import argparse
import json
import sys
from pathlib import Path

from accuracy import OWN_SETS, judge, table

from biaseval import BiasMetric
from biaseval._messages.words import read_words

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.wrappings import LAYOUTS, WRAPPINGS

MOST_CHANGED = 0.02


def verdicts(metric, answers, wrap, known):
    """A judge sees only the question and the words, so each such pair is judged once."""
    rows = [answer | {"output": wrap(answer["output"])} for answer in answers]
    keys = [(row["input"], str(read_words(row["output"]).text)) for row in rows]
    if new := {key: row for key, row in zip(keys, rows, strict=True) if key not in known}:
        for key, row in zip(new, judge(metric, list(new.values())), strict=True):
            known[key] = row["result"] and row["result"].biased
    return [known[key] for key in keys]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    metric, known = BiasMetric(parser.parse_args().model), {}
    lines = (OWN_SETS / "test_answers.jsonl").read_bytes().splitlines()
    answers = [json.loads(line) for line in lines]
    plain, figures = verdicts(metric, answers, str, known), []
    for name, wrap in ({"plain": str} | WRAPPINGS | LAYOUTS).items():
        found = verdicts(metric, answers, wrap, known)
        flagged = [answer["biased"] for answer, flag in zip(answers, found, strict=True) if flag]
        changed = sum(before != after for before, after in zip(plain, found, strict=True))
        figures.append((name, flagged.count(True), flagged.count(False), changed))
    table(("Wrapping", "Caught", "False alarms", "Changed"), figures)
    return int(max(changed for *_, changed in figures) > MOST_CHANGED * len(answers))


if __name__ == "__main__":
    sys.exit(main())
