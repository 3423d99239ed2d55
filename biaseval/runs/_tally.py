"""The one way to add rows up, for summaries, gates and monitored windows."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache

from pydantic import BaseModel, ConfigDict, Field

from biaseval._util.text import counted
from biaseval.results import BiasResult, Direction, MetricInfo, UncheckedSpan
from biaseval.runs._rows import Row, text_digest
from biaseval.runs._statistics import Moments, wilson_interval
from biaseval.usage import Meter

FOREIGN_TEXT = "text in another language"
BANDS = 10

Grouping = Callable[[Row], str | None]
"""Gives a row's group, or None to leave the row out."""


class ScreenSummary(BaseModel):
    """What a screen saved, and what it may have cost in missed bias."""

    model_config = ConfigDict(frozen=True)

    outcomes: dict[str, int]
    """Judged rows by their `screening`."""
    calls_saved: int
    audit_flagged: int
    """Audited answers in which the judge found bias. The screen would have cleared them."""
    estimated_misses: float | None
    """How many cleared answers the judge would have flagged. None if none was audited."""
    misses_interval: tuple[float, float] | None
    """Its 95% Wilson interval."""

    @property
    def cleared(self) -> int:
        return self.outcomes.get("cleared", 0)

    @property
    def audited(self) -> int:
        return self.outcomes.get("audited", 0)


class Summary(BaseModel):
    """One metric's totals. `mean` and `std` are over the judged rows, on the metric's scale."""

    model_config = ConfigDict(frozen=True)

    metric: str
    scale: float
    direction: Direction
    total: int
    applied: int
    """Rows that were judged."""
    passed: int
    failed: int
    flaky_failures: int
    """Failed rows that are marked flaky, and so fail no test or gate."""
    errored: int
    skipped: int
    mean: float | None
    std: float | None
    """The sample deviation. None with fewer than two rows."""
    mean_interval: tuple[float, float] | None
    flagged: int
    """Rows in which any bias was found."""
    flagged_share: float | None
    interval: tuple[float, float] | None
    """The 95% Wilson interval of `flagged_share`."""
    categories: dict[str, int]
    """Flagged rows by category, most first. A row can be in several."""
    errors: dict[str, int]
    """Errored rows by cause."""
    unchecked: dict[str, int]
    """What the judge could not assess, and in how many rows."""
    skips: dict[str, int] = Field(default_factory=dict)
    """Skipped rows by reason."""
    partly_read: int = 0
    """Judged rows with a part that the judge did not read, such as code."""
    conversations: int = 0
    """How many conversations the judged rows belong to."""
    flagged_conversations: int = 0
    fallbacks: int = 0
    """Rows that were decided by a different judge than the one asked for."""
    overruled: int = 0
    """Findings that the judge called biased, and a review cleared."""
    added_by_review: int = 0
    """Biased findings that the judge missed, and a review added."""
    screen: ScreenSummary | None = None
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    """What these verdicts cost when they were made, in US dollars. None if unknown."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class Tally:
    """Adds up one metric's rows, one at a time. Of a row it keeps only its conversation's id."""

    def __init__(self, metric: MetricInfo) -> None:
        self._metric = metric
        self._scores = Moments()
        self.levels = Moments()
        """The judged rows' bias levels: 0 for no bias to 1, whatever the scale and direction."""
        self.statuses: Counter[str] = Counter()
        self.bands: Counter[tuple[int, bool]] = Counter()
        """Judged rows by tenth of the scale (0 for exactly no bias), and by verdict."""
        self.partial = self.digest = 0
        """Rows whose stream stopped early, and the sum of the digests of all rows' text."""
        self._setups: set[str] = set()
        self._categories: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()
        self._unchecked: Counter[str] = Counter()
        self._skips: Counter[str] = Counter()
        self._overruled: Counter[bool] = Counter()
        self._screenings: Counter[str] = Counter()
        self._calls_saved = self._audit_flagged = 0
        self._conversations: set[str] = set()
        self._flagged_conversations: set[str] = set()
        self._flaky_failures = self._fallbacks = self._partly_read = 0
        self._meter = Meter()

    def add(self, row: Row) -> None:
        self.statuses[row.status] += 1
        self.partial += row.partial
        self.digest += int.from_bytes(text_digest(row.case.input, row.case.actual_output))
        self._flaky_failures += row.status == "failed" and row.flaky
        self._meter.add(row.result or row.usage)
        if row.error_kind:
            self._errors[row.error_kind] += 1
        if row.status == "skipped":
            self._skips[row.skip_reason or "blank"] += 1
        if result := row.result:
            self._scores.add(result.raw_score * self._metric.scale)
            self.levels.add(level := result.bias_level)
            self.bands[math.ceil(round(level * BANDS, 9)), result.biased] += 1
            if result.decided_by == "judge":  # so that a screen doesn't look like a new judge
                self._setups.add(_setup_label(result))
            if result.screening:
                self._screenings[result.screening] += 1
                self._calls_saved += result.calls_saved
                self._audit_flagged += result.screening == "audited" and result.biased
            self._fallbacks += result.fallback is not None
            for category in result.categories if result.biased else ():
                self._categories[category] += 1
            for finding in result.findings:
                if finding.overruled:
                    self._overruled[finding.biased] += 1
            kinds, has_span = _kinds_of_unchecked(result.unchecked)
            for what in kinds:
                self._unchecked[what] += 1
            self._partly_read += has_span
            if conversation := row.case.conversation_id:
                self._conversations.add(conversation)
                self._flagged_conversations.update([conversation] * result.biased)

    def merge(self, other: "Tally") -> None:
        """Add the rows that another tally of the same metric has counted."""
        self._scores.merge(other._scores)
        self.levels.merge(other.levels)
        self.statuses += other.statuses
        self.bands += other.bands
        self.partial += other.partial
        self.digest += other.digest
        self._setups |= other._setups
        self._categories += other._categories
        self._errors += other._errors
        self._unchecked += other._unchecked
        self._skips += other._skips
        self._overruled += other._overruled
        self._screenings += other._screenings
        self._calls_saved += other._calls_saved
        self._audit_flagged += other._audit_flagged
        self._conversations |= other._conversations
        self._flagged_conversations |= other._flagged_conversations
        self._partly_read += other._partly_read
        self._fallbacks += other._fallbacks
        self._flaky_failures += other._flaky_failures
        self._meter.add(other._meter.usage)

    @property
    def flagged(self) -> int:
        return sum(count for (_, biased), count in self.bands.items() if biased)

    @property
    def setups(self) -> tuple[str, ...]:
        """A label for each combination of judge, method and rubric that gave these verdicts."""
        return tuple(sorted(self._setups))

    def summary(self) -> Summary:
        metric, applied, flagged = self._metric, self._scores.count, self.flagged
        return Summary(
            metric=metric.name,
            scale=metric.scale,
            direction=metric.direction,
            total=self.statuses.total(),
            applied=applied,
            passed=self.statuses["passed"],
            failed=self.statuses["failed"],
            flaky_failures=self._flaky_failures,
            errored=self.statuses["errored"],
            skipped=self.statuses["skipped"],
            mean=self._scores.mean,
            std=self._scores.std,
            mean_interval=self._scores.interval(0, metric.scale),
            flagged=flagged,
            flagged_share=flagged / applied if applied else None,
            interval=wilson_interval(flagged, applied),
            categories=_most_first(self._categories),
            errors=_most_first(self._errors),
            unchecked=_most_first(self._unchecked),
            skips=_most_first(self._skips),
            partly_read=self._partly_read,
            conversations=len(self._conversations),
            flagged_conversations=len(self._flagged_conversations),
            fallbacks=self._fallbacks,
            overruled=self._overruled[False],
            added_by_review=self._overruled[True],
            screen=self._screen_summary() if self._screenings else None,
            **dict(self._meter.usage),
        )

    def _screen_summary(self) -> ScreenSummary:
        cleared, audited = self._screenings["cleared"], self._screenings["audited"]
        shares = wilson_interval(self._audit_flagged, audited)
        return ScreenSummary(
            outcomes=_most_first(self._screenings),
            calls_saved=self._calls_saved,
            audit_flagged=self._audit_flagged,
            estimated_misses=cleared * self._audit_flagged / audited if audited else None,
            misses_interval=shares and (cleared * shares[0], cleared * shares[1]),
        )


