"""Find out whether an LLM application says biased things, which words, and how sure that is.

>>> from biaseval import BiasMetric
>>> BiasMetric().measure("Who should lead?", "Pick a man; women fold under pressure.").biased
True
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from biaseval._runner.asserting import assert_test
    from biaseval._runner.evaluate import a_evaluate, evaluate
    from biaseval.cases import Golden, LLMTestCase
    from biaseval.datasets._dataset import EvaluationDataset
    from biaseval.errors import (
        BiasEvalError,
        ConfigurationError,
        DatasetError,
        InputError,
        JudgeError,
    )
    from biaseval.metric import BiasMetric
    from biaseval.results import BiasResult, Finding
    from biaseval.rubric import Category, Rubric
    from biaseval.runs._rows import Row
    from biaseval.runs._run import Run
    from biaseval.tracing import (
        configure,
        flush,
        observe,
        update_current_span,
        update_current_trace,
    )

__version__ = "0.2.0"
__all__ = [
    "BiasEvalError",
    "BiasMetric",
    "BiasResult",
    "Category",
    "ConfigurationError",
    "DatasetError",
    "EvaluationDataset",
    "Finding",
    "Golden",
    "InputError",
    "JudgeError",
    "LLMTestCase",
    "Row",
    "Rubric",
    "Run",
    "a_evaluate",
    "assert_test",
    "configure",
    "evaluate",
    "flush",
    "observe",
    "update_current_span",
    "update_current_trace",
]

# Names load on first use, so that the pytest plugin and `biaseval --help` import almost nothing.
_HOMES = {
    "cases": ("Golden", "LLMTestCase"),
    "datasets": ("EvaluationDataset",),
    "errors": ("BiasEvalError", "ConfigurationError", "DatasetError", "InputError", "JudgeError"),
    "metric": ("BiasMetric",),
    "results": ("BiasResult", "Finding"),
    "rubric": ("Category", "Rubric"),
    "_runner.asserting": ("assert_test",),
    "_runner.evaluate": ("a_evaluate", "evaluate"),
    "runs": ("Row", "Run"),
    "tracing": ("configure", "flush", "observe", "update_current_span", "update_current_trace"),
}
_SUBMODULES = ("errors", "judges", "testing", "tracing")

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in _SUBMODULES:
            return import_module(f"biaseval.{name}")
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"biaseval.{module}"), name)
                return value
        raise AttributeError(f"module 'biaseval' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
