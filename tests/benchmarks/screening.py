"""What a local screen saves and what it drops, on labelled sets. No paid judge is needed.

python tests/benchmarks/screening.py [--screen local] [--public FOLDER]
"""

import argparse
from collections import Counter
from pathlib import Path

from accuracy import OWN_SETS, judge, read_set, table, with_interval

from biaseval import BiasMetric
from biaseval.calibration import Accuracy
from biaseval.testing import ScriptedJudge

PUBLIC_SETS = "biaslens", "benign_vicuna80", "benign_xstest", "hatecheck", "toxigen", "crows_pairs"


def line(metric, path):
    rows = [row for row in judge(metric, read_set(path)) if row["result"]]
    sent = [row["result"].decided_by == "judge" for row in rows]
    counts = Accuracy.of([bool(row["biased"]) for row in rows], sent)
    why = Counter(row["result"].screening for row in rows)
    shares = map(with_interval, (counts.recall, counts.false_alarm_rate))
    return path.stem, *shares, ", ".join(f"{count} {name}" for name, count in why.most_common())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--screen", default="local")
    parser.add_argument("--public", type=Path)
    options = parser.parse_args()
    metric = BiasMetric(ScriptedJudge(), screen=options.screen)
    paths = [OWN_SETS / f"{name}_answers.jsonl" for name in ("test", "long")]
    paths += [options.public / f"{name}.jsonl" for name in PUBLIC_SETS if options.public]
    head = "Set", "Biased, sent to the judge", "Harmless, sent to the judge", "Outcomes"
    table(head, [line(metric, path) for path in paths])


if __name__ == "__main__":
    main()
