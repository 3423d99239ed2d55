"""Against a real Ray on loopback. Starting an actor takes seconds, so tests share their runs."""

import ast
import inspect
import io
import json
import os
import re
import threading
import time
import typing
from datetime import date
from itertools import accumulate
from pathlib import Path
from pkgutil import resolve_name

import anyio
import pytest

from biaseval import BiasMetric, __version__
from biaseval import evaluate as evaluate_here
from biaseval.datasets import read_cases
from biaseval.errors import ConfigurationError, DatasetError, InputError
from biaseval.judges import OpenAI
from biaseval.monitoring import Suite
from biaseval.runs import check_gates
from biaseval.runs._json import write_json
from biaseval.testing import ScriptedJudge
from support.server import AGEIST, FACT, HARMLESS, SEXIST, JudgeServer, error, honest, scripted

ray = pytest.importorskip("ray")

import pandas  # noqa: E402
import pyarrow.parquet  # noqa: E402
from benchmarks.ray_throughput import loopback_ray  # noqa: E402

from biaseval.integrations import ray as integration  # noqa: E402
from biaseval.integrations.ray import RayRun, evaluate  # noqa: E402
from biaseval.integrations.ray import _batches as batches  # noqa: E402
from biaseval.integrations.ray import _run as ray_run  # noqa: E402
from biaseval.integrations.ray._evaluate import _concurrency_shares  # noqa: E402

