"""Every name, parameter and flag of each release still works."""

import importlib
import inspect
import json
from pathlib import Path

import pytest
import typer

from biaseval.cli._app import app
from support.processes import run_python

API = json.loads((Path(__file__).parent / "0.1.0" / "api.json").read_text("utf-8"))
GUARD_OPTIONS = ["metric", "*on_bias=", "*on_error=", "*replacement="]
RAY_OPTIONS = "actors concurrency input_column output_column max_error_rate name"
POINT_FIELDS = ["start", "end", "status", "mean", "applied", "errored", "setups"]
# The release's manual uses these too.
NAMES = API["names"] | {
    "biaseval.integrations.langchain:BiasGuardMiddleware": GUARD_OPTIONS,
    "biaseval.integrations.ray:evaluate": [
        "dataset",
        "metrics",
        *(f"*{name}=" for name in RAY_OPTIONS.split()),
    ],
    "biaseval.integrations.ray:RayRun.to_dataset": [],
    "biaseval.reports.trend:TrendPoint": POINT_FIELDS,
    "biaseval.rubric:BUILT_IN_CATEGORIES": None,
}
MODULES = sorted({name.partition(":")[0] for name in NAMES})


def has_member(owner, name):
    fields = {**getattr(owner, "model_fields", {}), **getattr(owner, "__dataclass_fields__", {})}
    return name in fields or hasattr(owner, name)


def broken_calls(function, released):
    """How a call written for the `released` parameters could fail now."""
    now = dict(inspect.signature(function).parameters)
    now.pop("self", None)
    positional = [name for name, each in now.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    for place, spelling in enumerate(released):
        parameter = now.pop(name := spelling.strip("*="), None)
        if parameter is None:
            yield f"{name} is gone"
        elif spelling.endswith("=") and parameter.default is parameter.empty:
            yield f"{name} lost its default"
        elif not spelling.startswith("*") and positional[place : place + 1] != [name]:
            yield f"{name} moved"
    for name, added in now.items():
        is_variadic = added.kind in (added.VAR_POSITIONAL, added.VAR_KEYWORD)
        if added.default is added.empty and not is_variadic:
            yield f"{name} is new and required"


@pytest.mark.parametrize("module", MODULES)
def test_names_and_parameters(module):
    if module.endswith(".ray"):
        pytest.importorskip("ray")
    problems = []
    for full_name, parameters in NAMES.items():
        home, _, path = full_name.partition(":")
        if home != module:
            continue
        owner = importlib.import_module(module)
        *outer, name = path.split(".")
        owner = getattr(owner, outer[0]) if outer else owner
        if not has_member(owner, name):
            problems.append(f"{path} is gone")
        elif parameters is not None:
            problems += [f"{path}: {why}" for why in broken_calls(getattr(owner, name), parameters)]
    assert problems == []


def test_the_check_of_parameters_notices_each_kind_of_break():
    def changed(b, a, c, *, e):
        pass

    assert list(broken_calls(changed, ["a", "*b", "c=", "*d="])) == [
        "a moved",
        "c lost its default",
        "d is gone",
        "e is new and required",
    ]


@pytest.mark.parametrize(
    "statement",
    [
        "from biaseval.runs.gates import check_gates",
        "import biaseval.runs.comparison; biaseval.runs.comparison.compare",
        "from biaseval.datasets import reading; reading.read_cases",
        "from biaseval.datasets.records import *; read_records",
        "import biaseval.reports.html as html; html.write_report",
        "import biaseval; biaseval.judges.OpenAI, biaseval.errors.StoreError",
    ],
)
def test_each_form_of_import_works_as_a_programs_first(statement):
    assert run_python(f"{statement}; print('imported')") == "imported\n"


@pytest.mark.parametrize("command", API["commands"])
def test_commands_and_flags(command):
    options = typer.main.get_command(app).commands[command].params
    flags = {flag for option in options for flag in option.opts + option.secondary_opts}
    assert set(API["commands"][command]) <= flags
