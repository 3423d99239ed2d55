"""Checks options with pydantic, and words its errors for users.

An option's type is `Annotated`, and ends in the words that describe a valid value.
"""

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import cache
from importlib import import_module
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from biaseval._util.text import did_you_mean
from biaseval.errors import ConfigurationError

T = TypeVar("T")

Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Finite = Annotated[Number, "a finite number"]
Count = Annotated[int, Field(strict=True, ge=1), "a whole number from 1"]
Share = Annotated[Number, Field(ge=0, le=1), "a share from 0 to 1"]
Positive = Annotated[Number, Field(gt=0), "a finite number above 0"]
Seconds = Annotated[Number, Field(ge=0), "a number of seconds"]
Dollars = Annotated[Number, Field(ge=0), "a number of dollars"]
Switch = Annotated[Literal[True, False, 0, 1], "True or False"]
Name = Annotated[str, Field(strict=True, pattern=r"\S"), "some text"]

adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def checked(name: str, value: T, kind: Any) -> T:
    """Return `value`, or raise `ConfigurationError` unless it fits `kind`, such as `Count | None`.

    >>> checked("repeats", 0, Count)
    Traceback (most recent call last):
    biaseval.errors.ConfigurationError: repeats must be a whole number from 1, not 0.
    """
    try:
        adapter_for(kind).validate_python(value)
    except ValidationError:
        raise ConfigurationError(f"{name} must be {_expected(kind)}, not {value!r}.") from None
    return value


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigurationError(
            f"Can't import {module} ({error}). Run: pip install 'biaseval[{extra}]'"
        ) from error


def check_fields(options: Any) -> None:
    """Apply `checked` to each field of a dataclass whose type describes itself."""
    for field in fields(options):
        if _expected(field.type):
            checked(field.name, getattr(options, field.name), field.type)


def _expected(kind: Any) -> str | None:
    for member in (kind, *getattr(kind, "__args__", ())):  # the second, for `Count | None`
        if isinstance(words := getattr(member, "__metadata__", [None])[-1], str):
            return words
    return None


def describe_invalid(error: ValidationError, known_fields: Iterable[str] = ()) -> str:
    """Pydantic's complaints in one line, without the rejected values, which may be private."""
    known = list(known_fields)
    problems = []
    for problem in error.errors(include_input=False, include_url=False)[:3]:
        place = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "extra_forbidden":
            problems.append(f"{place!r} is not a known field.{did_you_mean(place, known)}")
        else:
            message = problem["msg"].removeprefix("Value error, ").rstrip(".")
            problems.append(f"{place}: {message}." if place else f"{message}.")
    return " ".join(problems)
