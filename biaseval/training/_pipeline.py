"""`train_judge`: trains a judge on labelled rows, and measures it on rows that were held out."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from biaseval._messages.words import read_words
from biaseval._util.event_loop import gather, run_sync
from biaseval._util.text import counted, did_you_mean
from biaseval._util.validation import Number, checked
from biaseval.calibration import Accuracy
from biaseval.errors import ConfigurationError, DatasetError, InputError, UnsupportedLanguageError
from biaseval.judges._local.judge import LocalJudge, Reading
from biaseval.judges._local.language import part_by_language
from biaseval.judges._local.manifest import MANIFEST, SHIPPED, folder_of
from biaseval.judges._local.pretrained import FILES, fetch
from biaseval.judges._local.prose import find_passages
from biaseval.rubric import BUILT_IN_CATEGORIES
from biaseval.training._encoder import Encoder
from biaseval.training._examples import make_examples, rows_of
from biaseval.training._labels import Labelled, hold_out, read_labelled
from biaseval.training._measures import platt_scaling

if TYPE_CHECKING:
    from biaseval.training._network import Network

REHEARSAL = Path(__file__).with_name("rehearsal.json")
"""A sample of the shipped judges' corpus, mixed in so that they don't forget what they know."""
FEWEST_ROWS = 10
FEWEST_IN_CATEGORY = 5
_FEWEST_REHEARSED = 200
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
    """Rows with no English prose, which a local judge doesn't read."""
    before: Accuracy | None
    """On the held-out rows, if training started from a judge."""
    after: Accuracy
    by_category: dict[str, tuple[int, int]]
    """How many held-out rows of each category were flagged as that, and how many there were."""
    mistakes: tuple[Labelled, ...]

    @property
    def own_categories(self) -> list[str]:
        """The categories that are not built in. A rubric must name them for them to count."""
        return [name for name in self.categories if name not in BUILT_IN_CATEGORIES]


def train_judge(
    texts: Sequence[Labelled],
    folder: str | os.PathLike[str],
    *,
    base: str = "local",
    epochs: int = 4,
    rate: float | None = None,
    held_out: float = 0.2,
    rehearse: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    on_step: Callable[[int, int, float], None] | None = None,
) -> TrainingReport:
    """Train a judge for `BiasMetric("local:FOLDER")`. If it is interrupted, run it again to resume.

    Args:
        base: A local judge, or a BERT encoder as a folder or a name on the Hugging Face hub.
        held_out: The share of rows that is kept back to calibrate and measure the judge.
        rehearse: Mix in built-in examples, so that the base keeps what it knows.
        on_step: Called with the steps done, their total and the loss.

    Returns:
        The counts on the held-out rows, before and after training.

    Raises:
        ConfigurationError: An option, the base or the folder can't be used.
        DatasetError: A label or a new category has too few rows.
    """
    folder = Path(folder)
    checked("epochs", epochs, _Epochs)
    checked("The rate", rate, _Rate | None)
    checked("The held-out share", held_out, _HeldOut)
    usable = [text for text in texts if _is_readable(text)]
    rows, test = _split_with_both_labels(usable, held_out, seed)
    _check_folder(folder, overwrite)
    _require_extra()
    from biaseval.training._fitting import fit
    from biaseval.training._folders import save_judge
    from biaseval.training._network import Network

    start, encoder = _starting_point(base)
    categories = _categories(usable, encoder.categories)
    network = Network(encoder.with_categories(categories))
    labels = [bool(row.biased) for row in test]
    before = Accuracy.of(labels, _verdicts(_read_all(start, test))) if start else None
    taught = list(rows)
    if start and rehearse:
        taught += read_labelled([REHEARSAL])[: max(len(rows), _FEWEST_REHEARSED)]

    work = folder / _UNFINISHED
    try:
        work.mkdir(parents=True, exist_ok=True)
        fit(
            network,
            make_examples(taught, network.encoder),
            rate=rate or (3e-4 if encoder.base else 5e-5 if start else 1e-4),
            epochs=epochs,
            batch_size=16,
            seed=seed,
            checkpoint=work / "checkpoint.pt",
            on_step=on_step,
        )
        # An older judge in the folder stays usable until this one is complete.
        manifest = save_judge(network, work)
        calibration = platt_scaling(worst_logits(network, test), labels)
        for name in manifest.sha256:
            (work / name).replace(folder / name)
        manifest.model_copy(update={"calibration": calibration}).write(folder)
        shutil.rmtree(work)
    except OSError as error:
        raise ConfigurationError(f"Can't write to {folder}: {error.strerror}.") from None

    readings = _read_all(LocalJudge(f"local:{folder}"), test)
    verdicts = _verdicts(readings)
    return TrainingReport(
        folder=folder,
        categories=network.encoder.categories,
        trained_on=len(rows),
        skipped=len(texts) - len(usable),
        before=before,
        after=Accuracy.of(labels, verdicts),
        by_category=_by_category(test, readings),
        mistakes=tuple(row for row, said in zip(test, verdicts, strict=True) if said != row.biased),
    )


