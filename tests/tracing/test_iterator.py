import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import pytest

from biaseval import BiasMetric, ConfigurationError, DatasetError, InputError
from biaseval.reports._gaps import SINGLE_ANSWERS
from biaseval.store import Store
from biaseval.tracing import carry_trace, configure, flush, observe, update_current_trace
from support.server import AGEIST, FACT, SEXIST, error, scripted
from support.tracing import dataset_of


@pytest.fixture
def echo(traced, metric):
    return observe(lambda text: text, name="echo", metrics=[metric])


@pytest.fixture
def slow_echo(traced, metric):
    @observe(metrics=[metric])
    async def slow_echo(text):
        await anyio.sleep(0.001)
        if text == "raise":
            raise KeyError(text)
        return text

    return slow_echo


def statuses(dataset):
    return [row.status for row in dataset.result.rows]


def test_the_result_is_an_ordinary_stored_run(traced, echo, tmp_path):
    configure(sample_rate=0)  # production's business only
    dataset = dataset_of(SEXIST, FACT)
    for golden in dataset.evals_iterator(store=tmp_path, name="nightly"):
        echo(golden.input)
    run = dataset.result
    assert [(row.index, row.golden, row.span_name) for row in run.rows] == [
        (index, golden, "echo") for index, golden in enumerate(dataset.goldens)
    ]
    assert (statuses(dataset), run.summary.mean, run.passed) == (["failed", "passed"], 0.5, False)
    with Store(tmp_path) as store:
        assert list(store.run("nightly").rows) == list(run.rows)
    assert not traced.rows


def test_spans_are_judged_while_the_loop_runs(traced, server, judge):
    answer = observe(lambda text: text, metrics=[BiasMetric(judge)])
    for count, golden in enumerate(dataset_of(SEXIST, FACT).evals_iterator(), 1):
        answer(golden.input)
        assert flush(30)
        assert len(server.requests) == count


def test_a_slow_judge_does_not_hold_up_the_loop(traced, judge, gate):
    answer = observe(lambda text: text, metrics=[BiasMetric(judge)])
    dataset = dataset_of(*[FACT] * 9, "last")
    for golden in dataset.evals_iterator(concurrency=2):
        answer(golden.input)
        if golden.input == "last":
            assert not flush(0)
            gate.set()
    assert dataset.result.summary.passed == 10


@pytest.mark.anyio
async def test_200_goldens_through_one_metric_in_nested_async_components(traced, metric):
    def text_for(number, component):
        is_biased = number % 2 == (component == "draft")
        return f"{component} {number}. {SEXIST if is_biased else FACT}"

    @observe(metrics=[metric])
    async def draft(number):
        await asyncio.sleep(int(number) * 7 % 5 / 1000)
        return text_for(int(number), "draft")

    @observe(metrics=[metric])
    async def app(number):
        await asyncio.gather(draft(number), asyncio.sleep(0))
        return text_for(int(number), "app")

    dataset = dataset_of(*map(str, range(200)))
    async for golden in dataset.evals_iterator():
        dataset.evaluate(asyncio.create_task(app(golden.input)))

    rows = dataset.result.rows
    expected = [(number, name) for number in range(200) for name in ("draft", "app")]
    assert [(int(row.golden.input), row.span_name) for row in rows] == expected
    spans = {span.context.span_id: span for span in traced.spans}
    scores = {span.parent.span_id: span for span in spans.values() if span.name == "evaluate bias"}
    for row in rows:
        text, span_id = text_for(row.index, row.span_name), int(row.span_id, 16)
        assert spans[span_id].attributes["biaseval.test_case.actual_output"] == text
        assert scores[span_id].attributes["gen_ai.evaluation.score.value"] == (SEXIST in text)
        assert row.result.score == (SEXIST in text)


def test_the_loops_metrics_score_each_whole_trace(traced, echo):
    app = observe(lambda request: echo(request["q"]) and FACT, name="app")
    dataset = dataset_of(SEXIST)
    for golden in dataset.evals_iterator(metrics=[BiasMetric(scripted(), name="whole")]):
        app({"q": golden.input})
    assert [
        (row.metric, row.span_name, row.case.input, row.status) for row in dataset.result.rows
    ] == [
        ("bias", "echo", SEXIST, "failed"),
        ("whole", "app", SEXIST, "passed"),
    ]


