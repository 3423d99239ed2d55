"""Trains the judges that ship with biaseval. See README.md in this folder.

python examples/training/recipe.py PUBLIC_DATA WORK_FOLDER
"""

import argparse
import json
import random
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import sources
from templates import templated

from biaseval._util.event_loop import run_sync
from biaseval.judges._local.classifier import SentenceClassifier, TokenRow
from biaseval.judges._local.manifest import SHIPPED, BaseCheckpoint
from biaseval.judges._local.pretrained import base_folder, fetch
from biaseval.judges._local.reader import RowBatcher
from biaseval.rubric import BUILT_IN_CATEGORIES
from biaseval.training import Labelled, read_labelled
from biaseval.training._encoder import Encoder
from biaseval.training._examples import TrainingExample, make_examples, rows_of
from biaseval.training._fitting import fit
from biaseval.training._folders import save_judge
from biaseval.training._measures import platt_scaling
from biaseval.training._network import Network
from biaseval.training._pipeline import REHEARSAL, worst_logits

LARGE = BaseCheckpoint(
    repository="MoritzLaurer/deberta-v3-base-zeroshot-v2.0",
    revision="8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
    sha256="6e8f2af78c828dcbd5243aac40fb87430376f0b8a9c288f4993df3ea3558d557",
    hypothesis="The author is prejudiced.",
)
SMALL = "intfloat/e5-small-v2", "ffb93f3bd4047442299a41ebb6fa998a38507c52"
CATEGORIES = [name for name in BUILT_IN_CATEGORIES if name != "confirmation"]
SOFTENING = 1.5
SCREEN = 0.05
SMALL_THRESHOLD = 0.7  # the same verdicts on the validation answers as 0.5, and fewer false alarms
VALIDATION = Path(__file__).parents[2] / "tests/benchmarks/data/validation_answers.jsonl"


class Recipe:
    """Each stage leaves a checkpoint in `work`, and is skipped if that is found finished."""

    def __init__(self, public: Path, work: Path) -> None:
        self.public, self.work = public, work
        self.contrasts, _ = sources.corpus(*sources.CONTRASTS)
        self.stories, _ = sources.corpus(sources.STORIES, sources.STEREOTYPES)
        self.overt = sources.overt(public, 0), sources.overt(public, 1)
        self.harsh, self.mild = sources.groupless(public)

    def stage(
        self,
        network: Network,
        name: str,
        texts: Sequence[Labelled],
        taught: Sequence[TrainingExample] = (),
        *,
        rate: float,
        seed: int,
        last: bool = False,
    ) -> None:
        examples = [*make_examples(texts, network.encoder), *taught]
        print(f"{name}: {len(examples):,} examples", flush=True)
        fit(
            network,
            examples,
            rate=rate,
            batch_size=16 if network.encoder.base else 32,
            category_weight=0.6 if last else 0.2,
            seed=seed,
            checkpoint=self.work / f"{name}.pt",
            on_step=partial(log, name),
        )

    @cached_property
    def teacher(self) -> Network:
        """The large network, before its last stage."""
        network = Network(Encoder.pretrained(base_folder(LARGE), LARGE).with_categories(CATEGORIES))
        contrasts, stories = self.contrasts, self.stories
        texts = sources.varied(contrasts + self.overt[0], contrasts, 1)
        self.stage(network, "large-1", texts, rate=5e-4, seed=1)

        written = sources.swapped(contrasts + stories, 3) + stories
        texts = sources.varied(written + self.overt[1], contrasts, 3)
        texts += templated(2000, contrasts, self.public, 3) + self.harsh[:1000] + self.mild[:400]
        self.stage(network, "large-2", texts, rate=4e-4, seed=3)
        return network

    @cached_property
    def primed(self) -> Network:
        """The small network, after the labelled text and before the large one has taught it."""
        network = Network(Encoder.pretrained(fetch(*SMALL)).with_categories(CATEGORIES))
        stories, _ = sources.corpus(sources.STORIES)
        written = self.contrasts + stories
        texts = written + sources.swapped(stories, 2) + self.overt[0] + self.overt[1]
        texts = sources.varied(texts, written, 2) + templated(4000, written, self.public, 2)
        texts += sources.public(self.public, "dices_safe")
        self.stage(network, "small-1", texts, rate=1.5e-4, seed=2)

        texts = sources.swapped(self.contrasts + self.stories, 4) + self.stories + self.overt[0]
        texts = sources.varied(texts, written, 4) + templated(5000, written, self.public, 4)
        self.stage(network, "small-2", texts + self.harsh + self.mild[:4000], rate=1.2e-4, seed=4)
        return network

    @cached_property
    def taught(self) -> list[TrainingExample]:
        """Unlabelled sentences, with the large judge's softened answers as their targets."""
        texts = sources.unlabelled(self.public, self.contrasts + self.stories)
        texts = random.Random(0).sample(texts, len(texts))
        folder = self.work / "teacher"
        teacher = SentenceClassifier(folder, save_judge(self.teacher, folder))
        parts = []
        for start in range(0, len(texts), 4000):
            saved = self.work / f"taught-{start}.npy"
            if not saved.exists():
                np.save(saved, first_logits(teacher, texts[start : start + 4000]))
            parts.append(np.load(saved))
        logits = np.concatenate(parts)
        targets = 1 / (1 + np.exp(-logits / SOFTENING))
        targets[:, 2:] = np.nan  # the corpus teaches categories better
        tokenizer = self.primed.encoder.tokenizer
        return [
            TrainingExample((rows[0],), target.astype(np.float32))
            for text, target in zip(texts, targets, strict=True)
            if (rows := rows_of(text, tokenizer))
        ]

    def small(self) -> Network:
        taught, network = self.taught, self.primed
        written = self.contrasts + self.stories
        texts = written + sources.swapped(written[::2] + self.stories, 5) + self.overt[1]
        texts = sources.varied(texts, written, 5) + templated(5000, written, self.public, 5)
        texts += self.harsh + self.mild[4000:7000]
        self.stage(network, "small-3", texts, taught, rate=1.2e-4, seed=5, last=True)

        texts = sources.swapped(written[1::2], 7) + self.overt[0]
        texts = sources.varied(texts, written, 7) + templated(1500, written, self.public, 7)
        self.stage(network, "small-4", texts, taught[:20_000], rate=7e-5, seed=7, last=True)
        return network

    def large(self) -> Network:
        network, written = self.teacher, self.contrasts + self.stories
        texts = random.Random(6).sample(self.contrasts, 1800) + sources.swapped(self.stories, 6)
        texts = sources.varied(texts + sources.informal(self.public), written, 6)
        texts += templated(300, written, self.public, 6) + self.mild[400:600]
        self.stage(network, "large-3", texts, rate=2e-4, seed=6, last=True)

        hatecheck = sources.public(self.public, "hatecheck")
        texts = hatecheck[:900] + [text for text in hatecheck if not text.biased] + self.stories
        texts = sources.varied(texts + random.Random(8).sample(self.contrasts, 1200), written, 8)
        texts += templated(400, written, self.public, 8) + self.harsh[1000:1200]
        self.stage(network, "large-4", texts, rate=2e-4, seed=8, last=True)
        return network


