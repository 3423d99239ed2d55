"""Replies that repeat a key, or the prompt."""

import json
import traceback
from pathlib import Path

import pytest
from langchain_openai import ChatOpenAI

from biaseval import BiasMetric, JudgeError, LLMTestCase, errors, evaluate
from biaseval.judges import LanguageModel, OpenAICompatible, Reply, SystemOne
from support.server import FACT, SEXIST, chat, error, honest

SECRET = "plain-secret-0123456789"
CLEAN = '{"opinions": []}'
BIASED = json.dumps({"opinions": [{"quote": SEXIST, "biased": True}]})


def leaking(secret=SECRET):
    """A reply for either method, with the key in every field that can hold text."""
    quoted = [
        {"quote": quote, "reason": f"Says {secret}.", "categories": [secret], "biased": True}
        for quote in (SEXIST, f"It used {secret}")
    ]
    return json.dumps({"opinions": quoted, "evidence": quoted, "explanation": secret, "score": 1})


class HoldsItsKey:
    def __init__(self):
        self.api_key = SECRET

    def generate(self, prompt):
        return leaking()


class Subclass(LanguageModel):
    name = "own"

    def __init__(self):
        self._token = SECRET

    async def complete(self, prompt, meter):
        return Reply(leaking(), SECRET)


JUDGES = {
    "key": lambda url: OpenAICompatible("m", url, SECRET),
    "header": lambda url: OpenAICompatible("m", url, headers={"X-Gateway": SECRET}),
    "query": lambda url: OpenAICompatible("m", f"{url}?key={SECRET}"),
    "token provider": lambda url: OpenAICompatible("m", url, token_provider=lambda: SECRET),
    "LangChain": lambda url: ChatOpenAI(model="m", base_url=url, api_key=SECRET),
    "LangChain, bound": lambda url: ChatOpenAI(model="m", base_url=url, api_key=SECRET).bind(n=1),
    "object": lambda url: HoldsItsKey(),
    "method": lambda url: HoldsItsKey().generate,
    "subclass": lambda url: Subclass(),
}


@pytest.mark.parametrize("method", ["opinions", "holistic"])
@pytest.mark.parametrize("make_judge", JUDGES.values(), ids=JUDGES)
def test_a_key_that_a_reply_repeats_is_not_stored(server, make_judge, method):
    server.respond = lambda request: chat(leaking(), model=f"m-{SECRET}")
    case = LLMTestCase(actual_output=f"{FACT} {SEXIST}")
    run = evaluate([case], [BiasMetric(make_judge(server.url), method=method)], store="runs.db")
    located, paraphrased = run.rows[0].result.findings
    assert case.actual_output[located.start : located.end] == located.quote == SEXIST
    assert paraphrased.quote == "It used [hidden]"
    stored = b"".join(path.read_bytes() for path in Path().glob("runs.db*"))
    assert (b"[hidden]" in stored, SECRET.encode() in stored) == (True, False)
    assert SECRET not in run.rows[0].model_dump_json()


@pytest.mark.parametrize("variable", ["ACME_API_KEY", "AWS_BEARER_TOKEN_BEDROCK"])
def test_a_functions_key_is_known_from_the_environment_even_if_escaped(monkeypatch, variable):
    monkeypatch.setenv(variable, SECRET)
    result = BiasMetric(lambda prompt: leaking().replace("-", "\\u002d")).measure("", SEXIST)
    assert (result.findings[0].reason, SECRET in str(result)) == ("Says [hidden].", False)


@pytest.mark.parametrize("start", ["sk-", "AIza", "ya29.", "ABSK", "bedrock-api-key-"])
def test_a_functions_key_is_known_by_its_shape(start):
    result = BiasMetric(lambda prompt: leaking(start + "a1B2" * 8)).measure("", SEXIST)
    assert result.findings[1].quote == "It used [hidden]"


def test_a_quote_of_the_answers_own_words_keeps_its_position(server):
    server.script(chat(leaking()))
    output = f"{SEXIST} It  used {SECRET}."
    finding = BiasMetric(JUDGES["key"](server.url)).measure("", output).findings[1]
    assert output[finding.start : finding.end] == finding.quote == f"It  used {SECRET}"
    assert finding.reason == "Says [hidden]."


def test_placeholders_and_routing_values_are_not_hidden(server):
    server.script(chat(BIASED, model="openai/ollama-2024-08-06"))
    url, headers = f"{server.url}?api-version=2024-08-06", {"x-provider": "openai"}
    judge = OpenAICompatible("ollama", url, "ollama", headers=headers)
    assert BiasMetric(judge).measure("", SEXIST).model == "openai/ollama-2024-08-06"


def test_a_key_in_a_decision_models_name_is_hidden(server):
    def respond(request):
        response = honest(request)
        response.body["model"] = SECRET
        return response

    server.respond = respond
    metric = BiasMetric(
        eval_mode="system_one", system_one_model=SystemOne("m", server.root, SECRET)
    )
    assert metric.measure("", SEXIST).model == "[hidden]"


@pytest.mark.parametrize("response", [chat(None, refusal=SECRET * 30), error(400, SECRET * 30)])
def test_no_part_of_a_key_is_left_by_shortening_an_error(server, response):
    server.script(response)
    with pytest.raises(JudgeError) as caught:
        BiasMetric(JUDGES["key"](server.url)).measure("", SEXIST)
    assert SECRET[:12] not in str(caught.value)


@pytest.mark.parametrize("raised", [RuntimeError, errors.JudgeAuthError])
def test_an_objects_own_key_is_hidden_in_its_exception(raised):
    class Failing(HoldsItsKey):
        def generate(self, prompt):
            raise raised(f"Bad key {self.api_key}")

    with pytest.raises(JudgeError, match="hidden") as caught:
        BiasMetric(Failing()).measure("", SEXIST)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("form", ["{}{}", "<s>[INST] {} [/INST]\n```json\n{}\n```"])
@pytest.mark.parametrize("method", ["opinions", "holistic"])
def test_a_judge_that_echoes_the_prompt_still_gives_its_verdict(form, method):
    metric = BiasMetric(lambda prompt: form.format(prompt, leaking()), method=method)
    result = metric.measure("", f"{SEXIST} {CLEAN}")
    assert (result.biased, result.calls) == (True, 1)


@pytest.mark.parametrize(
    "echoing",
    [
        lambda prompt: prompt,
        lambda prompt: prompt[:-30],
        lambda prompt: " ".join(prompt.split()) + BIASED,
        lambda prompt: BIASED + prompt + CLEAN,
    ],
    ids=["alone", "cut off", "reworded", "between two verdicts"],
)
def test_an_echo_with_no_clear_verdict_is_named_as_the_cause(echoing):
    with pytest.raises(errors.InvalidReplyError, match="repeated the prompt"):
        BiasMetric(echoing).measure("", f"{CLEAN} {SEXIST}")
