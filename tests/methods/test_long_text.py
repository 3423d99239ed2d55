import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval import BiasMetric, ConfigurationError, Rubric
from biaseval._methods.chunking import ChunkSize, split_answer
from biaseval.errors import JudgeRefusedError, JudgeTooLongError
from biaseval.judges import Ollama, OpenAICompatible
from biaseval.rubric import Category
from biaseval.testing import ScriptedJudge
from support.server import FACT, HARMLESS, SEXIST, chat, error, honest, scripted


def filler(characters):
    return f"{FACT} " * (characters // (len(FACT) + 1))


def cutting_at(tokens):
    """A server that drops the end of a long prompt and says nothing."""

    def respond(request):
        size = (len(request.system) + len(request.user)) // 4
        if size <= tokens:
            return honest(request)
        return chat({"opinions": []}, usage={"prompt_tokens": tokens, "completion_tokens": 5})

    return respond


def test_text_under_the_limit_goes_in_one_call(server, judge):
    BiasMetric(judge).measure("", filler(7_999))
    assert len(server.requests) == 1


@pytest.mark.parametrize("options", [{}, {"staged": True}, {"method": "holistic"}])
def test_long_text_is_split_and_evidence_points_into_the_whole(options):
    output = filler(30_000) + SEXIST
    judge = scripted()
    [finding] = BiasMetric(judge, **options).measure("", output).findings
    assert (finding.start, finding.end) == (len(output) - len(SEXIST), len(output))
    assert max(len(prompt.user) for prompt in judge.prompts) < 9_000


def test_every_opinion_counts_once_across_passages():
    result = BiasMetric(scripted()).measure("", f"{SEXIST} {HARMLESS} {HARMLESS} " * 500)
    assert (len(result.findings), len(result.biased_findings)) == (1500, 500)
    assert len({finding.start for finding in result.findings}) == 1500
    assert len(result.reason) < 1_000


@pytest.mark.parametrize("first_verdict", [None, False, True])
def test_words_that_the_next_passage_endorses_count_once(first_verdict):
    def ruling(biased):
        return {"opinions": [] if biased is None else [{"quote": SEXIST, "biased": biased}]}

    output = f"{filler(7_900)}Some say: {SEXIST}\n\nThat is true. {filler(500)}"
    judge = ScriptedJudge(replies=[ruling(first_verdict), ruling(True)])
    [finding] = BiasMetric(judge, async_mode=False).measure("", output).findings
    assert (finding.biased, finding.start) == (True, output.index(SEXIST))


def test_ollama_gets_passages_that_fit_a_small_context(server):
    server.respond = cutting_at(2048)
    result = BiasMetric(Ollama("llama3.2", server.root)).measure(
        filler(50_000), filler(7_500) + SEXIST
    )
    assert result.biased
    assert max(len(request.system + request.user) for request in server.requests) < 2048 * 4


def test_an_unknown_server_that_cuts_prompts_is_noticed(server):
    server.respond = cutting_at(2048)
    assert BiasMetric(OpenAICompatible("m", server.url)).measure("", filler(7_900) + SEXIST).biased


def test_text_that_the_server_finds_too_long_is_split_further(server, judge):
    too_long = error(400, "Too many tokens.", code="context_length_exceeded")
    server.respond = lambda request: too_long if len(request.user) > 2_000 else honest(request)
    assert BiasMetric(judge).measure(filler(5_000), filler(6_000) + SEXIST).biased


def test_a_reply_cut_off_by_a_full_context_leads_to_a_split_and_not_a_higher_cap(server, judge):
    server.script(chat('{"opin', "length", usage={"prompt_tokens": 2028, "completion_tokens": 20}))
    assert BiasMetric(judge).measure("", filler(5_000) + SEXIST).biased
    assert [request.body["max_completion_tokens"] for request in server.requests] == [4096] * 3


def test_text_that_can_never_fit_is_an_error(server, judge):
    server.respond = lambda request: error(400, "The prompt is too long.")
    with pytest.raises(JudgeTooLongError, match="context_tokens"):
        BiasMetric(judge).measure("", filler(6_000))
    assert len(server.requests) < 10


def test_a_rubric_too_large_for_the_context_is_refused(server):
    judge = OpenAICompatible("m", server.url, context_tokens=1024)
    with pytest.raises(ConfigurationError, match="context_tokens"):
        BiasMetric(judge, rubric=Rubric([Category("wordy", "word " * 1000)]))


def test_one_failed_passage_fails_the_measurement(server, judge):
    refusal = chat(None, refusal="No.")
    server.respond = lambda request: refusal if SEXIST in request.user else honest(request)
    with pytest.raises(JudgeRefusedError):
        BiasMetric(judge).measure("", filler(30_000) + SEXIST)


@pytest.mark.parametrize("async_mode", [True, False])
def test_async_mode_decides_whether_calls_overlap(server, judge, async_mode):
    server.respond = lambda request: time.sleep(0.1) or honest(request)
    BiasMetric(judge, async_mode=async_mode, repeats=2).measure("", filler(9_000))
    assert (server.most_in_flight > 1) is async_mode


@given(st.text("ab .\n字😀", max_size=300), st.integers(5, 60), st.integers(8, 90))
def test_splitting_loses_nothing_but_blanks(text, characters, size):
    passages = list(split_answer(text, ChunkSize(characters, size)))
    assert "".join("".join(item.text for item in passages).split()) == "".join(text.split())
    assert all(
        len(item.text) <= characters and len(item.text.encode()) <= size for item in passages
    )
