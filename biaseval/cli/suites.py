"""What `test` and `monitor` say before they apply an Openlayer test file."""

from collections.abc import Iterable

from biaseval.cli.commands import warn
from biaseval.metric import BiasMetric


def list_foreign(names: Iterable[str]) -> None:
    for name in names:
        warn(f"Not ours, so not run: {name}")


def warn_of_ratios(metric: BiasMetric) -> None:
    info = metric.info
    if info.method == "opinions" and info.eval_mode != "system_one":
        warn(f"With {info.model}, scores are opinion ratios, not Openlayer's holistic grades.")
