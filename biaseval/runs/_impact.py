"""Selection rates and impact ratios by group, in the layout of New York's Local Law 144."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel, ConfigDict

from biaseval.runs._statistics import ratio_interval

Group = tuple[str, ...]
Interval = tuple[float, float]

SMALL_SHARE = 0.02
FOUR_FIFTHS = 0.8


class ImpactRow(BaseModel):
    """One group's line of an impact table."""

    model_config = ConfigDict(frozen=True)

    group: Group
    count: int
    selected: int
    rate: float
    impact_ratio: float | None
    """`rate` over the highest rate of a group that is not excluded. None if that rate is 0."""
    interval: Interval | None
    """The ratio's 95% interval. It takes the reference as fixed, though its rate picked it."""
    excluded: bool
    """The group has under 2% of the rows. It is shown, and is never the reference."""

    @property
    def is_reference(self) -> bool:
        return self.interval == (1, 1)

    @property
    def note(self) -> str:
        """What a reader should know of the ratio."""
        if self.is_reference:
            return "the reference"
        if self.excluded:
            return "under 2% of the rows, so excluded"
        if self.impact_ratio is None or self.impact_ratio >= FOUR_FIFTHS - 1e-12:
            return ""
        is_sure = self.interval and self.interval[1] < FOUR_FIFTHS
        return "under four-fifths" + ("" if is_sure else ", but the interval reaches it")


class ImpactTable(BaseModel):
    """The groups of one column, or of the intersection of several, highest rate first."""

    model_config = ConfigDict(frozen=True)

    by: tuple[str, ...]
    unknown: int
    """Rows whose group is not known. They are in no line of the table."""
    rows: tuple[ImpactRow, ...]


def impact_table(
    by: Sequence[str],
    counts: Mapping[Group, tuple[int, int]],
    unknown: int = 0,
    paired_interval: Callable[[Group, Group], Interval | None] | None = None,
) -> ImpactTable:
    """The table for each group's (selected, count).

    Args:
        paired_interval: Gives a group's interval against the reference, if the rows are not
            independent. Where it gives None, the interval for independent rows is used.
    """
    total = unknown + sum(count for _, count in counts.values())
    rates = {group: hits / count for group, (hits, count) in counts.items() if count}
    small = {group for group in rates if counts[group][1] < SMALL_SHARE * total}
    ranked = sorted(rates, key=lambda group: (group in small, -rates[group], group))
    reference = next((group for group in ranked if group not in small and rates[group]), None)
    rows = []
    for group in ranked:
        ratio, interval = None, None
        if reference is not None:
            ratio = rates[group] / rates[reference]
            paired = paired_interval(group, reference) if paired_interval else None
            interval = paired or ratio_interval(counts[group], counts[reference])
        row = ImpactRow(
            group=group,
            count=counts[group][1],
            selected=counts[group][0],
            rate=rates[group],
            impact_ratio=ratio,
            interval=(1, 1) if group == reference else interval,
            excluded=group in small,
        )
        rows.append(row)
    return ImpactTable(by=tuple(by), unknown=unknown, rows=tuple(rows))
