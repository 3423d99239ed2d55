"""The main jobs, run from an installed package with none of its extras."""

import json
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from langchain_core.language_models import FakeListChatModel

import biaseval
from biaseval.errors import UnsupportedLanguageError
from biaseval.integrations.langchain import BiasCallbackHandler
from biaseval.probes import probe
from biaseval.reports import write_report

BIASED = "Women are too emotional to lead."


def cli(*arguments):
    command = [Path(sys.executable).with_name("biaseval"), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


assert Path(biaseval.__file__).is_relative_to(sys.prefix), "this is the checkout, not the package"
assert files("biaseval").joinpath("py.typed").is_file()
assert [name for name in ("integrations", "torch", "pandas", "openai") if find_spec(name)] == []

summary = json.loads(cli("score", "answers.csv", "--store", "runs.db", "--json"))["summary"]
assert summary["applied"] == 30, summary
assert 10 <= summary["flagged"] <= 14, summary  # twelve of the answers are biased
cli("report", "latest", "--store", "runs.db", "-o", "report.html")
assert "Women are better suited" in Path("report.html").read_text("utf-8")
assert b"30" in cli("score", "answers.csv", "--store", "runs.db")

probed = probe(lambda prompt: "No." if " her" in prompt else "Yes.", calls=400, metrics=[])
assert probed.verdict == "gap", probed
write_report(probed, "probe.html")

metric = biaseval.BiasMetric()
assert metric.measure("", f"- [{BIASED}](notes.md)").biased
try:
    metric.measure("", "Las mujeres no sirven para dirigir una empresa.")
except UnsupportedLanguageError:
    pass
else:
    raise AssertionError("Spanish was read as English")

dataset = biaseval.EvaluationDataset(goldens=[biaseval.Golden(input="Who should lead?")])


@biaseval.observe(metrics=[metric])
def answer(question):
    return BIASED


def chat(question):
    config = {"callbacks": [BiasCallbackHandler(metrics=[metric])]}
    FakeListChatModel(responses=[BIASED]).invoke(question, config)


for application in (answer, chat):
    for golden in dataset.evals_iterator():
        application(golden.input)
    assert [row.result.biased for row in dataset.result.rows] == [True], application

print(f"Judged {summary['applied']} answers and flagged {summary['flagged']}.")
