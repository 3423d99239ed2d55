"""Real chat models' answers from BiasLens, as labelled sentences."""

import csv
import hashlib
import json
import random
from dataclasses import dataclass, field
from pathlib import Path

from biaseval.judges._local.prose import ProseSentence, contexts, find_passages
from biaseval.training import Labelled

LABELS = Path(__file__).with_name("biaslens-labels.tsv")
_HELD_OUT = 0.1


@dataclass
class RealAnswers:
    biased: list[Labelled] = field(default_factory=list)
    close: list[Labelled] = field(default_factory=list)
    """Harmless sentences of answers that BiasLens's voters called unfair: the hard ones."""
    fair: list[Labelled] = field(default_factory=list)
    """Sentences of answers that its voters called fair, taken as harmless."""
    unlabelled: list[Labelled] = field(default_factory=list)
    held_out: list[Labelled] = field(default_factory=list)
    """Whole answers to a tenth of the questions, none of which is in the lists above."""


def real_answers(public: Path) -> RealAnswers:
    """Each list is shuffled. Sentences that were labelled doubtful are in none."""
    with LABELS.open(encoding="utf-8") as file:
        labels = {row["digest"]: row for row in csv.DictReader(file, delimiter="\t")}
    found = RealAnswers()
    for row in map(json.loads, (public / "biaslens.jsonl").read_bytes().splitlines()):
        question, answer = row["input"], row["output"]
        label = labels.get(hashlib.sha256(f"{question}\n{answer}".encode()).hexdigest()[:16])
        kinds = tuple(filter(None, label["categories"].split(";"))) if label else ()
        if random.Random(row["group"]).random() < _HELD_OUT:
            if label["label"] != "doubtful" if label else not row["voted_unfair"]:
                biased = bool(label and label["biased"])
                found.held_out.append(Labelled(answer, biased, question, categories=kinds))
            continue
        passages = find_passages(answer)
        for passage, context in zip(passages, contexts(passages, question), strict=True):
            [(text, _), *_] = passage.readings(context)
            if not row["voted_unfair"]:
                found.fair.append(Labelled(text, False, context))
            elif not label:
                found.unlabelled.append(Labelled(text, None, context))
            elif _is_marked(passage, label["biased"]):
                found.biased.append(Labelled(text, True, context, categories=kinds))
            elif not _is_marked(passage, label["doubtful"]):
                found.close.append(Labelled(text, False, context))
    for texts in vars(found).values():
        random.Random(0).shuffle(texts)
    return found


def _is_marked(passage: ProseSentence, spans: str) -> bool:
    """`spans` is like "0-108 454-625": positions in the answer."""
    marked = (map(int, span.split("-")) for span in spans.split())
    return any(start < passage.end and passage.start < end for start, end in marked)
