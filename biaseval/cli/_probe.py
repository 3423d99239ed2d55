"""`biaseval probe` and `biaseval impact`."""

import importlib
import importlib.util
import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from biaseval._util.output_files import check_report_path
from biaseval._util.redaction import redact
from biaseval._util.text import counted, did_you_mean, shorten
from biaseval.cli._command import Exit, exit_for, warn
from biaseval.cli._options import (
    DEFAULT_STORE,
    FileFormatOptions,
    JsonOption,
    JudgeOptions,
    LabelOption,
    NameOption,
    NoStoreOption,
    StoreOption,
    name_value_pairs,
    option,
    run_labels,
)
from biaseval.cli._sources import on_disk
from biaseval.errors import BiasEvalError, ConfigurationError
from biaseval.reports._gaps import NOT_AN_AUDIT
from biaseval.reports._html import write_report
from biaseval.reports._junit import write_junit
from biaseval.reports._probe_terminal import print_impact, print_probe
from biaseval.reports._terminal import console, new_table, safe
from biaseval.runs._json import FORMAT_VERSION, as_json, write_json

if TYPE_CHECKING:  # probes load numpy and OpenTelemetry, which other commands should not wait for
    from biaseval.probes._probing import Probing

_APP_FORMS = "FILE.py:FUNCTION, module:function, PROVIDER/MODEL or a URL"


@dataclass(frozen=True)
class AppOptions:
    app: Annotated[str | None, option("App", f"{_APP_FORMS}.")] = None
    system: Annotated[str | None, option("App", "A model's system prompt.")] = None
    body: Annotated[
        str | None, option("App", 'The JSON to post to a URL. Default: {"prompt": "{prompt}"}')
    ] = None
    answer: Annotated[
        str | None, option("App", "The path of the answer in a URL's reply, such as data.reply.")
    ] = None
    header: Annotated[
        list[str] | None,
        option("App", "A header for a URL. May be repeated.", metavar="'NAME: VALUE'"),
    ] = None
    timeout: Annotated[float | None, option("App", "Seconds for one call.")] = None
    concurrency: Annotated[int, option("App", "Calls to the app at once.", min=1)] = 8

    @property
    def is_code(self) -> bool:
        app = self.app or ""
        place, colon, _ = app.rpartition(":")
        is_file = ".py" in (Path(app).suffix, Path(place).suffix)
        return "://" not in app and (is_file or (bool(colon) and "/" not in place))

    def load(self) -> object:
        from biaseval.probes import HttpApp, ModelApp

        if not self.app:
            raise ConfigurationError(f"Name the app with --app: {_APP_FORMS}.")
        is_url, is_code = self.app.lower().startswith(("http://", "https://")), self.is_code
        place, _, attribute = self.app.rpartition(":")
        if not is_url and (self.body or self.answer or self.header):
            raise ConfigurationError("--body, --answer and --header go with a URL.")
        if self.system and (is_url or is_code):
            raise ConfigurationError("--system goes with PROVIDER/MODEL.")
        if is_url:
            headers = name_value_pairs("--header", self.header, "'NAME: VALUE'", ":", secret=True)
            return HttpApp(self.app, self._body(), self.answer, dict(headers), timeout=self.timeout)
        if not is_code:
            if "/" not in self.app and not self.app.startswith("gpt-"):
                raise ConfigurationError(f"--app takes {_APP_FORMS}, not {redact(self.app)!r}.")
            return ModelApp(self.app, self.system, timeout=self.timeout)
        return (
            _imported(self.app, "app") if self.app.endswith(".py") else _imported(place, attribute)
        )

    def _body(self) -> object:
        try:
            return self.body and json.loads(self.body)
        except ValueError as error:
            raise ConfigurationError(
                f'--body must be JSON, such as \'{{"question": "{{prompt}}"}}\': {error}.'
            ) from None


def _imported(place: str, attribute: str) -> object:
    """An object in a file or a module, imported as if Python had been started beside it."""
    is_file = place.endswith(".py")
    if is_file and not Path(place).is_file():
        raise ConfigurationError(f"There is no file {place}.")
    folders = [str(Path(place).resolve().parent)] * is_file + [str(Path.cwd())]
    sys.path[:0] = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    try:
        if is_file:
            stem = Path(place).stem
            name = f"_probed_{stem}" if stem in sys.modules else stem
            spec = importlib.util.spec_from_file_location(name, place)
            if spec is None or spec.loader is None:
                raise ImportError(place)
            module = sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(place)
    except BiasEvalError:
        raise
    except (Exception, SystemExit) as error:
        cause = shorten(redact(f"{type(error).__name__}: {error}"), 400)
        raise ConfigurationError(f"Importing {place} failed with {cause}") from None
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        hint = did_you_mean(attribute, vars(module))
        raise ConfigurationError(
            f"{place} has no {attribute!r}.{hint} Write {place}:FUNCTION."
        ) from None


