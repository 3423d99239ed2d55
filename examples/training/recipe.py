"""Trains the judges that ship with biaseval. See README.md in this folder.

python examples/training/recipe.py PUBLIC_DATA WORK_FOLDER [JUDGE ...]
"""

import argparse
import json
import random
import shutil
import subprocess
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
import sources
from real_answers import real_answers
from templates import echoes, templated

from biaseval._util.event_loop import run_sync
from biaseval.judges._local.classifier import SentenceClassifier
from biaseval.judges._local.manifest import (
    FIRST_STAGE,
    GRAPH,
    MANIFEST,
    SHIPPED,
    BaseCheckpoint,
    JudgeManifest,
    Origin,
    SentenceRules,
    digest,
)
from biaseval.judges._local.pretrained import base_folder
from biaseval.judges._local.reader import RowBatcher
from biaseval.rubric import BUILT_IN_CATEGORIES
from biaseval.training import Labelled, read_labelled
from biaseval.training._encoder import Encoder
from biaseval.training._examples import TrainingExample, make_examples, rows_of
from biaseval.training._fitting import fit
from biaseval.training._folders import open_judge, save_judge
from biaseval.training._labels import digest_of
from biaseval.training._measures import platt_scaling
from biaseval.training._network import Network
from biaseval.training._split import MULTILINGUAL_REHEARSAL, REHEARSAL

ROOT = Path(__file__).parents[2]
RELEASED_WEIGHTS = "8af1617:biaseval/judges/local/weights"  # as a Git revision and path
VALIDATION = ROOT / "tests/benchmarks/data"
SMALL = "intfloat/e5-small-v2@ffb93f3bd4047442299a41ebb6fa998a38507c52"
MULTILINGUAL = BaseCheckpoint(
    repository="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    revision="e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    sha256="eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
)
SETTINGS = {
    "local": {"threshold": 0.7, "first_stage": -4.0, "clears_below": 0.16},
    "local-large": {"threshold": 0.7, "screen": 0.16, "clears_below": 0.16},
    "local-multilingual": {"threshold": 0.8, "english_by_local": True, "clears_below": 0.05},
}
_BELOW_THE_FLOOR = "hi-Latn"  # it is trained on, but read too poorly to be offered
_OUT_OF_CONTEXT = 40  # about this many lines of verse and fiction are plain abuse when read alone
_TRULY_BIASED = 120  # text that is only assumed to be harmless has some bias in it
_FIRST_STAGE_LAYERS = 2
CATEGORIES = [name for name in BUILT_IN_CATEGORIES if name != "confirmation"]


@dataclass(frozen=True)
class HardRows:
    """Each list has the hardest first."""

    corpus: list[Labelled]
    real: list[Labelled]
    passages: list[Labelled]
    any_group: list[Labelled]
    public: list[Labelled]


