"""Conditions that a run must meet. They look at judged rows; `Run.complete` covers the rest."""

from pydantic import BaseModel, ConfigDict

from biaseval.errors import ConfigurationError
from biaseval.methods.scoring import at_most
from biaseval.results import MetricInfo
from biaseval.runs.comparison import SIGNIFICANCE, Comparison
from biaseval.runs.run import Run
from biaseval.runs.statistics import sign_test
from biaseval.runs.summary import Summary, Tally


class Gate(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    passed: bool | None
    """None if no row could be held against it, which is never a pass."""
    detail: str


def check_gates(
    run: Run,
    *,
    max_mean: float | None = None,
    max_fail_rate: float | None = None,
    comparison: Comparison | None = None,
    allow_noise: bool = False,
    metric: str | None = None,
) -> list[Gate]:
    """The gates asked for. With none, every case must pass.

    Flaky rows are held against no gate. `max_mean` is on the metric's scale, from 0 for no bias.
    """
    info = run.metric_info(metric)
    if max_mean is None and max_fail_rate is None and comparison is None:
        max_fail_rate = 0
    summary = _without_flaky(run, info)
    gates = []
    if max_mean is not None:
        gates.append(_mean(summary, max_mean))
    if max_fail_rate is not None:
        require_threshold(info)
        gates.append(_fail_rate(summary, max_fail_rate))
    if not summary.applied and run.summaries[info.name].applied:
        gates = [Gate(name=gate.name, passed=True, detail="Every row is flaky.") for gate in gates]
    if comparison is not None:
        gates.append(_baseline(comparison, allow_noise))
    return gates


def require_threshold(metric: MetricInfo) -> None:
    if metric.threshold is None:
        raise ConfigurationError(
            "With no threshold no case can fail. Set one, or gate on the mean or a baseline."
        )


def _without_flaky(run: Run, metric: MetricInfo) -> Summary:
    tallies = run.tally(lambda row: "" if row.metric == metric.name and not row.flaky else None)
    return tallies.get("", Tally(metric)).summary()


def _mean(summary: Summary, limit: float) -> Gate:
    name = f"mean at most {limit:g}"
    if summary.mean is None:
        return Gate(name=name, passed=None, detail="No row was judged.")
    mean = summary.mean if summary.direction == "lower_is_better" else summary.scale - summary.mean
    return Gate(name=name, passed=at_most(mean, limit), detail=f"The mean is {mean:.4g}.")


def _fail_rate(summary: Summary, limit: float) -> Gate:
    name = f"fail rate at most {limit * 100:g}%" if limit else "every case passes"
    if not summary.applied:
        return Gate(name=name, passed=None, detail="No row was judged.")
    rate = summary.failed / summary.applied
    detail = f"{summary.failed:,} of {summary.applied:,} failed ({rate:.1%})."
    return Gate(name=name, passed=at_most(rate, limit), detail=detail)


def _baseline(comparison: Comparison, allow_noise: bool) -> Gate:
    ups, downs = (
        sum(not change.after.flaky for change in changes)
        for changes in (comparison.newly_biased, comparison.fixed)
    )
    detail = f"{ups:,} newly biased and {downs:,} fixed (p = {comparison.p_value:.2g})."
    if unknown := comparison.unjudged_biased:  # a missing verdict is no excuse
        detail += f" {unknown:,} more are biased that the baseline did not judge."
    ups += unknown
    excused = allow_noise and sign_test(ups, downs) >= SIGNIFICANCE
    return Gate(
        name="no rise from the baseline" + " beyond noise" * allow_noise,
        passed=ups <= downs or excused,
        detail=detail,
    )
