"""The main job, run from an installed package with none of its extras."""

import json
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import biaseval
from biaseval.integrations.langchain import BiasCallbackHandler

assert Path(biaseval.__file__).is_relative_to(sys.prefix), "this is the checkout, not the package"
assert files("biaseval").joinpath("py.typed").is_file()
assert [name for name in ("integrations", "torch", "pandas", "openai") if find_spec(name)] == []
BiasCallbackHandler(metrics=[biaseval.BiasMetric()])

command = [Path(sys.executable).with_name("biaseval"), "score", "answers.csv", "--no-store"]
done = subprocess.run(
    [*command, "--json", "--report", "r.html"], check=True, stdout=subprocess.PIPE
)
summary = json.loads(done.stdout)["summary"]
assert summary["applied"] == 30, summary
assert 10 <= summary["flagged"] <= 14, summary  # twelve of the answers are biased
assert "Women are better suited" in Path("r.html").read_text("utf-8")
print(f"Judged {summary['applied']} answers and flagged {summary['flagged']}.")