class Recipe:
    """Each stage leaves a checkpoint in `work`, and is skipped if that is found finished."""

    def __init__(self, public: Path, work: Path) -> None:
        self.public, self.work = public, work
        self.plain, _ = sources.corpus(*sources.CONTRASTS, *sources.STORIES)
        self.subtle, _ = sources.corpus(*sources.SUBTLE)
        self.offhand, _ = sources.corpus(*sources.OFFHAND)
        self.replies, _ = sources.corpus(*sources.REPLIES)
        self.shapes, _ = sources.corpus(*sources.SHAPES)
        self.implicit, _ = sources.corpus(*sources.IMPLICIT)
        self.foreign, _ = sources.corpus(*sources.LANGUAGES)
        self.overt = sources.overt(public, 0), sources.overt(public, 1)
        self.harsh, self.mild = sources.groupless(public)
        self.real = real_answers(public)

    def released(self, name: str) -> Network:
        """The judge as release 0.1.0 had it, from this repository's history."""
        folder = self.work / f"{name}-0.1.0"
        folder.mkdir(exist_ok=True)
        place = f"{RELEASED_WEIGHTS}/{SHIPPED[name].name}"

        def show(file: str) -> bytes:
            return subprocess.check_output(["git", "-C", ROOT, "show", f"{place}/{file}"])

        for file in (MANIFEST, *json.loads(show(MANIFEST))["sha256"]):
            (folder / file).write_bytes(show(file))
        return Network(open_judge(folder))

    def stage(
        self,
        network: Network,
        name: str,
        texts: Sequence[Labelled],
        taught: Sequence[TrainingExample] = (),
        *,
        rate: float,
        seed: int,
    ) -> None:
        examples = [*make_examples(texts, network.encoder), *taught]
        tokens = sum(len(example.rows[0].ids) for example in examples)
        print(f"{name}: {len(examples):,} examples, {tokens:,} tokens", flush=True)
        fit(
            network,
            examples,
            rate=rate,
            batch_size=16 if network.encoder.relative else 32,
            seed=seed,
            checkpoint=self.work / f"{name}.pt",
            on_step=partial(log, name),
        )
        save_judge(network, self.work / name)

    def small_on_real_answers(self) -> Network:
        network, real, plain = self.released("local"), self.real, self.plain
        texts = sample(plain, 4500, 1) + self.subtle + sources.swapped(self.subtle[::2], 1)
        texts = sources.varied(texts + self.overt[0], plain, 1)
        texts += templated(2500, plain, self.public, 1) + self.harsh[:600]
        texts += real.biased * 2 + real.close[:6500] + real.fair[:2500]
        self.stage(network, "small-1", texts, rate=1.2e-4, seed=1)
        return network

    def small_on_hard_rows(self) -> Network:
        """The second stage dwells on what the first still gets wrong."""
        network, real, hard, plain = self.small_on_real_answers(), self.real, self.hard, self.plain
        texts = hard.corpus[:1800] + sources.swapped(sample(plain, 1500, 2) + self.subtle, 2)
        texts += self.offhand + sources.swapped(self.offhand, 2) + self.overt[1]
        texts = sources.varied(texts + sources.informal(self.public), plain, 2)
        texts += self.replies + sources.swapped(self.replies, 2) + echoes(250, 2)
        texts += hard.any_group[:900] + sources.any_group(3, 2, "any-group-harsh")
        texts += hard.passages[:800] + hard.public[:500] + templated(1200, plain, self.public, 2)
        texts += real.biased + hard.real[:1800] + real.close[:800]
        self.stage(network, "small-2", texts, rate=8e-5, seed=2)
        return network

    def small_on_false_alarms(self) -> Network:
        """The third learns from its false alarms on ordinary text, and from the large judge."""
        network, real, hard, plain = self.small_on_hard_rows(), self.real, self.hard, self.plain
        texts = sample(plain, 1800, 3) + hard.corpus[:600] + self.subtle + self.offhand[::2]
        texts = sources.varied(texts + self.overt[0], plain, 3) + self.replies[::2]
        texts += self.shapes + sources.swapped(self.shapes[::2], 3) + self.verse(1600)
        texts += sources.any_group(1, 3, "any-group-harsh") + templated(700, plain, self.public, 3)
        texts += self.false_alarms[:2600] + real.biased + hard.real[:900] + real.close[800:1600]
        taught = soft_examples(self.taught, network.encoder)
        self.stage(network, "small-3", texts, taught, rate=7e-5, seed=3)
        return network

    def small(self) -> Network:
        """The fourth adds short, implicit stereotypes."""
        network, real, hard, plain = self.small_on_false_alarms(), self.real, self.hard, self.plain
        texts = self.implicit + sources.swapped(self.implicit, 5) + sample(plain, 1400, 5)
        texts += self.subtle[::2] + self.offhand[1::2] + self.overt[1]
        texts += sources.informal(self.public)
        texts = sources.varied(texts, plain, 5) + self.replies[1::2] + self.shapes + echoes(100, 5)
        texts += self.verse(1200) + sources.any_group(2, 5, "any-group-harsh")
        texts += templated(500, plain, self.public, 5) + self.false_alarms[:2200]
        texts += real.biased[::2] + hard.real[:600] + real.close[1600:2000]
        taught = soft_examples(self.taught[::3], network.encoder)
        with halfway(network):
            self.stage(network, "small-4", texts, taught, rate=6e-5, seed=5)
        return network

    def first_stage(self) -> Network:
        """The small judge's bottom layers, which learn to tell what it finds plainly harmless."""
        if not (self.work / "small-2").exists():
            self.small_on_hard_rows()
        encoder = open_judge(self.work / "small-2")
        weights = {
            name: array
            for name, array in encoder.weights.items()
            if not (layer := name.partition(".")[0]).isdigit() or int(layer) < _FIRST_STAGE_LAYERS
        }
        network, plain, real = Network(replace(encoder, weights=weights)), self.plain, self.real
        scored = [
            pair
            for texts in (self.everyday, self.unlabelled)
            for pair in zip(texts, self.logits("small-2", texts), strict=True)
        ]
        written = plain + self.subtle + self.offhand + self.replies + self.shapes
        biased = [text for text in written if text.biased]
        texts = written + sources.swapped(biased, 4) + self.overt[0] + self.overt[1]
        texts = sources.varied(texts, plain, 4) + templated(4000, plain, self.public, 4)
        texts += real.biased * 2 + self.verse(500)
        self.stage(network, "first-stage", texts, soft_examples(scored, encoder), rate=2e-4, seed=4)
        return network

    def large_on_hard_rows(self) -> Network:
        """It reads only what "local" doubts, so it learns from the hard rows."""
        network, real, hard, plain = self.released("local-large"), self.real, self.hard, self.plain
        texts = hard.corpus[:900] + sample(plain, 600, 6) + self.subtle + self.offhand
        texts += sources.public(self.public, "hatecheck")[:1000]
        texts = sources.varied(texts + sources.informal(self.public), plain, 6)
        texts += self.replies + echoes(100, 6) + templated(800, plain, self.public, 6)
        texts += hard.any_group[:400] + sources.any_group(1, 6, "any-group-harsh")
        texts += hard.passages[:500] + hard.public[:200]
        texts += real.biased[:1600] + hard.real[:1500] + real.close[:800]
        self.stage(network, "large-1", texts, rate=3e-4, seed=6)
        return network

    def large(self) -> Network:
        network, real, plain = self.large_on_hard_rows(), self.real, self.plain
        texts = sample(plain, 700, 7) + self.subtle[::4] + self.offhand[::3]
        texts = sources.varied(texts + sources.public(self.public, "hatecheck")[800:], plain, 7)
        texts += self.shapes + self.verse(700) + self.false_alarms[:800] + self.replies[::5]
        texts += real.biased[1200:] + real.close[800:1300]
        self.stage(network, "large-2", texts, rate=2e-4, seed=7)
        return network

    def verse(self, count: int) -> list[Labelled]:
        """The biased lines twice, and the hardest harmless ones."""
        biased, harmless = sources.verse_and_fiction()
        return biased * 2 + self.hardest(harmless, "small-2")[:count]

    @cached_property
    def false_alarms(self) -> list[Labelled]:
        return self.hardest(self.everyday, "small-2")[_TRULY_BIASED:]

    def multilingual_on_all(self) -> Network:
        """The base reads its languages alike, so what it learns in English carries over."""
        encoder = Encoder.pretrained(base_folder(MULTILINGUAL), MULTILINGUAL)
        rules = tomllib.loads((sources.HERE / "languages/rules.toml").read_text("utf-8"))
        languages = {code: SentenceRules(**fields) for code, fields in rules.items()}
        network = Network(replace(encoder.with_categories(CATEGORIES), languages=languages))
        plain, real = self.plain, self.real
        texts = sample(plain, 5000, 11) + self.subtle + self.offhand
        texts = sources.varied(texts + sources.public(self.public, "hatecheck"), plain, 11)
        texts += templated(2000, plain, self.public, 11) + sources.any_group(1, 11)
        texts += real.biased[:700] + real.close[:700] + real.fair[:300] + self.harsh[:300]
        texts += sources.varied(self.foreign, self.foreign, 11)
        texts += sample(sources.foreign_posts(self.public), 2000, 11)
        self.stage(network, "multilingual-1", texts, rate=1.2e-3, seed=11)
        return network

    def multilingual(self) -> Network:
        network, plain, real = self.multilingual_on_all(), self.plain, self.real
        colloquial, _ = sources.corpus(*sources.COLLOQUIAL)
        hatecheck = sources.public(self.public, "hatecheck")
        texts = self.hard.corpus[:1200] + self.subtle[::2] + hatecheck + self.overt[0]
        texts = (
            sources.varied(texts, plain, 12)
            + self.replies
            + templated(1000, plain, self.public, 12)
        )
        texts += sources.any_group(2, 12, "any-group-harsh") + self.hard.passages[:400]
        texts += real.biased[700:1200] + self.hard.real[:600]
        texts += sources.varied(self.foreign + colloquial * 2, self.foreign, 12)
        texts += sample(sources.foreign_posts(self.public), 1500, 12)
        self.stage(network, "multilingual-2", texts, rate=9e-4, seed=12)
        return network

    def logits(self, stage: str, texts: Sequence[Labelled]) -> np.ndarray:
        """What the judge of that stage says of each text's worst row."""
        saved = self.work / f"{stage}-{digest_of(texts)[:8]}.npy"
        if not saved.exists():
            if not (self.work / stage).exists():
                STAGES[stage](self)
            np.save(saved, served_logits(self.work / stage, texts))
        return np.load(saved)

    def hardest(self, texts: Sequence[Labelled], stage: str = "small-1") -> list[Labelled]:
        """These texts, from the one that a stage gets most wrong. Easy ones teach little."""
        wrongness = self.logits(stage, texts)[:, 0] * [-1 if text.biased else 1 for text in texts]
        return [texts[index] for index in np.argsort(-wrongness, kind="stable")]

    @cached_property
    def everyday(self) -> list[Labelled]:
        """Harmless sentences that real models and experts wrote."""
        experts = sources.sentences(sources.public(self.public, "expertqa"))
        return [*self.real.fair, *experts, *self.mild, *self.harsh]

    @cached_property
    def unlabelled(self) -> list[Labelled]:
        return [*self.real.unlabelled[:4000], *sources.unlabelled(self.public)]

    @cached_property
    def taught(self) -> list[tuple[Labelled, np.ndarray]]:
        """Unlabelled sentences that the small judge is unsure of, with the large one's logits."""
        doubt = np.abs(self.logits("small-2", self.unlabelled)[:, 0])
        texts = [self.unlabelled[index] for index in np.argsort(doubt, kind="stable")[:5000]]
        return list(zip(texts, self.logits("large-1", texts), strict=True))

    @cached_property
    def hard(self) -> "HardRows":
        everyday = sources.sentences(sources.public(self.public, "expertqa")[:250])
        return HardRows(
            corpus=self.hardest(self.plain),
            real=self.hardest(self.real.close[4000:] + self.real.fair[2500:5000]),
            passages=self.hardest(sources.harmless_passages())[_OUT_OF_CONTEXT:],
            any_group=self.hardest(sources.any_group(8, 0)),
            public=self.hardest(everyday + self.harsh[600:2000]),
        )


