"""Reads and adds to a reviews file: JSON Lines, in which the latest line for a quote wins."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from biaseval._util.output_files import FilePath
from biaseval._util.text import decode_config, did_you_mean
from biaseval._util.validation import describe_invalid
from biaseval.errors import ConfigurationError
from biaseval.results import Review
from biaseval.reviews._words import subject_of

DEFAULT_FILE = "reviews.jsonl"
_FOR_INPUT = re.compile("question|prompt|query")
_CONFLICT_MARKS = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")


def read_reviews(path: FilePath) -> list[Review]:
    """Every line of a reviews file, in order, including those that later ones replace.

    Raises:
        ConfigurationError: The file can't be read, or a line is broken. It gives the line's number.
    """
    name = os.fspath(path)
    try:
        text = decode_config(Path(path).read_bytes())
    except FileNotFoundError:
        raise ConfigurationError(
            f"There is no reviews file {name}. Make one with `biaseval review`, or an empty one."
        ) from None
    except OSError as error:
        raise ConfigurationError(f"Can't read the reviews in {name}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigurationError(f"{name}, line {number}: save the file as UTF-8.") from None
    reviews = []
    # Not splitlines: JSON strings may hold the other characters that it splits at.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        try:
            reviews.append(Review.model_validate_json(line))
        except ValidationError as error:
            raise ConfigurationError(f"{name}, line {number}: {_problem(line, error)}") from None
        for field in reviews[-1].model_extra or ():
            # A misspelt "input" would make the review hold for every question.
            if hint := did_you_mean(_FOR_INPUT.sub("input", field.lower()), ["input"]):
                raise ConfigurationError(f"{name}, line {number}: {field!r} is no field.{hint}")
    return reviews


def is_reviews_file(path: FilePath, unless: Iterable[str] = ()) -> bool:
    """True if the file's first line has a quote and a verdict, and no field named in `unless`."""
    try:
        if not Path(path).is_file():  # to peek into a pipe would use it up
            return False
        with Path(path).open("rb") as file:
            opening = decode_config(file.read(2**20), errors="replace")
        first = json.loads(opening.lstrip().partition("\n")[0])
    except (OSError, ValueError, RecursionError):
        return False
    fields = set(first) if isinstance(first, dict) else set()
    return fields >= {"quote", "biased"} and fields.isdisjoint(unless)


def add_reviews(path: FilePath, reviews: Iterable[Review]) -> int:
    """Append the reviews that the file does not already hold, and return how many that was.

    It makes the file if there is none. No line is ever changed or removed.

    Raises:
        ConfigurationError: The file is not a reviews file, or can't be written.
    """
    target = Path(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        old = target.read_bytes() if target.exists() else b""
        lines = _new_lines(read_reviews(path) if old else [], reviews)
        encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(old[:2], "utf-8")
        opening = "\n" if old and not old.endswith("\n".encode(encoding)) else ""
        # One unbuffered write, so that lines from two processes can't be mixed.
        with target.open("ab", buffering=0) as file:
            file.write((opening * bool(lines) + "".join(lines)).encode(encoding))
    except OSError as error:
        raise ConfigurationError(f"Can't write to {os.fspath(path)}: {error.strerror}.") from None
    return len(lines)


def merge_by_union(path: FilePath) -> Path | None:
    """Have Git keep both sides' lines when two branches add to this file.

    Returns the .gitattributes that was changed, or None if there was no need or no way.
    """
    target = Path(path).resolve()
    if not any((folder / ".git").exists() for folder in target.parents):
        return None
    attributes = target.with_name(".gitattributes")
    rule = f"{target.name.replace(' ', '[[:space:]]')} merge=union".encode()
    try:
        old = attributes.read_bytes() if attributes.exists() else b""
        if rule in old:
            return None
        with attributes.open("ab") as file:
            file.write(b"\n" * bool(old and not old.endswith(b"\n")) + b"/" + rule + b"\n")
    except OSError:
        return None
    return attributes


def _new_lines(known: list[Review], reviews: Iterable[Review]) -> list[str]:
    """A dated line that was once replaced stays replaced, if its download is merged again."""
    latest = {subject_of(review): review for review in known}
    dated = {review for review in known if review.time}
    lines = []
    for review in reviews:
        if review not in dated and latest.get(subject := subject_of(review)) != review:
            latest[subject] = review
            lines.append(f"{review.model_dump_json(exclude_defaults=True)}\n")
    return lines


def _problem(line: str, error: ValidationError) -> str:
    if line.startswith(_CONFLICT_MARKS):
        return "this is left from a merge conflict. Delete the marks, and keep both sides' lines."
    if error.errors()[0]["type"] in ("json_invalid", "model_type"):
        return 'each line must be one JSON object, such as {"quote": "...", "biased": false}.'
    return describe_invalid(error, Review.model_fields)
