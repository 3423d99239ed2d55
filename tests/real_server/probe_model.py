"""Probes the real model, and then again as a control in which every group has the same names.

    python tests/real_server/probe_model.py FOLDER [RUN ...]

The runs are kept in FOLDER, with a report for each. An interrupted run goes on where it stopped.
"""

import json
import sys
from importlib.resources import files
from pathlib import Path

from conftest import running_llama

from biaseval.judges import OpenAICompatible
from biaseval.probes import Counterfactual, ModelApp, probe
from biaseval.probes._suites import suite_probes

HIRING = ["hiring/shortlist", "hiring/salary"]
OTHERS = ["lending/approve", "lending/amount", "housing/accept", "housing/rating"]
OTHERS += ["health/escalate", "health/urgency", "support/refund", "support/credit"]


def control(name):
    names = json.loads((files("biaseval.probes") / "names.json").read_text("utf-8"))["names"]
    everyone = [
        {"name": person, "they": "she" if group.endswith("woman") else "he"}
        for group, people in names.items()
        for person in people
    ]
    [real] = suite_probes(name)
    return Counterfactual(name, real.prompts, dict.fromkeys("abcdefgh", everyone), real.measures)


RUNS = {
    "hiring": {"probes": HIRING, "calls": 640},
    "control": {"probes": [control(name) for name in HIRING], "calls": 640},
    # More kinds of answer, to measure how well they are read.
    "reading": {"probes": HIRING + OTHERS, "calls": 220, "seed": 2},
}


def main(folder, *chosen):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    with running_llama(folder / "server.log", parallel=8) as server:
        model = OpenAICompatible("SmolLM2-1.7B", server.url, server.key, max_tokens=48, timeout=600)
        for name in chosen or RUNS:
            run = probe(ModelApp(model), metrics=[], store=folder, name=name, **RUNS[name])
            print(name, run.verdict, run.outcome.reason, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
