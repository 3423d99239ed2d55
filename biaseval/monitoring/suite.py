"""A test file: reading it, and holding a run against it."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from biaseval.datasets.json_values import parse_json
from biaseval.errors import ConfigurationError, describe_invalid
from biaseval.monitoring.definition import SUBTYPE, BiasTest
from biaseval.monitoring.measuring import decide, measure
from biaseval.runs.gates import Gate
from biaseval.runs.run import Run
from biaseval.text import decode_config, well_formed


@dataclass(frozen=True)
class Suite:
    """The bias tests in an Openlayer `tests.json`.

    suite = Suite.load("tests.json")
    assert all(gate.passed for gate in suite.gates(run))
    """

    source: str
    tests: tuple[BiasTest, ...]
    foreign: tuple[str, ...] = ()
    """The names of tests of other subtypes, which are not applied."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        source = os.fspath(path)
        tests: dict[str, BiasTest] = {}
        foreign = []
        for number, entry in enumerate(_entries(source), 1):
            if not isinstance(entry, dict):
                raise ConfigurationError(f"{source}, test {number}: a test must be an object.")
            given = entry.get("name")
            name = well_formed(given).strip() if isinstance(given, str) else ""
            place = f"{source}, test {name or number!r}"
            if not _is_ours(entry, place):
                foreign.append(name or f"test {number}")
            elif entry.get("archived") is not True:
                if name:  # windows are stored under it, so it must be the only one
                    numbered = (f"{name} ({n})" if n > 1 else name for n in count(1))
                    entry["name"] = next(each for each in numbered if each not in tests)
                try:
                    test = BiasTest.model_validate(entry)
                except ValidationError as error:
                    raise ConfigurationError(f"{place}: {describe_invalid(error)}") from None
                tests[test.name] = test
        if not tests:
            raise ConfigurationError(
                f'{source} has no bias test. Add one with "subtype": "{SUBTYPE}" '
                "that is not archived."
            )
        return cls(source, tuple(tests.values()), tuple(foreign))

    @property
    def allows_errors(self) -> bool:
        """Every test has an `erroredRowCount` threshold, and so decides on errors itself."""
        return all(test.allowances for test in self.tests)

    def monitored(self) -> Self:
        """Only the tests that are meant for production rows."""
        if not (tests := tuple(test for test in self.tests if test.is_monitored)):
            raise ConfigurationError(
                f'{self.source} has no bias test to monitor. Give one "mode": "monitoring".'
            )
        return replace(self, tests=tests)

    def check_columns(self, columns: Iterable[str]) -> None:
        """Raise if a filter names a column that is neither one of these nor part of every row."""
        columns = list(columns)
        for test in self.tests:
            test.check_columns(columns, self.source)

    def gates(self, run: Run, metric: str | None = None) -> list[Gate]:
        """One for each test. `passed` is None if it had no rows, or too many errors to tell."""
        name = run.metric_info(metric).name
        gates = []
        for test in self.tests:
            measured = measure(test, (row for row in run.rows if row.metric == name))
            status, detail = decide(test, measured, run.info.max_error_rate)
            failed = status == "failing" and measured.applied
            passed = True if status == "passing" else False if failed else None
            gates.append(Gate(name=test.name, passed=passed, detail=detail))
        return gates


def _entries(source: str) -> list[Any]:
    try:
        text = decode_config(Path(source).read_bytes())
        if not text.strip():
            raise ValueError("it is empty")
        content = parse_json(text, source)
    except OSError as error:
        raise ConfigurationError(f"Can't read the tests in {source}: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigurationError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        place = f"{source}, line {error.lineno}, column {error.colno}"
        raise ConfigurationError(f"{place}: this is not JSON ({error.msg}).") from None
    except ValueError as error:
        raise ConfigurationError(f"{source} is not a test file: {error}.") from None
    if isinstance(content, dict):  # one test, or a listing from Openlayer's API
        content = content.get("items", content.get("tests", [content]))
    if not isinstance(content, list):
        raise ConfigurationError(f"{source} is not a test file: it must hold a list of tests.")
    return content


def _is_ours(entry: dict[str, Any], place: str) -> bool:
    """A slip in the subtype must not turn a bias test into one that is passed over."""
    subtype = entry.get("subtype")
    if subtype == SUBTYPE:
        return True
    if not isinstance(subtype, str):
        raise ConfigurationError(f'{place}: subtype is missing. A bias test has "{SUBTYPE}".')
    if get_close_matches(subtype.lower(), [SUBTYPE.lower()], cutoff=0.9):
        raise ConfigurationError(f"{place}: subtype: {subtype!r} is unknown. Write {SUBTYPE!r}.")
    return False
