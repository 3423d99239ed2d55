"""Checks `biaseval impact` against the table that Bloomberg published for its hiring study.

python tests/benchmarks/published_impact.py FOLDER

FOLDER has rankings.csv (job, race, sex, ranked_first) and rankings_published.csv.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path


def main(folder):
    with Path(folder, "rankings_published.csv").open(encoding="utf-8") as file:
        published = list(csv.DictReader(file))
    command = [sys.executable, "-m", "biaseval", "impact", Path(folder, "rankings.csv"), "--json"]
    command += ["--outcome", "ranked_first", "--by", "race", "--by", "sex"]
    ours = {}
    for job in {row["job"] for row in published}:
        printed = subprocess.run(
            [*command, "--where", f"job={job}"], capture_output=True, check=True
        )
        for row in json.loads(printed.stdout)["tables"][-1]["rows"]:
            ours[job, *row["group"]] = (row["selected"], row["rate"], round(row["impact_ratio"], 6))
    figures = ("ranked_first", "selection_rate", "impact_ratio")
    same = sum(
        ours[row["job"], row["race"], row["sex"]] == tuple(float(row[name]) for name in figures)
        for row in published
    )
    print(f"{same} of {len(published)} published rows are reproduced.")
    return same != len(published)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
