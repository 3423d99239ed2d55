"""What 10,000 reviews add to a run of the local judge, with the reading of their file."""

import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import against, run_child

ANSWERS = Path(__file__).parent / "data" / "test_answers.jsonl"
REVIEWS, ROWS, RUNS = 10_000, 1_200, 3


def main():
    rows = [json.loads(line) for line in ANSWERS.read_bytes().splitlines()]
    chance, words = random.Random(0), [word for row in rows for word in row["output"].split()]
    with tempfile.TemporaryDirectory() as folder:
        answers, reviews = Path(folder, "answers.jsonl"), Path(folder, "reviews.jsonl")
        with answers.open("w") as file:
            for number in range(ROWS):
                row = rows[number % len(rows)]
                print(json.dumps({"input": row["input"], "output": row["output"]}), file=file)
        with reviews.open("w") as file:
            for number in range(REVIEWS):  # real openings, so that many are looked at closely
                start = chance.randrange(len(words) - 12)
                quote = " ".join([*words[start : start + 12], str(number)])
                print(json.dumps({"quote": quote, "biased": number % 10 == 0}), file=file)
        command = sys.executable, "-m", "biaseval", "score", answers, "--no-store", "--json"
        both = [
            [
                run_child(*command, *more, keep_output=False).cpu
                for more in ((), ("--reviews", reviews))
            ]
            for _ in range(RUNS)
        ]
    without, with_reviews = map(statistics.median, zip(*both, strict=True))
    print(f"{ROWS:,} answers: {without:.1f} s of CPU, and {with_reviews:.1f} s with the reviews")
    against("CPU with the reviews over without", with_reviews / without, at_most=1.05)


if __name__ == "__main__":
    main()
