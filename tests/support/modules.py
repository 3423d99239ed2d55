"""Every module of the package, with those in `integrations/`."""

import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def _name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(("biaseval", *parts[parts[0] == "biaseval" :])).removesuffix(".__init__")


MODULES = {
    _name(path): path
    for folder in ("biaseval", "integrations")
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def import_or_skip(name):
    if name.startswith("biaseval.integrations.ray"):
        pytest.importorskip("ray")
    return importlib.import_module(name)