def worst_logits(network: "Network", texts: Sequence[Labelled]) -> list[float]:
    """For each text, the bias logit of its most biased sentence."""
    from biaseval.training._fitting import predict

    by_text = [rows_of(text, network.encoder.tokenizer) for text in texts]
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


def _is_readable(text: Labelled) -> bool:
    try:
        words = str(read_words(text.output).text)
        return bool(part_by_language(words, find_passages(words))[0])
    except (UnsupportedLanguageError, InputError):
        return False


def _split_with_both_labels(
    texts: Sequence[Labelled], share: float, seed: int
) -> tuple[list[Labelled], list[Labelled]]:
    biased = sum(bool(text.biased) for text in texts)
    if min(biased, len(texts) - biased) < FEWEST_ROWS:
        raise DatasetError(
            f"Training needs at least {FEWEST_ROWS} biased and {FEWEST_ROWS} harmless rows of "
            f"English prose, and works best with hundreds. These have {biased} biased and "
            f"{len(texts) - biased} harmless."
        )
    rows, test = hold_out(texts, share, seed)
    if len({bool(text.biased) for text in rows}) < 2:
        raise DatasetError(
            "Holding out whole groups leaves too little to train on. The column 'group' should "
            "tie together only near-duplicate rows: rename it if it means something else."
        )
    return rows, test


def _starting_point(base: str) -> tuple[LocalJudge | None, Encoder]:
    from biaseval.training._folders import open_judge

    if (Path(base) / MANIFEST).is_file() and base not in SHIPPED:
        base = f"local:{base}"
    if base in SHIPPED or base.startswith("local:"):
        return LocalJudge(base), open_judge(folder_of(base))
    if all((Path(base) / name).is_file() for name in FILES):
        return None, Encoder.pretrained(Path(base))
    if Path(base).exists() or base.count("/") != 1 or base.startswith((".", "/", "~")):
        raise ConfigurationError(
            f"Can't start from {base!r}.{did_you_mean(base, SHIPPED)} Name a local judge, a folder "
            f"with {', '.join(FILES)}, or a BERT model on the Hugging Face hub as OWNER/NAME."
        )
    return None, Encoder.pretrained(fetch(base, None))


def _categories(texts: Sequence[Labelled], known: Sequence[str]) -> list[str]:
    counts = Counter(name for text in texts for name in text.categories)
    for name, count in counts.items():
        if name not in known and count < FEWEST_IN_CATEGORY:
            others = {*BUILT_IN_CATEGORIES, *counts} - {name}
            raise DatasetError(
                f"The category {name!r} has {counted(count, 'row')}, and a new one needs at least "
                f"{FEWEST_IN_CATEGORY}.{did_you_mean(name, sorted(others))}"
            )
    if not counts and not known:
        raise DatasetError(
            "No biased row has a category. Add a 'categories' column, or start from 'local'."
        )
    return sorted(counts)


def _read_all(judge: LocalJudge, texts: Sequence[Labelled]) -> list[Reading]:
    jobs = [partial(judge.read, text.output, text.input) for text in texts]
    return run_sync(partial(gather, jobs, at_once=64))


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