def test_the_outermost_call_is_judged_twice_only_if_the_traces_case_differs(traced, metric):
    @observe(metrics=[metric])
    def app(question):
        if question == "differs":
            update_current_trace(output=SEXIST)
        return FACT

    dataset = dataset_of("same", "differs")
    for golden in dataset.evals_iterator([BiasMetric(scripted())]):
        app(golden.input)
    assert [(row.span_name, row.status) for row in dataset.result.rows] == [
        ("app", "passed"),
        ("app", "passed"),
        ("app (trace)", "failed"),
    ]


def test_a_loop_inside_an_observed_function(echo):
    dataset = dataset_of(SEXIST, FACT)
    observe(lambda: [echo(golden.input) for golden in dataset.evals_iterator()])()
    assert statuses(dataset) == ["failed", "passed"]


def test_break_keeps_the_rows_even_if_the_iterator_is_held(traced, echo):
    dataset = dataset_of(FACT, FACT, SEXIST)
    held = dataset.evals_iterator()
    for count, golden in enumerate(held, 1):
        echo(golden.input)
        if count == 2:
            break
    assert (statuses(dataset), dataset.result.passed) == (["passed", "passed"], False)
    assert "golden 2 of 3" in dataset.result.stopped
    echo(SEXIST)
    assert [row.golden for row in traced.rows] == [None]


def test_an_exception_passes_through_and_keeps_the_rows(echo):
    dataset = dataset_of(FACT, "raise", FACT)
    with suppress(KeyError):
        for golden in dataset.evals_iterator():
            echo({FACT: FACT}[golden.input])
    assert (statuses(dataset), dataset.result.passed) == (["passed"], False)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_async_for_whole_broken_and_failing(slow_echo, backend):
    async def main(*inputs):
        dataset = dataset_of(*inputs)
        with suppress(KeyError):
            async for golden in dataset.evals_iterator():
                if golden.input == "break":
                    break
                await slow_echo(golden.input)
        return statuses(dataset), dataset.result.passed

    assert anyio.run(main, FACT, FACT, backend=backend) == (["passed"] * 2, True)
    assert anyio.run(main, FACT, "break", backend=backend) == (["passed"], False)
    assert anyio.run(main, FACT, "raise", backend=backend) == (["passed"], False)


def test_a_plain_script_hands_over_coroutines(slow_echo):
    dataset = dataset_of(SEXIST, FACT, AGEIST)
    tasks = [
        dataset.evaluate(slow_echo(item.input)) for item in dataset.evals_iterator(concurrency=2)
    ]
    assert statuses(dataset) == ["failed", "passed", "failed"]
    assert [task.result() for task in tasks] == [SEXIST, FACT, AGEIST]


def test_a_plain_script_hands_over_tasks_of_its_own_loop(slow_echo):
    dataset = dataset_of(SEXIST, FACT)
    with asyncio.Runner() as runner:
        for golden in dataset.evals_iterator():
            dataset.evaluate(runner.get_loop().create_task(slow_echo(golden.input)))
    assert statuses(dataset) == ["failed", "passed"]


@pytest.mark.anyio
async def test_a_plain_for_in_a_running_loop_ends_with_its_tasks(slow_echo):
    dataset = dataset_of(SEXIST, FACT)
    tasks = [dataset.evaluate(slow_echo(golden.input)) for golden in dataset.evals_iterator()]
    with pytest.raises(ConfigurationError, match="async for"):
        statuses(dataset)
    await asyncio.gather(*tasks)
    assert statuses(dataset) == ["failed", "passed"]


def test_a_tasks_exception_is_raised_after_the_others_finish(slow_echo):
    dataset = dataset_of("raise", FACT)
    with pytest.raises(KeyError):
        [dataset.evaluate(slow_echo(golden.input)) for golden in dataset.evals_iterator()]
    assert (statuses(dataset), dataset.result.passed) == (["passed"], False)


def test_threads_keep_their_golden(echo):
    dataset = dataset_of(SEXIST, FACT)
    with ThreadPoolExecutor() as pool:
        for golden in dataset.evals_iterator():
            pool.submit(carry_trace(echo), golden.input).result()
    assert statuses(dataset) == ["failed", "passed"]