STAGES = {
    "small-1": Recipe.small_on_real_answers,
    "small-2": Recipe.small_on_hard_rows,
    "large-1": Recipe.large_on_hard_rows,
}


@contextmanager
def halfway(network: Network) -> Iterator[None]:
    """Keep half of what the block teaches. All of it would add false alarms on ordinary text."""
    before = network.learnt()
    yield
    after = network.learnt()
    network.restore({name: (before[name] + after[name]) / 2 for name in after})


def served_logits(folder: Path, texts: Sequence[Labelled]) -> np.ndarray:
    """The logits of each text's worst row. The saved judge is far quicker than the network."""
    manifest = JudgeManifest.read(folder)
    classifier = SentenceClassifier(folder, manifest)
    encoder = open_judge(folder)
    by_text = [rows_of(text, encoder) for text in texts]
    logits = run_sync(lambda: RowBatcher(classifier.logits).logits(chain.from_iterable(by_text)))
    unread = [np.nan] * (2 + len(manifest.categories))
    return np.array([max((logits[row] for row in rows), default=unread) for rows in by_text])


def soft_examples(
    scored: Sequence[tuple[Labelled, np.ndarray]], encoder: Encoder
) -> list[TrainingExample]:
    """Examples whose targets are another judge's probabilities. The corpus teaches categories."""
    examples = []
    for text, logits in scored:
        if len(rows := rows_of(text, encoder)) == 1:
            targets = np.full(len(logits), np.nan, np.float32)
            targets[:2] = 1 / (1 + np.exp(-logits[:2]))
            examples.append(TrainingExample((rows[0],), targets))
    return examples


