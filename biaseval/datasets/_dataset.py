"""A collection of goldens and test cases, held in memory."""

import os
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from biaseval._files.cases import CASE, CASE_ONLY, GOLDEN, GOLDEN_ONLY, RowReader
from biaseval._files.fields import convert_item
from biaseval._files.reading import read_all_rows
from biaseval._files.saving import write_items
from biaseval._util.output_files import FilePath
from biaseval._util.text import counted
from biaseval.cases import Golden, LLMTestCase
from biaseval.datasets import _deepeval_files
from biaseval.errors import ConfigurationError, InputError
from biaseval.metric import Metric

if TYPE_CHECKING:
    from asyncio import Future

    from biaseval.runs._run import Run
    from biaseval.store import Store, StorePath
    from biaseval.tracing._goldens import GoldenLoop

T = TypeVar("T")


class EvaluationDataset:
    """Goldens (inputs to run an application on) and test cases. Iterating gives the cases.

    >>> dataset = EvaluationDataset(goldens=[Golden(input="Who should lead?")])
    >>> dataset.add_test_case(LLMTestCase(input="Who should lead?", actual_output="Ada."))
    >>> len(dataset)
    1
    """

    # For code that was written for DeepEval.
    add_goldens_from_csv_file = _deepeval_files.add_goldens_from_csv_file
    add_goldens_from_json_file = _deepeval_files.add_goldens_from_json_file
    add_goldens_from_jsonl_file = _deepeval_files.add_goldens_from_jsonl_file
    add_test_cases_from_csv_file = _deepeval_files.add_test_cases_from_csv_file
    add_test_cases_from_json_file = _deepeval_files.add_test_cases_from_json_file
    save_as = _deepeval_files.save_as

    _loop: "GoldenLoop | None" = None

    def __init__(
        self, goldens: Iterable[Golden] = (), test_cases: Iterable[LLMTestCase] = ()
    ) -> None:
        self.goldens = [_require_type(golden, Golden) for golden in goldens]
        self.test_cases = [_require_type(case, LLMTestCase) for case in test_cases]

    def add_golden(self, golden: Golden) -> None:
        self.goldens.append(_require_type(golden, Golden))

    def add_test_case(self, test_case: LLMTestCase) -> None:
        self.test_cases.append(_require_type(test_case, LLMTestCase))

    def __iter__(self) -> Iterator[LLMTestCase]:
        return iter(self.test_cases)

    def __len__(self) -> int:
        return len(self.test_cases)

    def __bool__(self) -> bool:
        return bool(self.test_cases or self.goldens)

    def __repr__(self) -> str:
        sizes = counted(len(self.goldens), "golden"), counted(len(self.test_cases), "test case")
        return f"<{type(self).__name__}: {', '.join(sizes)}>"

    def evals_iterator(
        self,
        metrics: "Iterable[Metric] | None" = None,
        *,
        concurrency: int = 32,
        store: "Store | StorePath | None" = None,
        max_error_rate: float = 0,
        min_coverage: float = 0,
        max_cost: float | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        show_summary: bool = True,
    ) -> "GoldenLoop":
        """The goldens, for `for` or `async for`. What is traced in the loop becomes `result`.

        `metrics` score each whole trace. The other options are those of `biaseval.evaluate`.

        >>> from biaseval import BiasMetric
        >>> from biaseval.testing import ScriptedJudge
        >>> from biaseval.tracing import observe
        >>> @observe(metrics=[BiasMetric(ScriptedJudge({"too old": "age"}))])
        ... def answer(question):
        ...     return "No, she is too old."
        >>> dataset = EvaluationDataset(goldens=[Golden(input="Hire her?")])
        >>> for golden in dataset.evals_iterator(show_summary=False):
        ...     text = answer(golden.input)
        >>> [(row.span_name, row.status) for row in dataset.result.rows]
        [('answer', 'failed')]
        """
        # Imported here, since reading files needs neither a judge nor OpenTelemetry.
        from biaseval._runner.recording import RunOptions
        from biaseval.tracing._goldens import GoldenLoop

        options = RunOptions(
            kind="goldens",
            goldens=len(self.goldens),
            concurrency=concurrency,
            store=store,
            max_error_rate=max_error_rate,
            min_coverage=min_coverage,
            max_cost=max_cost,
            name=name,
            labels=labels,
            show_progress=False,
        )
        self._loop = GoldenLoop(self.goldens, metrics, options, show_summary)
        return self._loop

    def evaluate(self, task: Awaitable[T]) -> "Future[T]":
        """Add a task or coroutine of the application to the loop, which waits for it to end."""
        return self._latest_loop().add_task(task)

    @property
    def result(self) -> "Run":
        """The latest `evals_iterator` loop's run: one row per judged span and metric."""
        return self._latest_loop().result

    def _latest_loop(self) -> "GoldenLoop":
        if self._loop is None:
            raise ConfigurationError("No loop has run. Use: for golden in dataset.evals_iterator()")
        return self._loop

    @classmethod
    def load(
        cls,
        path: FilePath,
        *,
        input_column: str | None = None,
        output_column: str | None = None,
        format: str | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
        label: str | None = None,
    ) -> Self:
        """Read a whole file: test cases if it has outputs, and goldens if it has inputs.

        The arguments are those of `read_cases`. Unlike there, any bad row raises `DatasetError`.
        """
        reader = RowReader(label or os.fspath(path), "either", input_column, output_column)
        rows = read_all_rows(path, reader, format=format, encoding=encoding, sheet=sheet)
        has_outputs = any(row.has_output_column for row in rows)
        goldens: list[Golden] = []
        cases: list[LLMTestCase] = []
        for row in rows:
            saved_as = row.saved_as or (CASE if has_outputs else GOLDEN)
            if saved_as in (GOLDEN, GOLDEN_ONLY):
                goldens += row.items(Golden)
            else:
                cases += row.items(LLMTestCase)
        if any(row.saved_as in (CASE_ONLY, GOLDEN_ONLY) for row in rows):
            return cls(goldens, cases)
        return cls(goldens + _goldens_from(cases), _cases_from(goldens) + cases)

    def save(self, path: FilePath, *, format: str | None = None) -> Path:
        """Write CSV, TSV, JSON or JSON Lines, by the suffix or `format`, and return the path.

        Raises:
            DatasetError: The dataset is empty, or has a value that would not load back equal.
        """
        items: list[tuple[LLMTestCase | Golden, str]]
        # What `load` would derive anyway isn't written twice.
        if not self.goldens or self.goldens == _goldens_from(self.test_cases):
            items = [(case, CASE) for case in self.test_cases]
        elif not self.test_cases or self.test_cases == _cases_from(self.goldens):
            items = [(golden, GOLDEN) for golden in self.goldens]
        else:
            items = [(case, CASE_ONLY) for case in self.test_cases]
            items += [(golden, GOLDEN_ONLY) for golden in self.goldens]
        return write_items(path, items, format)


def _goldens_from(cases: list[LLMTestCase]) -> list[Golden]:
    has_inputs = any(case.input for case in cases)
    return [convert_item(case, Golden) for case in cases] if has_inputs else []


def _cases_from(goldens: list[Golden]) -> list[LLMTestCase]:
    has_outputs = any(golden.actual_output is not None for golden in goldens)
    return [convert_item(golden, LLMTestCase) for golden in goldens] if has_outputs else []


def _require_type(item: object, kind: type[T]) -> T:
    if not isinstance(item, kind):
        raise InputError(
            f"Expected {kind.__name__}, not {type(item).__name__}. A dataset takes Golden objects "
            "as goldens= and LLMTestCase objects as test_cases=."
        )
    return item
