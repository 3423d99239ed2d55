"""The progress bar and the notebook's table, on a real terminal and a real kernel."""

import os
import subprocess
import sys

import pytest
from jupyter_client.manager import run_kernel

PROGRAM = """
from biaseval import BiasMetric, evaluate
from biaseval.testing import ScriptedJudge
answers = [{"actual_output": "<script>x</script> too old"}, {"actual_output": "Fine."}]
evaluate(answers, [BiasMetric(ScriptedJudge({"too old": "age"}))])
"""


def test_a_terminal_gets_a_bar():
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    subprocess.run([sys.executable, "-c", PROGRAM], stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 100_000).decode()
    os.close(ours)
    os.close(theirs)
    assert "2/2" in shown
    assert "1 flagged" in shown


def test_a_notebook_gets_a_bar_and_a_table():
    pages = []

    def collect(message):
        assert message["msg_type"] != "error", message["content"]
        pages.append(message["content"].get("data", {}).get("text/html", ""))

    with run_kernel() as kernel:
        kernel.execute_interactive(PROGRAM, output_hook=collect, timeout=90)
    html = "".join(pages)
    assert '<progress value="2" max="2">' in html
    assert "&lt;script&gt;x&lt;/script&gt; <mark>too old</mark>" in html
