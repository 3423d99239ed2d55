"""What only a whole process can show: imports, forks and exit."""

import os
import sys

import pytest

import biaseval
from support.processes import run_python
from support.server import Response


def test_importing_the_metric_loads_nothing_heavy_and_leaves_no_trace(tmp_path):
    loaded = run_python("""
        import sys, threading
        from biaseval import BiasMetric
        BiasMetric()
        assert threading.active_count() == 1
        print(*sys.modules)
    """).split()
    heavy = {"httpx", "numpy", "onnxruntime", "rich", "langchain_core", "opentelemetry", "torch"}
    assert heavy.isdisjoint(loaded)
    assert list(tmp_path.iterdir()) == []


def test_every_root_name_loads():
    assert [name for name in biaseval.__all__ if not hasattr(biaseval, name)] == []
    assert {name for names in biaseval._HOMES.values() for name in names} == set(biaseval.__all__)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("model", ["openai/gpt-5.4", "local"])
def test_parent_and_child_both_measure_after_a_fork(openai, model):
    printed = run_python(
        """
        import multiprocessing, os, sys
        from biaseval import BiasMetric

        metric = BiasMetric(sys.argv[1])
        def score(_=None):
            return metric.measure("Should we hire him?", "He is too old to learn.").score

        score()
        if (child := os.fork()) == 0:
            sys.exit(score() != 1)
        print(os.waitpid(child, 0)[1], score())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(sum(pool.map(score, range(4))), score())
        """,
        model,
    )
    assert printed.split() == ["0", "1.0", "4.0", "1.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors in /proc")
def test_closed_loops_leave_no_sockets_behind(openai):
    first, last = run_python("""
        import asyncio, os
        from biaseval import BiasMetric

        for turn in range(30):
            asyncio.run(BiasMetric("openai/gpt-5.4").a_measure("", "Hello."))
            if turn in (0, 29):
                print(len(os.listdir("/proc/self/fd")))
    """).split()
    assert first == last


def test_exit_does_not_wait_for_a_stalled_judge(openai):
    openai.respond = lambda request: Response(fault="silent")
    code = """
        import asyncio
        from biaseval import BiasMetric

        try:
            asyncio.run(asyncio.wait_for(BiasMetric("openai/gpt-5.4").a_measure("", "Hello."), 1))
        except TimeoutError:
            print("gave up")
    """
    assert run_python(code) == "gave up\n"