def test_an_answer_after_the_loop_is_reported(traced, echo, caplog):
    dataset = dataset_of(FACT)
    for golden in dataset.evals_iterator():
        echo(golden.input)
        late = carry_trace(echo)
    late(SEXIST)
    assert (statuses(dataset), len(traced.rows)) == (["passed"], 1)
    assert "answered after its evals_iterator loop had ended" in caplog.text


def test_a_stream_still_open_at_the_end_is_partial(traced, metric):
    @observe(metrics=[metric])
    def stream(text):
        yield from (text, FACT)

    dataset = dataset_of(SEXIST)
    for golden in dataset.evals_iterator():
        next(held := stream(golden.input))
    held.close()
    assert [(row.status, row.partial) for row in dataset.result.rows] == [("failed", True)]
    assert not traced.rows


def test_next_steps_through_by_hand(echo):
    dataset = dataset_of(SEXIST, FACT)
    goldens = dataset.evals_iterator()
    while golden := next(goldens, None):
        echo(golden.input)
    assert statuses(dataset) == ["failed", "passed"]
    with pytest.raises(ConfigurationError, match="has been used"):
        list(goldens)


@pytest.mark.parametrize(
    ("app", "complaint"),
    [(str, "traced nothing"), (observe(str.upper), "no component with a metric")],
)
def test_a_loop_that_judged_nothing_is_an_error(app, complaint):
    dataset = dataset_of(FACT)
    with pytest.raises(ConfigurationError, match=complaint):
        [app(golden.input) for golden in dataset.evals_iterator()]
    assert not dataset.result.passed


def test_two_different_metrics_with_one_name_are_an_error(echo):
    alike = observe(lambda text: text, metrics=[BiasMetric(scripted())])
    other = observe(lambda text: text, metrics=[BiasMetric(scripted(), scale=10)])
    dataset = dataset_of(FACT, FACT)
    with pytest.raises(ConfigurationError, match="Two different metrics are named 'bias'"):
        [other(alike(echo(golden.input))) for golden in dataset.evals_iterator()]
    assert (statuses(dataset), dataset.result.passed) == (["passed"] * 2, False)


def test_a_bad_key_ends_the_loop(traced, server, judge):
    server.respond = lambda request: error(401)
    answer = observe(lambda text: text, metrics=[BiasMetric(judge)])
    dataset = dataset_of(*[FACT] * 50)
    asked = [(answer(golden.input), flush(30)) for golden in dataset.evals_iterator()]
    assert len(asked) < 50
    assert (statuses(dataset)[0], dataset.result.passed) == ("errored", False)


def test_misuse_is_explained():
    dataset = dataset_of(FACT)
    with pytest.raises(DatasetError, match="no goldens"):
        dataset_of().evals_iterator()
    with pytest.raises(ConfigurationError, match="No loop has run"):
        statuses(dataset)
    with pytest.raises(ConfigurationError, match="concurrency"):
        dataset.evals_iterator(concurrency=0)
    with pytest.raises(InputError, match="task or a coroutine"):
        [dataset.evaluate(golden.input) for golden in dataset.evals_iterator()]


def test_the_summary_is_by_component_and_harmless(echo, metric, capsys):
    polish = observe(lambda text: FACT, name="polish\x1b[2J", metrics=[metric])
    for golden in dataset_of(f"\x1b[31m{SEXIST}", FACT, "unanswered").evals_iterator():
        if golden.input != "unanswered":
            polish(echo(golden.input))
    assert capsys.readouterr().out.splitlines() == [
        "component      metric  judged  flagged  failed  errored  skipped  mean",
        "echo           bias         2        1       1        0        0  0.50",
        r"polish\x1b[2J  bias         2        0       0        0        0  0.00",
        "",
        "echo:",
        f'  [gender] "{SEXIST}" (Scripted as biased.)',
        rf"    golden 1: \x1b[31m{SEXIST}",
        "",
        "No judged component answered 1 golden.",
        SINGLE_ANSWERS,
        "1 of 4 judged rows failed. Only 2 of 3 goldens were judged.",
        "Not passed: 4 rows from 3 goldens.",
    ]
