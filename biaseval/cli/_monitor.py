"""`biaseval monitor` and `prune`."""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from biaseval._runner.runner import Runner, default_concurrency
from biaseval._util.output_files import check_report_path
from biaseval._util.text import counted
from biaseval.cli._command import Exit, warn
from biaseval.cli._judging import list_foreign, warn_of_ratios
from biaseval.cli._options import (
    DEFAULT_STORE,
    FileOptions,
    JsonOption,
    JudgeOptions,
    RunnerOptions,
    StoreOption,
    option,
)
from biaseval.cli._sources import CaseSource, open_source
from biaseval.errors import ConfigurationError
from biaseval.monitoring import Check, Monitor, Suite, stored_report
from biaseval.monitoring._logs import AnswerLog, ImportCounts, TimeParser, zone_named
from biaseval.monitoring._reports import print_states, print_windows
from biaseval.reports._terminal import console
from biaseval.runs._json import as_json
from biaseval.store import Store
from biaseval.store._pruning import prune as prune_store

_POLL_SECONDS = 0.5
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True)
class TimeOptions:
    time_column: Annotated[str | None, option("File", "The column of times.")] = None
    time_format: Annotated[
        str | None, option("File", "For times that are not ISO or Unix, as in '%d/%m/%Y %H:%M'.")
    ] = None
    timezone: Annotated[str, option("File", "The zone of times that name none.")] = "UTC"

    def log(self, source: CaseSource) -> AnswerLog:
        clock = TimeParser(zone_named(self.timezone), self.time_format)
        return AnswerLog(source.label, source.read, source.columns, clock, self.time_column)


@dataclass(frozen=True)
class MonitorOptions:
    tests: Annotated[Path, option("Monitor", "An Openlayer tests.json.")]
    follow: Annotated[
        bool, option("Monitor", "Keep running, and judge each window when it is due.", "--follow")
    ] = False
    webhook: Annotated[
        str | None,
        option("Monitor", "Post changes of state here.", envvar="BIASEVAL_WEBHOOK", metavar="URL"),
    ] = None
    metric: Annotated[str | None, option("Monitor", "Only the rows of this metric.")] = None
    json: JsonOption = False
    report: Annotated[Path | None, option("Output", "Write an HTML report here.")] = None


def monitor(
    log: Annotated[
        Path | None, typer.Argument(help="Answers with a time column, to judge and store first.")
    ] = None,
    *,
    options: MonitorOptions,
    judge: JudgeOptions,
    reading: FileOptions,
    times: TimeOptions,
    running: RunnerOptions,
) -> None:
    """Apply monitoring tests to time windows of production rows, and alert on a change."""
    suite = Suite.load(options.tests).monitored()
    if log is None:
        _check_without_log(options, running, (judge, reading, times))
    list_foreign(suite.foreign)
    with ExitStack() as stack:
        source = stack.enter_context(open_source(log, None, None, reading)) if log else None
        store = stack.enter_context(running.open_store())
        if options.report and options.report.resolve() == store.path.resolve():
            raise ConfigurationError("--report names the store itself. Name another file.")
        if options.report:
            check_report_path(options.report, [log, options.tests])
        watcher = Monitor(
            suite,
            store,
            webhook=options.webhook or None,
            metric=options.metric,
            max_error_rate=running.max_error_rate,
        )
        try:
            imported = None
            if source:
                suite.check_columns(source.columns)
                imported = _import(times.log(source), store, judge, running)
            if imported and imported.stopped:
                _stop(imported, options)
            for check in _checks(watcher, options.follow):
                _show(check, suite, imported, options)
                if options.report and check.states:
                    names = [test.name for test in suite.tests]
                    stored_report(store, options.report, metric=options.metric, tests=names)
                    warn(f"Wrote {options.report}", "dim")
                code, imported = _exit_for(check, imported, running), None
        except KeyboardInterrupt:
            warn("Interrupted. The same command will go on from here.")
            code = Exit.INTERRUPTED
    raise typer.Exit(code)


def _check_without_log(
    options: MonitorOptions, running: RunnerOptions, groups: tuple[object, ...]
) -> None:
    if running.no_store or any(group != type(group)() for group in groups):
        raise ConfigurationError(
            "--no-store and the judge and file options go with a log to import. "
            "Rows that are in the store have been judged already."
        )
    if not options.follow:  # a follower may start before the application does
        Store(running.store, create=False).close()


