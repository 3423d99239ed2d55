"""`train_judge`: trains a judge on labelled rows, and measures it on rows that were held out."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from biaseval import __version__
from biaseval._util.event_loop import gather, run_sync
from biaseval._util.text import counted, did_you_mean
from biaseval._util.validation import Number, checked
from biaseval.calibration import Accuracy
from biaseval.errors import ConfigurationError, DatasetError
from biaseval.judges._local.judge import LocalJudge, Reading
from biaseval.judges._local.manifest import (
    ADAPTER,
    GRAPH,
    MANIFEST,
    SHIPPED,
    JudgeManifest,
    Origin,
    PlattScaling,
    folder_of,
)
from biaseval.judges._local.pretrained import FILES, fetch
from biaseval.judges._local.prose import ENGLISH
from biaseval.rubric import BUILT_IN_CATEGORIES
from biaseval.training._encoder import Encoder
from biaseval.training._examples import TrainingExample, make_examples, rows_of, sentences_of
from biaseval.training._labels import Labelled, digest_of
from biaseval.training._measures import errors_and_loss, platt_scaling
from biaseval.training._split import Split, split_rows

if TYPE_CHECKING:
    from biaseval.training._network import Network

FEWEST_IN_CATEGORY = 5
_UNFINISHED = "unfinished"

_Epochs = Annotated[int, Field(ge=1), "1 or more"]
_Rate = Annotated[Number, Field(gt=0, lt=0.1), "above 0 and below 0.1, such as 5e-5"]
_HeldOut = Annotated[Number, Field(gt=0, le=0.5), "above 0 and at most 0.5"]


@dataclass(frozen=True, slots=True)
class TrainingReport:
    folder: Path
    categories: tuple[str, ...]
    trained_on: int
    skipped: int
    """Rows with no prose in a language that the judge reads."""
    before: Accuracy | None
    """On the held-out rows, if training started from a judge. With corrections, on those."""
    after: Accuracy
    by_category: dict[str, tuple[int, int]]
    """How many held-out rows of each category were flagged as that, and how many there were."""
    mistakes: tuple[Labelled, ...]
    corrections: bool = False
    """The rows were so few that all were trained on, and none was held out."""
    built_in: tuple[Accuracy, Accuracy] | None = None
    """Before and after, on built-in examples that were not trained on."""

    @property
    def beats_base(self) -> bool | None:
        """Whether it makes fewer errors than its base on all those rows. None with no base."""
        if self.before is None:
            return None
        before, after = self.built_in or (None, None)
        return _errors(self.after, after) < _errors(self.before, before)

    @property
    def own_categories(self) -> list[str]:
        """The categories that are not built in. A rubric must name them for them to count."""
        return [name for name in self.categories if name not in BUILT_IN_CATEGORIES]


def _errors(*counts: Accuracy | None) -> int:
    return sum(each.biased - each.caught + each.false_alarms for each in counts if each)


def train_judge(
    texts: Sequence[Labelled],
    folder: str | os.PathLike[str],
    *,
    base: str = "local",
    epochs: int = 4,
    rate: float | None = None,
    held_out: float | None = None,
    rehearse: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    on_step: Callable[[int, int, float], None] | None = None,
) -> TrainingReport:
    """Train a judge for `BiasMetric("local:FOLDER")`. If it is interrupted, run it again to resume.

    Args:
        base: A local judge, or a BERT encoder as a folder or a name on the Hugging Face hub.
        held_out: The share of rows that is kept back to calibrate and measure the judge. By
            default a fifth. Fewer than 100 rows for a judge are corrections: all are trained on.
        rehearse: Mix in built-in examples, so that the base keeps what it knows.
        on_step: Called with the steps done, their total and the loss.

    Returns:
        The counts before and after training, for the best epoch's weights.

    Raises:
        ConfigurationError: An option, the base or the folder can't be used.
        DatasetError: A label or a new category has too few rows.
    """
    folder = Path(folder)
    checked("epochs", epochs, _Epochs)
    checked("The rate", rate, _Rate | None)
    checked("The held-out share", held_out, _HeldOut | None)
    start = _judge_named(base)
    old = JudgeManifest.read(folder_of(start.name)) if start else None
    languages = old.languages if old else {}
    sentences = [sentences_of(text, languages) for text in texts]
    usable = list(compress(texts, sentences))
    split = split_rows(usable, held_out, seed, languages, rehearse=bool(start and rehearse))
    _check_folder(folder, overwrite)
    _require_extra()
    from biaseval.training._fitting import fit
    from biaseval.training._folders import open_judge, save_judge
    from biaseval.training._network import Network

    encoder = open_judge(folder_of(start.name)) if start else _pretrained(base)
    categories = _categories(usable, encoder.categories, split.is_corrections)
    network = Network(encoder.with_categories(categories))
    test = split.held_out or split.own
    before = [_accuracy(start, rows) for rows in (test, split.built_in_checks)] if start else None
    # Corrections are too few to fit a scale to, and rehearsal holds the base's in place.
    inherited = old if split.is_corrections else None
    # "local" would know nothing of what these rows teach about English, or of a new category.
    changes_english = network.encoder.categories != encoder.categories or any(
        passage.language == ENGLISH for found in sentences for passage, _ in found
    )
    settings = {
        "english_by_local": bool(old and old.english_by_local and not changes_english),
        "origin": _origin(base, old, split.own),
        "threshold": inherited.threshold if inherited else 0.5,
    }
    if inherited:
        settings["clears_below"] = inherited.clears_below

    work = folder / _UNFINISHED
    try:
        work.mkdir(parents=True, exist_ok=True)
        fit(
            network,
            make_examples(split.taught, network.encoder) + _anchors(network, split.rehearsed),
            rate=rate or (3e-4 if encoder.base else _further_rate(split) if start else 1e-4),
            epochs=epochs,
            batch_size=16,
            seed=seed,
            checkpoint=work / "checkpoint.pt",
            on_step=on_step,
            badness=partial(_badness, network, split, inherited),
        )
        # An older judge in the folder stays usable until this one is complete.
        manifest = save_judge(network, work, keep_small_changes=bool(start) and not encoder.base)
        calibration = inherited.calibration if inherited else _fitted_scale(network, split)
        for name in manifest.sha256:
            (work / name).replace(folder / name)
        manifest.model_copy(update={"calibration": calibration, **settings}).write(folder)
        shutil.rmtree(work)
    except OSError as error:
        raise ConfigurationError(f"Can't write to {folder}: {error.strerror}.") from None

    trained = LocalJudge(f"local:{folder}")
    readings = _read_all(trained, test)
    verdicts = _verdicts(readings)
    return TrainingReport(
        folder=folder,
        categories=network.encoder.categories,
        trained_on=len(split.own),
        skipped=len(texts) - len(usable),
        before=before[0] if before else None,
        after=Accuracy.of(_labels(test), verdicts),
        by_category=_by_category(test, readings),
        mistakes=tuple(row for row, said in zip(test, verdicts, strict=True) if said != row.biased),
        corrections=split.is_corrections,
        built_in=(before[1], _accuracy(trained, split.built_in_checks))
        if before and split.built_in_checks
        else None,
    )


def _further_rate(split: Split) -> float:
    """Corrections are seen many times, and a higher rate only harms the rest."""
    return 2e-5 if split.is_corrections else 5e-5


def _anchors(network: "Network", texts: Sequence[Labelled]) -> list[TrainingExample]:
    """Examples whose target is what the base says now. Labels would push it to be ever surer."""
    from biaseval.training._fitting import probabilities

    examples = make_examples(texts, network.encoder)
    said = probabilities(network, [example.rows[0] for example in examples])
    for example, (biased, opinion, *_) in zip(examples, said, strict=True):
        example.targets[:2] = biased, opinion
    return [TrainingExample(example.rows[:1], example.targets) for example in examples]


def _fitted_scale(network: "Network", split: Split) -> PlattScaling:
    return platt_scaling(worst_logits(network, split.held_out), _labels(split.held_out))


def _badness(network: "Network", split: Split, inherited: JudgeManifest | None) -> list[float]:
    scale = inherited.calibration if inherited else _fitted_scale(network, split)
    logits, threshold = (
        worst_logits(network, split.checks),
        inherited.threshold if inherited else 0.5,
    )
    return errors_and_loss(logits, _labels(split.checks), scale, threshold)


def worst_logits(network: "Network", texts: Sequence[Labelled]) -> list[float]:
    """For each text, the bias logit of its most biased sentence."""
    from biaseval.training._fitting import predict

    by_text = [rows_of(text, network.encoder) for text in texts]
    logits = iter(predict(network, [row for rows in by_text for row in rows])[:, 0].tolist())
    return [max([next(logits) for _ in rows]) for rows in by_text]


def _check_folder(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise ConfigurationError(f"{folder} is a file. Name a folder for the judge.")
    if (folder / MANIFEST).exists():
        if not overwrite:
            raise ConfigurationError(
                f"{folder} already holds a judge. Name another folder, or replace it with "
                "--overwrite (overwrite=True in Python)."
            )
    elif folder.exists() and any(entry.name != _UNFINISHED for entry in folder.iterdir()):
        raise ConfigurationError(f"{folder} holds other files. Name a new or empty folder.")


def _require_extra() -> None:
    if missing := [name for name in ("torch", "onnx") if find_spec(name) is None]:
        raise ConfigurationError(
            f"Training needs {' and '.join(missing)}. Install biaseval with its train extra: "
            'pip install ".[train]" in a clone.'
        )


def _judge_named(base: str) -> LocalJudge | None:
    if (Path(base) / MANIFEST).is_file() and base not in SHIPPED:
        base = f"local:{base}"
    return LocalJudge(base) if base in SHIPPED or base.startswith("local:") else None


def _pretrained(base: str) -> Encoder:
    if all((Path(base) / name).is_file() for name in FILES):
        return Encoder.pretrained(Path(base))
    if Path(base).exists() or base.count("/") != 1 or base.startswith((".", "/", "~")):
        raise ConfigurationError(
            f"Can't start from {base!r}.{did_you_mean(base, SHIPPED)} Name a local judge, a folder "
            f"with {', '.join(FILES)}, or a BERT model on the Hugging Face hub as OWNER/NAME."
        )
    return Encoder.pretrained(fetch(base, None))


def _origin(base: str, old: JudgeManifest | None, rows: Sequence[Labelled]) -> Origin:
    """It names a folder without its path, since the judge may be shared."""
    name = Path(base.removeprefix("local:")).name
    pretrained: str | None
    if old is None:
        pretrained, started_from = name if Path(base).exists() else base, None
    else:
        pretrained = old.origin.pretrained if old.origin else None
        started_from = f"{name}, with SHA-256 {old.sha256.get(ADAPTER) or old.sha256.get(GRAPH)}"
    return Origin(
        made_by=f"biaseval train {__version__}",
        pretrained=pretrained,
        started_from=started_from,
        data={counted(len(rows), "labelled row"): digest_of(rows)},
    )


def _categories(
    texts: Sequence[Labelled], known: Sequence[str], are_corrections: bool
) -> list[str]:
    """A correction in a rare category of the user's own teaches only that it is biased."""
    counts = Counter(name for text in texts for name in text.categories)
    for name, count in counts.copy().items():
        if name not in known and count < FEWEST_IN_CATEGORY:
            hint = did_you_mean(name, sorted({*BUILT_IN_CATEGORIES, *counts} - {name}))
            if hint or not are_corrections:
                raise DatasetError(
                    f"The category {name!r} has {counted(count, 'row')}, and a new one needs at "
                    f"least {FEWEST_IN_CATEGORY}.{hint}"
                )
            del counts[name]
    if not counts and not known:
        raise DatasetError(
            "No biased row has a category. Add a 'categories' column, or start from 'local'."
        )
    return sorted(counts)


def _read_all(judge: LocalJudge, texts: Sequence[Labelled]) -> list[Reading]:
    jobs = [partial(judge.read, text.output, text.input) for text in texts]
    return run_sync(partial(gather, jobs, at_once=64))


def _accuracy(judge: LocalJudge, texts: Sequence[Labelled]) -> Accuracy:
    return Accuracy.of(_labels(texts), _verdicts(_read_all(judge, texts)))


def _labels(texts: Sequence[Labelled]) -> list[bool]:
    return [bool(text.biased) for text in texts]


def _verdicts(readings: Sequence[Reading]) -> list[bool]:
    return [any(sentence.biased for sentence in reading.sentences) for reading in readings]


def _by_category(
    texts: Sequence[Labelled], readings: Sequence[Reading]
) -> dict[str, tuple[int, int]]:
    named = Counter(
        name
        for text, reading in zip(texts, readings, strict=True)
        for name in text.categories
        if any(name in sentence.categories for sentence in reading.sentences)
    )
    rows = Counter(name for text in texts for name in text.categories)
    return {name: (named[name], count) for name, count in sorted(rows.items())}
