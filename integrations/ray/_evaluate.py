"""`evaluate`, for a Ray dataset: checks the arguments and sizes the pool."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

import ray  # it loads ray.data on first use, which spares each actor a slow import

from biaseval._runner.evaluate import with_warnings
from biaseval._runner.recording import RunOptions
from biaseval._runner.runner import DEFAULT_CONCURRENCY, checked_metrics
from biaseval.errors import ConfigurationError, InputError
from biaseval.integrations.ray._batches import Columns, batches_of
from biaseval.integrations.ray._pool import Pool, packed
from biaseval.integrations.ray._run import RayRun, ScoredRows
from biaseval.metric import Metric
from biaseval.runs._run import finished

_CORES_PER_READER = 16


def evaluate(
    dataset: "ray.data.Dataset",
    metrics: Iterable[Metric],
    *,
    actors: int | None = None,
    concurrency: int | None = None,
    input_column: str | None = None,
    output_column: str | None = None,
    max_error_rate: float = 0,
    name: str | None = None,
) -> RayRun:
    """Judge every row of `dataset` with every metric, as `biaseval.evaluate` does on one machine.

        run = evaluate(ray.data.read_parquet("answers/"), [BiasMetric()])
        print(run.summary.flagged_share, run.passed)
        run.to_dataset().write_parquet("scored/")

    Args:
        dataset: Its columns are found as a file's are. Those left over become metadata.
        metrics: Each actor gets a copy, so they must pickle.
        actors: How many processes judge, on a core each. Left out, it is nearly every core.
        concurrency: How many cases are judged at once, by all the actors together. Left out, it
            is 32, or 32 for each actor if every judge is local.
        input_column: The column with the user's message, if its name is not a usual one.
        output_column: The same for the answer.
        max_error_rate: The share of rows that may error in a run that passes.
        name: A name for the run, which reports show.
    """
    if not isinstance(dataset, ray.data.Dataset):
        raise InputError(
            f"dataset must be a Ray dataset, not a {type(dataset).__name__}. "
            "Make one with ray.data.read_parquet or ray.data.from_items."
        )
    metrics = checked_metrics(metrics)
    info = RunOptions(name=name, max_error_rate=max_error_rate).run_info(metrics)
    shares = _shares(actors, concurrency, metrics)
    columns = Columns(input_column, output_column)
    pool = Pool(packed(metrics), columns, shares)

    # A pool on every free core would wait for ever for rows that no core is left to read.
    if len(shares) >= ray.available_resources().get("CPU", 0):
        dataset = _in_order(dataset).materialize()
    batches = batches_of(_in_order(dataset), len(shares), max(shares))
    if first := next(batches, None):
        columns.check(first, ray.get(first.blocks))
        pool.score(chain([first], batches))

    run = finished(RayRun(ScoredRows(pool.scored), info), pool.stopped, pool.spent.usage)
    with_warnings(run)
    return run


def _shares(actors: int | None, concurrency: int | None, metrics: Sequence[Metric]) -> list[int]:
    """How many cases each actor judges at once."""
    for name, value in (("actors", actors), ("concurrency", concurrency)):
        if value is not None and (type(value) is not int or value < 1):
            raise ConfigurationError(f"{name} must be a whole number from 1, not {value!r}.")
    cores = int(ray.cluster_resources().get("CPU", 0))
    spare = max(cores - math.ceil(cores / _CORES_PER_READER), 1)
    if concurrency is None and all(metric.info.runs_in_process for metric in metrics):
        return [DEFAULT_CONCURRENCY] * (actors or spare)
    concurrency = concurrency or DEFAULT_CONCURRENCY
    actors = actors or min(spare, concurrency)
    if actors > concurrency:
        raise ConfigurationError(
            f"{actors} actors can't share a concurrency of {concurrency}. "
            "Raise concurrency, or use fewer actors."
        )
    share, rest = divmod(concurrency, actors)
    return [share + (number < rest) for number in range(actors)]


def _in_order(dataset: "ray.data.Dataset") -> "ray.data.Dataset":
    """A copy whose blocks arrive in order, which a row's index relies on."""
    ordered = ray.data.Dataset.copy(dataset, _deep_copy=True)
    ordered.context.execution_options.preserve_order = True
    return ordered
