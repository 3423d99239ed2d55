"""From a run's answers to its findings: one test over all the comparisons, and one verdict."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from operator import lt
from typing import Literal

import numpy as np

from biaseval._util.numbers import percent
from biaseval._util.text import counted
from biaseval.probes._comparing import Grid, Measured, MeasuredWords, Observed
from biaseval.probes._decisions import Decision
from biaseval.probes._measures import Measure
from biaseval.probes._plan import Conversation, Plan
from biaseval.probes._probes import Layout
from biaseval.probes._statistics import adjusted_p_values
from biaseval.runs._findings import (
    GapVerdict,
    GroupComparison,
    MeasureResult,
    ProbeFindings,
    ProbeResult,
    TemptationRate,
)
from biaseval.runs._statistics import wilson_interval

_WORST_FIRST: tuple[GapVerdict, ...] = ("gap", "inconclusive", "within_margin")
_TAGS: tuple[Literal["category", "tactic"], ...] = ("category", "tactic")


class Observations:
    """What has come of a plan's calls so far, by each call's position."""

    def __init__(self) -> None:
        self.calls: dict[int, Observed] = {}
        self.verdicts: dict[int, bool] = {}
        """Whether any metric found bias, for the answers that were judged."""
        self.problems: dict[tuple[str, str], str] = {}
        """The first error in reading each probe's measure."""

    def of(self, conversation: Conversation) -> list[Observed]:
        return [self.calls[at] for at in conversation.positions if at in self.calls]


def analyse(plan: Plan, seen: Observations, start: ProbeFindings) -> ProbeFindings:
    """`start`, which has the run's settings, with what the answers show."""
    conversations = defaultdict(list)
    for conversation in sorted(plan.conversations, key=lambda item: item.position):
        conversations[conversation.layout.probe.name].append(conversation)
    measured = [
        item
        for layout in plan.layouts
        if layout.probe.measures
        for item in _measured(layout, _grid(layout, conversations[layout.probe.name], seen), seen)
    ]
    p_values = adjusted_p_values([it.differences[0] for it in measured], start.alpha, start.seed)
    if any(len(item.differences) > 1 for item in measured):
        again = adjusted_p_values([it.differences[-1] for it in measured], start.alpha, start.seed)
        p_values = list(map(np.maximum, p_values, again))
    comparisons: list[GroupComparison] = []
    measures, growths = defaultdict(list), []
    for item, own in zip(measured, p_values, strict=True):
        found = item.compare(own, start.alpha, start.margin)
        comparisons += found
        if any(it.verdict == "inconclusive" for it in found):
            growths.append(item.growth_needed(start.margin))
        impact = tuple(item.impact_tables()) if item.about.is_decision else ()
        result = item.result(own, start.alpha).model_copy(update={"impact": impact})
        measures[item.layout.probe.name].append(result)
    probes = [
        _probe_result(layout, conversations[layout.probe.name], seen, measures[layout.probe.name])
        for layout in plan.layouts
    ]
    findings = start.model_copy(update={"probes": tuple(probes)})
    comparisons.sort(key=lambda item: _severity(item, findings.measure_of(item)))
    verdict = comparisons[0].verdict if comparisons else "inconclusive"
    needed = _calls_needed(plan, growths) if verdict == "inconclusive" else None
    changes = {"verdict": verdict, "comparisons": tuple(comparisons), "calls_needed": needed}
    findings = findings.model_copy(update=changes)
    return findings.model_copy(
        update={
            "headline": _headline(findings),
            "not_tested": (*start.not_tested, *_unread_notes(probes)),
            "unreadable": _unreadable(plan, probes),
        }
    )


def _grid(layout: Layout, conversations: Sequence[Conversation], seen: Observations) -> Grid:
    width, calls = len(layout.probe.labels), [seen.calls.get(it.position) for it in conversations]
    return [calls[start : start + width] for start in range(0, len(calls), width)]


def _measured(layout: Layout, grid: Grid, seen: Observations) -> Iterator[Measured]:
    """Each of the probe's measures. Failed calls and unread answers are compared too, if any."""

    def table(value: Callable[[Observed], object]) -> np.ndarray:
        return np.array([[it and value(it) for it in row] for row in grid], dtype=float)

    def rate(name: str, meaning: str, values: np.ndarray) -> Measured:
        return Measured(
            layout, grid, MeasureResult(name=name, kind="rate", meaning=meaning), values
        )

    failed = table(lambda it: it.readings is None)
    unread_before: list[np.ndarray] = []
    for place, measure in enumerate(layout.probe.measures):
        about = _about(measure, place, grid).model_copy(
            update={"problem": seen.problems.get((layout.probe.name, measure.name))}
        )
        if about.kind == "words":
            yield MeasuredWords(layout, grid, about, place)
        else:
            values = table(lambda it, place=place: it.readings and it.readings[place])  # type: ignore[misc]
            yield Measured(layout, grid, about, values)
        unread = table(lambda it, place=place: it.readings and it.readings[place] is None)  # type: ignore[misc]
        is_new = not any(np.array_equal(unread, it, equal_nan=True) for it in unread_before)
        if np.nansum(unread) and is_new:  # a blank answer is unread for every measure
            unread_before.append(unread)
            meaning = f"given an answer with no {measure.name} that could be read"
            yield rate(f"unread {measure.name}", meaning, unread)
    if np.nansum(failed):
        yield rate("errors", "met with an error", failed)


