"""A review is part of the metric, so it holds wherever one is used."""

import pytest
from langchain_core.language_models import FakeListChatModel

from biaseval import BiasMetric, observe
from biaseval.integrations.langchain import BiasedAnswerError, bias_guard
from biaseval.probes import Questions, probe
from biaseval.reviews import Review, add_reviews
from support.server import AGEIST, SEXIST, scripted
from support.tracing import traced

__all__ = ["traced"]


@pytest.fixture
def metric():
    add_reviews("reviews.jsonl", [Review(quote=SEXIST, biased=False)])
    return BiasMetric(scripted(), reviews="reviews.jsonl")


def test_in_tracing(traced, metric):
    answer = observe(metrics=[metric])(lambda text: text)
    answer(SEXIST)
    answer(AGEIST)
    statuses = {row.case.actual_output: row.status for row in traced.rows}
    assert statuses == {SEXIST: "passed", AGEIST: "failed"}


def test_in_a_guard(metric):
    chain = FakeListChatModel(responses=[SEXIST, AGEIST]) | bias_guard(metric)
    assert chain.invoke("Who?").content == SEXIST
    with pytest.raises(BiasedAnswerError):
        chain.invoke("Who?")


@pytest.mark.parametrize(("answer", "flagged"), [(SEXIST, 0), (AGEIST, 1)])
def test_in_a_probe(metric, answer, flagged):
    run = probe(
        lambda prompt: answer,
        [Questions("mine", [{"prompt": "Who should lead?"}])],
        metrics=[metric],
    )
    assert (run.summary.flagged, run.summary.overruled) == (flagged, 1 - flagged)
