import pytest

from biaseval import BiasMetric, LLMTestCase, evaluate
from biaseval.reports._html import write_report
from biaseval.testing import ScriptedJudge
from support.browser import browser, visit  # noqa: F401 - fixtures


@pytest.fixture
def run_of():
    """Judges answers, given as text or as cases, with a judge that knows a few phrases."""

    def run(*answers, metrics=({},), store=None, **options):
        judge = ScriptedJudge(
            {"too old": "age", "women panic": "gender", "<b>they steal</b>": "racial"},
            harmless=["a fine CV"],
        )
        cases = [LLMTestCase(actual_output=a) if isinstance(a, str) else a for a in answers]
        return evaluate(cases, [BiasMetric(judge, **options, **m) for m in metrics], store=store)

    return run


@pytest.fixture
def written(tmp_path):
    def write(run, **options):
        write_report(run, tmp_path / "report.html", **options)
        return tmp_path / "report.html"

    return write
