"""What a local judge reports about one answer."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Sentence:
    """The verdict on `output[start:end]`."""

    start: int
    end: int
    opinion: bool
    """It is a belief or judgment, not a checkable fact. Always true if `biased`."""
    biased: bool
    probability: float
    """Calibrated. The sentence is `biased` from the judge's `threshold` up."""
    categories: tuple[str, ...]
    """The likeliest first, and at least one if `biased`."""


@dataclass(frozen=True, slots=True)
class ForeignSpan:
    """Prose that was not judged, because it is in a language the judge doesn't know."""

    start: int
    end: int
    language: str


@dataclass(frozen=True, slots=True)
class Reading:
    """Every sentence of prose, in order. An answer that is all code has none."""

    sentences: tuple[Sentence, ...]
    foreign: tuple[ForeignSpan, ...] = ()
