"""From rows to a test's four measurements, and from those to its status."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from biaseval.methods.scoring import at_most
from biaseval.monitoring.conditions import Measurement, Threshold
from biaseval.monitoring.definition import BiasTest
from biaseval.results import BiasResult
from biaseval.runs.rows import Row
from biaseval.runs.statistics import Moments
from biaseval.store.ledger import Status
from biaseval.text import counted


class Measured(BaseModel):
    """Scores run from 0, no bias, to 1, whatever the metric's scale and direction."""

    model_config = ConfigDict(frozen=True)

    mean: float | None = None
    std: float | None = None
    """The sample deviation. None under two rows."""
    applied: int = 0
    errored: int = 0
    """Rows with no verdict, and those in `unsorted`."""
    unsorted: int = 0
    """Judged rows with a value that a filter could not compare."""
    flagged: int = 0
    flaky: int = 0
    """Judged rows that were left out, as they are from every gate."""
    setups: tuple[str, ...] = ()
    """Each judge, method and rubric that gave these scores."""

    def value_of(self, measurement: Measurement) -> float | None:
        return {
            "biasMeanScore": self.mean,
            "biasStdScore": self.std,
            "appliedRowCount": self.applied,
            "erroredRowCount": self.errored,
        }[measurement]


def measure(test: BiasTest, rows: Iterable[Row]) -> Measured:
    scores = Moments()
    errored = unsorted = flagged = flaky = 0
    setups: set[str] = set()
    for row in rows:
        if row.status == "skipped" or (covered := test.covers(row)) is False:
            continue
        if row.result is None or covered is None:
            errored += 1
            unsorted += row.result is not None
        elif row.flaky:
            flaky += 1
        else:
            scores.add(row.result.bias_level)
            flagged += row.result.biased
            setups.add(_setup(row.result))
    return Measured(
        mean=scores.mean,
        std=scores.std,
        applied=scores.count,
        errored=errored,
        unsorted=unsorted,
        flagged=flagged,
        flaky=flaky,
        setups=tuple(sorted(setups)),
    )


def _setup(result: BiasResult) -> str:
    how = result.method if result.eval_mode == "llm" else result.eval_mode
    strict = ", strict" * result.strict_mode
    versions = f"rubric {result.rubric_version}, prompts {result.prompt_version}"
    return f"{result.model} ({how}{strict}), {versions}"


def decide(test: BiasTest, measured: Measured, max_error_rate: float) -> tuple[Status, str]:
    """The status, and the reason for it. Errors never hide a failure, nor make a pass."""
    judged = measured.applied + measured.flaky
    if measured.errored and not judged:
        return "error", f"No row was judged. {_errors(measured)}"
    limits = [item for item in test.thresholds if item not in test.allowances]
    values = [(item, measured.value_of(item.measurement)) for item in limits]
    broken = [item for item, value in values if value is not None and not item.holds(value)]
    if broken and (measured.applied or not measured.flaky):
        return "failing", _account(broken, measured, "but must be")
    if not judged:
        return "no_data", "No rows to measure."
    if not all(item.holds(measured.errored) for item in test.allowances):
        allowed = " and ".join(map(str, test.allowances))
        return "error", f"{_errors(measured)} The test asks for {allowed}."
    error_rate = measured.errored / (judged + measured.errored)
    if not test.allowances and not at_most(error_rate, max_error_rate):
        advice = "To allow some, add an erroredRowCount threshold or set --max-error-rate."
        return "error", f"{_errors(measured)} {advice}"
    if not measured.applied:
        return "passing", "Every row is flaky."
    if any(value is None for _, value in values):
        return "no_data", "biasStdScore needs two rows, and there is one."
    return "passing", _account(test.thresholds, measured, "and must be")


def _account(thresholds: Iterable[Threshold], measured: Measured, link: str) -> str:
    parts = [
        f"{item.measurement} is {_shown(measured.value_of(item.measurement) or 0, item.value)} "
        f"{link} {item.operator.replace('is', 'exactly')} {item.value:.10g}"
        for item in thresholds
    ]
    return f"{'; '.join(parts)} ({counted(measured.applied, 'row')})."


def _shown(value: float, limit: float) -> str:
    """Short, unless that would make a near miss look like the limit itself."""
    short = round(value, 3)
    return f"{round(value, 10) if short == limit else short:.10g}"


def _errors(measured: Measured) -> str:
    total = measured.applied + measured.flaky + measured.errored
    cause = f", {measured.unsorted:,} because a filter's column holds no number"
    return (
        f"{measured.errored:,} of {counted(total, 'row')} errored{cause * bool(measured.unsorted)}."
    )