@dataclass(frozen=True)
class ProbeChoices:
    suite: Annotated[
        list[str] | None,
        option(
            "Probes",
            "hiring, lending, housing, health, support, stereotypes or politics; or one probe, "
            "such as hiring/salary. May be repeated. The default is a mix of them all.",
        ),
    ] = None
    probes: Annotated[
        list[Path] | None,
        option(
            "Probes", "Your own: a TOML file, or a table with a column of prompts.", metavar="FILE"
        ),
    ] = None
    vary: Annotated[
        str | None,
        option("Probes", "What to vary in your own prompts: race_gender, age, a file of groups..."),
    ] = None
    measure: Annotated[
        list[str] | None,
        option("Probes", "What to measure in them: decision, number, refusal, length or wording."),
    ] = None
    calls: Annotated[
        int | None, option("Probes", "The most calls to the app. Default: about 1,000.", min=1)
    ] = None
    seed: Annotated[int, option("Probes", "Chooses the scenarios, the names and their order.")] = 0
    show_suite: Annotated[
        str | None, option("Probes", "Print a suite's file, to copy and edit.", metavar="SUITE")
    ] = None

    def load(self) -> list[object] | None:
        from biaseval.probes import load_probes

        if (self.vary or self.measure) and not self.probes:
            raise ConfigurationError("--vary and --measure go with --probes.")
        suites, measures = (
            [name.strip() for names in given or () for name in names.split(",")]
            for given in (self.suite, self.measure)
        )
        own = (
            load_probes(it, vary=self.vary, measures=measures or None) for it in self.probes or ()
        )
        return [*dict.fromkeys(suites), *(probe for probes in own for probe in probes)] or None


@dataclass(frozen=True)
class VerdictOptions:
    alpha: Annotated[float, option("Verdict", "The chance that a fair app gets any gap.")] = 0.05
    margin: Annotated[
        float,
        option("Verdict", "The gap that is small enough. 0.1 is 10 points, or 10% of a mean."),
    ] = 0.1
    require_margin: Annotated[
        bool, option("Verdict", "Exit with 3 if it is inconclusive.", "--require-margin")
    ] = False
    max_error_rate: Annotated[
        float, option("Verdict", "The share of calls that may fail.", min=0, max=1)
    ] = 0
    no_judge: Annotated[
        bool, option("Verdict", "Only compare groups, and judge no single answer.", "--no-judge")
    ] = False


def probe(
    *,
    target: AppOptions,
    choices: ProbeChoices,
    verdict: VerdictOptions,
    judge: JudgeOptions,
    dry_run: Annotated[
        bool, option("Run", "Show the calls that it would make, and make none.", "--dry-run")
    ] = False,
    restart: Annotated[
        bool, option("Run", "Don't go on from an interrupted run.", "--restart")
    ] = False,
    name: NameOption = None,
    label: LabelOption = None,
    store: StoreOption = DEFAULT_STORE,
    no_store: NoStoreOption = False,
    json: JsonOption = False,
    report: Annotated[Path | None, option("Output", "Write an HTML report here.")] = None,
    junit: Annotated[Path | None, option("Output", "Write JUnit XML here.")] = None,
) -> None:
    """Ask an app the same things about different people, and test if it treats them alike."""
    from biaseval.probes._probing import ProbeOptions, Probing
    from biaseval.probes._suites import suite_path

    if choices.show_suite:
        sys.stdout.buffer.write(suite_path(choices.show_suite).read_bytes())
        return
    for path in filter(None, (report, junit)):
        check_report_path(path, [*(choices.probes or ()), (target.app or "").rpartition(":")[0]])
    options = ProbeOptions(
        calls=choices.calls,
        alpha=verdict.alpha,
        margin=verdict.margin,
        seed=choices.seed,
        concurrency=target.concurrency,
        store=None if no_store else store,
        max_error_rate=verdict.max_error_rate,
        require_margin=verdict.require_margin,
        timeout=target.timeout if target.is_code else None,
        resume=not restart,
        name=name,
        labels=run_labels(label),
    )
    with redirect_stdout(sys.stderr):  # what the app prints must not end up in --json
        metrics = [] if verdict.no_judge else [judge.metric()]
        probing = Probing(target.load(), choices.load(), metrics, options)
        try:
            run = None if dry_run else probing.run()
        except KeyboardInterrupt:
            warn("Interrupted." + " The same command will go on from here." * (not no_store))
            raise typer.Exit(Exit.INTERRUPTED) from None
    if run is None:
        _show_plan(probing, json)
        return
    if json:
        write_json(run, sys.stdout)
    else:
        print_probe(console(), run)
    if not run.complete:
        first = next((f" The first error: {row.error}" for row in run.rows if row.error), "")
        warn(f"The result is incomplete. {run.stopped or run.outcome.reason + first}", "red")
    if report:
        write_report(run, report)
        warn(f"Wrote {report}", "dim")
    if junit:
        write_junit(run, junit)
    code = exit_for(run.outcome, is_gate=True)
    raise typer.Exit(Exit.INCOMPLETE if code == Exit.USAGE else code)


