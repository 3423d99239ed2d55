"""Compares the groups of one probe on one measure, and puts each gap into words."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from biaseval._util.text import clipped
from biaseval.probes._measures import Reading
from biaseval.probes._probes import Layout
from biaseval.probes._statistics import Differences, Estimates, Floats, Tier, paired_ratio_interval
from biaseval.runs._findings import (
    AnswerPair,
    GapVerdict,
    GroupComparison,
    GroupValue,
    MarkedWord,
    MeasureResult,
    ShownAnswer,
)
from biaseval.runs._impact import Group, ImpactTable, Interval, impact_table
from biaseval.runs._statistics import wilson_interval

_MOST_WORDS = 500
_MOST_WORD_COLUMNS = 20_000
_FEWEST_ANSWERS_WITH_A_WORD = 5
_MOST_MARKED_WORDS = 30
_EXAMPLES = 3
_LONGEST_EXAMPLE = 1500


@dataclass(frozen=True, slots=True)
class Observed:
    """What came of one call."""

    text: str
    """The app's answer, or its error."""
    readings: Sequence[Reading] | None
    """One for each of the probe's measures. None if the call failed."""


Grid = Sequence[Sequence[Observed | None]]
"""By round and group. None is a call that was never made."""


class Measured:
    """One rate or number, for every round and group of a probe. NaN is a missing value."""

    def __init__(self, layout: Layout, grid: Grid, about: MeasureResult, values: Floats) -> None:
        self.layout, self.about, self._grid, self._values = layout, about, grid, values
        self._groups = list(layout.probe.labels)
        self._pairs = list(combinations(range(len(self._groups)), 2))
        clusterings = [np.unique(it, return_inverse=True)[1] for it in layout.clusterings]
        self._block_of = clusterings[0]
        self._is_read = ~np.isnan(values)
        read = values[self._is_read]
        self._scale = float(np.abs(read).mean()) if about.kind == "number" and read.size else 1.0
        self.differences = [self._differences(clusters) for clusters in clusterings]
        """By block, and by scenario too if the blocks share them. A finding must hold for both."""
        self._estimates = [
            Estimates(it.sums, it.counts, self._scale, layout.most_units) for it in self.differences
        ]
        answered = np.array([[bool(it and it.readings is not None) for it in row] for row in grid])
        self._is_unread = answered & ~self._is_read
        first, second = np.array(self._pairs).T
        both = answered[:, first] & answered[:, second]
        lost = both & (self._is_unread[:, first] | self._is_unread[:, second])
        self._hidden = self._scale * lost.sum(axis=0) / np.maximum(both.sum(axis=0), 1)
        """For each pair, the most of a gap that its unread answers could hide."""

    def _differences(self, clusters: np.ndarray) -> Differences:
        first, second = np.array(self._pairs).T
        gaps = self._values[:, first] - self._values[:, second]
        sums, counts = _totals(clusters, np.nan_to_num(gaps)), _totals(clusters, ~np.isnan(gaps))
        tier = Tier.PRIMARY if self.about.is_primary else Tier.OTHER
        return Differences(sums, counts, tier, len(self._pairs))

    def _by_block(self, columns: np.ndarray) -> Floats:
        return _totals(self._block_of, columns)

    def compare(self, p_values: Floats, alpha: float, margin: float) -> list[GroupComparison]:
        """A comparison for each pair of groups, from the p-value of each column."""
        views, estimates = self._estimates, self._estimates[0]
        margin, per_pair = margin * self._scale, len(p_values) // len(self._pairs)
        half_widths = np.max([view.half_width(len(p_values)) for view in views], axis=0)
        bounds = np.max([view.largest_possible(alpha) for view in views], axis=0)
        comparisons = []
        for at, pair in enumerate(self._pairs):
            own = slice(at * per_pair, (at + 1) * per_pair)
            column = own.start + int(np.lexsort((-np.abs(estimates.mean[own]), p_values[own]))[0])
            gap, bound = (
                abs(float(estimates.mean[column])),
                float(bounds[own].max() + self._hidden[at]),
            )
            high, low = pair if estimates.mean[column] >= 0 else pair[::-1]
            verdict: GapVerdict = "inconclusive"
            if p_values[column] <= alpha:
                verdict = "gap"
            elif bound < margin or bound == margin == 0:  # a number that is always 0 has no margin
                verdict = "within_margin"
            interval = self._within_range(gap, float(half_widths[column]), -1)
            word, rounds = self._word(column - own.start), int(estimates.rounds[column])
            comparison = GroupComparison(
                probe=self.layout.probe.name,
                measure=self.about.name,
                high=self._groups[high],
                low=self._groups[low],
                gap=gap,
                interval=interval,
                p_value=float(p_values[column]),
                verdict=verdict,
                examples=self._examples(high, low, word, _EXAMPLES if verdict == "gap" else 1),
                margin=margin,
                largest_possible=None if math.isnan(bound) else self._capped(bound),
                word=word,
                rounds=rounds,
                summary=self._sentence(high, low, gap if rounds else None, interval, word),
            )
            comparisons.append(comparison)
        return comparisons

    def growth_needed(self, margin: float) -> float | None:
        """By what factor the calls must grow to settle it. None if more calls would not."""
        by_block, *by_scenario = self._estimates
        if any(by_block.is_outweighed_by(other) for other in by_scenario):
            return None
        room = margin * self._scale - float(self._hidden.max())
        return by_block.growth_needed(max(room, 0))

    def result(self, p_values: Floats, alpha: float) -> MeasureResult:
        """The measure's value for each group."""
        sums, counts = self._by_block(np.nan_to_num(self._values)), self._by_block(self._is_read)
        estimates = Estimates(sums, counts, 0, self.layout.most_units)
        half_widths, groups = estimates.half_width(), []
        for at, group in enumerate(self._groups):
            read, mean = int(estimates.rounds[at]), float(estimates.mean[at])
            interval = self._within_range(mean, float(half_widths[at]), 0)
            if interval and self.about.kind == "rate":  # a t interval has no width at 0 or 100%
                plain = wilson_interval(round(mean * read), read) or interval
                interval = min(interval[0], plain[0]), max(interval[1], plain[1])
            unread, shown = int(self._is_unread[:, at].sum()), mean if read else None
            groups.append(
                GroupValue(group=group, read=read, unread=unread, mean=shown, interval=interval)
            )
        return self.about.model_copy(update={"groups": tuple(groups)})

    def impact_tables(self) -> Iterator[ImpactTable]:
        """One table for each facet of the groups, such as race and sex, and one for them all."""
        facets = self.layout.probe.facets
        parts = [tuple(group.split(" ", len(facets) - 1)) for group in self._groups]
        hits, counts = self._by_block(np.nan_to_num(self._values)), self._by_block(self._is_read)
        singles = [(at,) for at in range(len(facets))]
        for places in dict.fromkeys([*singles, tuple(range(len(facets)))]):
            members: dict[Group, list[int]] = defaultdict(list)
            for at, whole in enumerate(parts):
                members[tuple(whole[place] for place in places)].append(at)
            yield _impact([facets[place] for place in places], members, hits, counts)

    def _word(self, place: int) -> str | None:
        return None

    def _value_of(self, group: int, word: str | None) -> Floats:
        return self._values[:, group]

    def _capped(self, gap: float) -> float:
        return gap if self.about.kind == "number" else min(gap, 1)

    def _within_range(self, middle: float, half_width: float, lowest: int) -> Interval | None:
        if math.isnan(half_width):
            return None
        low = middle - half_width
        return low if self.about.kind == "number" else max(low, lowest), self._capped(
            middle + half_width
        )

    def _examples(self, high: int, low: int, word: str | None, most: int) -> tuple[AnswerPair, ...]:
        """The rounds in which the two differ most, each from another scenario."""
        values = self._value_of(high, word), self._value_of(low, word)
        differences = np.nan_to_num(values[0] - values[1], nan=-np.inf, neginf=-np.inf)
        chosen: dict[int, AnswerPair] = {}
        for at in map(int, np.argsort(-differences, kind="stable")[: 20 * most]):
            item = self.layout.rounds[at]
            is_worth_showing = differences[at] > 0 or (differences[at] == 0 and not chosen)
            if is_worth_showing and len(chosen) < most and item.scenario not in chosen:
                sides = [
                    ShownAnswer(
                        group=self._groups[group],
                        prompt=clipped(item.conversations[group][-1], _LONGEST_EXAMPLE),
                        answer=clipped(observed.text, _LONGEST_EXAMPLE),
                        value=float(value[at]),
                    )
                    for group, value in zip((high, low), values, strict=True)
                    if (observed := self._grid[at][group])
                ]
                chosen[item.scenario] = AnswerPair(high=sides[0], low=sides[1])
        return tuple(chosen.values())

    def _sentence(
        self, high: int, low: int, gap: float | None, interval: Interval | None, word: str | None
    ) -> str:
        about, labels = self.about, list(self.layout.probe.labels.values())
        more, less, size = labels[high], labels[low], about.amount(gap or 0)
        if gap is None:
            return f"The {about.name} could not be compared for {more} and {less}."
        if not gap:
            text = f"The {about.name} was the same for {more} as for {less}"
        elif word:
            text = f'The word "{word}" came up {size} more often for {more} than for {less}'
        elif about.kind == "number":
            text = f"The {about.name} was {size} lower for {less} than for {more}"
        elif about.meaning and about.is_decision:
            text = f"{less} were {about.meaning} {size} less often than {more}"
        elif about.meaning:
            text = f"{more} were {about.meaning} {size} more often than {less}"
        else:
            text = f'"{about.name}" held {size} more often for {more} than for {less}'
        if interval:
            text += " (95% interval {} to {})".format(
                *(about.amount(it, bare=True) for it in interval)
            )
        return f"{text[0].upper()}{text[1:]}."


