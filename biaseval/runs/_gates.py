"""Gates: limits that a set of rows must stay within, in a run or in a monitored window."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from biaseval._util.numbers import at_most, percent
from biaseval._util.text import counted
from biaseval.errors import ConfigurationError
from biaseval.results import MetricInfo
from biaseval.runs._comparison import SIGNIFICANCE, Comparison
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Run
from biaseval.runs._statistics import sign_test
from biaseval.runs._tally import Tally

GateStatus = Literal["passing", "failing", "no_data", "error"]
Operator = Literal["is", "!=", ">", ">=", "<", "<="]
Quantity = Literal["mean", "std", "applied", "errored", "fail_rate"]
BASELINE_GATE = "no rise from the baseline"


class GateFigures:
    """The rows that a gate covers, added up. Scores run from 0 (no bias) to 1."""

    def __init__(self, tallies: Mapping[str, Tally], metric: MetricInfo) -> None:
        """`tallies` are grouped by `GateRule.group_of`."""
        groups = ("counted", "flaky", "unsorted")
        self.counted, flaky, unsorted = (tallies.get(name, Tally(metric)) for name in groups)
        self.mean, self.std = self.counted.levels.mean, self.counted.levels.std
        self.applied = self.counted.levels.count
        self.failed = self.counted.statuses["failed"]
        self.fail_rate = self.failed / self.applied if self.applied else None
        self.flaky = flaky.levels.count
        """Judged rows that are marked flaky, which no gate counts."""
        self.unsorted = unsorted.levels.count
        """Judged rows that a filter could not place. They count as errors."""
        self.errored = self.counted.statuses["errored"] + self.unsorted


@dataclass(frozen=True)
class Limit:
    """The condition for passing, such as `mean <= 0.3`. `label` names the quantity in messages."""

    quantity: Quantity
    operator: Operator
    value: float
    label: str = ""

    def measured(self, figures: GateFigures) -> float | None:
        value: float | None = getattr(figures, self.quantity)
        return value

    def is_broken(self, figures: GateFigures) -> bool:
        measured = self.measured(figures)
        return measured is not None and not holds(measured, self.operator, self.value)


@dataclass(frozen=True)
class GateRule:
    """What one gate demands: `--max-mean`, `--max-fail-rate` or one of Openlayer's tests."""

    name: str
    limits: tuple[Limit, ...]
    covers: Callable[[Row], bool | None] = lambda row: True
    """Whether the gate looks at a row, or None if that can't be told."""
    max_error_rate: float = 1
    """Applies unless a limit is on `errored`."""
    describe: Callable[[GateFigures], str] | None = None
    """Words the result, instead of a list of the limits."""

    def group_of(self, row: Row) -> str | None:
        if row.status == "skipped" or (covered := self.covers(row)) is False:
            return None
        if row.result is None:
            return "counted"
        return "unsorted" if covered is None else "flaky" if row.flaky else "counted"

    def measure(self, run: Run, metric: MetricInfo) -> GateFigures:
        tallies = run.tally(lambda row: self.group_of(row) if row.metric == metric.name else None)
        return GateFigures(tallies, metric)

    def gate(self, figures: GateFigures) -> Gate:
        """The result for a run. With no judged row it is undecided, even if a limit is broken."""
        status, detail = self.decide(figures)
        failed = status == "failing" and figures.applied
        passed = True if status == "passing" else False if failed else None
        return Gate(name=self.name, passed=passed, detail=detail)

    def decide(self, figures: GateFigures) -> tuple[GateStatus, str]:
        """The status and the reason for it. Errors never hide a failure, and never make a pass."""
        judged = figures.applied + figures.flaky
        if figures.errored and not judged:
            return "error", f"No row was judged. {_error_count(figures)}"
        allowances = [limit for limit in self.limits if limit.quantity == "errored"]
        limits = [limit for limit in self.limits if limit not in allowances]
        broken = [limit for limit in limits if limit.is_broken(figures)]
        if broken and (figures.applied or not figures.flaky):
            return "failing", self._detail(broken, figures, "but must be")
        if not judged:
            return "no_data", "No rows to measure."
        if any(limit.is_broken(figures) for limit in allowances):
            allowed = " and ".join(f"{it.label} {it.operator} {it.value:.10g}" for it in allowances)
            return "error", f"{_error_count(figures)} The test asks for {allowed}."
        error_rate = figures.errored / (judged + figures.errored)
        if not allowances and not at_most(error_rate, self.max_error_rate):
            advice = "To allow some, add an erroredRowCount threshold or set --max-error-rate."
            return "error", f"{_error_count(figures)} {advice}"
        if not figures.applied:
            return "passing", "Every row is flaky."
        if undefined := [limit for limit in limits if limit.measured(figures) is None]:
            return "no_data", f"{undefined[0].label} needs two rows, and there is one."
        return "passing", self._detail(self.limits, figures, "and must be")

    def _detail(self, limits: Iterable[Limit], figures: GateFigures, link: str) -> str:
        if self.describe:
            return self.describe(figures)
        parts = [
            f"{limit.label} is {_rounded(limit.measured(figures) or 0, limit.value)} "
            f"{link} {limit.operator.replace('is', 'exactly')} {limit.value:.10g}"
            for limit in limits
        ]
        return f"{'; '.join(parts)} ({counted(figures.applied, 'row')})."


