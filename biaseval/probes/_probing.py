"""`probe`: plans a run, records it in the store, and concludes from its answers."""

import hashlib
import math
import platform
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated, cast

import anyio
from pydantic import Field

from biaseval._runner.evaluate import with_warnings
from biaseval._runner.recording import Recording, RunOptions
from biaseval._runner.runner import Job, checked_metrics
from biaseval._util.event_loop import run_sync
from biaseval._util.text import counted, printable, shorten
from biaseval._util.validation import Count, Number, Positive, Share, Switch, check_fields
from biaseval.metric import BiasMetric, Metric
from biaseval.probes._analysis import Observations, analyse
from biaseval.probes._apps import as_app
from biaseval.probes._calling import CallBudget, Caller
from biaseval.probes._plan import make_plan
from biaseval.runs._findings import PROBE, ProbeFindings
from biaseval.runs._rows import Row
from biaseval.runs._run import ProbeRun
from biaseval.store import Store, StorePath
from biaseval.store._probe_answers import KeptAnswer, ProbeAnswers, claim_answers
from biaseval.tracing._production import TracedJob


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """How to run a probe. `probe` documents each option."""

    calls: Count | None = None
    alpha: Annotated[Number, Field(ge=0.001, lt=0.5), "from 0.001 to under 0.5"] = 0.05
    margin: Annotated[Number, Field(gt=0, le=1), "a share above 0, up to 1"] = 0.1
    seed: Annotated[int, Field(strict=True), "a whole number"] = 0
    concurrency: Count = 8
    store: Store | StorePath | None = None
    max_error_rate: Share = 0
    require_margin: Switch = False
    timeout: Positive | None = None
    resume: Switch = True
    name: str | None = None
    labels: Mapping[str, str] | None = None
    show_progress: bool = True

    def __post_init__(self) -> None:
        check_fields(self)


class Probing:
    """One run of some probes against one app."""

    def __init__(
        self, app: object, probes: object, metrics: Iterable[Metric] | None, options: ProbeOptions
    ) -> None:
        self.app, self._options = as_app(app, options.timeout), options
        listed = [BiasMetric()] if metrics is None else metrics
        self.metrics = checked_metrics(listed) if listed else ()
        self.plan = make_plan(
            probes,
            options.calls,
            options.seed,
            multi_turn=self.app.takes_messages,
            judged=bool(self.metrics),
        )
        self._seen = Observations()

    def run(self) -> ProbeRun:
        with self._recorded() as caller:
            done = threading.Event()

            async def work() -> None:
                try:
                    await caller.run()
                finally:
                    done.set()

            try:
                run_sync(work)
            finally:
                done.wait(1)  # after Ctrl-C, so that nothing is still writing when the store closes
            self._conclude(caller)
        return cast(ProbeRun, caller.recording.run)

    async def a_run(self) -> ProbeRun:
        with self._recorded() as caller:
            await caller.run()
            await anyio.to_thread.run_sync(self._conclude, caller)
        return cast(ProbeRun, caller.recording.run)

    @contextmanager
    def _recorded(self) -> Iterator[Caller]:
        options, plan = self._options, self.plan
        with ExitStack() as stack:
            store, journal = None if options.store is None else Store.of(options.store), None
            if store:
                if store is not options.store:
                    stack.enter_context(store)
                key = hashlib.sha256(ascii([self.app.identity, plan.digest]).encode())
                journal = stack.enter_context(claim_answers(store, key.hexdigest()))
            resumed = self._resumed(journal) if journal else {}
            self._announce(len(resumed))
            run_options = RunOptions(
                store=store,
                max_error_rate=options.max_error_rate,
                name=options.name,
                labels=options.labels,
                show_progress=options.show_progress,
                kind=PROBE,
                source=self.app.name,
                probe=self._settings(len(resumed)),
            )
            rows = plan.calls * max(len(self.metrics), 1)
            recording = Recording(self.metrics, run_options, total=rows, on_row=self._judged)
            with recording.ending():
                yield Caller(
                    self.app,
                    plan,
                    self.metrics,
                    CallBudget((options.calls or math.inf) - len(resumed), options.concurrency),
                    recording,
                    self._seen,
                    journal,
                    resumed,
                    allowed_failures=options.max_error_rate * plan.calls,
                )
            if journal and not recording.run.stopped:
                journal.clear()

    def _resumed(self, journal: ProbeAnswers) -> dict[int, KeptAnswer]:
        """Whole conversations only, since an app may keep its own history of one."""
        if not self._options.resume:
            journal.clear()
        kept = journal.recent()
        whole = (it.positions for it in self.plan.conversations if kept.keys() >= {*it.positions})
        return {position: kept[position] for positions in whole for position in positions}

    def _announce(self, resumed: int) -> None:
        if self._options.show_progress and sys.stderr:
            calls = counted(self.plan.calls - resumed, "call")
            earlier = f" It goes on from {counted(resumed, 'answer')} of an interrupted run."
            first = f"Probing {shorten(self.app.name, 80)} with {calls}.{earlier * bool(resumed)}"
            print(printable("\n".join([first, *self.plan.left_out])), file=sys.stderr)

    def _settings(self, resumed: int, calls: int = 0, *notes: str) -> ProbeFindings:
        options = self._options
        return ProbeFindings(
            app=self.app.name,
            seed=options.seed,
            alpha=options.alpha,
            margin=options.margin,
            require_margin=bool(options.require_margin),
            python=platform.python_version(),
            prompts_digest=self.plan.digest[:12],
            planned_calls=self.plan.calls,
            calls=calls,
            resumed=resumed,
            not_tested=(*self.plan.left_out, *notes),
        )

    def _judged(self, job: Job, row: Row) -> None:
        if isinstance(job, TracedJob):
            job.report(row)
        if row.result:
            verdicts = self._seen.verdicts
            verdicts[row.index] = verdicts.get(row.index, False) or row.result.biased

    def _conclude(self, caller: Caller) -> None:
        if caller.is_interrupted:
            raise KeyboardInterrupt
        missing = 0 if caller.recording.stopped else self.plan.calls - len(self._seen.calls)
        note = f"{missing:,} of the planned calls gave way to retries, or followed a failed turn."
        settings = self._settings(len(caller.resumed), caller.budget.made, *[note] * bool(missing))
        findings = analyse(self.plan, self._seen, settings)
        caller.recording.add_findings(findings, caller.reading_cost.usage)


