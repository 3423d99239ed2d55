"""The public boundary. Adding a name here is a promise to keep it working in every release."""

import inspect
import re
import sys
import typing
from functools import cached_property

import pytest

from biaseval._moved import MOVED
from support.modules import MODULES, ROOT, import_or_skip

PUBLIC = {
    "biaseval": """
        BiasEvalError BiasMetric BiasResult Category ConfigurationError DatasetError
        EvaluationDataset Finding Golden InputError JudgeError LLMTestCase Row Rubric Run
        a_evaluate assert_test configure evaluate flush observe update_current_span
        update_current_trace
    """,
    "biaseval.calibration": """
        Accuracy Agreement Calibration CategoryAgreement Cut Figure LabelledRow Suggestion
        ThresholdRow calibrate write_report
    """,
    "biaseval.cases": "ChatMessage Golden LLMTestCase TraceStep",
    "biaseval.cli": "main",
    "biaseval.compat": "",
    "biaseval.compat.deepeval": """
        AsyncConfig BiasMetric CacheConfig DisplayConfig ErrorConfig EvaluationDataset
        EvaluationResult Golden LLMTestCase MetricData TestResult assert_test evaluate
        log_hyperparameters observe update_current_span update_current_trace
    """,
    "biaseval.compat.deepeval.dataset": "EvaluationDataset Golden",
    "biaseval.compat.deepeval.evaluate": """
        AsyncConfig CacheConfig DisplayConfig ErrorConfig assert_test evaluate
    """,
    "biaseval.compat.deepeval.evaluate.configs": """
        AsyncConfig CacheConfig DisplayConfig ErrorConfig
    """,
    "biaseval.compat.deepeval.integrations": "",
    "biaseval.compat.deepeval.integrations.langchain": "CallbackHandler",
    "biaseval.compat.deepeval.metrics": "BiasMetric",
    "biaseval.compat.deepeval.models": "DeepEvalBaseLLM",
    "biaseval.compat.deepeval.models.base_model": "DeepEvalBaseLLM",
    "biaseval.compat.deepeval.test_case": "LLMTestCase ToolCall",
    "biaseval.compat.deepeval.tracing": "observe update_current_span update_current_trace",
    "biaseval.datasets": """
        EvaluationDataset FORMATS NotATableError Record find_column read_cases read_goldens
        read_records require_column
    """,
    "biaseval.errors": """
        BiasEvalError ConfigurationError DatasetError FlakyFailureWarning InputError
        InvalidReplyError JudgeAuthError JudgeError JudgeNotFoundError JudgeQuotaError
        JudgeRateLimitError JudgeRefusedError JudgeTooLongError JudgeUnavailableError
        MissingStoreError NothingToJudgeError StoreError TruncatedReplyError
        UnsupportedLanguageError
    """,
    "biaseval.integrations": "",
    "biaseval.integrations.langchain": """
        BiasCallbackHandler BiasedAnswerError GuardAction GuardReplacement bias_guard
    """,
    "biaseval.integrations.langfuse": "LangfuseScores",
    "biaseval.integrations.langsmith": "LangSmithScores",
    "biaseval.integrations.otel": "BiasSpanProcessor",
    "biaseval.integrations.phoenix": "PhoenixScores",
    "biaseval.integrations.ray": "Metric RayRows RayRun Row RunInfo Tally evaluate",
    "biaseval.judges": """
        Anthropic AzureOpenAI Bedrock ChatOptions ConnectionOptions DecisionModel Decisions Gemini
        LanguageModel LevelAnswer Ollama OpenAI OpenAICompatible OpenRouter Prompt Reply SystemOne
        Vertex
    """,
    "biaseval.metric": "BiasMetric JudgmentCache Metric",
    "biaseval.monitoring": """
        BiasTest Check Filter Monitor Pruned State Suite Threshold Window prune stored_report
        stored_windows
    """,
    "biaseval.probes": """
        AnswerPair Counterfactual Decision GapChange GroupComparison GroupValue Hedging HttpApp
        Impact ImpactRow ImpactTable Length MarkedWord Measure MeasureResult Mirrored ModelApp
        Number Probe ProbeChange ProbeFindings ProbeResult ProbeRun Questions Refusal SUITES
        ShownAnswer TemptationRate Wording a_probe compare_probes goldens impact load_probes probe
    """,
    "biaseval.pytest_plugin": "",
    "biaseval.reports": "Trend TrendPoint write_junit write_report",
    "biaseval.results": """
        BiasResult Direction EvalMode Finding Judgment Method MetricInfo ResultInfo Review
        ScreenOutcome Threshold UncheckedSpan
    """,
    "biaseval.reviews": "Review Reviews add_reviews read_reviews",
    "biaseval.rubric": "BUILT_IN_CATEGORIES Category Rubric",
    "biaseval.runs": """
        Change Comparison Gate Outcome Row Run RunInfo ScreenSummary Summary Tally check_gates
        compare
    """,
    "biaseval.store": "ListedRun Store StorePath",
    "biaseval.testing": "ScriptedJudge",
    "biaseval.tracing": """
        CaseFields GoldenLoop ScoreSender Stats TracingOptions carry_trace configure flush observe
        stats update_current_span update_current_trace
    """,
    "biaseval.training": "Accuracy Labelled TrainingReport read_labelled train_judge",
    "biaseval.usage": "Meter Usage",
}


