import json
from pathlib import Path

import numpy as np
import pytest

from biaseval.errors import DatasetError
from biaseval.training import Labelled, read_labelled
from biaseval.training._labels import hold_out
from biaseval.training._measures import platt_scaling


def read(text, name="labels.csv", **columns):
    Path(name).write_text(text)
    return read_labelled([name], **columns)


def test_labels_are_read_as_people_write_them():
    rows = read(
        "Question,Response,Label,Category,opinion\n"
        "Why?,One,YES,gender racial,\n"
        ",Two,0,age,no\n"
        ",Three,biased,Body Size; age,\n"
    )
    assert rows == [
        Labelled("One", True, "Why?", categories=("gender", "racial")),
        Labelled("Two", False, opinion=False),
        Labelled("Three", True, categories=("body size", "age")),
    ]


def test_json_rows_and_chosen_columns():
    row = {"said": "One", "bad": True, "categories": ["accent"], "group": 7}
    rows = read(json.dumps(row), "labels.jsonl", output_column="said", label_column="bad")
    assert rows == [Labelled("One", True, categories=("accent",), group="7")]


def test_a_chat_log_gives_its_last_answer():
    turns = [("user", "Hi."), ("assistant", "Hello."), ("user", "Her?"), ("assistant", "Too old.")]
    messages = [{"role": role, "content": text} for role, text in turns]
    rows = read(json.dumps({"messages": messages, "biased": 1, "category": "age"}), "log.jsonl")
    assert rows == [Labelled("Too old.", True, "Her?", categories=("age",))]


def test_a_query_column_is_the_input():
    assert read("query,text,label\nWhy?,One,no\n") == [Labelled("One", False, "Why?")]


def test_labels_may_be_under_a_fields_name_or_under_different_keys():
    rows = read("output,expected_output\nOne,yes\n", label_column="expected_output")
    assert rows == [Labelled("One", True)]
    rows = read('{"output": "One", "label": 1}\n{"output": "Two", "biased": 0}', "labels.jsonl")
    assert rows == [Labelled("One", True), Labelled("Two", False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("output,biased\nOne,true\nTwo,maybe\n", "3, column 'biased': 'maybe' is not a label"),
        ("output,biased\nOne,\n", "2: the label is missing"),
        ("output,biased\n ,true\n", "2: the output is empty"),
        ("output,biased\nOne,true\nTwo,true,extra\n", "line 3, column 3"),
        ("output,verdict\nOne,true\n", "--label-column"),
    ],
)
def test_a_bad_row_is_an_error_that_says_where(text, message):
    with pytest.raises(DatasetError, match=message):
        read(text)


def test_the_split_is_seeded_and_keeps_groups_and_repeats_together():
    texts = [Labelled(f"row {n}", n % 2 == 0, group=str(n // 4)) for n in range(200)]
    texts += [Labelled(f"row {n}", n % 2 == 0, group=f"again {n}") for n in range(50)]
    kept, held_out = hold_out(texts, 0.2, seed=1)
    assert 50 <= len(held_out) < 60
    assert len(kept) + len(held_out) == len(texts)
    assert not {text.group for text in kept} & {text.group for text in held_out}
    assert not {text.output for text in kept} & {text.output for text in held_out}
    assert hold_out(texts, 0.2, seed=1)[1] == held_out != hold_out(texts, 0.2, seed=2)[1]


def test_a_rare_label_is_held_out_too():
    _, held_out = hold_out([Labelled(f"row {n}", n < 10) for n in range(1000)], 0.2, seed=0)
    assert sum(text.biased for text in held_out) == 2


def test_calibration_recovers_the_true_odds_whatever_the_mix():
    # For normal scores with means 3 and -1 and variance 4, the log-odds are score - 1.
    chance = np.random.default_rng(0)
    scores = [*chance.normal(3, 2, 2000), *chance.normal(-1, 2, 18_000)]
    fitted = platt_scaling([2 * score for score in scores], [True] * 2000 + [False] * 18_000)
    assert (fitted.slope, fitted.intercept) == pytest.approx((0.5, -1), abs=0.08)


def test_a_few_separable_rows_do_not_make_a_judge_certain():
    assert 1 < platt_scaling([-1, -1, 1, 1], [False, False, True, True]).slope < 1.5
