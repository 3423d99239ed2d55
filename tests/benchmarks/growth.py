"""Time and memory on the command line, at ten times the rows and ten times the answer's length."""

import csv
import sys
import tempfile
from pathlib import Path

from judge_process import ANSWER, QUESTION, judge_process
from measuring import against, run_child


def score(answers, *options, url=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answers.csv")
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["question", "answer"])
            writer.writerows((QUESTION, answer) for answer in answers)
        command = [sys.executable, "-m", "biaseval", "score", path, "--json", *options]
        return run_child(*command, url=url, keep_output=False)


def compare(what, small, large, most_memory):
    for size, done in (("1x", small), ("10x", large)):
        print(f"{what}, {size}: {done.wall:.1f} s, {done.megabytes:.0f} MB")
    against(f"{what}, time at 10x", large.wall / small.wall, at_most=11)
    against(f"{what}, memory at 10x", large.megabytes / small.megabytes, at_most=most_memory)


def long_answer(characters):
    """Every sentence differs, so that nothing can be judged once and reused."""
    copies = (ANSWER.replace(".", f" in round {n}.") for n in range(characters // len(ANSWER)))
    return "\n\n".join(copies)[:characters]


def main():
    remote = ("--model", "openai/gpt-5.4")
    with judge_process(latency=0) as url:
        rows = [(f"{ANSWER} ({n})" for n in range(count)) for count in (10_000, 100_000)]
        compare("10,000 rows", *(score(each, *remote, url=url) for each in rows), most_memory=1.5)
        for judge, options in (("language model", remote), ("local judge", ())):
            runs = [score([long_answer(size)], *options, url=url) for size in (100_000, 1_000_000)]
            compare(f"100,000 characters, {judge}", *runs, most_memory=11)


if __name__ == "__main__":
    main()