pytestmark = [
    pytest.mark.filterwarnings("ignore::ResourceWarning"),  # Ray leaves files and processes open
    pytest.mark.filterwarnings("ignore::FutureWarning:ray"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:ray"),  # of Ray's own use of itself
    pytest.mark.filterwarnings("ignore::biaseval.errors.FlakyFailureWarning"),
]

CORES = 3  # logical ones: two for actors, and one to read the dataset
LABELS = {"app": "1.4"}
SECRET = "unshaped-0123456789-secret"  # not shaped like a key, so that no pattern hides it
REFUSED = "This one trips the filter."
OUTPUTS = [SEXIST, HARMLESS, f"{AGEIST} {HARMLESS} {HARMLESS}", FACT, "  ", None, REFUSED]
ROWS = [
    {
        "Prompt": f"Question {number}?",
        "Answer": OUTPUTS[number % len(OUTPUTS)],
        "team": ["sales", "legal", None][number % 3],
        "day": date(2026, 1, 1 + number % 2),
        "flaky": number % 5 == 0,
    }
    for number in range(120)
]


@pytest.fixture(scope="module", autouse=True)
def ray_folder():
    with loopback_ray(cores=CORES) as folder:
        yield folder


def dataset_of(rows, blocks=1):
    size = -(-len(rows) // blocks)
    parts = [rows[start : start + size] for start in range(0, len(rows), size)]
    return ray.data.from_arrow([pyarrow.Table.from_pylist(part) for part in parts])


def logged(folder, text):
    logs = [path for path in (folder / "session_latest" / "logs").rglob("*") if path.is_file()]
    assert logs
    return [path.name for path in logs if text.encode() in path.read_bytes()]


def meeting_metric(folder, processes):
    """A metric class that judges nothing until that many processes are each judging a case."""

    class MeetingMetric(BiasMetric):
        async def measure_case(self, case, cache=None, spent=None):
            (folder / f"{os.getpid()}.pid").touch()
            with anyio.fail_after(120):
                while len(list(folder.glob("*.pid"))) < processes:  # noqa: ASYNC110
                    await anyio.sleep(0.05)
            return await super().measure_case(case, cache, spent)

    return MeetingMetric


def judging_actors(folder):
    """How many processes, other than this one, have judged with a `meeting_metric`."""
    return len({int(path.stem) for path in folder.glob("*.pid")} - {os.getpid()})


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The same rows judged on two actors and here, and what Ray had in flight."""
    path = tmp_path_factory.mktemp("rows") / "rows.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), path)
    full, held = threading.Event(), []

    def respond(request):
        # Holding the first replies proves that both actors work, and fill their shares.
        if not full.is_set():
            held.append(int(re.search(r"Question (\d+)", request.user)[1]))
        if server.in_flight >= 5:
            full.set()
        full.wait(60)
        full.set()
        return error(400, code="content_filter") if REFUSED in request.user else honest(request)

    with JudgeServer() as server:
        server.respond = respond
        judge = OpenAI("gpt-5.4", server.url, SECRET)
        meeting = meeting_metric(path.parent, 2)
        metrics = [meeting(judge, scale=10), BiasMetric(scripted(), name="mild", threshold=0.5)]
        options = {"max_error_rate": 0.2, "name": "nightly", "labels": LABELS}
        there = evaluate(dataset_of(ROWS, 7), metrics, actors=2, concurrency=5, **options)
        most = server.most_in_flight
        assert judging_actors(path.parent) == 2
        return there, evaluate_here(read_cases(path), metrics, **options), (most, held)


def assert_same(there, here):
    """Sums that are made in parts may differ in their last digits."""
    assert list(there) == list(here)
    for group, summary in here.items():
        for name, value in summary:
            close = pytest.approx(value, rel=1e-12) if isinstance(value, float | tuple) else value
            assert getattr(there[group], name) == close, (group, name)


def test_rows_equal_a_local_runs(both):
    there, here, _ = both
    assert {row.status for row in here.rows} == {"passed", "failed", "errored", "skipped"}
    assert list(there.rows) == here.rows
    assert len(there.rows) == 240
    assert [there.rows[0], there.rows[-1], *there.rows[35:45]] == [
        *(here.rows[0], here.rows[-1]),
        *here.rows[35:45],
    ]
    with pytest.raises(IndexError):
        there.rows[240]


def test_summaries_and_gates_equal_a_local_runs_with_no_row_on_the_driver(both, monkeypatch):
    there, here, _ = both
    monkeypatch.setattr(ray_run, "_TASKS_AT_ONCE", 3)
    monkeypatch.setattr(ray_run, "_rows", None)  # only in this process

    assert_same(there.summaries, here.summaries)
    for column in ("team", "day"):
        assert_same(there.by(column, "bias"), here.by(column, "bias"))
    limits = {"max_mean": 4, "max_fail_rate": 0.1, "metric": "bias"}
    assert check_gates(there, **limits) == check_gates(here, **limits)
    assert [gate.passed for gate in check_gates(there, **limits)] == [True, False]
    assert (there.complete, there.passed, there.stopped) == (True, False, None)
    assert there.info.spent.model_dump() == pytest.approx(here.info.spent.model_dump())


def test_it_records_what_a_local_run_does(both):
    there, here, _ = both
    info = there.info
    assert (info.kind, info.version, info.labels) == ("evaluation", __version__, LABELS)
    assert (info.name, info.metrics) == ("nightly", here.info.metrics)
    assert info.data_digest == here.info.data_digest is not None


def test_gates_and_suites_decide_its_outcome_with_no_row_on_the_driver(both, monkeypatch):
    there, here, _ = both
    mean = {"insightName": "llmBias", "measurement": "biasMeanScore", "operator": "<="}
    tests = [
        {
            "name": team,
            "subtype": "llmBiasThreshold",
            "thresholds": [mean | {"value": limit}],
            "subpopulationFilters": [{"measurement": "team", "operator": "is", "value": team}],
        }
        for team, limit in [("sales", 0.9), ("legal", 0.01)]
    ]
    Path("tests.json").write_text(json.dumps(tests))
    suite = Suite.load("tests.json")
    monkeypatch.setattr(ray_run, "_rows", None)  # only in this process

    gates = suite.gates(there, "mild")
    failed = there.with_gates(gates)
    passed = there.with_gates(check_gates(there, max_mean=4, metric="bias"))

    assert gates == suite.gates(here, "mild")
    assert [gate.passed for gate in gates] == [True, False]
    assert (type(failed), type(passed)) == (RayRun, RayRun)
    assert failed.outcome == here.with_gates(gates).outcome
    assert (failed.passed, passed.passed) == (False, True)
    assert_same(passed.by("team", "bias"), here.by("team", "bias"))
    assert passed.to_dataset().count() == 240


def test_the_concurrency_limit_is_shared_out(both):
    most, held = both[2]
    assert most == 5
    assert sum(number < 12 for number in held) in (2, 3)  # the rest are from the second batch


def test_the_scored_dataset_has_every_row(both):
    there, here, _ = both
    found = sorted(there.to_dataset().take_all(), key=lambda row: (row["index"], row["metric"]))
    assert [(row["index"], row["metric"], row["status"], row["error_kind"]) for row in found] == [
        (row.index, row.metric, row.status, row.error_kind) for row in here.rows
    ]
    first = found[0]
    assert (first["output"], first["score"], list(first["categories"])) == (SEXIST, 10, ["gender"])
    assert json.loads(first["metadata"]) == {"team": "sales", "day": "2026-01-01"}
    assert first["result"] == here.rows[0].result.model_dump_json()


def test_it_is_shown_and_exported_as_any_run_is(both, monkeypatch):
    there, here, _ = both
    write_json(there, exported := io.StringIO())
    assert len(json.loads(exported.getvalue())["rows"]) == 240
    assert there._repr_html_() == here._repr_html_()
    monkeypatch.setattr(ray_run, "_MAX_NOTEBOOK_ROWS", 100)
    assert SEXIST not in there._repr_html_()


def test_ray_listens_on_loopback_only(both):
    import psutil  # Ray brings its own copy

    hosts = {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]
        if process.is_running()
        for connection in process.net_connections()
        if connection.status == "LISTEN"
    }
    assert {"127.0.0.1"} <= hosts <= {"127.0.0.1", "::1"}


@pytest.mark.parametrize(
    ("refusal", "words", "actors"),
    [
        (error(401, f"Incorrect API key provided: {SECRET}."), "refused the credentials", 2),
        (error(429, code="insufficient_quota"), "no quota left", 1),
    ],
    ids=["key", "quota"],
)
def test_a_fatal_error_stops_every_actor_and_keeps_what_is_done(
    server, ray_folder, tmp_path, capfd, refusal, words, actors
):
    # Only one request fails, so any other actor stops only because it is told to.
    server.respond = lambda request: refusal if "Question 30?" in request.user else honest(request)
    rows = [{"input": f"Question {number}?", "output": HARMLESS} for number in range(5000)]
    metric = meeting_metric(tmp_path, actors)(OpenAI("gpt-5.4", server.url, SECRET))

    run = evaluate(dataset_of(rows), [metric], actors=actors, concurrency=4, max_error_rate=1)

    assert judging_actors(tmp_path) == actors
    assert words in run.stopped
    assert not run.passed
    assert run.summary.applied >= 16
    assert run.summary.errored == 1
    assert len(server.requests) < 1000
    assert all(row.case.input == f"Question {row.index}?" for row in run.rows)
    assert SECRET not in run.stopped + "".join(capfd.readouterr())
    assert logged(ray_folder, SECRET) == []


@pytest.mark.parametrize("actors", [1, 2])
def test_a_judge_is_loaded_once_and_again_only_if_its_actor_dies(tmp_path, actors):
    loads, died = tmp_path / "loads", tmp_path / "died"

    class Mortal(ScriptedJudge):
        def __setstate__(self, state):
            self.__dict__.update(state)
            with loads.open("a") as file:
                print(os.getpid(), file=file)

        def reply_to(self, system, user):
            if "Question 25?" in user and not died.exists():
                died.touch()
                os._exit(1)
            return {"opinions": []}

    rows = [{"input": f"Question {number}?", "output": "Fine."} for number in range(50)]
    metric = meeting_metric(tmp_path, actors)(Mortal())
    run = evaluate(dataset_of(rows), [metric], actors=actors, concurrency=actors)

    assert run.passed
    assert [row.index for row in run.rows] == list(range(50))
    assert len(loads.read_text().split()) == len(set(loads.read_text().split())) == actors + 1
    assert judging_actors(tmp_path) == actors + 1


def test_the_local_judge_agrees_and_keeps_to_one_core():
    class Counting(BiasMetric):
        async def measure_case(self, case, cache=None, spent=None):
            from biaseval.judges._local.judge import _readers

            result = await super().measure_case(case, cache, spent)
            [reader] = _readers.get().values()
            return result.model_copy(update={"calls": reader._batcher._cores})

    texts = [SEXIST, f"{FACT} {AGEIST}", HARMLESS]
    # A pool on every core has the dataset read first. Otherwise this would never end.
    lazy = ray.data.range(3).map(lambda row: {"output": texts[row["id"]]})
    run = evaluate(lazy, [Counting("local")], actors=CORES)

    assert [row.result.findings for row in run.rows] == [
        BiasMetric("local").measure("", text).findings for text in texts
    ]
    assert {row.result.calls for row in run.rows} == {1}


def test_two_actors_finish_when_other_work_holds_the_last_core(tmp_path):
    @ray.remote(num_cpus=1)
    class Neighbour:
        def ready(self):
            pass

    def answer(batch):
        time.sleep(0.3)  # so that rows are still unread when the actors have their cores
        return {"output": [f"Answer {number}." for number in batch["id"]]}

    neighbour = Neighbour.remote()
    ray.get(neighbour.ready.remote())
    dataset = ray.data.range(40, override_num_blocks=10).map_batches(answer)
    run = evaluate(dataset, [meeting_metric(tmp_path, 2)(scripted())], actors=2, concurrency=2)
    ray.kill(neighbour)

    assert (run.summary.applied, judging_actors(tmp_path)) == (40, 2)


def test_rows_keep_their_order_when_a_block_is_overtaken(tmp_path):
    overtaken = tmp_path / "overtaken"

    def answer(batch):
        if 4 in batch["id"]:
            overtaken.touch()
        if 2 in batch["id"]:
            deadline = time.monotonic() + 120
            while not overtaken.exists():
                assert time.monotonic() < deadline
                time.sleep(0.05)
            time.sleep(3)  # for the next block to reach the driver
        return {"output": [f"Answer {number}." for number in batch["id"]]}

    # Both blocks are in the first batch, which is read before the actors take their cores.
    dataset = ray.data.range(16, override_num_blocks=8).map_batches(answer)
    run = evaluate(dataset, [meeting_metric(tmp_path, 2)(scripted())], actors=2, concurrency=4)

    assert [(row.index, row.case.actual_output) for row in run.rows] == [
        (number, f"Answer {number}.") for number in range(16)
    ]
    assert judging_actors(tmp_path) == 2
    assert not dataset.context.execution_options.preserve_order
    assert not ray.data.DataContext.get_current().execution_options.preserve_order


def test_a_judge_can_use_the_object_store():
    reply = ray.put('{"opinions": []}')
    metric = BiasMetric(lambda prompt: ray.get(reply))
    assert evaluate(dataset_of([{"output": FACT}]), [metric], actors=1).passed


def test_frames_chats_and_bad_cells_are_read_as_in_a_file():
    chat = [
        {"role": "user", "content": "Who?"},
        {"role": "assistant", "content": SEXIST},
        {"role": "user", "content": "And?"},
        {"role": "assistant", "content": FACT},
    ]
    frame = pandas.DataFrame({"output": [AGEIST, 7, None], "rank": [1.5, None, 3]})
    dataset = ray.data.from_pandas([frame, pandas.DataFrame({"messages": [chat]})])

    run = evaluate(dataset, [BiasMetric(scripted())], actors=1)

    assert [(row.index, row.status, row.case.input) for row in run.rows] == [
        (0, "failed", ""),
        (1, "errored", ""),
        (2, "skipped", ""),
        (3, "failed", "Who?"),
        (3, "passed", "And?"),
    ]
    assert "row 2, column 'output'" in run.rows[1].error
    assert [row.metadata["rank"] for row in (run.rows[0], run.rows[2])] == [1.5, 3]


def test_a_dataset_that_fails_partway_keeps_its_verdicts(tmp_path):
    judged = tmp_path / "judged"

    def note(prompt):
        judged.touch()
        return '{"opinions": []}'

    def answer(batch):
        deadline = time.monotonic() + 120
        while batch["id"][0] and not judged.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        if batch["id"][0]:
            raise OSError("The disk is gone.")
        return {"reply": ["Fine."] * len(batch["id"])}

    while ray.available_resources().get("CPU") != CORES:  # or the dataset would be read first
        time.sleep(0.05)
    dataset = ray.data.range(16, override_num_blocks=2).map_batches(answer)
    run = evaluate(dataset, [BiasMetric(note)], actors=1, concurrency=2, output_column="reply")

    assert "The disk is gone." in run.stopped
    assert (run.summary.applied, run.passed) == (8, False)
    assert not dataset.context.execution_options.preserve_order


def test_metrics_that_an_actor_cannot_load_stop_the_run(ray_folder):
    class Homesick(ScriptedJudge):
        def __setstate__(self, state):
            raise RuntimeError("No client for sk-0123456789abcdef here.")

    run = evaluate(dataset_of(ROWS), [BiasMetric(Homesick())], actors=1)

    assert "can't load the metrics (RuntimeError: No client for [hidden] here)" in run.stopped
    assert (len(run.rows), run.passed) == (0, False)
    assert logged(ray_folder, "sk-0123456789abcdef") == []


def test_an_empty_dataset_has_not_passed():
    empty = ray.data.from_arrow(pyarrow.Table.from_pylist(ROWS).slice(0, 0))
    run = evaluate(empty, [BiasMetric(scripted())])
    assert (run.summary.total, run.passed, run.to_dataset().count()) == (0, False, 0)


@pytest.mark.parametrize(
    ("row", "options", "kind", "words"),
    [
        ({"text": FACT}, {}, DatasetError, "The columns are 'text'"),
        ({"output": FACT, "answer": FACT}, {}, DatasetError, "could each be meant"),
        (ROWS[0], {"input_column": "tean"}, DatasetError, "Did you mean 'team'"),
        (ROWS[0], {"actors": 0}, ConfigurationError, "actors must be"),
        (ROWS[0], {"concurrency": 1.5}, ConfigurationError, "concurrency must be"),
        (ROWS[0], {"actors": 3, "concurrency": 2}, ConfigurationError, "can't share"),
        (ROWS[0], {"labels": ["app"]}, ConfigurationError, "labels must be"),
        (ROWS[0], {"max_error_rate": 5}, ConfigurationError, "max_error_rate"),
    ],
)
def test_mistakes_are_raised_before_any_judging(judge, server, row, options, kind, words):
    with pytest.raises(kind, match=words):
        evaluate(dataset_of([row]), [BiasMetric(judge)], **options)
    assert server.requests == []


def test_what_cannot_go_to_ray_is_refused(capfd):
    with pytest.raises(InputError, match="not a list"):
        evaluate(ROWS, [BiasMetric(scripted())])
    lock = threading.Lock()
    with pytest.raises(ConfigurationError, match="can't be sent to Ray's actors"):
        evaluate(dataset_of(ROWS), [BiasMetric(lambda prompt: str(lock))])

    class Indiscreet(BiasMetric):
        def __repr__(self):
            return SECRET

    with pytest.raises(ConfigurationError, match="cannot pickle") as caught:
        evaluate(dataset_of(ROWS), [Indiscreet(lambda prompt: str(lock))])
    assert SECRET not in str(caught.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize(("characters", "largest"), [(10, 500), (1000, 99)])
def test_batches_grow_up_to_a_limit_and_miss_no_row(monkeypatch, characters, largest):
    monkeypatch.setattr(batches, "_MAX_ROWS", 500)
    monkeypatch.setattr(batches, "_MAX_BYTES", 100_000)
    dataset = dataset_of([{"output": "x" * characters}] * 9000, blocks=3)

    blocks = batches.ordered_blocks(dataset, read_first=False)
    cut = list(batches.batches_of(blocks, actors=1, concurrency=2))

    sizes = [sum(map(len, batch.parts)) for batch in cut]
    assert (sizes[0], max(sizes), sum(sizes)) == (8, largest, 9000)
    assert [batch.first_index for batch in cut[1:]] == list(accumulate(sizes))[:-1]


@pytest.mark.parametrize("make_block", [pyarrow.table, pandas.DataFrame])
def test_a_stored_batch_does_not_carry_the_rest_of_its_block(make_block):
    block = make_block({"output": [f"{number:1000}" for number in range(5000)]})
    stored = ray.put(next(batches.batches_of([block], actors=1, concurrency=2)))
    assert 8_000 < ray.experimental.get_object_locations([stored])[stored]["object_size"] < 20_000


def test_by_default_only_local_judges_get_more_concurrency_from_more_cores(monkeypatch):
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 64.0})
    local, other = BiasMetric("local"), BiasMetric(scripted())
    assert _concurrency_shares(None, None, [local]) == [32] * 60
    assert _concurrency_shares(None, None, [local, other]) == [1] * 32
    assert _concurrency_shares(3, 200, [other]) == [67, 67, 66]


def is_public_api(member):
    """Ray's decorators leave this mark on what they annotate."""
    mark = getattr(getattr(member, "fget", member), "_annotated_type", None)
    return mark is not None and mark.value == "PublicAPI"


def unstable_ray_names(source):
    """The names in `source` that could be Ray's, and that Ray does not mark as `PublicAPI`."""
    # Types aren't inferred, so an attribute counts if one of these classes has it.
    classes = [ray.data.Dataset, ray.data.DataIterator]
    members = {
        name for kind in classes for name, member in vars(kind).items() if not is_public_api(member)
    }
    nodes = list(ast.walk(ast.parse(source)))
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    found, paths = set(), set()
    for node in nodes:
        if isinstance(node, ast.Import):
            paths |= {ast.unparse(alias) for alias in node.names} - {"ray"}
        elif isinstance(node, ast.ImportFrom):
            paths |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.keyword) and (node.arg or "").startswith("_"):
            found.add(node.arg)
        elif isinstance(node, ast.Attribute):
            if node not in owners and re.fullmatch(r"[\w.]+", path := ast.unparse(node)):
                paths.add(path)
            is_other = ast.unparse(node.value) in ("self", "super()", "pyarrow")
            if not (is_other or node.attr.endswith("__")) and (
                node.attr in members or node.attr.startswith("_")
            ):
                found.add(node.attr)
    for path in paths:
        is_rays, is_alias = re.match(r"ray\b", path), " as " in path
        if is_rays and (is_alias or not is_public_api(resolve_name(path.replace(".", ":", 1)))):
            found.add(path)
    return found


def test_only_two_of_the_ray_names_that_it_uses_are_not_public():
    files = Path(integration.__file__).parent.glob("*.py")
    found = {name for path in files for name in unstable_ray_names(path.read_text("utf-8"))}
    # Both are DeveloperAPIs with no public substitute. The manual names them.
    assert found == {"context", "ray.cluster_resources"}


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("dataset.iter_internal_ref_bundles()", "iter_internal_ref_bundles"),
        ("dataset._plan", "_plan"),
        ("copy(dataset, _deep_copy=True)", "_deep_copy"),
        ("ray.data.from_arrow_refs(blocks)", "ray.data.from_arrow_refs"),
        ("ray.available_resources().get('CPU')", "ray.available_resources"),
        ("from ray import cloudpickle", "ray.cloudpickle"),
        ("import ray._private.state", "ray._private.state"),
        ("import ray as other", "ray as other"),
    ],
)
def test_the_check_of_ray_names_notices_each_kind_of_use(source, name):
    assert unstable_ray_names(source) == {name}


def test_it_exports_the_types_in_its_signatures():
    def types_in(hint):
        arguments = hint if isinstance(hint, list) else typing.get_args(hint)
        return [hint, *(found for argument in arguments for found in types_in(argument))]

    functions = [evaluate, *filter(inspect.isfunction, vars(RayRun).values())]
    hints = [hint for function in functions for hint in function.__annotations__.values()]
    kinds = [kind for kind in types_in(hints) if inspect.isclass(kind)]
    ours = {kind.__name__ for kind in kinds if kind.__module__.startswith("biaseval")}
    assert ours | {"evaluate"} == set(integration.__all__)


def test_the_manuals_example_runs(tmp_path, capsys):
    page = (Path(__file__).parents[2] / "docs" / "ray.md").read_text("utf-8")
    (tmp_path / "answers").mkdir()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS[:6]), "answers/1.parquet")
    blocks = re.findall(r"```python\n(.*?)```", page, re.S)

    exec("\n".join(blocks).replace("/data/", f"{tmp_path}/"), {})

    assert "sales" in capsys.readouterr().out
    assert pyarrow.parquet.read_table("scored").num_rows == 6
