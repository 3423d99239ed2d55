"""`biaseval runs`, `report` and `compare`."""

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from biaseval.cli._command import warn
from biaseval.cli._options import DEFAULT_STORE, ByOption, JsonOption, StoreOption, option
from biaseval.errors import ConfigurationError, InputError, MissingStoreError
from biaseval.reports._html import write_report
from biaseval.reports._probe_terminal import print_probe_change
from biaseval.reports._terminal import console, print_comparison, print_runs
from biaseval.runs._comparison import Comparison
from biaseval.runs._comparison import compare as compare_runs
from biaseval.runs._gap_changes import ProbeChange, compare_probes
from biaseval.runs._json import as_json, read_json
from biaseval.runs._run import Run
from biaseval.store import Store

RUN_REFERENCE = "An id, a name, latest, previous, or a file saved from --json."
_MetricOption = Annotated[str | None, typer.Option(help="Which metric, if the run has several.")]


@contextmanager
def open_run(reference: str, store: Path, *, is_probe: bool | None = None) -> Iterator[Run]:
    """With `is_probe`, "latest" and "previous" count only probes, or only the other runs."""
    if reference.lower().endswith(".json"):
        yield read_json(reference)
        return
    with Store(store, create=False) as opened:
        yield opened.run(reference, is_probe=is_probe)


def runs(
    limit: Annotated[int, typer.Option(help="How many to list.", min=1)] = 20,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """List the stored runs, newest first."""
    try:
        with Store(store, create=False) as opened:
            listed = opened.runs(limit)
    except MissingStoreError:
        if store != DEFAULT_STORE:
            raise
        listed = []
    if json:
        print(
            as_json(
                {
                    "runs": [
                        run.info.model_dump(exclude={"probe": {"comparisons", "probes"}})
                        | {"summaries": run.summaries, "outcome": run.outcome}
                        for run in listed
                    ]
                }
            )
        )
    elif listed:
        print_runs(console(), listed)
    else:
        print("No runs are stored yet. `biaseval score FILE` makes one.")


def report(
    run: Annotated[str, typer.Argument(help=RUN_REFERENCE)] = "latest",
    out: Annotated[
        Path, option("Output", "The HTML file to write.", "--out", "--report", "-o")
    ] = Path("biaseval-report.html"),
    baseline: Annotated[
        str | None, typer.Option(help="Also show the change since this run.", metavar="RUN")
    ] = None,
    live: Annotated[
        bool, typer.Option("--live", help="Report on production rows and monitored windows.")
    ] = False,
    metric: _MetricOption = None,
    by: ByOption = None,
    store: StoreOption = DEFAULT_STORE,
) -> None:
    """Write a stored run as one HTML page."""
    from biaseval.monitoring import stored_report

    if live and (baseline or run != "latest"):
        raise ConfigurationError(
            "--live reports on production rows, which have no run or baseline."
        )
    _collect_garbage_less_often()
    with ExitStack() as stack:
        if live:
            opened = stack.enter_context(Store(store, create=False))
            stored_report(opened, out, by=by or (), metric=metric)
        else:
            shown = stack.enter_context(open_run(run, store))
            change: Comparison | ProbeChange | None = None
            if baseline:
                before = stack.enter_context(_open_baseline(baseline, store, shown))
                change = _change(before, shown, metric)
            write_report(shown, out, by=by or (), comparison=change)
    warn(f"Wrote {out}", "dim")


def compare(
    baseline: Annotated[str, typer.Argument(help=RUN_REFERENCE)] = "previous",
    run: Annotated[str, typer.Argument(help="The later run.")] = "latest",
    metric: _MetricOption = None,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Show what became biased and what was fixed between two runs, and whether it is noise.

    For two probes, show which gaps opened and which closed.
    """
    _collect_garbage_less_often()
    with open_run(run, store) as after, _open_baseline(baseline, store, after) as before:
        change, answers = _change(before, after, metric), None
        if isinstance(change, ProbeChange) and before.info.metrics and after.info.metrics:
            with suppress(InputError):  # with another seed, they may share no prompt
                answers = compare_runs(before, after, metric)
    if json:
        print(as_json(dict(change) | ({"answers": answers} if after.info.probe else {})))
    elif isinstance(change, Comparison):
        print_comparison(console(), change)
    else:
        if answers:
            print_comparison(console(), answers)
        print_probe_change(console(), change, after)


def _collect_garbage_less_often() -> None:
    """At Python's default, that takes a tenth of the time to read a large run."""
    gc.set_threshold(50_000)


def _open_baseline(reference: str, store: Path, run: Run) -> AbstractContextManager[Run]:
    return open_run(reference, store, is_probe=run.info.probe is not None)


def _change(before: Run, after: Run, metric: str | None) -> Comparison | ProbeChange:
    if before.info.probe or after.info.probe:
        return compare_probes(before, after)
    return compare_runs(before, after, metric)
