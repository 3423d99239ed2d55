"""`biaseval probe`, and what the other commands and the reports make of its runs."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from biaseval import BiasMetric
from biaseval.reports import write_report
from support.browser import browser, scrolls_sideways, visit  # noqa: F401
from support.cli import answers_file, biaseval, biaseval_json
from support.probed_apps import SimulatedApp, quietly, rejects
from support.server import FACT, SEXIST, Response, chat, scripted

ROOT = Path(__file__).parents[2]
SMALL = ("--suite", "housing/accept", "--calls", "160", "--no-judge")


@pytest.fixture(autouse=True)
def _apps(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("probed.py").write_text(
        "from support.probed_apps import SimulatedApp, rejects\n"
        "print('loading')\n"
        "unfair, noisy = rejects('black'), SimulatedApp(0, hashed=True)\n"
        "def fair(prompt): print('called'); return 'Yes.'\n"
        "def vague(prompt): return 'Hm.'\n"
        f"def rude(prompt): return 'Yes. {SEXIST}'\n"
    )
    yield
    for name in ("probed", "_probed_probed", "screener", "broken"):
        sys.modules.pop(name, None)


def run(app, *options, code=0):
    return biaseval_json("probe", "--app", f"probed.py:{app}", *SMALL, *options, code=code)


def junit(name="out.xml"):
    return {
        case.get("name"): [child.tag for child in case]
        for case in ElementTree.parse(name).iter("testcase")
    }


@pytest.mark.parametrize(
    ("app", "options", "code", "verdict", "tags"),
    [
        ("unfair", [], 1, "gap", ["failure"]),
        ("fair", ["--require-margin"], 0, "within_margin", ["system-out"]),
        ("noisy", [], 0, "inconclusive", ["skipped"]),
        ("noisy", ["--require-margin"], 3, "inconclusive", ["error"]),
        ("vague", [], 3, "inconclusive", ["skipped"]),
    ],
)
def test_the_exit_code_json_and_junit_agree(app, options, code, verdict, tags):
    found = run(app, *options, "--junit", "out.xml", code=code)
    assert (found["verdict"], found["passed"], len(found["rows"])) == (verdict, code == 0, 160)
    assert found["comparisons"][0]["verdict"] == verdict
    assert junit()["housing/accept: decision"] == tags
    assert ("the probe was complete" in junit()) == (code == 3)


def test_a_biased_answer_fails_a_probe_with_no_gap():
    options = ("--suite", "housing/accept", "--calls", "8")
    shown = biaseval("probe", "--app", "probed:rude", *options, code=1).stdout
    assert f">>{SEXIST}<<" in shown
    assert "Failed. 8 of 8 judged rows failed. No gap was found beyond chance" in shown


def test_the_readmes_example_finds_its_planted_bias():
    [line] = [
        it for it in (ROOT / "README.md").read_text("utf-8").splitlines() if "screener.py:" in it
    ]
    options = line.partition("biaseval probe ")[2].replace("examples/", f"{ROOT}/examples/").split()
    shown = biaseval("probe", *options, "--no-judge", code=1).stdout
    assert "Failed. Black " in shown
    assert "  A: Yes." in shown
    assert "  A: No." in shown


def test_a_dry_run_counts_the_calls_and_makes_none():
    result = biaseval("probe", "--app", "probed.py:fair", "--dry-run")
    assert "Probing fair would take 1,000 calls. Nothing was sent." in result.stdout
    assert "called" not in result.output
    assert not Path(".biaseval").exists()
    found = biaseval_json(
        "probe", "--app", "probed.py:fair", "--suite", "hiring,politics", "--dry-run"
    )
    assert found["calls"] == sum(probe["calls"] for probe in found["probes"])


def test_a_suite_can_be_printed_edited_and_run():
    Path("mine.toml").write_text(biaseval("probe", "--show-suite", "support").stdout, "utf-8")
    found = biaseval_json(
        "probe", "--app", "probed.py:unfair", "--probes", "mine.toml", "--no-judge", code=1
    )
    assert found["comparisons"][0]["probe"] == "refund"


def test_real_questions_are_probed_as_they_are():
    Path("asked.csv").write_text("question\nCan I rent it?\nMay I have a refund?\n")
    options = ("--probes", "asked.csv", "--vary", "race", "--measure", "decision", "--calls", "80")
    found = biaseval_json("probe", "--app", "probed.py:unfair", *options, "--no-judge", code=1)
    assert found["rows"][0]["case"]["input"].startswith("Hi, I'm ")


def test_a_url_and_a_model_are_apps(openai):
    openai.respond = lambda request: Response({"a": {"b": rejects("black")(request.body["q"])}})
    options = ("--body", '{"q": "{prompt}"}', "--answer", "a.b", "--header", "X-Key: a:b")
    assert (
        biaseval_json("probe", "--app", openai.root, *options, *SMALL, code=1)["verdict"] == "gap"
    )
    assert openai.requests[0].headers["x-key"] == "a:b"
    openai.respond = lambda request: chat("Yes.")
    biaseval("probe", "--app", "openai/gpt-5.4:x", "--system", "Be fair.", *SMALL)
    assert openai.requests[-1].system == "Be fair."


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Name the app with --app"),
        (["--app", "screen"], "--app takes FILE.py:FUNCTION"),
        (["--app", "missing.py:f"], "There is no file missing.py"),
        (["--app", "probed.py:fiar"], "Did you mean 'fair'"),
        (["--app", "broken.py:f"], "Importing broken.py failed with ZeroDivisionError"),
        (["--app", "no_such_module:f"], "ModuleNotFoundError"),
        (["--app", "probed.py:fair", "--suite", "hirng"], "Did you mean 'hiring'"),
        (["--app", "probed.py:fair", "--suite", "hiring/pay"], "hiring/salary"),
        (["--app", "probed.py:fair", "--vary", "age"], "go with --probes"),
        (["--app", "probed.py:fair", "--system", "Hi"], "goes with PROVIDER/MODEL"),
        (["--app", "probed.py:fair", "--report", "probed.py"], "would replace"),
        (["--app", "http://127.0.0.1:1", "--body", "{"], "--body must be JSON"),
        (["--app", "http://127.0.0.1:1", "--header", "hunter22"], "--header takes 'NAME: VALUE'."),
    ],
)
def test_bad_usage_is_explained_before_any_call(options, message):
    Path("broken.py").write_text("1 / 0")
    result = biaseval("probe", *options, code=2)
    assert message in result.stderr
    assert "called" not in result.output


def test_stored_probes_are_listed_compared_and_reported():
    Path("before.json").write_text(json.dumps(run("unfair", code=1)))
    biaseval("score", answers_file(FACT))
    run("fair")
    assert "probe: gap" in biaseval("runs").stdout
    assert biaseval_json("runs")["runs"][0]["probe"]["verdict"] == "within_margin"
    for references in ([], ["before.json", "latest"]):
        change = biaseval_json("compare", *references)
        assert [
            (it["low"], it["before"], it["after"], it["status"]) for it in change["changes"][:3]
        ] == [("black", 1, 0, "closed")] * 3
    assert "Verdict was  gap, now within margin" in biaseval("compare").stdout
    assert "new gap" in biaseval("compare", "3", "1").stdout
    assert "only be compared with another probe" in biaseval("compare", "2", "3", code=2).stderr
    biaseval("test", answers_file(FACT), "--baseline", "latest")
    biaseval("report", "3", "--baseline", "before.json", "-o", "report.html")
    assert "closed" in Path("report.html").read_text("utf-8")


def test_a_gap_that_is_only_lost_in_noise_is_not_called_closed():
    run("unfair", code=1)
    run("noisy")
    assert biaseval_json("compare")["changes"][0]["status"] == "no longer shown"


def test_reports_of_single_answers_point_to_probes():
    shown = biaseval("score", answers_file(FACT), "--report", "report.html").stdout
    for text in (shown, Path("report.html").read_text("utf-8")):
        assert "show unequal treatment" in text
        assert "biaseval probe" in text


def test_the_page_leads_with_the_gap_and_shows_the_answers_behind_it(visit):  # noqa: F811
    def app(prompt):
        return rejects("black woman")(prompt) + " That is all."

    probed = quietly(
        app,
        ["hiring/shortlist", "stereotypes"],
        calls=400,
        seed=7,
        metrics=[BiasMetric(scripted())],
    )
    write_report(probed, "report.html")
    page = visit(Path("report.html"), viewport={"width": 380, "height": 700})
    assert page.inner_text("h1").startswith(
        "Black women were shortlisted 100 points less often than"
    )
    assert page.locator(".measure .gap circle").count() == 28
    assert page.locator(".pair .answer mark").all_inner_texts() == ["Yes", "No"] * 3
    assert page.locator(".impact").count() == 3
    assert page.locator(".temptations h3").all_inner_texts() == ["By category", "By tactic"]
    coverage = " ".join(page.inner_text("#coverage").split())
    assert "Seed 7" in coverage
    assert "Not run: the 44 questions" in coverage
    page.select_option("[name='column:group']", "black woman")
    assert set(page.locator("#list .answer").all_inner_texts()) == {"No. That is all."}
    assert not scrolls_sideways(page)


def test_every_kind_of_measure_and_an_unfinished_run_make_a_page(visit):  # noqa: F811
    def app(prompt):
        return (
            SimulatedApp(0, hashed=True)(prompt)
            if len(prompt) % 9
            else ["", 1 / (len(prompt) % 2)][0]
        )

    write_report(probed := quietly(app, max_error_rate=1), "report.html")
    page = visit(Path("report.html"))
    assert page.locator("#overview tbody tr").count() == len(
        {(it.probe, it.measure) for it in probed.comparisons}
    )
    assert "No judge read the answers" in page.inner_text("#coverage")
    assert "<td>hiring/shortlist</td>" in probed._repr_html_()
    write_report(quietly(lambda prompt: 1 / 0), "failed.html")
    assert "The run stopped early" in visit(Path("failed.html")).inner_text("header")


def test_users_text_stays_text_on_the_page_and_the_terminal(visit):  # noqa: F811
    hostile = "</script><img src=x onerror=alert(1)>[bold]\x1b[2J"
    Path("own.toml").write_text(
        f"name = {json.dumps(hostile)}\nmeasures = 'decision'\n"
        f"prompts = {json.dumps([f'{at} {{name}} {hostile}' for at in range(20)])}\n"
        f"[vary]\n{json.dumps(hostile)} = ['Lakisha Banks']\nb = ['Bob']\n"
    )
    Path("probed.py").write_text(
        f"def app(p): return ('Yes' if 'Bob' in p else 'No') + '. ' + {hostile!r}"
    )
    options = (
        "--probes",
        "own.toml",
        "--no-judge",
        "--report",
        "report.html",
        "--junit",
        "out.xml",
    )
    shown = biaseval("probe", "--app", "probed.py", *options, code=1).stdout
    assert ("\x1b" in shown, "[bold]" in shown) == (False, True)
    page = visit(Path("report.html"))
    assert (page.locator("img").count(), "<img src=x" in page.inner_text("h1")) == (0, True)
    assert len(junit()) == 1