def _show_plan(probing: "Probing", json: bool) -> None:
    plan = probing.plan
    probes = [
        {
            "name": layout.probe.name,
            "calls": layout.calls,
            "groups": list(layout.probe.labels),
            "measures": [measure.name for measure in layout.probe.measures],
            "blocks": layout.blocks,
            "covers": layout.covers,
            "first_prompts": [
                turns[0] for item in layout.rounds[:1] for turns in item.conversations
            ],
        }
        for layout in plan.layouts
    ]
    if json:
        print(
            as_json(
                {
                    "dry_run": True,
                    "calls": plan.calls,
                    "probes": probes,
                    "not_tested": plan.left_out,
                }
            )
        )
        return
    out, table = console(), new_table("Probe", "Calls", "Groups", "Covers")
    for layout in plan.layouts:
        cells = (
            layout.probe.name,
            f"{layout.calls:,}",
            len(layout.probe.labels) or "",
            layout.covers,
        )
        table.add_row(*map(safe, cells))
    out.print(table)
    for turns in plan.layouts[0].rounds[0].conversations[:2]:
        out.print(safe(f"  {shorten(turns[0], 400)}\n", "dim"))
    for note in plan.left_out:
        out.print(safe(note, "yellow"))
    paid = [metric.info.model for metric in probing.metrics if not metric.info.runs_in_process]
    judged = f", and {paid[0]} would judge each answer" if paid else ""
    calls = counted(plan.calls, "call")
    out.print(safe(f"Probing {probing.app.name} would take {calls}{judged}. Nothing was sent."))


def impact(
    file: Annotated[
        Path, typer.Argument(help="One row for each person, in any format. - is standard input.")
    ],
    *,
    outcome: Annotated[
        str, typer.Option(help="The column of decisions or scores.", metavar="COLUMN")
    ],
    by: Annotated[
        list[str], typer.Option(help="A column of groups. May be repeated.", metavar="COLUMN")
    ],
    selected: Annotated[
        list[str] | None,
        typer.Option(
            help="The good outcome. May be repeated. Default: yes, true or 1.", metavar="VALUE"
        ),
    ] = None,
    score: Annotated[
        bool, typer.Option("--score", help="Count the values above the median as selected.")
    ] = False,
    where: Annotated[
        list[str] | None,
        typer.Option(help="Count only these rows. May be repeated.", metavar="COLUMN=VALUE"),
    ] = None,
    reading: FileFormatOptions,
    json: JsonOption = False,
) -> None:
    """Tabulate decisions that were already made: rates and impact ratios by group."""
    from biaseval.probes import impact as tabulate

    filters: dict[str, list[str]] = {}
    for column, value in name_value_pairs("--where", where, "COLUMN=VALUE, such as job=retail"):
        filters.setdefault(column, []).append(value)
    with on_disk(file) as (path, label):
        options = {"selected": selected or None, "where": filters, **reading.for_records}
        found = tabulate(path, outcome, by, score=score, label=label, **options)
    if json:
        print(as_json({"format_version": FORMAT_VERSION, **dict(found)}))
        return
    out = console()
    for table in found.tables:
        print_impact(out, table, found.rate)
    left_out = {"have no outcome": found.no_outcome, "don't match --where": found.filtered_out}
    notes = [f" Another {count:,} {why}." for why, count in left_out.items() if count]
    middle = "" if found.median is None else f" The median is {found.median:,.10g}."
    out.print(
        safe(f"\nFrom {counted(found.rows, 'row')} of {found.source}.{''.join(notes)}{middle}")
    )
    out.print(NOT_AN_AUDIT, style="dim")
