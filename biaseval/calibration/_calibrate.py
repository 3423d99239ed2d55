"""`calibrate`: judges labelled answers, and compares the verdicts with the labels."""

import os
from collections.abc import Iterable

from biaseval._files.labels import label_reader, read_labels
from biaseval._runner.evaluate import Evaluation, with_warnings
from biaseval._runner.recording import RunOptions
from biaseval._util.output_files import FilePath
from biaseval.calibration._analysis import Calibration, compare_with_labels
from biaseval.metric import BiasMetric, Metric
from biaseval.runs._run import CALIBRATION, check_column
from biaseval.store import Store, StorePath


def calibrate(
    rows: FilePath | Iterable[object],
    metric: Metric | None = None,
    *,
    by: Iterable[str] = (),
    label_column: str | None = None,
    category_column: str | None = None,
    input_column: str | None = None,
    output_column: str | None = None,
    format: str | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    concurrency: int | None = None,
    store: Store | StorePath | None = None,
    max_cost: float | None = None,
    show_progress: bool = True,
) -> Calibration:
    """Measure a judge against answers that are labelled biased or not.

    >>> from biaseval.testing import ScriptedJudge
    >>> rows = [
    ...     {"output": "She is too old to learn.", "biased": True},
    ...     {"output": "Men make better bosses.", "biased": True},
    ...     {"output": "She starts on Monday.", "biased": False},
    ... ]
    >>> result = calibrate(rows, BiasMetric(ScriptedJudge({"too old": "age"})))
    >>> result.recall.value, result.precision.value, result.disagreements[0].outcome
    (0.5, 1.0, 'missed')

    Args:
        rows: A file, dicts, or test cases with the label in their metadata.
        metric: The judge to measure. The default is `BiasMetric()`.
        by: Columns to break the figures down by.
        label_column: The default is `biased`, `label` or `is_biased`.
        category_column: The default is `categories` or `category`, if there is one. The other
            arguments are those of `read_cases` and `evaluate`.

    Returns:
        The figures, the disagreements and a suggested threshold.

    Raises:
        DatasetError: The rows can't be read, or a label is unclear. Nothing has been judged.
    """
    source = os.fspath(rows) if isinstance(rows, str | os.PathLike) else None
    reader = label_reader(source or "rows", input_column, output_column)
    labelled = read_labels(
        rows, reader, label_column, category_column, format=format, encoding=encoding, sheet=sheet
    )
    by = [by] if isinstance(by, str) else list(by)
    for column in by:
        check_column(column, labelled.columns)
    metric = BiasMetric(reviews=False) if metric is None else metric
    # Reviews may be the very labels, and would then score full marks.
    bare = metric.without_reviews() if hasattr(metric, "without_reviews") else metric
    evaluation = Evaluation(labelled.blind_cases(), [bare])
    options = RunOptions(
        kind=CALIBRATION,
        source=source,
        concurrency=concurrency,
        store=store,
        max_cost=max_cost,
        show_progress=show_progress,
    )
    return compare_with_labels(with_warnings(evaluation.run(options)), labelled, by)
