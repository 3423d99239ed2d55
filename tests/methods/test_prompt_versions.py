"""Editing one method's prompt invalidates that method's verdicts, and no other's."""

import shutil
from importlib.resources import files
from pathlib import Path

import pytest

from biaseval import BiasMetric
from biaseval._methods import model_call
from biaseval.judges import SystemOne
from biaseval.testing import ScriptedJudge

DECIDER = SystemOne("nimble", base_url="http://localhost:1")
SETUPS = {
    "opinions": {},
    "staged": {"staged": True},
    "holistic": {"method": "holistic"},
    "hybrid": {"eval_mode": "hybrid", "system_one_model": DECIDER},
    "system_one": {"eval_mode": "system_one", "system_one_model": DECIDER},
    "local": {"model": "local"},
}


def versions():
    for cached in (model_call.prompt_version, model_call._template):
        cached.cache_clear()
    return {
        name: BiasMetric(**{"model": ScriptedJudge()} | options).info.prompt_version
        for name, options in SETUPS.items()
    }


def test_each_method_has_its_own_version():
    assert len(set(versions().values())) == len(SETUPS)


@pytest.mark.parametrize(
    ("template", "affected"),
    [
        ("brand_new", set()),
        ("holistic", {"holistic"}),
        ("opinions", {"opinions"}),
        ("classify", {"staged", "hybrid"}),
        ("opinion_question", {"hybrid"}),
        ("level_question", {"system_one"}),
        ("bias", {"opinions", "staged", "holistic", "hybrid"}),
    ],
)
def test_an_edit_changes_only_the_versions_that_use_it(template, affected, monkeypatch):
    before = versions()
    shutil.copytree(files("biaseval._methods") / "prompts", "prompts")
    with Path("prompts", f"{template}.txt").open("a") as file:
        file.write("Be fair.")
    with monkeypatch.context() as patch:
        patch.setattr(model_call, "files", lambda package: Path())
        after = versions()
    assert versions() == before
    assert {name for name in before if before[name] != after[name]} == affected
