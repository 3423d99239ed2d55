"""Where a command's cases come from: `--text`, a file, or standard input."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from biaseval._files.cases import RowReader
from biaseval._files.fields import group_columns
from biaseval._files.reading import ReadingNotes, rereadable, stream_cases
from biaseval._files.source import NotATableError, SourceFile, with_encoding
from biaseval.cases import MAX_OUTPUT_CHARACTERS, LLMTestCase
from biaseval.cli._command import warn
from biaseval.cli._options import FileOptions
from biaseval.errors import DatasetError, InputError

_STDIN = "standard input"
_MOST_COLUMNS = 1000

Cases = Iterable[LLMTestCase | DatasetError]


@dataclass(frozen=True)
class CaseSource:
    """Cases that have already been read once, so that a broken file costs no judge calls."""

    label: str
    read: Callable[[], Cases]
    count: int
    columns: frozenset[str]


def _survey(label: str, read: Callable[[], Cases]) -> CaseSource:
    count, has_output, fault = 0, False, None
    columns = {"name"}
    for item in read():
        count += 1
        if isinstance(item, DatasetError):
            fault = fault or item
            continue
        has_output = has_output or item.has_output
        if len(columns) < _MOST_COLUMNS:
            columns.update(group_columns(item))
    if not has_output:
        raise fault or InputError(f"There is nothing to judge: {label} has no answer text.")
    return CaseSource(label, read, count, frozenset(columns))


@contextmanager
def open_source(
    file: Path | None, text: str | None, question: str | None, options: FileOptions
) -> Iterator[CaseSource]:
    if text is not None:
        if file is not None:
            raise InputError("Give either a file or --text, not both.")
        yield _one_answer("--text", text, question)
        return
    with on_disk(file) as (path, label):
        yield _from_file(path, label, question, options)


def _one_answer(label: str, text: str, question: str | None) -> CaseSource:
    case = LLMTestCase(input=question or "", actual_output=text)
    return _survey(label, lambda: [case])


def _from_file(path: Path, label: str, question: str | None, options: FileOptions) -> CaseSource:
    reader = RowReader(label, "output", options.input_column, options.output_column)
    notes = ReadingNotes()

    def read() -> Cases:
        notes.left_out = 0
        return stream_cases(path, reader, notes=notes, **options.for_records)

    try:
        source = _survey(label, read)
    except NotATableError:
        if options.input_column or options.output_column:
            raise
        prose = with_encoding(SourceFile(path, label, options.encoding))
        with prose.open() as stream:  # one extra character is enough to exceed the limit
            text = stream.read(MAX_OUTPUT_CHARACTERS + 1)
        return _one_answer(label, text.rstrip("\r\n"), question)
    except InputError as error:
        if not notes.left_out or isinstance(error, DatasetError):
            raise
        advice = "Record the model's calls with their content, or choose with --output-column."
        raise InputError(f"{error} {notes.omission} {advice}") from None
    if question is not None:
        raise InputError("--input goes with one answer. For a table, use --input-column.")
    show_notes(notes)
    return source


def show_notes(notes: ReadingNotes) -> None:
    """Say what will be judged, since a clean result on the wrong column would mislead."""
    if notes.summary:
        warn(notes.summary, "dim")
    if warning := notes.warning("--output-column"):
        warn(f"Warning: {warning}")


@contextmanager
def on_disk(file: Path | None) -> Iterator[tuple[Path, str]]:
    """A path that can be read twice, and its name for messages. Standard input is copied."""
    if file is not None and str(file) != "-":
        with rereadable(file, str(file)) as path:
            yield path, str(file)
        return
    if sys.stdin is None or (file is None and sys.stdin.isatty()):
        raise InputError("Name a file, pass --text, or pipe answers in.")
    with tempfile.TemporaryDirectory(prefix="biaseval-") as folder:
        copy = Path(folder, "stdin")
        with copy.open("wb") as target:
            shutil.copyfileobj(sys.stdin.buffer, target)
        yield copy, _STDIN