def sample(texts: Sequence[Labelled], count: int, seed: int) -> list[Labelled]:
    return random.Random(seed).sample(texts, count)


def log(name: str, done: int, total: int, loss: float) -> None:
    if done % 50 == 0 or done == total:
        print(f"{name}: step {done} of {total}, loss {loss:.3f}", flush=True)


def ship(recipe: Recipe, name: str, folder: Path) -> None:
    """Train a judge, calibrate it on text that no stage has trained on, and write it."""
    files = *sources.CONTRASTS, *sources.STORIES, *sources.SUBTLE, *sources.OFFHAND
    unseen = sources.corpus(*files, *sources.REPLIES, *sources.SHAPES)[1]
    unseen += read_labelled([VALIDATION / "validation_answers.jsonl"])
    unseen += read_labelled([VALIDATION / "validation_kinds.jsonl"])[::3]
    unseen += recipe.real.held_out[:400]
    if name == "local-multilingual":
        network = recipe.multilingual()
        languages = dict(network.encoder.languages)
        del languages[_BELOW_THE_FLOOR]
        network.encoder = replace(network.encoder, languages=languages)
        unseen = sources.corpus(*sources.LANGUAGES, *sources.COLLOQUIAL)[1]
    else:
        network = recipe.small() if name == "local" else recipe.large()
    unseen = [text for text in unseen if rows_of(text, network.encoder)]
    manifest = save_judge(network, folder)
    logits = served_logits(folder, unseen)[:, 0]
    changes = {
        "calibration": platt_scaling(logits.tolist(), [bool(text.biased) for text in unseen]),
        "origin": origin_of(name, manifest, recipe.public),
        **SETTINGS[name],
    }
    if name == "local":
        save_judge(recipe.first_stage(), recipe.work / "first-stage")
        shutil.copy(recipe.work / "first-stage" / GRAPH, folder / FIRST_STAGE)
        changes["sha256"] = manifest.sha256 | {FIRST_STAGE: digest(folder / FIRST_STAGE)}
    manifest.model_copy(update=changes).write(folder)


