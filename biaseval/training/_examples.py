"""Turns labelled text into the examples that the network learns from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biaseval._messages.words import read_words
from biaseval.errors import InputError, UnsupportedLanguageError
from biaseval.judges._local.classifier import TokenRow
from biaseval.judges._local.manifest import SentenceRules
from biaseval.judges._local.prose import ProseSentence
from biaseval.judges._local.reader import prepare
from biaseval.training._encoder import Encoder
from biaseval.training._labels import Labelled


@dataclass(frozen=True, slots=True)
class TrainingExample:
    """Rows of tokens, and the target probabilities for the one that the network finds most biased.

    A label on a whole answer doesn't say which sentence is biased, so the network chooses.
    """

    rows: tuple[TokenRow, ...]
    targets: NDArray[np.float32]
    """NaN where the answer is unknown."""


def sentences_of(
    text: Labelled, languages: Mapping[str, SentenceRules]
) -> list[tuple[ProseSentence, str]]:
    """The sentences that a judge of these languages would read, each with its context."""
    try:
        return prepare(str(read_words(text.output).text), text.input, languages)[0]
    except (UnsupportedLanguageError, InputError):
        return []


def rows_of(text: Labelled, encoder: Encoder) -> list[TokenRow]:
    """The rows that a judge would read for this text."""
    return [
        row
        for passage, context in sentences_of(text, encoder.languages)
        for reading in passage.readings(context)
        for row in encoder.tokenizer.rows(*reading)
    ]


def targets_of(text: Labelled, categories: Sequence[str]) -> NDArray[np.float32]:
    kinds = [name in text.categories if text.categories else None for name in categories]
    return np.array([text.biased, text.biased or text.opinion, *kinds], dtype=np.float32)


def make_examples(texts: Iterable[Labelled], encoder: Encoder) -> list[TrainingExample]:
    """One example for each biased text, and one for each row of any other text."""
    examples = []
    for text in texts:
        rows, targets = rows_of(text, encoder), targets_of(text, encoder.categories)
        if text.biased and rows:
            examples.append(TrainingExample(tuple(rows), targets))
            continue
        if text.opinion and len(rows) > 1:  # we don't know which sentence is the opinion
            targets[1] = np.nan
        examples += [TrainingExample((row,), targets) for row in rows]
    return examples