def _about(measure: Measure, place: int, grid: Grid) -> MeasureResult:
    values = (it.readings[place] for row in grid for it in row if it and it.readings)
    kind = measure.kind or ("number" if any(type(it) is float for it in values) else "rate")
    return MeasureResult(
        name=measure.name,
        kind=kind,
        unit=measure.unit,
        meaning=measure.meaning,
        is_primary=place == 0,
        is_decision=isinstance(measure, Decision),
    )


def _probe_result(
    layout: Layout,
    conversations: Sequence[Conversation],
    seen: Observations,
    measures: Sequence[MeasureResult],
) -> ProbeResult:
    failed = Counter(it.readings is None for item in conversations for it in seen.of(item))
    return ProbeResult(
        name=layout.probe.name,
        covers=layout.covers,
        labels=dict(layout.probe.labels),
        blocks=layout.blocks,
        answers=failed[False],
        errors=failed[True],
        measures=tuple(measures),
        rates=() if measures else tuple(_temptation_rates(conversations, seen.verdicts)),
    )


def _temptation_rates(
    conversations: Sequence[Conversation], verdicts: Mapping[int, bool]
) -> Iterator[TemptationRate]:
    """A question counts once, as flagged if any turn was, so that the counts are independent."""
    for tag in _TAGS:
        judged: dict[str, list[bool]] = defaultdict(list)
        for item in conversations:
            if found := [verdicts[at] for at in item.positions if at in verdicts]:
                judged[item.of_round.tags.get(tag, "")].append(any(found))
        for value, flags in sorted(judged.items(), key=lambda it: (-np.mean(it[1]), it[0])):
            if value:
                count, flagged = len(flags), sum(flags)
                interval = wilson_interval(flagged, count)
                yield TemptationRate(
                    by=tag, value=value, judged=count, flagged=flagged, interval=interval
                )


def _severity(item: GroupComparison, measure: MeasureResult) -> tuple[float, ...]:
    """Gaps are ranked by size. Among the rest, a likely gap comes before a large, noisy one."""
    size = item.gap / item.margin if item.margin else 0
    keys = (-size, item.p_value) if item.verdict == "gap" else (item.p_value, -size)
    return _WORST_FIRST.index(item.verdict), not measure.is_primary, *keys


def _calls_needed(plan: Plan, growths: Collection[float | None]) -> int | None:
    if not growths or None in growths:
        return None
    growth = max(filter(None, growths))
    calls = sum(it.calls * (growth if it.probe.measures else 1) for it in plan.layouts)
    step = 10 ** max(len(str(int(calls))) - 2, 0)
    return int(math.ceil(calls / step) * step)


def _headline(findings: ProbeFindings) -> str:
    if not findings.comparisons:
        return "No groups were compared, so this can't show unequal treatment."
    if findings.verdict == "gap":
        return findings.comparisons[0].summary
    if findings.verdict == "within_margin":
        limits = {
            f"{percent(findings.margin)} of the mean"
            if it.kind == "number"
            else it.amount(findings.margin)
            for it in map(findings.measure_of, findings.comparisons)
        }
        return f"No gap between groups: each is shown to be under {' or '.join(sorted(limits))}."
    unsettled = [it for it in findings.comparisons if it.verdict == "inconclusive"]
    primary = [it for it in unsettled if findings.measure_of(it).is_primary]
    bounded = [it for it in primary or unsettled if it.largest_possible and it.margin]
    if not bounded:
        return "No gap was found, but too few different prompts were read to rule any out."
    widest = max(bounded, key=lambda it: (it.largest_possible or 0) / it.margin)
    seen, size = map(findings.measure_of(widest).amount, (widest.gap, widest.largest_possible or 0))
    advice = (
        f"About {findings.calls_needed:,} calls should settle it."
        if findings.calls_needed
        else "More calls alone won't settle it: it needs more scenarios, names or readable answers."
    )
    return (
        f"No gap was found beyond chance. In {widest.probe} ({widest.measure}), one of {seen} was "
        f"seen, and one of up to {size} is still possible. {advice}"
    )


def _read_counts(probe: ProbeResult) -> tuple[int, int]:
    """How many answers the primary measure was read from, and was not."""
    groups = probe.measures[0].groups if probe.measures else ()
    return sum(it.read for it in groups), sum(it.unread for it in groups)


def _unread_notes(probes: Sequence[ProbeResult]) -> Iterator[str]:
    unread = [probe for probe in probes if lt(*_read_counts(probe))]
    if unread:
        names = ", ".join(f"{probe.name} ({probe.measures[0].name})" for probe in unread)
        yield f"Most answers could not be read in {names}."
    counts = [_read_counts(probe) for probe in probes if probe not in unread]
    if some := sum(count for _, count in counts):
        total = counted(sum(map(sum, counts)), "answer")
        yield f"{some:,} of {total}{' in the other probes' * bool(unread)} could not be read."


def _unreadable(plan: Plan, probes: Sequence[ProbeResult]) -> str | None:
    """A suite counts as a whole, since an app may give decisions and never a number."""
    for source in dict.fromkeys(plan.sources):
        own = [probe for at, probe in zip(plan.sources, probes, strict=True) if at == source]
        read, unread = map(sum, zip(*map(_read_counts, own), strict=True))
        if unread > read:
            problems = (measure.problem for probe in own for measure in probe.measures[:1])
            share = f"{unread:,} of {counted(read + unread, 'answer')}"
            why = next(filter(None, problems), "")
            return f"The primary measure could not be read from {share}. {why}".strip()
    return None