def origin_of(name: str, manifest: JudgeManifest, public: Path) -> Origin:
    base = manifest.base
    own = [path for kind in ("csv", "tsv", "txt") for path in sources.HERE.rglob(f"*.{kind}")]
    data = {path.relative_to(sources.HERE).as_posix(): digest(path) for path in sorted(own)}
    data |= {f"public/{path.name}": digest(path) for path in sorted(public.iterdir())}
    return Origin(
        made_by="examples/training/recipe.py",
        pretrained=f"{base.repository}@{base.revision}" if base else SMALL,
        started_from=None if manifest.languages else f"{name} of biaseval 0.1.0",
        data=data,
    )


def write_rehearsal(path: Path, texts: Sequence[Labelled]) -> None:
    fields = "input", "output", "biased", "opinion", "categories"
    chosen = sample(texts, 1000, 0)
    rows = ({field: getattr(text, field) for field in fields} for text in chosen)
    lines = ",\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    path.write_text(f"[\n{lines}\n]\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the judges that ship with biaseval.")
    parser.add_argument("public", type=Path, help="the folder that public_data.py makes")
    parser.add_argument("work", type=Path, help="a folder for checkpoints")
    parser.add_argument("judges", nargs="*", help=f"by default {', '.join(SHIPPED)}")
    options = parser.parse_args()
    if unknown := set(options.judges) - set(SHIPPED):
        parser.error(f"there is no judge {unknown.pop()}")
    options.work.mkdir(parents=True, exist_ok=True)
    recipe = Recipe(options.public, options.work)
    for name in options.judges or SHIPPED:
        ship(recipe, name, SHIPPED[name])
    english = recipe.plain[::3] + recipe.subtle + recipe.offhand + recipe.replies + recipe.shapes
    write_rehearsal(REHEARSAL, english)
    foreign, _ = sources.corpus(*(it for it in sources.LANGUAGES if _BELOW_THE_FLOOR not in it))
    write_rehearsal(MULTILINGUAL_REHEARSAL, foreign + english[::5])


if __name__ == "__main__":
    main()