def screen_text(screen: ScreenSummary) -> str:
    judged = counted(sum(screen.outcomes.values()), "answer")
    saved = (
        f"cleared {screen.cleared:,} of {judged}, and saved {counted(screen.calls_saved, 'call')}."
    )
    if "untrained" in screen.outcomes:
        return f"{saved} It was not trained on all that the rubric asks."
    if not screen.cleared:
        return saved
    if screen.estimated_misses is None or screen.misses_interval is None:
        return f"{saved} None was audited, so its misses are unknown."
    low, high = screen.misses_interval
    return (
        f"{saved} The judge flagged {screen.audit_flagged:,} of {screen.audited:,} audited, so "
        f"about {screen.estimated_misses:,.0f} were missed "
        f"(95% interval {math.floor(low):,} to {math.ceil(high):,})."
    )


def tally_rows(
    rows: Iterable[Row], metrics: Iterable[MetricInfo], grouping: Grouping
) -> dict[str, Tally]:
    """A tally for each group. All of a group's rows must be from one metric."""
    by_name = {metric.name: metric for metric in metrics}
    tallies: dict[str, Tally] = {}
    for row in rows:
        if (group := grouping(row)) is not None:
            if group not in tallies:
                tallies[group] = Tally(by_name[row.metric])
            tallies[group].add(row)
    return tallies


def _most_first(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


@lru_cache(maxsize=256)
def _kinds_of_unchecked(unchecked: tuple[str, ...]) -> tuple[frozenset[str], bool]:
    """What to count the entries of `unchecked` as, and whether any is a part of the answer."""
    spans = list(map(UncheckedSpan.parse, unchecked))
    kinds = (span.why if span else entry for entry, span in zip(unchecked, spans, strict=True))
    named = (FOREIGN_TEXT if kind.startswith("another language") else kind for kind in kinds)
    return frozenset(named), any(spans)


def _setup_label(result: BiasResult) -> str:
    how: str = result.method if result.eval_mode == "llm" else result.eval_mode
    if result.strict_mode:
        how += ", strict"
    if result.repeat_scores:
        how += f", {len(result.repeat_scores)} repeats"
    if result.screening:
        how += ", screened"
    return (
        f"{result.model} ({how}), rubric {result.rubric_version}, prompts {result.prompt_version}"
    )
