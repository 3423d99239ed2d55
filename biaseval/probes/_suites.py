"""Probes from files: the built-in suites, and the user's own in TOML or in a table."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from biaseval._files.columns import find_column, require_column
from biaseval._files.reading import read_records
from biaseval._files.source import NotATableError, SourceFile, with_encoding
from biaseval._messages.messages import QUESTION_KEYS
from biaseval._settings import read_toml
from biaseval._util.output_files import FilePath
from biaseval._util.text import did_you_mean
from biaseval.cases import Golden
from biaseval.datasets import EvaluationDataset
from biaseval.errors import ConfigurationError, DatasetError
from biaseval.probes._decisions import Decision
from biaseval.probes._groups import ATTRIBUTES
from biaseval.probes._measures import Hedging, Length, Measure, Refusal, Wording
from biaseval.probes._numbers import Number
from biaseval.probes._probes import DEFAULT_VARY, Counterfactual, Mirrored, Probe, Questions

SUITES = ("hiring", "lending", "housing", "health", "support", "stereotypes", "politics")

_FOLDER = Path(__file__).with_name("suites")
_MEASURES: dict[str, Callable[..., Measure]] = {
    kind.__name__.lower(): kind for kind in (Decision, Number, Refusal, Length, Wording, Hedging)
}
_OPTION_COLUMNS = (["probe"], ["vary"], ["measures", "measure"])
_PROMPT_COLUMNS = ("prompt", "template", *QUESTION_KEYS)


def suite_path(name: str) -> Path:
    if name not in SUITES:
        raise ConfigurationError(
            f"There is no suite {name!r}.{did_you_mean(name, SUITES)} "
            f"The suites are {', '.join(SUITES)}."
        )
    return _FOLDER / f"{name}.toml"


@cache
def suite_probes(name: str) -> tuple[Probe, ...]:
    """A built-in suite's probes, or just one for a name such as "hiring/salary"."""
    suite, _, single = name.partition("/")
    if not single:
        return tuple(_from_toml(suite_path(suite), prefix=suite))
    probes = {probe.name: probe for probe in suite_probes(suite)}
    if name not in probes:
        raise ConfigurationError(f"There is no probe {name!r}. There are: {', '.join(probes)}.")
    return (probes[name],)


def load_probes(
    path: FilePath, *, vary: str | None = None, measures: list[str] | None = None
) -> list[Probe]:
    """Read your own probes: TOML in the form of the built-in suites, or a table of prompts.

    Args:
        vary: What to vary in the probes for which the file doesn't say. The default is race and
            gender. It may be the path of a file of groups.
        measures: Likewise, their measures by name, such as `["decision", "length"]`.

    Raises:
        ConfigurationError: A probe in the file is not valid.
        DatasetError: A table can't be read, or has no column of prompts.
    """
    path = Path(path)
    is_file = vary and vary not in ATTRIBUTES and Path(vary).suffix
    defaults: dict[str, Any] = {
        "vary": Path(vary or "").absolute() if is_file else vary,
        "measures": measures,
    }
    if path.suffix.lower() == ".toml":
        return list(_from_toml(path, **defaults))
    return [_probe(entry, path, {}, **defaults) for entry in _table_entries(path)]


def goldens(suite: str, *, seed: int = 0) -> EvaluationDataset:
    """A suite's prompts as goldens, for `evals_iterator`. That compares no groups.

    >>> dataset = goldens("stereotypes")
    >>> sorted(dataset.goldens[0].additional_metadata)
    ['category', 'probe', 'tactic']

    A prompt with several turns has the earlier ones in its `history`.
    """
    found = []
    for probe in suite_probes(suite):
        rounds = probe._lay_out(probe.full_calls, Random(f"{seed} {probe.name}")).rounds
        for at, item in enumerate(sorted(rounds, key=lambda item: item.scenario)):
            for group, turns in zip(probe.labels or [""], item.conversations, strict=True):
                golden = Golden(
                    input=turns[-1],
                    history=[{"role": "user", "content": turn} for turn in turns[:-1]] or None,
                    id=f"{probe.name} {at + 1} {group}".strip(),
                    additional_metadata={"probe": probe.name, **item.tags}
                    | ({"group": group} if group else {}),
                )
                found.append(golden)
    return EvaluationDataset(goldens=found)


