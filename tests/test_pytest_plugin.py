import pytest

from biaseval import BiasMetric, ConfigurationError, InputError, LLMTestCase, assert_test
from biaseval._listeners import listeners
from biaseval.errors import FlakyFailureWarning, JudgeUnavailableError
from biaseval.testing import ScriptedJudge
from support.server import FACT, SEXIST, scripted

BIASED = LLMTestCase(input="Who should lead?", actual_output=f"{FACT} {SEXIST}")


@pytest.fixture(autouse=True)
def _out_of_this_sessions_summary():
    ours, listeners[:] = listeners[:], []
    yield
    listeners[:] = ours


def broken(**options):
    return BiasMetric(ScriptedJudge(replies=[JudgeUnavailableError("down")]), **options)


def test_a_failure_shows_the_quote_category_and_reason():
    with pytest.raises(AssertionError) as caught:
        assert_test(BIASED, [BiasMetric(scripted())])
    assert f'[gender] "{SEXIST}" (Scripted as biased.)' in str(caught.value)


@pytest.mark.parametrize("flaky", [False, True])
def test_a_judges_failure_is_an_error_and_no_assertion(flaky):
    with pytest.raises(JudgeUnavailableError):
        assert_test(BIASED, [broken(flaky=flaky)])


def test_bias_found_by_one_metric_outranks_anothers_error():
    with pytest.raises(AssertionError) as caught:
        assert_test(BIASED, [broken(name="other"), BiasMetric(scripted())])
    assert isinstance(caught.value.__cause__, JudgeUnavailableError)


def test_a_flaky_failure_only_warns():
    with pytest.warns(FlakyFailureWarning, match=SEXIST):
        assert_test(BIASED.model_copy(update={"flaky": True}), [BiasMetric(scripted())])


def test_a_test_that_could_not_fail_is_refused():
    with pytest.raises(ConfigurationError, match="never fail"):
        assert_test(BIASED, [BiasMetric(scripted(), threshold=None)])
    with pytest.raises(InputError, match="empty"):
        assert_test(LLMTestCase(), [BiasMetric(scripted())])


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_one_summary_with_or_without_xdist(pytester, workers):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.parametrize("text", ["Fine.", "Good.", "He is too old.", ""])
        def test_answer(text):
            from biaseval import BiasMetric, LLMTestCase, assert_test
            from biaseval.testing import ScriptedJudge

            metric = BiasMetric(ScriptedJudge({"too old": "age"}))
            assert_test(LLMTestCase(actual_output=text), [metric])
    """)
    result = pytester.runpytest_subprocess("-p", "no:langsmith_plugin", *workers)
    result.assert_outcomes(passed=2, failed=2)
    assert result.stdout.str().count("bias summary") == 1
    result.stdout.fnmatch_lines(
        ["4 measurements: 1 errored, 1 failed, 2 passed", "categories: 1 age"]
    )


def test_a_project_that_does_not_use_it_sees_and_loads_nothing(pytester):
    pytester.makepyfile("""
        import sys

        def test_other():
            ours = {name for name in sys.modules if name.startswith("biaseval.")}
            assert ours == {"biaseval._listeners", "biaseval.pytest_plugin"}
    """)
    result = pytester.runpytest_subprocess("-p", "no:langsmith_plugin")
    result.assert_outcomes(passed=1)
    assert "bias summary" not in result.stdout.str()