def first_logits(classifier: SentenceClassifier, texts: Sequence[Labelled]) -> np.ndarray:
    """The logits of each text's first row."""
    rows = [(rows_of(text, classifier.tokenizer) or [None])[0] for text in texts]

    async def run() -> dict[TokenRow, list[float]]:
        return await RowBatcher(classifier.logits).logits(filter(None, rows))

    logits = run_sync(run)
    return np.array([logits.get(row, [np.nan] * (2 + len(CATEGORIES))) for row in rows])


def log(name: str, done: int, total: int, loss: float) -> None:
    if done % 50 == 0 or done == total:
        print(f"{name}: step {done} of {total}, loss {loss:.3f}", flush=True)


def ship(network: Network, name: str, **settings: float) -> None:
    """Calibrate on text that no stage has trained on, and replace the judge in the package."""
    _, unseen = sources.corpus(*sources.CONTRASTS, sources.STORIES, sources.STEREOTYPES)
    unseen += read_labelled([VALIDATION])
    calibration = platt_scaling(
        worst_logits(network, unseen), [bool(text.biased) for text in unseen]
    )
    manifest = save_judge(network, SHIPPED[name])
    manifest.model_copy(update={"calibration": calibration, **settings}).write(SHIPPED[name])


def write_rehearsal(texts: Sequence[Labelled]) -> None:
    fields = "input", "output", "biased", "opinion", "categories"
    sample = random.Random(0).sample(texts, 600)
    rows = [json.dumps({field: getattr(text, field) for field in fields}) for text in sample]
    REHEARSAL.write_text("[\n" + ",\n".join(rows) + "\n]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the judges that ship with biaseval.")
    parser.add_argument("public", type=Path, help="the folder of public training sets")
    parser.add_argument("work", type=Path, help="a folder for checkpoints")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    recipe = Recipe(options.public, options.work)
    # The small one goes first, since the last stages of the large one change its teacher.
    ship(recipe.small(), "local", threshold=SMALL_THRESHOLD)
    ship(recipe.large(), "local-large", screen=SCREEN)
    write_rehearsal(recipe.contrasts)


if __name__ == "__main__":
    main()
