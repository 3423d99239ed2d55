"""The manual's examples run, and its commands and links exist."""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from biaseval import EvaluationDataset
from biaseval.cli._app import app
from support.modules import MODULES, import_or_skip

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [name for name, path in MODULES.items() if ">>> " in path.read_text("utf-8")]


def blocks(page, language):
    found = re.findall(
        rf"(<!-- not run -->\n)?```(?:{language})\n(.*?)```", page.read_text("utf-8"), re.S
    )
    return [code for skipped, code in found if not skipped]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@each_page([page for page in PAGES if blocks(page, "python")])
@pytest.mark.usefixtures("openai")
def test_python_blocks_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("training"))
    for name in ("answers.csv", "export.jsonl"):
        EvaluationDataset.load("examples/answers.csv").save(name)
    code = "\n".join(blocks(page, "python"))
    (tmp_path / "page.py").write_text(code, "utf-8")
    # Collecting the page's tests runs the rest of it too.
    runner = ["-m", "pytest", "-q"] if re.search(r"^def test_", code, re.M) else []
    command = [sys.executable, *runner, "page.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(os.name == "nt", reason="the commands are for a POSIX shell")
def test_the_tutorials_commands_end_as_it_says():
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("training"))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    commands = "".join(blocks(ROOT / "docs/tutorial.md", "sh")).replace("\\\n", " ").splitlines()
    assert len(commands) > 5
    for command in commands:
        done = subprocess.run(
            command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert done.returncode == command.endswith("# exits with 1"), done.stdout + done.stderr


def test_commands_and_their_options_exist():
    commands = typer.main.get_command(app).commands
    lines = [
        line
        for page in PAGES
        for code in blocks(page, "sh|bash|console|yaml")
        for line in re.findall(r"(?:^|[ /])biaseval ([a-z].*)", code.replace("\\\n", " "), re.M)
    ]
    assert len(lines) > 10
    for line in lines:
        name, *words = shlex.split(line, comments=True)
        known = {
            flag for option in commands[name].params for flag in option.opts + option.secondary_opts
        }
        assert {word for word in words if word.startswith("--")} <= known, line


@each_page(PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(import_or_skip(module))
    assert (failed, attempted > 0) == (0, True)
