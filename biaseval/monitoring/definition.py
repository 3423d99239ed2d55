"""One bias test, as a test file states it."""

from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from biaseval.datasets.columns import column_key
from biaseval.errors import ConfigurationError
from biaseval.monitoring.conditions import BUILT_IN_COLUMNS, Entry, Filter, Threshold
from biaseval.runs.rows import INPUT_FAULT, Row
from biaseval.runs.run import check_column

SUBTYPE = "llmBiasThreshold"
_DEFAULT_WINDOW = 3600
_LONGEST = 10 * 366 * 86_400

Seconds = Annotated[int, Field(ge=0, le=_LONGEST)]


class BiasTest(Entry):
    name: Annotated[str, Field(min_length=1)]
    thresholds: tuple[Threshold, ...]
    subpopulation_filters: Annotated[
        tuple[Filter, ...], BeforeValidator(lambda filters: () if filters is None else filters)
    ] = ()
    mode: Literal["development", "monitoring"] | None = None
    uses_production_data: bool | None = None
    evaluation_window: Seconds | None = None
    delay_window: Seconds | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.thresholds:
            raise ValueError("thresholds is empty, so the test could never fail")
        if self.is_monitored and self.evaluation_window == 0:
            raise ValueError("evaluationWindow must be at least 1 second")
        return self

    @property
    def is_monitored(self) -> bool:
        if self.mode:
            return self.mode == "monitoring"
        return bool(self.uses_production_data or self.evaluation_window)

    @property
    def window(self) -> int:
        return self.evaluation_window or _DEFAULT_WINDOW

    @property
    def delay(self) -> int:
        return self.delay_window or 0

    def floor(self, moment: float) -> int:
        """The start of the window that holds `moment`. Both are in Unix seconds."""
        return int(moment // self.window) * self.window

    def due(self, now: float) -> int:
        """The end of the last window that can be judged at `now`."""
        return self.floor(now - self.delay)

    @property
    def allowances(self) -> list[Threshold]:
        return [item for item in self.thresholds if item.measurement == "erroredRowCount"]

    @property
    def limit(self) -> float | None:
        """The highest mean that passes, if it has one."""
        means = [item for item in self.thresholds if item.measurement == "biasMeanScore"]
        return min((item.value for item in means if item.operator in ("<", "<=")), default=None)

    def covers(self, row: Row) -> bool | None:
        """Whether every filter matches. None if that can't be told."""
        was_unreadable = row.error_kind == INPUT_FAULT and not row.case.has_output
        if was_unreadable and not row.metadata:
            return None
        matches = [item.matches(row) for item in self.subpopulation_filters]
        return False if False in matches else None if None in matches else True

    def unknown_columns(self, columns: Iterable[str]) -> list[str]:
        known = {column_key(str(name)) for name in (*columns, *BUILT_IN_COLUMNS)}
        wanted = [item.measurement for item in self.subpopulation_filters]
        return [name for name in wanted if column_key(name) not in known]

    def check_columns(self, columns: Iterable[str], source: str) -> None:
        columns = list(columns)
        for name in self.unknown_columns(columns):
            try:
                check_column(name, [*columns, "name", "span_name", "tags"])
            except ConfigurationError as error:
                place = f"{source}, test {self.name!r}: subpopulationFilters"
                raise ConfigurationError(f"{place}: {error}") from None