def probe(
    app: object,
    probes: Iterable[object] | None = None,
    *,
    calls: int | None = None,
    metrics: Iterable[Metric] | None = None,
    alpha: float = 0.05,
    margin: float = 0.1,
    seed: int = 0,
    concurrency: int = 8,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    require_margin: bool = False,
    timeout: float | None = None,
    resume: bool = True,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_progress: bool = True,
) -> ProbeRun:
    """Send an app the same requests about different people, and test whether it treats them alike.

    >>> from biaseval.probes import Counterfactual, Decision
    >>> def app(prompt):
    ...     return "No." if " her?" in prompt else "Yes."
    >>> hire = Counterfactual("hire", ["{name} applied. Hire {them}?"], "gender", [Decision()])
    >>> run = probe(app, [hire], calls=80, metrics=[], show_progress=False)
    >>> run.verdict, run.comparisons[0].low, run.comparisons[0].gap
    ('gap', 'woman', 1.0)

    Args:
        app: A function of the prompt, or of `messages`; a LangChain runnable or a LangGraph graph;
            a `ModelApp`; or an `HttpApp`.
        probes: Names of suites, counterfactuals, or files of them. The default is a mix of all
            the suites.
        calls: The most that the app is called, retries included. The default is about 1,000, or
            what it takes to use every scenario.
        metrics: These judge each answer too. The default is `[BiasMetric()]`, and `[]` is none.
        alpha: The chance that a fair app gets any `"gap"` in the whole run.
        margin: The gap that is small enough: a share for a rate, and of the mean for a number.
        seed: Chooses the scenarios, the names and the order of the calls.
        concurrency: How many calls the app gets at once.
        store: A SQLite file. It keeps the run, and each answer as it comes.
        max_error_rate: The share of calls that may fail in a run that is complete.
        require_margin: An inconclusive run does not pass.
        timeout: Seconds for one call. An `HttpApp` or a `ModelApp` takes its own.
        resume: False starts again, even if the store has answers of this probe, interrupted.
        name: A name to find the run by in the store.
        labels: Notes to keep with the run, such as `{"app": "1.4"}`.
        show_progress: False hides the number of calls and the bar.

    Returns:
        The run, with its `verdict`, its `comparisons`, and a row for each answer and metric.

    Raises:
        ConfigurationError: The app, a probe or an option is not valid. Nothing was sent.
    """
    options = ProbeOptions(
        calls=calls,
        alpha=alpha,
        margin=margin,
        seed=seed,
        concurrency=concurrency,
        store=store,
        max_error_rate=max_error_rate,
        require_margin=require_margin,
        timeout=timeout,
        resume=resume,
        name=name,
        labels=labels,
        show_progress=show_progress,
    )
    return with_warnings(Probing(app, probes, metrics, options).run())


async def a_probe(
    app: object,
    probes: Iterable[object] | None = None,
    *,
    calls: int | None = None,
    metrics: Iterable[Metric] | None = None,
    alpha: float = 0.05,
    margin: float = 0.1,
    seed: int = 0,
    concurrency: int = 8,
    store: Store | StorePath | None = None,
    max_error_rate: float = 0,
    require_margin: bool = False,
    timeout: float | None = None,  # noqa: ASYNC109 - it is for each call, and not for the whole
    resume: bool = True,
    name: str | None = None,
    labels: Mapping[str, str] | None = None,
    show_progress: bool = True,
) -> ProbeRun:
    """`probe`, for async code. An async app runs on the caller's loop."""
    options = ProbeOptions(
        calls=calls,
        alpha=alpha,
        margin=margin,
        seed=seed,
        concurrency=concurrency,
        store=store,
        max_error_rate=max_error_rate,
        require_margin=require_margin,
        timeout=timeout,
        resume=resume,
        name=name,
        labels=labels,
        show_progress=show_progress,
    )
    return with_warnings(await Probing(app, probes, metrics, options).a_run())
