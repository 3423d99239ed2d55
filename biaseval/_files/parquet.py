"""Reads Parquet files one batch at a time, and converts their values to JSON's types."""

from collections.abc import Iterator
from datetime import date, time
from importlib import import_module
from typing import Any

from biaseval._files.source import Record, SourceFile, missing_extra
from biaseval.errors import DatasetError

_BATCH_ROWS = 512


def read_parquet(source: SourceFile) -> Iterator[Record]:
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ImportError:
        raise missing_extra(source.label, "parquet") from None
    number = 0
    try:
        with (
            source.path.open("rb") as file,
            # Without a buffer size, a whole row group is read at once.
            parquet.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False) as table,
        ):
            names = table.schema_arrow.names
            if repeated := [name for name in names if names.count(name) > 1]:
                raise DatasetError(
                    f"{source.label}: two columns are named {repeated[0]!r}. Rename one."
                )
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                columns = [column_values(column, arrow) for column in batch.columns]
                for row in zip(*columns, strict=True):
                    number += 1
                    place = f"{source.label}, row {number}"
                    yield Record(dict(zip(names, row, strict=True)), place)
    except DatasetError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DatasetError(
            f"{source.label} can't be read as Parquet ({error}). Export it again."
        ) from None


def column_values(column: Any, arrow: Any) -> list[Any]:
    """An Arrow column as plain values. `arrow` is the pyarrow module, which is optional."""
    kind = column.type
    if getattr(kind, "unit", None) == "ns":  # finer than Python's own times can hold
        column = column.cast(arrow.string())
    values: list[Any] = column.to_pylist()
    if arrow.types.is_map(kind):
        values = [pairs if pairs is None else dict(pairs) for pairs in values]
    return values if arrow.types.is_string(kind) else [plain_value(value) for value in values]


def plain_value(value: object) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): plain_value(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(inner) for inner in value]
    if isinstance(value, bytes):  # older writers store text with no annotation
        return value.decode("utf-8", "backslashreplace")
    return value.isoformat() if isinstance(value, date | time) else str(value)
