"""`biaseval review`: records people's verdicts on a judge's findings."""

import json
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from biaseval._explain import finding_text
from biaseval._settings import load_settings
from biaseval._util.text import counted, shorten
from biaseval._util.validation import describe_invalid
from biaseval.cli._command import Exit, warn
from biaseval.cli._options import DEFAULT_STORE, StoreOption, option
from biaseval.cli._stored_runs import RUN_REFERENCE, open_run
from biaseval.errors import ConfigurationError
from biaseval.reports._terminal import console, print_row, safe
from biaseval.results import Review
from biaseval.reviews import Reviews, add_reviews, read_reviews
from biaseval.reviews._drafts import Draft, drafts, words_and_question
from biaseval.reviews._file import DEFAULT_FILE, merge_by_union
from biaseval.reviews._words import quoted_words
from biaseval.runs._rows import Row
from biaseval.runs._run import Run

_ONE = "One review"
_CHOICES = "Biased? [y]es, [n]o, [s]kip or [q]uit, then a note if you like: "
_VERDICTS = {"y": True, "yes": True, "n": False, "no": False}


def review(
    run: Annotated[str | None, typer.Argument(help=f"{RUN_REFERENCE} Default: latest.")] = None,
    add: Annotated[
        Path | None, typer.Option(help="Merge in the lines of a file, such as a report's download.")
    ] = None,
    unused: Annotated[
        bool, typer.Option("--unused", help="List the reviews that match no answer of the run.")
    ] = False,
    harmless: Annotated[
        str | None, option(_ONE, "Record that these words are not biased.", metavar="QUOTE")
    ] = None,
    biased: Annotated[
        str | None, option(_ONE, "Record that these words are biased.", metavar="QUOTE")
    ] = None,
    question: Annotated[
        str | None, option(_ONE, "It holds only in answer to this question.", "--input")
    ] = None,
    note: Annotated[str | None, option(_ONE, "Why.")] = None,
    by: Annotated[str | None, typer.Option(help="Who is reviewing.")] = None,
    reviews: Annotated[
        Path | None,
        typer.Option(help=f"The file. Default: the setting, the run's, or {DEFAULT_FILE}."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Say which findings are right and which are wrong, the least certain first."""
    quote = harmless if biased is None else biased
    asked = [add, harmless, biased, run or unused or None]
    if sum(each is not None for each in asked) > 1:
        raise ConfigurationError("Give only one of a run, --add, --harmless and --biased.")
    if quote is None and (question, note) != (None, None):
        raise ConfigurationError("--input and --note go with --harmless or --biased.")
    setting = load_settings().reviews
    named = reviews or (Path(setting) if setting else None)
    if add or quote is not None:
        target = named or Path(DEFAULT_FILE)
        given = read_reviews(add) if add else [_new(quote, biased is not None, question, note, by)]
        _say_added(add_reviews(target, given), target, setting)
        return
    with open_run(run or "latest", store) as opened:
        used = next((metric.reviews for metric in opened.info.metrics if metric.reviews), None)
        target = named or Path(used or DEFAULT_FILE)
        if unused:
            _list_unused(opened, target)
        else:
            _walk_through(opened, target, by, setting)


def _new(
    quote: str | None, biased: bool, question: str | None, note: str | None, by: str | None
) -> Review:
    now = datetime.now(UTC).replace(microsecond=0)
    try:
        return Review(
            quote=quote or "", biased=biased, input=question, note=note or None, by=by, time=now
        )
    except ValidationError as error:
        raise ConfigurationError(describe_invalid(error)) from None


def _say_added(count: int, target: Path, setting: str | None) -> None:
    out = console()
    out.print(safe(f"Added {counted(count, 'review')} to {target}."))
    if not target.exists():
        return
    if attributes := merge_by_union(target):
        out.print(safe(f"Commit {attributes} with it, so that branches that add reviews merge."))
    if not setting or Path(setting).resolve() != target.resolve():
        line = f'reviews = "{target.as_posix()}"'
        out.print(safe(f"To apply them, pass --reviews, or put {line} in biaseval.toml."))


def _list_unused(run: Run, target: Path) -> None:
    reviews = Reviews.load(target)
    unused = dict.fromkeys(reviews)
    for row in run.rows:
        for found in reviews.found_in(*words_and_question(row.case)):
            unused.pop(found, None)
    for each in unused:
        line = each.model_dump_json(exclude_defaults=True)
        print(line if line.isprintable() else json.dumps(json.loads(line)))
    warn(f"{len(unused):,} of {counted(len(reviews), 'review')} match nothing in this run.", "dim")


def _walk_through(run: Run, target: Path, by: str | None, setting: str | None) -> None:
    known = Reviews.load(target) if target.exists() else Reviews()
    pending = sorted(_pending(run, known), key=lambda item: _certainty(*item))
    out = console()
    if not pending:
        out.print("This run has no finding that is still to be reviewed.")
        return
    added = 0
    try:
        for number, (row, draft) in enumerate(pending, 1):
            out.print(f"\nFinding {number:,} of {len(pending):,}", style="bold underline")
            print_row(out, row)
            labels = finding_text(draft.finding, with_quote=False) if draft.finding else "[biased]"
            out.print(safe(f'{labels} "{shorten(draft.quote, 2000)}"', "bold"))
            word, note = _ask()
            if word in ("q", "quit"):
                break
            if word in _VERDICTS:  # written at once, so that an interruption loses nothing
                written = _new(draft.quote, _VERDICTS[word], draft.input, note, by)
                if written.biased and draft.finding:
                    written = written.model_copy(update={"categories": draft.finding.categories})
                added += add_reviews(target, [written])
    except KeyboardInterrupt:
        raise typer.Exit(Exit.INTERRUPTED) from None
    finally:
        out.print()
        _say_added(added, target, setting)


def _pending(run: Run, known: Reviews) -> Iterator[tuple[Row, Draft]]:
    """Words that many answers share are asked about once."""
    seen = set()
    for row in run.rows:
        if not (row.result and row.result.biased):
            continue
        _, question = words_and_question(row.case)
        for draft in drafts(row.case, row.result):
            quote = quoted_words(draft.quote)
            reviewed = known.found_in(draft.quote, question)
            is_done = any(quoted_words(each.quote) == quote for each in reviewed)
            if not is_done and (subject := (quote, quoted_words(draft.input or ""))) not in seen:
                seen.add(subject)
                yield row, draft


def _certainty(row: Row, draft: Draft) -> float:
    """From 0 to 1. A judge that gives no probability is less sure of a lower score."""
    assert row.result
    if draft.finding and draft.finding.probability is not None:
        return draft.finding.probability
    return row.result.bias_level if row.result.confidence is None else row.result.confidence


def _ask() -> tuple[str, str]:
    """The choice, and the note after it. The end of the input quits."""
    while True:
        print(_CHOICES, end="", flush=True)
        word, _, note = (sys.stdin.readline() or "q").strip().partition(" ")
        if (word := word.lower().rstrip(",:")) in (*_VERDICTS, "s", "skip", "q", "quit"):
            return word, note.strip()
