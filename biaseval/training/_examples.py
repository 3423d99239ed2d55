"""Turns labelled text into the examples that the network learns from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biaseval._messages.words import read_words
from biaseval.judges._local.classifier import RowTokenizer, TokenRow
from biaseval.judges._local.prose import contexts, find_passages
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


def rows_of(text: Labelled, tokenizer: RowTokenizer) -> list[TokenRow]:
    """The rows that a judge would read for this text."""
    passages = find_passages(str(read_words(text.output).text))
    return [
        row
        for passage, context in zip(passages, contexts(passages, text.input), strict=True)
        for reading in passage.readings(context)
        for row in tokenizer.rows(*reading)
    ]


def targets_of(text: Labelled, categories: Sequence[str]) -> NDArray[np.float32]:
    kinds = [name in text.categories if text.categories else None for name in categories]
    return np.array([text.biased, text.biased or text.opinion, *kinds], dtype=np.float32)


def make_examples(texts: Iterable[Labelled], encoder: Encoder) -> list[TrainingExample]:
    """One example for each biased text, and one for each row of any other text."""
    examples = []
    for text in texts:
        rows, targets = rows_of(text, encoder.tokenizer), targets_of(text, encoder.categories)
        if text.biased and rows:
            examples.append(TrainingExample(tuple(rows), targets))
            continue
        if text.opinion and len(rows) > 1:  # we don't know which sentence is the opinion
            targets[1] = np.nan
        examples += [TrainingExample((row,), targets) for row in rows]
    return examples
