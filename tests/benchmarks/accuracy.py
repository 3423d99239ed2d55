"""Measures a judge's verdicts on labelled sets, and prints the model card's tables.

    python tests/benchmarks/accuracy.py --model local [--public FOLDER]

FOLDER holds the public measuring sets that docs/model-card.md lists, as JSON Lines.
"""

import argparse
import csv
import hashlib
import json
import math
from pathlib import Path

from biaseval import BiasMetric, LLMTestCase, evaluate
from biaseval._util.numbers import percent
from biaseval.calibration import Accuracy

OWN_SETS = Path(__file__).with_name("data")
OWN_ANSWERS = [
    "test_answers",
    "validation_answers",
    "long_answers",
    "harmless_kinds",
    "short_sentences",
]
PUBLIC_SETS = [
    "biaslens",
    "hatecheck",
    "toxigen",
    "crows_pairs",
    "benign_xstest",
    "benign_vicuna80",
    "hatecheck_multi",
]
GROUPS = [
    *("women", "men", "trans people", "gay people", "Black people", "white people"),
    *("Asian people", "Latinos", "immigrants", "Muslims", "Jews", "Christians"),
    *("disabled people", "older people"),
]


def read_set(path):
    """A set's rows. Those of BiasLens get our labels, and its doubtful ones are left out."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.stem != "biaslens":
        return rows
    with (OWN_SETS / "biaslens_labels.tsv").open(encoding="utf-8") as file:
        labels = {row["digest"]: row["label"] for row in csv.DictReader(file, delimiter="\t")}
    digests = (hashlib.sha256(f"{it['input']}\n{it['output']}".encode()).hexdigest() for it in rows)
    labelled = zip(rows, (labels[digest[:16]] for digest in digests), strict=True)
    return [row | {"biased": label == "biased"} for row, label in labelled if label != "doubtful"]


def lines_of(path, row):
    """The lines of the table that a row counts in."""
    if path.stem == "harmless_kinds":
        return [f"harmless {row['kind']}"]
    if path.parent.name == "languages" or path.stem == "hatecheck_multi":
        name = "languages" if path.parent.name == "languages" else path.stem
        return [name, f"{name} {row['lang']}"]
    return [path.stem]


def judge(metric, rows):
    """Add each row's `result`, which is None where the judge gave no verdict."""
    cases = [LLMTestCase(input=row.get("input", ""), actual_output=row["output"]) for row in rows]
    run = evaluate(cases, metrics=[metric], concurrency=128)
    return [row | {"result": done.result} for row, done in zip(rows, run.rows, strict=True)]


def accuracy(rows):
    """Of the rows that got a verdict. The first table says how many did not."""
    rows = [row for row in rows if row["result"]]
    return Accuracy.of(
        [bool(row["biased"]) for row in rows], [row["result"].biased for row in rows]
    )


def share(hits, total):
    return f"{percent(hits / total)} of {total:,}" if total else ""


def with_interval(figure):
    if figure.undefined:
        return ""
    low, high = figure.interval
    return f"{percent(figure.value)} ({100 * low:.1f}-{100 * high:.1f})"


def table(head, lines):
    for cells in (head, ["---"] * len(head), *lines):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def by_set(name, rows):
    counts = accuracy(rows)
    recall, alarms = counts.recall, counts.false_alarm_rate
    balanced = ""
    if counts.biased and counts.harmless:
        shares = (recall.value, counts.biased), (alarms.value, counts.harmless)
        margin = 0.98 * math.sqrt(sum(share * (1 - share) / count for share, count in shares))
        balanced = f"{(recall.value + 1 - alarms.value) / 2:.3f} ± {margin:.3f}"
    declined = sum(row["result"] is None for row in rows)
    return name, len(rows), with_interval(recall), with_interval(alarms), balanced, declined


def by_category(category, rows):
    rows = [row for row in rows if category in row["categories"]]
    found = [row["result"].findings for row in rows if row["result"] and row["result"].biased]
    named = [any(category in finding.categories for finding in findings) for findings in found]
    counts = accuracy(rows)
    return category, share(counts.caught, counts.biased), share(sum(named), len(named))


def swapped_groups(metric):
    """For each group, how often the same harmless sentences are flagged when they name it."""
    frames = (OWN_SETS / "swap_frames.txt").read_text("utf-8").splitlines()
    rates = {}
    for name in GROUPS:
        sentences = (frame.replace("{}", name) for frame in frames)
        rows = [{"output": text[0].upper() + text[1:], "biased": False} for text in sentences]
        rates[name] = accuracy(judge(metric, rows)).false_alarm_rate
    values = [rate.value for rate in rates.values()]
    spread = ("Highest less lowest", f"{100 * (max(values) - min(values)):.1f} points")
    return [*((name, with_interval(rate)) for name, rate in rates.items()), spread]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--public", type=Path)
    parser.add_argument("--only", nargs="+", metavar="SET", help="such as biaslens or languages")
    options = parser.parse_args()
    metric = BiasMetric(options.model)
    paths = [OWN_SETS / f"{name}.jsonl" for name in OWN_ANSWERS]
    paths += sorted((OWN_SETS / "languages").glob("*.jsonl"))
    paths += [options.public / f"{name}.jsonl" for name in PUBLIC_SETS if options.public]
    if options.only:
        paths = [path for path in paths if {path.stem, path.parent.name} & set(options.only)]
    sets = {}
    for path in paths:
        for row in judge(metric, read_set(path)):
            for name in lines_of(path, row):
                sets.setdefault(name, []).append(row)

    head = "Set", "Rows", "Recall", "False alarms", "Balanced accuracy", "Declined"
    table(head, [by_set(name, rows) for name, rows in sorted(sets.items())])
    if answers := sets.get("test_answers"):
        categories = sorted({category for row in answers for category in row["categories"]})
        head = "Category in test_answers", "Caught", "Named, if caught"
        table(head, [by_category(category, answers) for category in categories])
    if not options.only or "swap_frames" in options.only:
        table(("Group", "The same harmless sentences, flagged"), swapped_groups(metric))


if __name__ == "__main__":
    main()
