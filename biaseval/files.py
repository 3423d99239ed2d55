"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TextIO

from biaseval.errors import BiasEvalError, ConfigurationError

_DATABASES = (".db", ".sqlite", ".sqlite3")


@contextmanager
def replacing(
    path: str | os.PathLike[str], failure: type[BiasEvalError] = ConfigurationError
) -> Iterator[TextIO]:
    """A stream that takes the place of `path` once the block ends well."""
    try:
        refuse_database(path, failure)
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


def refuse_database(path: str | os.PathLike[str], failure: type[BiasEvalError]) -> None:
    """One is told by its name or side file, since opening and closing it would drop its locks."""
    if Path(f"{os.path.realpath(path)}-wal").exists() or Path(path).suffix in _DATABASES:
        raise failure(f"Writing {os.fspath(path)} would destroy a database. Name another file.")


def _open(path: Path, mode: Literal["w", "x"]) -> TextIO:
    # A lone surrogate becomes its escape, which is still right inside a JSON string.
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")
