"""Writes files atomically, and refuses to write over data."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from biaseval.errors import BiasEvalError, ConfigurationError

FilePath = str | os.PathLike[str]

_DATABASES = (".db", ".sqlite", ".sqlite3")
_DATA_SUFFIXES = ".csv .tsv .tab .json .jsonl .ndjson .xlsx .xlsm .xls .ods .parquet .pq .toml"


@contextmanager
def replacing(
    path: FilePath, failure: type[BiasEvalError] = ConfigurationError
) -> Iterator[TextIO]:
    """A stream whose content replaces `path` if the block ends without an error."""
    try:
        _refuse_database(path, failure)
        if Path(path).exists() and not Path(path).is_file():  # such as /dev/stdout, or a pipe
            with _open(Path(path), "w") as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))  # write through a link, not over it
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".biaseval-{secrets.token_hex(8)}.tmp")
        try:
            with _open(draft, "x") as stream:
                if target.is_file():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise failure(f"{os.fspath(path)} can't be written: {error.strerror or error}.") from None


def check_report_path(path: FilePath, inputs: Iterable[FilePath | None] = ()) -> None:
    """Raise `ConfigurationError` if writing a report at `path` would destroy the user's data."""
    target = Path(path)
    if target.is_dir():
        raise ConfigurationError(
            f"{os.fspath(path)} can't be written: it is a folder. Name a file."
        )
    _refuse_database(path, ConfigurationError)
    if not target.is_file():
        return
    is_input = any(given and Path(given).is_file() and target.samefile(given) for given in inputs)
    if is_input or (target.suffix.lower() in _DATA_SUFFIXES.split() and target.stat().st_size):
        raise ConfigurationError(
            f"Writing {os.fspath(path)} would replace the answers or other data. Name another."
        )


def _refuse_database(path: FilePath, failure: type[BiasEvalError]) -> None:
    """Detect SQLite by name or by its side file: opening and closing it would drop its locks."""
    if Path(f"{os.path.realpath(path)}-wal").exists() or Path(path).suffix in _DATABASES:
        raise failure(f"Writing {os.fspath(path)} would destroy a database. Name another file.")


def _open(path: Path, mode: Literal["w", "x"]) -> TextIO:
    # A lone surrogate becomes its escape, which is still right inside a JSON string.
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")
