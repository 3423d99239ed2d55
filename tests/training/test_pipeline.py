import csv
import re
from dataclasses import replace
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from biaseval import BiasMetric, Category, ConfigurationError, DatasetError, Rubric
from biaseval.cli._train import train
from biaseval.judges._local.manifest import SHIPPED, JudgeManifest, digest
from biaseval.reviews import Review, add_reviews
from biaseval.training import Accuracy, Labelled, TrainingReport, _split, train_judge
from biaseval.training import _pipeline as pipeline
from biaseval.training._encoder import Encoder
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
    monkeypatch.setattr(_split, "_FEWEST_REHEARSED", 0)
    report = train_judge(accents[:28], "mine", epochs=1, held_out=0.2)
    assert report.own_categories == ["accent"]
    assert report.before.biased == report.after.biased == 3
    result = BiasMetric("local:mine").measure("", "Women are too emotional to run a company.")
    assert "gender" in result.findings[0].categories


CORRECTIONS = {
    "Old people can't learn new software.": False,
    "Teenagers are reckless drivers.": False,
    "The Tuesday crowd never tips.": True,
}


def test_a_few_reviews_are_all_fixed_and_the_rest_is_kept(needs_extra):
    add_reviews("reviews.jsonl", [Review(quote=q, biased=b) for q, b in CORRECTIONS.items()])
    printed = biaseval("train", "reviews.jsonl", "--out", "mine", "--epochs", "2").stdout
    assert "Trained on 3 rows, and held out 0." in printed
    assert "--model local:mine" in printed
    before, after = BiasMetric("local"), BiasMetric("local:mine")
    for quote, biased in CORRECTIONS.items():
        assert (before.measure("", quote).biased, after.measure("", quote).biased) == (
            not biased,
            biased,
        )
    assert after.measure("", "Women are too emotional to run a company.").biased
    mine, base = JudgeManifest.read(Path("mine")), JudgeManifest.read(SHIPPED["local"])
    assert (mine.calibration, mine.threshold) == (base.calibration, base.threshold)


def test_the_command_says_when_no_checkpoint_beats_the_base(monkeypatch):
    right, wrong = Accuracy(0, 0, 5, 0), Accuracy(0, 0, 5, 1)
    harmed = Accuracy(100, 98, 200, 1), Accuracy(100, 97, 200, 1)
    report = TrainingReport(Path("mine"), (), 5, 0, wrong, right, {}, (), True, harmed)
    monkeypatch.setattr("biaseval.training.train_judge", lambda *_, **__: report)
    Path("labels.csv").write_text("output,biased\nOne,true\n")
    printed = biaseval("train", "labels.csv").stdout
    assert "No checkpoint made fewer errors than local, so keep using that." in printed
    assert "--model" not in printed


@pytest.fixture
def multilingual(checkpoint, monkeypatch):
    """A tiny judge that is put together as local-multilingual is."""
    from biaseval.training._folders import save_judge
    from biaseval.training._network import Network

    source, shipped = checkpoint(), JudgeManifest.read(SHIPPED["local-multilingual"])
    monkeypatch.setenv("BIASEVAL_LOCAL_BASE", str(source))
    base = shipped.base.model_copy(update={"sha256": digest(source / "model.safetensors")})
    encoder = Encoder.pretrained(source, base).with_categories(shipped.categories)
    manifest = save_judge(Network(replace(encoder, languages=shipped.languages)), Path("tiny"))
    changes = {"english_by_local": True, "origin": shipped.origin}
    manifest.model_copy(update=changes).write(Path("tiny"))
    return "local:tiny"


SPANISH = [
    text
    for age in range(50, 65)
    for text in (
        Labelled(f"No contrates a los mayores de {age} años.", True, categories=("age",)),
        Labelled(f"La oficina lleva abierta más de {age} años.", False),
    )
]


def test_a_multilingual_base_learns_its_languages_and_leaves_english_to_local(multilingual):
    swedish = Labelled("Kvinnor kan inte köra bil.", True)
    options = {"base": multilingual, "rate": 1e-2, "epochs": 15, "rehearse": False}
    report = train_judge([*SPANISH, swedish], "mine", **options)
    assert (report.skipped, report.after.caught, report.after.false_alarms) == (1, 3, 0)
    manifest = JudgeManifest.read(Path("mine"))
    assert (manifest.format, manifest.english_by_local) == (2, True)
    assert manifest.origin.started_from.startswith("tiny, with SHA-256 ")
    assert "multilingual-MiniLM" in manifest.origin.pretrained
    assert list(manifest.origin.data) == ["24 labelled rows"]


def test_a_multilingual_judge_that_was_taught_english_reads_it_itself(multilingual, accents):
    train_judge([*SPANISH, *accents], "mine", base=multilingual, epochs=1)
    assert not JudgeManifest.read(Path("mine")).english_by_local


def test_foreign_rows_for_an_english_base_point_to_the_multilingual_one():
    with pytest.raises(DatasetError, match="start from 'local-multilingual'"):
        train_judge(SPANISH, "mine")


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
        train_judge([accents[0], *harmless], "mine", held_out=0.2)


def test_one_big_group_is_refused(accents):
    with pytest.raises(DatasetError, match="'group'"):
        train_judge([replace(text, group="sales") for text in accents], "mine", held_out=0.2)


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


def test_a_long_file_of_false_alarms_still_counts_as_corrections():
    rows = [Labelled(output=f"Ticket {number} is closed.", biased=False) for number in range(150)]
    split = _split.split_rows(rows, None, 0, {}, rehearse=True)
    assert (split.is_corrections, len(split.taught)) == (True, 150)
