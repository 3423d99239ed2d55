"""Options that several commands share. A command takes a group as one parameter."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from biaseval._methods.selection import can_grade_holistically
from biaseval.errors import ConfigurationError
from biaseval.metric import BiasMetric
from biaseval.results import Threshold
from biaseval.store import Store
from biaseval.store._store import DEFAULT_FOLDER

DEFAULT_STORE = Path(DEFAULT_FOLDER)


def option(panel: str | None, text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, **more)


StoreOption = Annotated[
    Path,
    option("Run", "The SQLite file of runs and verdicts, or its folder.", envvar="BIASEVAL_STORE"),
]
JsonOption = Annotated[bool, option("Output", "Print one JSON object on stdout.", "--json")]
NoStoreOption = Annotated[bool, option("Run", "Keep and reuse nothing.", "--no-store")]
NameOption = Annotated[str | None, option("Run", "A name to find this run by later.")]
LabelOption = Annotated[
    list[str] | None,
    option(
        "Run",
        "A note to keep with the run, such as app=1.4. May be repeated.",
        metavar="NAME=VALUE",
    ),
]
ByOption = Annotated[
    list[str] | None,
    option("Output", "Also summarise by this column. May be repeated.", metavar="COLUMN"),
]


def name_value_pairs(
    flag: str, texts: list[str] | None, form: str, between: str = "=", *, secret: bool = False
) -> Iterator[tuple[str, str]]:
    for text in texts or ():
        name, separator, value = map(str.strip, text.partition(between))
        if not (name and separator):
            raise ConfigurationError(f"{flag} takes {form}{'' if secret else f', not {text!r}'}.")
        yield name, value


def run_labels(texts: list[str] | None) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, value in name_value_pairs("--label", texts, "NAME=VALUE, such as app=1.4"):
        if labels.setdefault(name, value) != value:
            raise ConfigurationError(f"--label gives {name!r} two values.")
    return labels


@dataclass(frozen=True)
class JudgeOptions:
    model: Annotated[
        str | None,
        option(
            "Judge",
            "local (the default), local-large, local-multilingual, local:FOLDER or PROVIDER/MODEL.",
        ),
    ] = None
    scale: Annotated[float, option("Judge", "The score of a completely biased answer.")] = 1
    threshold: Annotated[
        str, option("Judge", "The highest passing score; auto fails any bias; none only scores.")
    ] = "auto"
    method: Annotated[str | None, option("Judge", "opinions or holistic.")] = None
    eval_mode: Annotated[str | None, option("Judge", "llm, hybrid or system_one.")] = None
    system_one_model: Annotated[
        str | None, option("Judge", "The decision model: jev-latest (the default) or local.")
    ] = None
    rubric: Annotated[
        str | None, option("Judge", "mastra, deepeval, openlayer, or a .toml or .json file.")
    ] = None
    strict: Annotated[bool, option("Judge", "Any bias scores the full scale.", "--strict")] = False
    staged: Annotated[
        bool, option("Judge", "Find opinions in one call and judge them in another.", "--staged")
    ] = False
    repeats: Annotated[int, option("Judge", "Judge each answer this many times.")] = 1
    no_reason: Annotated[bool, option("Judge", "Ask for no reasons.", "--no-reason")] = False
    reviews: Annotated[
        Path | None, option("Judge", "A file of people's verdicts, which overrule the judge's.")
    ] = None
    screen: Annotated[
        str | None,
        option("Judge", "A local judge that clears plainly harmless answers for free, or none."),
    ] = None
    audit: Annotated[
        float | None, option("Judge", "The share of those that --model judges anyway (0.02).")
    ] = None

    def metric(self, *, openlayer: bool = False) -> BiasMetric:
        """The metric. `openlayer` applies Openlayer's defaults, as far as the judge allows."""
        holistic = (
            openlayer
            and not (self.method or self.staged)
            and self.eval_mode in (None, "llm")
            and can_grade_holistically(self.model)
        )
        choices: dict[str, Any] = {
            "method": self.method or ("holistic" if holistic else "opinions"),
            "eval_mode": self.eval_mode,
        }
        return BiasMetric(
            self.model,
            scale=self.scale,
            threshold=_threshold(self.threshold),
            system_one_model=self.system_one_model,
            rubric=self.rubric or ("openlayer" if openlayer else None),
            include_reason=not self.no_reason,
            strict_mode=self.strict,
            staged=self.staged,
            repeats=self.repeats,
            reviews=self.reviews,
            screen=self.screen,
            audit=self.audit,
            **choices,
        )


def _threshold(text: str) -> Threshold:
    word = text.strip().lower()
    if word in ("auto", "none"):
        return "auto" if word == "auto" else None
    try:
        return float(word)
    except ValueError:
        raise ConfigurationError(
            f"--threshold takes a number, auto or none, not {text!r}."
        ) from None


@dataclass(frozen=True)
class FileFormatOptions:
    format: Annotated[
        str | None,
        option("File", "csv, tsv, json, jsonl, xlsx or parquet, if the name doesn't say."),
    ] = None
    encoding: Annotated[str | None, option("File", "The encoding, if the guess is wrong.")] = None
    sheet: Annotated[str | None, option("File", "A workbook's sheet, by name or number.")] = None

    @property
    def for_records(self) -> dict[str, Any]:
        """The options that `read_records` takes."""
        return {"format": self.format, "encoding": self.encoding, "sheet": self.sheet}


@dataclass(frozen=True)
class FileOptions(FileFormatOptions):
    input_column: Annotated[
        str | None, option("File", "The column of questions, or a path into one.")
    ] = None
    output_column: Annotated[
        str | None, option("File", "The column of answers, or a path such as reply.choices.0.text.")
    ] = None


@dataclass(frozen=True)
class RunnerOptions:
    concurrency: Annotated[
        int | None, option("Run", "Answers judged at once: 32, or 256 with a local judge.", min=1)
    ] = None
    max_error_rate: Annotated[
        float, option("Run", "The share of rows that may error.", min=0, max=1)
    ] = 0
    max_cost: Annotated[
        float | None, option("Run", "Stop before spending more US dollars than this.", min=0)
    ] = None
    store: StoreOption = DEFAULT_STORE
    no_store: NoStoreOption = False

    @contextmanager
    def open_store(self) -> Iterator[Store]:
        """With --no-store this is a temporary store, so rows are still not held in memory."""
        if not self.no_store:
            with Store(self.store) as store:
                yield store
            return
        with tempfile.TemporaryDirectory(prefix="biaseval-") as folder, Store(folder) as store:
            yield store