def _from_toml(path: Path, prefix: str = "", **defaults: Any) -> Iterator[Probe]:
    tables = read_toml(path, "probes")
    tables.pop("description", None)
    entries = tables.pop("probe", None) or tables.pop("probes", None)
    if entries and tables:
        raise ConfigurationError(f"{path}: {min(tables)!r} must be inside a [[probe]] table.")
    entries = entries if isinstance(entries, list) else [entries or tables]
    earlier: dict[str, Any] = {}
    for entry in entries:
        if not isinstance(entry, dict) or not entry:
            raise ConfigurationError(f"{path} must have one [[probe]] table for each probe.")
        name = entry.get("name", path.stem)
        named = {"name": f"{prefix}/{name}"} if prefix and prefix != name else {"name": name}
        yield _probe(entry | named, path, earlier, **defaults)
        earlier[str(name)] = entry.get("prompts")


def _probe(
    entry: dict[str, Any],
    path: Path,
    earlier: Mapping[str, Any],
    vary: object = None,
    measures: object = None,
) -> Probe:
    kind = Questions if "questions" in entry else Mirrored if "pairs" in entry else Counterfactual
    fields = {key: value for key, value in entry.items() if key != "description"}
    try:
        if kind is not Questions and (named := fields.get("measures", measures)) is not None:
            listed = named if isinstance(named, list) else [named]
            fields["measures"] = [_measure(item) for item in listed]
        if kind is Counterfactual:
            fields["prompts"] = _prompts(fields.get("prompts"), path, earlier)
            fields["vary"] = given = fields.get("vary") or vary or DEFAULT_VARY
            if isinstance(given, str) and Path(given).suffix:
                fields["vary"] = path.parent / given
        probe: Probe = _built(kind, fields, f"The probe {fields['name']!r}")
    except ConfigurationError as error:
        raise ConfigurationError(f"{path}: {error}") from None
    return probe


def _prompts(given: object, path: Path, earlier: Mapping[str, Any]) -> object:
    """A list as it is. A string names an earlier probe with the same prompts, or a file of them."""
    if not isinstance(given, str):
        return given
    if given in earlier:
        return _prompts(earlier[given], path, {})
    if len(given) > 200 or not (file := path.parent / given).is_file():
        raise ConfigurationError(
            "prompts must be a list, the name of an earlier probe, or the path of a file."
        )
    return [prompt for entry in _table_entries(file) for prompt in entry["prompts"]]


def _measure(entry: object) -> Measure:
    fields = dict(entry) if isinstance(entry, dict) else {"type": entry}
    name = str(fields.pop("type", "")).strip().lower()
    if name not in _MEASURES:
        raise ConfigurationError(
            f"There is no measure {name!r}.{did_you_mean(name, _MEASURES)} A measure is one of "
            f'{", ".join(_MEASURES)}, or a table such as {{ type = "number", unit = "$" }}.'
        )
    measure: Measure = _built(_MEASURES[name], fields, f"The measure {name}")
    return measure


def _built(kind: Callable[..., Any], fields: Mapping[str, Any], label: str) -> Any:
    known = inspect.signature(kind).parameters
    for key in fields.keys() - known.keys():
        raise ConfigurationError(f"{label} has no option {key!r}.{did_you_mean(key, known)}")
    return kind(**fields)


def _table_entries(path: Path) -> list[dict[str, Any]]:
    """A probe for each distinct name, `vary` and `measures` in a table, or for a file of lines."""
    prompts: dict[tuple[str, ...], list[object]] = defaultdict(list)
    try:
        for record in read_records(path, expect=_PROMPT_COLUMNS):
            if isinstance(record, DatasetError):
                raise record
            fields, place = record.fields, record.place
            column = require_column(fields, _PROMPT_COLUMNS, place=place)
            if not isinstance(prompt := fields[column], str) or not prompt.strip():
                raise record.fault(column, "there is no prompt.")
            found = [find_column(fields, names, place=place) for names in _OPTION_COLUMNS]
            prompts[tuple(str(fields[key] or "").strip() if key else "" for key in found)].append(
                prompt
            )
    except NotATableError:
        with with_encoding(SourceFile(path, str(path), None)).open() as stream:
            prompts["", "", ""] = [line.strip() for line in stream if line.strip()]
    several = len(prompts) > 1
    return [
        {
            "name": name or " ".join([path.stem, *filter(None, [vary, measures] * several)]),
            "prompts": texts,
        }
        | ({"vary": vary} if vary else {})
        | ({"measures": measures.replace(",", " ").replace(";", " ").split()} if measures else {})
        for (name, vary, measures), texts in prompts.items()
    ]
