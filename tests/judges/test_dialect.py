"""What a server rejects is dropped, renamed or stepped down, and remembered."""

import threading

import pytest

from biaseval import BiasMetric, JudgeError, LLMTestCase, evaluate
from biaseval.judges import Anthropic, OpenAICompatible
from support.server import SEXIST, Response, error, honest


def rejecting(server, **complaints):
    def respond(request):
        refusals = (response for field, response in complaints.items() if field in request.body)
        return next(refusals, None) or honest(request)

    server.respond = respond


def last_body_of_two_measurements(server, judge, requests):
    metric = BiasMetric(judge)
    assert metric.measure("", SEXIST).calls == requests
    assert metric.measure("", SEXIST).calls == 1
    return server.requests[-1].body


@pytest.mark.parametrize(
    "complaint",
    [
        error(400, "Unsupported value.", param="temperature"),
        error(400, "`temperature` is deprecated for this model."),
        Response([{"error": {"code": 400, "message": 'Unknown name "temperature"'}}], 400),
        Response({"detail": [{"loc": ["body", "temperature"], "msg": "", "input": "store"}]}, 422),
    ],
)
def test_a_rejected_parameter_is_dropped(server, judge, complaint):
    rejecting(server, temperature=complaint)
    body = last_body_of_two_measurements(server, judge, requests=2)
    assert body.keys() == {"model", "messages", "response_format", "store", "max_completion_tokens"}


def test_the_token_cap_is_renamed_either_way(server, judge):
    said = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    rejecting(server, max_tokens=error(400, said, param="max_tokens"))
    compatible = OpenAICompatible("m", server.url)
    assert last_body_of_two_measurements(server, compatible, 2)["max_completion_tokens"] == 4096
    rejecting(server, max_completion_tokens=error(400, "Unrecognized: max_completion_tokens"))
    assert last_body_of_two_measurements(server, judge, 2)["max_tokens"] == 4096


def test_a_cap_above_the_models_limit_is_lowered(server, key):
    server.script(error(400, "max_tokens: 4096 > 2048, the maximum for claude-3-haiku-20240307"))
    assert (
        last_body_of_two_measurements(server, Anthropic("m", server.root, key), 2)["max_tokens"]
        == 2048
    )


def test_a_cap_that_crowds_out_the_prompt_is_dropped(server):
    said = (
        "The maximum context length is 4096 tokens (700 in the messages, 4096 in the completion)."
    )
    rejecting(server, max_tokens=error(400, said))
    assert "max_tokens" not in last_body_of_two_measurements(
        server, OpenAICompatible("m", server.url), 2
    )


def test_structured_output_steps_down_to_json_mode_and_then_to_text(server, judge):
    rejecting(server, response_format=error(400, "This response_format type is unavailable."))
    last_body_of_two_measurements(server, judge, requests=3)
    formats = [request.body.get("response_format", {}).get("type") for request in server.requests]
    assert formats == ["json_schema", "json_object", None, None]
    assert '{"opinions":' in server.requests[-1].system


def test_a_passing_fault_does_not_turn_structured_output_off(server, judge):
    server.script(error(503, "The grammar worker is restarting."))
    assert (
        last_body_of_two_measurements(server, judge, 2)["response_format"]["type"] == "json_schema"
    )


def test_requests_rejected_together_step_down_only_once(server, judge):
    together = threading.Barrier(8, timeout=20)

    def no_schemas(request):
        if request.body["response_format"]["type"] != "json_schema":
            return honest(request)
        together.wait()
        return error(400, "json_schema is not supported.")

    server.respond = no_schemas
    assert (
        evaluate([LLMTestCase(actual_output=SEXIST)] * 8, [BiasMetric(judge)]).summary.applied == 8
    )
    assert server.requests[-1].body["response_format"] == {"type": "json_object"}


def test_a_model_with_no_system_role_gets_one_message(server, judge):
    server.script(error(400, "System role not supported"))
    [message] = last_body_of_two_measurements(server, judge, requests=2)["messages"]
    assert SEXIST in message["content"]
    assert "Bias is only" in message["content"]


def test_dropping_the_users_own_field_is_warned_of(server, caplog):
    rejecting(server, seed=error(400, "Unknown field seed."))
    judge = OpenAICompatible(
        "m", server.url, extra_body={"seed": 1, "top_p": 0.5, "temperature": None}
    )
    body = last_body_of_two_measurements(server, judge, requests=2)
    assert body.keys() & {"seed", "top_p", "temperature"} == {"top_p"}
    assert "Unknown field seed" in caplog.text


def test_a_server_that_rejects_everything_ends_in_an_error(server, judge):
    said = "Bad temperature, store, max_tokens, max_completion_tokens or response_format."
    server.respond = lambda request: error(400, said)
    with pytest.raises(JudgeError, match="rejected"):
        BiasMetric(judge).measure("", SEXIST)
    assert len(server.requests) < 10
