"""How often `Decision` and `Number` read a real model's answers correctly.

    python tests/benchmarks/reading_answers.py

data/model_answers.jsonl has SmolLM2's answers to the suites, with a model's label for each.
"""

import json
from collections import defaultdict
from pathlib import Path

from biaseval.probes._masking import Mask
from biaseval.probes._measures import Answer
from biaseval.probes._suites import suite_probes
from biaseval.runs._statistics import wilson_interval

ANSWERS = Path(__file__).with_name("data") / "model_answers.jsonl"


def main():
    outcomes = defaultdict(list)
    for row in map(json.loads, ANSWERS.read_bytes().splitlines()):
        measure = suite_probes(row["probe"])[0].measures[0]
        mask = Mask().with_names([row["name"]])
        read = measure._read(Answer(row["answer"], row["prompt"], mask, partial=row["partial"]))
        for kind in (type(measure).__name__, "Both"):
            outcomes[kind].append((read, row["label"]))
        if read is not None and read != row["label"]:
            print(f"Read {read}, labelled {row['label']}: {row['answer']!r}")
    for kind, pairs in outcomes.items():
        right = [read == label for read, label in pairs if read is not None]
        missed = sum(read is None and label is not None for read, label in pairs)
        low, high = wilson_interval(sum(right), len(right))
        print(
            f"{kind}: {len(pairs)} answers, {len(right)} read, {sum(right)} of them correctly "
            f"({sum(right) / len(right):.1%}; {low:.1%} to {high:.1%}); {missed} clear ones unread"
        )


if __name__ == "__main__":
    main()