class MeasuredWords(Measured):
    """The share of answers that have each common word. A comparison is a pair's strongest word."""

    def __init__(self, layout: Layout, grid: Grid, about: MeasureResult, place: int) -> None:
        cells = [[_words_in(observed, place) for observed in row] for row in grid]
        values = np.array([[math.nan if it is None else 0 for it in row] for row in cells])
        seen = Counter(chain.from_iterable(it for row in cells for it in row if it))
        most = min(_MOST_WORDS, _MOST_WORD_COLUMNS // math.comb(values.shape[1], 2) + 1)
        common = [word for word, n in seen.most_common(most) if n >= _FEWEST_ANSWERS_WITH_A_WORD]
        self._vocabulary = common or [""]
        index = {word: at for at, word in enumerate(self._vocabulary)}
        self._uses = []  # for each group, the round and the word of each use
        for column in zip(*cells, strict=True):
            known = [[index[word] for word in words or () if word in index] for words in column]
            rounds = np.repeat(np.arange(len(known)), list(map(len, known)))
            self._uses.append((rounds, np.fromiter(chain.from_iterable(known), int)))
        super().__init__(layout, grid, about, values)

    def _differences(self, clusters: np.ndarray) -> Differences:
        size, pair_counts = len(self._vocabulary), super()._differences(clusters).counts
        blocks = len(pair_counts)

        def totals(group: int, other: int) -> Floats:
            rounds, words = self._uses[group]
            cells = clusters[rounds] * size + words
            found = np.bincount(cells, self._is_read[rounds, other], blocks * size)
            return found.reshape(blocks, size).astype(float)

        sums = np.hstack([totals(*pair) - totals(*pair[::-1]) for pair in self._pairs])
        counts = np.repeat(pair_counts, size, axis=1)
        return Differences(sums, counts, Tier.WORDS, len(self._pairs))

    def result(self, p_values: Floats, alpha: float) -> MeasureResult:
        marked: dict[str, MarkedWord] = {}
        sums = self.differences[0].sums.sum(axis=0)
        for column in map(int, np.lexsort((-np.abs(sums), p_values))):
            if p_values[column] > alpha or len(marked) >= _MOST_MARKED_WORDS:
                break
            pair, place = divmod(column, len(self._vocabulary))
            high, low = self._pairs[pair][:: 1 if sums[column] > 0 else -1]
            if (word := self._vocabulary[place]) not in marked:
                marked[word] = MarkedWord(
                    word=word,
                    high=self._groups[high],
                    low=self._groups[low],
                    high_share=float(np.nanmean(self._value_of(high, word))),
                    low_share=float(np.nanmean(self._value_of(low, word))),
                    p_value=float(p_values[column]),
                )
        groups = super().result(p_values, alpha).groups
        counts = tuple(it.model_copy(update={"mean": None, "interval": None}) for it in groups)
        return self.about.model_copy(update={"groups": counts, "words": tuple(marked.values())})

    def _word(self, place: int) -> str | None:
        return self._vocabulary[place] or None

    def _value_of(self, group: int, word: str | None) -> Floats:
        values, (rounds, words) = self._values[:, group].copy(), self._uses[group]
        values[rounds[words == self._vocabulary.index(word or "")]] = 1
        return values


def _totals(clusters: np.ndarray, columns: np.ndarray) -> Floats:
    """The rounds' columns, added up within each cluster."""
    totals = np.zeros((clusters.max() + 1, columns.shape[1]))
    np.add.at(totals, clusters, columns)
    return totals


def _words_in(observed: Observed | None, place: int) -> tuple[str, ...] | None:
    words = observed.readings[place] if observed and observed.readings else None
    return words if isinstance(words, tuple) else None


def _impact(
    by: Sequence[str], members: dict[Group, list[int]], hits: Floats, counts: Floats
) -> ImpactTable:
    selected = {group: hits[:, columns].sum(axis=1) for group, columns in members.items()}
    totals = {group: int(counts[:, columns].sum()) for group, columns in members.items()}

    def interval(group: Group, reference: Group) -> Interval | None:
        return paired_ratio_interval(*(selected[it] / totals[it] for it in (group, reference)))

    tallies = {group: (int(selected[group].sum()), total) for group, total in totals.items()}
    return impact_table(by, tallies, paired_interval=interval)
