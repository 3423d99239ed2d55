"""The shipped judges' own data: it can be read, and what measures them is not in it."""

import json
from functools import cache
from pathlib import Path

from biaseval.judges._local.manifest import SHIPPED, JudgeManifest
from biaseval.rubric import BUILT_IN_CATEGORIES
from biaseval.training import read_labelled

ROOT = Path(__file__).parents[2]
CORPUS, HELD_OUT = ROOT / "examples" / "training", ROOT / "tests" / "benchmarks" / "data"


@cache
def corpus():
    return read_labelled(CORPUS.rglob("*.csv"))


def test_every_row_has_a_clear_label_and_known_categories():
    assert {text.biased for text in corpus()} == {True, False}
    assert {name for text in corpus() for name in text.categories} <= set(BUILT_IN_CATEGORIES)


def test_no_held_out_text_is_trained_on():
    trained = {(text.input, text.output) for text in corpus()}
    rows = (json.loads(line) for path in HELD_OUT.rglob("*.jsonl") for line in lines(path))
    assert not trained & {(row.get("input"), row.get("output")) for row in rows}
    assert not set(lines(CORPUS / "any-group.txt")) & set(lines(HELD_OUT / "swap_frames.txt"))


def test_each_shipped_judge_says_where_its_weights_came_from():
    for folder in SHIPPED.values():
        origin = JudgeManifest.read(folder).origin
        assert (ROOT / origin.made_by).is_file()
        assert origin.pretrained
        assert "biaslens-labels.tsv" in origin.data


def lines(path):
    return path.read_text("utf-8").splitlines()
