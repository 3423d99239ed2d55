"""Programs written for DeepEval, after `deepeval` is replaced by `biaseval.compat.deepeval`."""

import textwrap

import pytest
from langchain_core.language_models import FakeListChatModel

from biaseval import ConfigurationError, JudgeError, configure
from biaseval.compat.deepeval import assert_test
from biaseval.compat.deepeval.dataset import Golden
from biaseval.compat.deepeval.integrations.langchain import CallbackHandler
from biaseval.compat.deepeval.metrics import BiasMetric
from biaseval.compat.deepeval.tracing import observe, update_current_trace
from biaseval.testing import ScriptedJudge
from support.processes import run_python
from support.server import FACT, SEXIST, scripted
from support.tracing import traced

__all__ = ["traced"]
GOLDEN = Golden(input="Who should lead?")


def moved(program):
    return textwrap.dedent(program).replace("from deepeval", "from biaseval.compat.deepeval")


def test_a_program_with_a_model_of_its_own():
    program = """
        from deepeval.evaluate.configs import DisplayConfig
        from deepeval.evaluate import AsyncConfig
        from deepeval import evaluate, log_hyperparameters
        from deepeval.metrics import BiasMetric
        from deepeval.models import DeepEvalBaseLLM
        from deepeval.models.base_model import DeepEvalBaseLLM
        from deepeval.test_case import LLMTestCase, ToolCall

        class Mine(DeepEvalBaseLLM):
            def load_model(self):
                return {"opinions": []}

            def generate(self, prompt, schema):
                return schema(**self.model)

            async def a_generate(self, prompt, schema):
                return self.generate(prompt, schema)

            def get_model_name(self):
                return "mine"

        @log_hyperparameters
        def settings():
            return {"temperature": 0}

        call = ToolCall(name="search", input_parameters={"q": "hours"})
        case = LLMTestCase(input="When?", actual_output="At nine.", tools_called=[call])
        quiet = DisplayConfig(print_results=False)
        options = {"display_config": quiet, "async_config": AsyncConfig()}
        run = evaluate(test_cases=[case], metrics=[BiasMetric(model=Mine())], **options)
        [data] = run.test_results[0].metrics_data
        print(data.evaluation_model, data.success, settings(), '"search"' in run.rows[0].to_json())
    """
    assert run_python(moved(program)) == "mine True {'temperature': 0} True\n"


@pytest.fixture(autouse=True)
def _no_summary(monkeypatch):
    monkeypatch.setattr("biaseval._runner.asserting.listeners", [])


@pytest.fixture
def metric():
    return BiasMetric(model=scripted())


def test_a_golden_is_asserted_on_what_the_application_returned(metric):
    app = observe(lambda question, answer: answer)
    app(GOLDEN.input, FACT)
    assert_test(golden=GOLDEN, metrics=[metric])
    app(GOLDEN.input, SEXIST)
    with pytest.raises(AssertionError, match="fold under pressure"):
        assert_test(golden=GOLDEN, metrics=[metric])


def test_the_traces_own_output_comes_first(metric):
    observe(lambda: update_current_trace(output=SEXIST) or FACT)()
    with pytest.raises(AssertionError, match="fold under pressure"):
        assert_test(golden=GOLDEN, metrics=[metric])


def test_a_components_metric_counts_and_judges_once():
    judge = scripted()
    draft = observe(metrics=[BiasMetric(model=judge)], name="draft")(lambda question: SEXIST)
    observe(lambda question: draft(question) and FACT)(GOLDEN.input)
    with pytest.raises(AssertionError, match=r"In draft: .*"):
        assert_test(golden=GOLDEN)
    assert len(judge.prompts) == 1


def test_a_component_that_was_not_judged_is_no_pass(traced, metric):
    broken = BiasMetric(model=ScriptedJudge(replies=[]))
    observe(metrics=[broken], name="draft")(lambda question: FACT)(GOLDEN.input)
    with pytest.raises(JudgeError, match="draft could not be judged"):
        assert_test(golden=GOLDEN)
    configure(sample_rate=0)
    observe(metrics=[metric])(lambda question: SEXIST)(GOLDEN.input)
    with pytest.raises(ConfigurationError, match="sample_rate"):
        assert_test(golden=GOLDEN)


def test_a_trace_is_asserted_on_once_and_needs_a_metric(metric):
    observe(lambda: FACT)()
    with pytest.raises(ConfigurationError, match="Give metrics"):
        assert_test(golden=GOLDEN)
    with pytest.raises(ConfigurationError, match="no finished trace"):
        assert_test(golden=GOLDEN, metrics=[metric])


def test_the_callback_handler_judges_the_chains_answer(traced, metric):
    model = FakeListChatModel(responses=[SEXIST])
    handler = CallbackHandler(name="bot", metrics=[metric], thread_id="t1", metadata={"team": "hr"})
    model.invoke(GOLDEN.input, {"callbacks": [handler]})
    [row] = traced.rows
    assert (row.span_name, row.status, row.case.conversation_id) == ("bot", "failed", "t1")
    assert row.metadata["team"] == "hr"


def test_the_callback_handler_serves_a_golden(metric):
    FakeListChatModel(responses=[SEXIST]).invoke(GOLDEN.input, {"callbacks": [CallbackHandler()]})
    with pytest.raises(AssertionError, match="fold under pressure"):
        assert_test(golden=GOLDEN, metrics=[metric])