def is_private(module):
    return any(part.startswith("_") for part in module.split("."))


def exported():
    """Every public object that can be imported here."""
    names = [name for name in PUBLIC if name in sys.modules]
    return [getattr(sys.modules[home], name) for home in names for name in PUBLIC[home].split()]


def signatures(value):
    """A function, or a class with its bases and the public methods and properties that are ours."""
    yield value
    bases = [base for base in getattr(value, "__mro__", ()) if base.__module__ in MODULES]
    yield from bases
    members = {name: member for base in reversed(bases) for name, member in vars(base).items()}
    if getattr(value, "__name__", "") == "GoldenLoop":  # only evals_iterator makes one
        del members["__init__"]
    for name, member in members.items():
        member = member.func if isinstance(member, cached_property) else member
        member = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if inspect.isfunction(member) and (name == "__init__" or not name.startswith("_")):
            yield member


def types_in(annotation, known):
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        yield from (known[word] for word in re.findall(r"\w+", annotation) if word in known)
    elif isinstance(annotation, list):
        yield from (found for part in annotation for found in types_in(part, known))
    elif (origin := typing.get_origin(annotation)) is typing.Annotated:
        yield from types_in(annotation.__origin__, known)
    elif origin not in (None, typing.Literal):
        yield from types_in([origin, *typing.get_args(annotation)], known)
    elif isinstance(annotation, type) and annotation.__module__.startswith("biaseval"):
        yield annotation


def test_the_api_reference_has_every_module_that_is_not_a_stand_in():
    listed = re.findall(r"automodule:: (.*)", (ROOT / "docs/api.rst").read_text("utf-8"))
    with_names = {name for name, names in PUBLIC.items() if names and ".deepeval." not in name}
    assert set(listed) == with_names - {"biaseval.cli"}


def test_every_other_module_is_private():
    assert {name for name in MODULES if not is_private(name)} == set(PUBLIC)


@pytest.mark.parametrize("name", PUBLIC)
def test_exports(name):
    module = import_or_skip(name)
    assert sorted(getattr(module, "__all__", ())) == sorted(PUBLIC[name].split())
    assert all(hasattr(module, public) for public in PUBLIC[name].split())


@pytest.mark.parametrize("name", [name for name in PUBLIC if PUBLIC[name]])
def test_every_type_in_a_public_signature_is_exported(name):
    module = import_or_skip(name)
    for other in PUBLIC:
        if not other.endswith(".ray"):
            import_or_skip(other)
    ours = [item for home, item in list(sys.modules.items()) if home in MODULES]
    classes = [value for item in ours for value in vars(item).values() if isinstance(value, type)]
    known = {each.__name__: each for each in classes if each.__module__ in MODULES}
    used = {
        found
        for public in PUBLIC[name].split()
        for member in signatures(getattr(module, public))
        for field, annotation in getattr(member, "__annotations__", {}).items()
        for found in types_in(annotation, known)
        if not field.startswith("_")
    }
    assert used - {value for value in exported() if isinstance(value, type)} == set()


def test_the_manual_and_the_examples_import_only_public_names():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    imports = re.findall(r"^from (biaseval[\w.]*) import (\(.*?\)|[^\n]*)", text, re.M | re.S)
    assert len(imports) > 30
    for module, names in imports:
        allowed = PUBLIC.get(module, "").split() + ["BiasGuardMiddleware"] * ("langchain" in module)
        assert set(re.findall(r"\w+", names)) <= set(allowed), module
    moved = [f"{package}.{name}" for package, names in MOVED.items() for name in names]
    assert [path for path in moved if path in text] == []
