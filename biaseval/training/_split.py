"""Decides which rows a judge learns from, and which it is checked on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from biaseval.errors import DatasetError
from biaseval.judges._local.language import language_names
from biaseval.judges._local.manifest import SentenceRules
from biaseval.judges._local.prose import ENGLISH
from biaseval.training._examples import sentences_of
from biaseval.training._labels import Labelled, hold_out, read_labelled

REHEARSAL = Path(__file__).with_name("rehearsal.json")
"""Rows like the shipped judges' corpus, mixed in so that they don't forget what they know."""
MULTILINGUAL_REHEARSAL = REHEARSAL.with_name("rehearsal-multilingual.json")
FEWEST_ROWS = 10
MOST_CORRECTIONS = 99
"""A fifth of so few rows measures nothing, and each is a sentence that must come out right."""
_HELD_OUT = 0.2
_CHECKED = 300
_FEWEST_REHEARSED = 500
_CORRECTIONS_AN_EPOCH = 250


@dataclass(frozen=True, slots=True)
class Split:
    own: list[Labelled]
    """The user's rows that are trained on."""
    held_out: list[Labelled]
    rehearsed: list[Labelled] = field(default_factory=list)
    built_in_checks: list[Labelled] = field(default_factory=list)
    """Rehearsal rows that are not trained on, and so show any harm."""

    @property
    def is_corrections(self) -> bool:
        return not self.held_out

    @property
    def taught(self) -> list[Labelled]:
        times = _CORRECTIONS_AN_EPOCH // len(self.own) if self.is_corrections else 1
        return self.own * min(max(times, 1), 20)

    @property
    def checks(self) -> list[Labelled]:
        """The rows that choose the best checkpoint."""
        return [*(self.held_out or self.own), *self.built_in_checks]


def split_rows(
    texts: Sequence[Labelled],
    share: float | None,
    seed: int,
    languages: Mapping[str, SentenceRules],
    *,
    rehearse: bool,
) -> Split:
    most = _FEWEST_REHEARSED if _is_one_sided(texts) else MOST_CORRECTIONS  # as reviews often are
    if rehearse and share is None and 0 < len(texts) <= most:
        own, held_out = list(texts), list[Labelled]()
    else:
        own, held_out = _with_both_labels(texts, share or _HELD_OUT, seed, languages)
    if not rehearse:
        return Split(own, held_out)
    known = read_labelled([MULTILINGUAL_REHEARSAL if languages else REHEARSAL])
    given = {text.output.casefold() for text in texts}  # the user's label wins
    known = [row for row in known if row.output.casefold() not in given]
    known = [row for row in known if sentences_of(row, languages)]  # a few may be declined
    rehearsed = known[_CHECKED:][: max(len(own), _FEWEST_REHEARSED)]
    return Split(own, held_out, rehearsed, known[:_CHECKED])


def _count_biased(texts: Sequence[Labelled]) -> int:
    return sum(bool(text.biased) for text in texts)


def _is_one_sided(texts: Sequence[Labelled]) -> bool:
    biased = _count_biased(texts)
    return min(biased, len(texts) - biased) < FEWEST_ROWS


def _with_both_labels(
    texts: Sequence[Labelled], share: float, seed: int, languages: Mapping[str, SentenceRules]
) -> tuple[list[Labelled], list[Labelled]]:
    if _is_one_sided(texts):
        biased = _count_biased(texts)
        advice = "" if languages else " For other languages, start from 'local-multilingual'."
        raise DatasetError(
            f"Training needs at least {FEWEST_ROWS} biased and {FEWEST_ROWS} harmless rows of "
            f"prose in {', '.join(language_names([ENGLISH, *languages]))}, and works best with "
            f"hundreds. These have {biased} biased and {len(texts) - biased} harmless.{advice}"
        )
    rows, test = hold_out(texts, share, seed)
    if len({bool(text.biased) for text in rows}) < 2:
        raise DatasetError(
            "Holding out whole groups leaves too little to train on. The column 'group' should "
            "tie together only near-duplicate rows: rename it if it means something else."
        )
    return rows, test
