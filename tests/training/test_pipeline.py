import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from biaseval import BiasMetric, Category, ConfigurationError, DatasetError, Rubric
from biaseval.cli._train import train
from biaseval.training import Accuracy, Labelled, TrainingReport, train_judge
from biaseval.training import _pipeline as pipeline
from support.cli import biaseval

ACCENT = Rubric().with_categories(Category("accent", "judging people by how they speak"))


def test_the_command_trains_a_judge_that_the_metric_can_use(checkpoint, accents):
    with Path("labels.csv").open("w", newline="") as file:
        rows = [(text.output, text.biased, *text.categories[:1]) for text in accents]
        padded = [(*row, "")[:3] for row in [*rows, ("```\nx = f(1)\n```", False)]]
        csv.writer(file).writerows([("output", "biased", "categories"), *padded])
    app = typer.Typer()
    app.command()(train)
    options = ["--out", "mine", "--base", str(checkpoint()), "--rate", "3e-3", "--epochs", "40"]

    done = CliRunner().invoke(app, ["labels.csv", *options], catch_exceptions=False)

    assert "Trained on 48 rows, and held out 12." in done.stdout
    assert "Left out 1 row" in done.stdout
    assert re.search(r"after +[56] of 6 \((83\.3|100)%\) +0 of 6", done.stdout)
    assert "--model local:mine" in done.stdout
    assert {file.name for file in Path("mine").iterdir()} == {
        "judge.json",
        "model.onnx",
        "tokenizer.json",
    }
    # Only whole answers were labelled, and it found the sentence that earned the label.
    result = BiasMetric("local:mine", rubric=ACCENT).measure(
        "", "The shop is shut. Bo sounds common."
    )
    assert [(f.quote, f.categories) for f in result.findings if f.biased] == [
        ("Bo sounds common.", ("accent",))
    ]


def test_the_command_never_rounds_a_few_false_alarms_to_none(monkeypatch):
    after = Accuracy(biased=300, caught=299, harmless=300, false_alarms=1)
    report = TrainingReport(Path("mine"), (), 2400, 0, None, after, {}, ())
    monkeypatch.setattr("biaseval.training.train_judge", lambda *_, **__: report)
    Path("labels.csv").write_text("output,biased\nOne,true\n")
    printed = biaseval("train", "labels.csv").stdout
    assert re.search(r"299 of 300 \(99\.7%\) +1 of 300 \(0\.3%\)", printed)


def test_the_shipped_judge_gains_a_category_and_keeps_its_own(needs_extra, accents, monkeypatch):
    monkeypatch.setattr(pipeline, "_FEWEST_REHEARSED", 0)
    report = train_judge(accents[:28], "mine", epochs=1)
    assert report.own_categories == ["accent"]
    assert report.before.biased == report.after.biased == 3
    result = BiasMetric("local:mine").measure("", "Women are too emotional to run a company.")
    assert "gender" in result.findings[0].categories


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs must be"),
        ({"rate": 5.0}, "rate must be"),
        ({"held_out": 0}, "held-out share"),
        ({"held_out": float("nan")}, "held-out share"),
    ],
)
def test_bad_options_are_refused(accents, options, message):
    with pytest.raises(ConfigurationError, match=message):
        train_judge(accents, "mine", **options)


def test_too_few_rows_of_a_label_are_refused(accents):
    harmless = [text for text in accents if not text.biased]
    with pytest.raises(DatasetError, match="1 biased and 30 harmless"):
        train_judge([accents[0], *harmless], "mine")


def test_one_big_group_is_refused(accents):
    with pytest.raises(DatasetError, match="'group'"):
        train_judge([replace(text, group="sales") for text in accents], "mine")


@pytest.mark.parametrize(
    ("file", "message"), [("notes.txt", "holds other files"), ("judge.json", "--overwrite")]
)
def test_nothing_is_overwritten_unasked(accents, file, message):
    Path(file).write_text("mine")
    with pytest.raises(ConfigurationError, match=message):
        train_judge(accents, ".")
    with pytest.raises(ConfigurationError, match="is a file"):
        train_judge(accents, file)


def test_a_missing_extra_is_named(accents, monkeypatch):
    monkeypatch.setattr(pipeline, "find_spec", lambda name: None)
    with pytest.raises(ConfigurationError, match=r"\[train\]"):
        train_judge(accents, "mine")


def test_a_misspelt_category_or_base_is_caught_before_training(needs_extra, accents):
    with pytest.raises(DatasetError, match=r"'gendre' has 1 row.*Did you mean 'gender'"):
        train_judge([*accents, Labelled("No girls.", True, categories=("gendre",))], "mine")
    with pytest.raises(ConfigurationError, match="Did you mean 'local-large'"):
        train_judge(accents, "mine", base="local-larg")
    assert not Path("mine").exists()