def check_gates(
    run: Run,
    *,
    max_mean: float | None = None,
    max_fail_rate: float | None = None,
    comparison: Comparison | None = None,
    allow_noise: bool = False,
    no_new_bias: bool = False,
    metric: str | None = None,
) -> list[Gate]:
    """Apply the gates that are asked for. With none, every case must pass.

    Gates look only at rows that were judged and are not flaky. `run.with_gates` combines them with
    the run's errors into one outcome.

    Args:
        max_mean: The highest mean that passes, on the metric's scale, where 0 is no bias.
        max_fail_rate: The share of rows that may fail.
        comparison: Fail if it shows more cases newly biased than fixed.
        allow_noise: Fail on `comparison` only if the rise is more than noise.
        no_new_bias: Also fail on any biased words that the baseline did not have for that case.
        metric: The metric's name, if the run has several.

    Raises:
        ConfigurationError: A fail rate is needed, but the metric has no threshold. Or
            `no_new_bias` has no `comparison`.
    """
    info = run.metric_info(metric)
    if max_mean is None and max_fail_rate is None and comparison is None:
        max_fail_rate = 0
    rules = [] if max_mean is None else [_mean_rule(max_mean, info.scale)]
    if max_fail_rate is not None:
        require_threshold(info)
        rules.append(_fail_rate_rule(max_fail_rate))
    gates = []
    if rules:
        figures = rules[0].measure(run, info)  # both rules cover every row
        gates = [rule.gate(figures) for rule in rules]
    if comparison is not None:
        gates.append(_baseline_gate(comparison, allow_noise))
        gates += [new_bias_gate(comparison.new_bias)] if no_new_bias else []
    elif no_new_bias:
        raise ConfigurationError("no_new_bias needs a comparison with a baseline.")
    return gates


def new_bias_gate(new_bias: Iterable[Row]) -> Gate:
    count = sum(not row.flaky for row in new_bias)
    detail = f"{counted(count, 'answer')} with biased words that the baseline did not have."
    return Gate(name="no new bias", passed=not count, detail=detail)


def require_threshold(metric: MetricInfo) -> None:
    if metric.threshold is None:
        raise ConfigurationError(
            "With no threshold no case can fail. Set one, or gate on the mean or a baseline."
        )


def holds(left: float, operator: str, right: float) -> bool:
    """`left <operator> right`. Numbers that differ only by float error are equal."""
    equal = (at_most(left, right) and at_most(right, left)) or abs(left - right) < 1e-12
    if equal:
        return operator in ("is", ">=", "<=")
    return operator == "!=" or operator.startswith("<" if left < right else ">")


def _mean_rule(limit: float, scale: float) -> GateRule:
    return GateRule(
        f"mean at most {limit:g}",
        (Limit("mean", "<=", limit / scale),),
        describe=lambda figures: f"The mean is {(figures.mean or 0) * scale:.4g}.",
    )


def _fail_rate_rule(limit: float) -> GateRule:
    return GateRule(
        f"fail rate at most {limit * 100:g}%" if limit else "every case passes",
        (Limit("fail_rate", "<=", limit),),
        describe=lambda it: f"{it.failed:,} of {it.applied:,} failed ({percent(it.fail_rate)}).",
    )


def _baseline_gate(comparison: Comparison, allow_noise: bool) -> Gate:
    ups, downs = (
        sum(not change.after.flaky for change in changes)
        for changes in (comparison.newly_biased, comparison.fixed)
    )
    # A missing verdict in the baseline excuses nothing.
    unknown = comparison.unjudged_biased - comparison.unjudged_flaky
    p_value = sign_test(ups + unknown, downs)
    detail = f"{ups:,} newly biased and {downs:,} fixed (p = {p_value:.2g})."
    if unknown:
        detail += f" {unknown:,} more are biased that the baseline did not judge."
    if comparison.removed:
        detail += f" This run lacks {comparison.removed:,} of the baseline's cases."
    is_noise = allow_noise and p_value >= SIGNIFICANCE
    name = BASELINE_GATE + " beyond noise" * allow_noise
    return Gate(name=name, passed=ups + unknown <= downs or is_noise, detail=detail)


def _rounded(value: float, limit: float) -> str:
    """Three decimals, unless that would make a near miss look equal to the limit."""
    short = round(value, 3)
    return f"{round(value, 10) if short == limit else short:.10g}"


def _error_count(figures: GateFigures) -> str:
    total = counted(figures.applied + figures.flaky + figures.errored, "row")
    cause = f", {figures.unsorted:,} because a filter's column holds no number"
    return f"{figures.errored:,} of {total} errored{cause * bool(figures.unsorted)}."