def _import(
    log: AnswerLog, store: Store, judge: JudgeOptions, running: RunnerOptions
) -> ImportCounts:
    metric = judge.metric(openlayer=True)
    warn_of_ratios(metric)
    runner = Runner(
        running.concurrency or default_concurrency([metric.info]),
        cache=store,
        max_cost=running.max_cost,
    )
    imported = log.judge_into(store, metric, runner)
    warn(f"Imported {counted(imported.added, 'row')}; {imported.known:,} known already.", "dim")
    if imported.errored:
        warn(f"{counted(imported.errored, 'row')} errored. The first: {imported.first_error}")
    if imported.unreadable:
        count = counted(imported.unreadable, "unreadable row")
        warn(f"Left out {count}. The first: {imported.first_unreadable}", "red")
    if imported.future:
        warn(f"{counted(imported.future, 'row')} dated in the future must wait. Check --timezone.")
    return imported


def _stop(imported: ImportCounts, options: MonitorOptions) -> None:
    """Judge no windows after a partial import: the rest of the log might reverse their alerts."""
    if options.json:
        print(as_json(vars(Check()) | {"imported": imported}))
    warn(f"The import stopped early, so no window was judged. {imported.stopped}", "red")
    raise typer.Exit(Exit.INCOMPLETE)


def _checks(watcher: Monitor, follow: bool) -> Iterator[Check]:
    """The first check, and with --follow every later one that has something to report."""
    yield watcher.check()
    while follow:
        time.sleep(_POLL_SECONDS)
        check = watcher.check()
        if check.windows or check.alerts_sent or check.webhook_error or check.too_late_rows:
            yield check


def _show(
    check: Check, suite: Suite, imported: ImportCounts | None, options: MonitorOptions
) -> None:
    if options.json:
        print(as_json(vars(check) | {"imported": imported, "not_ours": suite.foreign}))
    else:
        out, several = console(), len({state.metric for state in check.states}) > 1
        print_windows(out, check.windows, name_metrics=several)
        if not (options.follow and check.windows):
            print_states(out, check.states, name_metrics=several)
    sys.stdout.flush()
    if not check.states:
        warn("The store has no production rows yet. biaseval.configure(store=...) writes them.")
    if check.late_rows and not imported:
        late = counted(check.late_rows, "row")
        warn(f"{late} came after their window was judged. A longer delayWindow would wait.")
    if check.too_late_rows:
        warn(f"{counted(check.too_late_rows, 'row')} fell in pruned windows, and count in none.")
    if check.alerts_sent:
        warn(f"Sent {counted(check.alerts_sent, 'alert')}.", "dim")
    if check.webhook_error:
        warn(f"{check.webhook_error} Kept {counted(check.alerts_waiting, 'alert')} to send later.")


def _exit_for(check: Check, imported: ImportCounts | None, running: RunnerOptions) -> Exit:
    statuses = {item.status for item in check.windows} | {item.status for item in check.states}
    if "failing" in statuses:
        return Exit.GATE_FAILED
    if "error" in statuses or check.webhook_error:
        return Exit.INCOMPLETE
    if imported and imported.unreadable:
        total = imported.added + imported.known + imported.unreadable
        return Exit.FINE if imported.unreadable / total <= running.max_error_rate else Exit.USAGE
    return Exit.FINE


def prune(
    older_than: Annotated[
        str, typer.Option(help="An age such as 30d: s, m, h, d or w.", metavar="AGE")
    ],
    tests: Annotated[
        Path | None, typer.Option(help="Only these tests need have judged a row before it goes.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also remove rows that no window has counted.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    store: StoreOption = DEFAULT_STORE,
    json: JsonOption = False,
) -> None:
    """Remove old production rows, runs and cached verdicts. Windows stay, and so the trend."""
    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", older_than.strip())):
        raise ConfigurationError(f"--older-than takes an age like 30d or 12h, not {older_than!r}.")
    before = datetime.fromtimestamp(max(time.time() - float(age[1]) * _UNITS[age[2]], 0), UTC)
    names = [test.name for test in Suite.load(tests).monitored().tests] if tests else None
    with Store(store, create=False) as opened:
        pruned = prune_store(opened, before, tests=names, force=force, dry_run=dry_run)
    if json:
        print(as_json({"before": before, "dry_run": dry_run, **asdict(pruned)}))
    else:
        print(
            f"{'Would remove' if dry_run else 'Removed'} {counted(pruned.rows, 'production row')}, "
            f"{counted(pruned.runs, 'run')}, {counted(pruned.judgments, 'cached verdict')} and "
            f"{counted(pruned.alerts, 'unsent alert')} from before {before:%Y-%m-%d %H:%M} UTC."
        )
    if pruned.needed:
        who = ", ".join(map(repr, pruned.needed_by)) or "a monitor"
        rows = f"{counted(pruned.needed, 'old row')} from windows that {who} has yet to judge"
        advice = "Run `biaseval monitor` first, name the tests in use with --tests, or use --force."
        warn(f"That includes {rows}." if force else f"Kept {rows}. {advice}")
