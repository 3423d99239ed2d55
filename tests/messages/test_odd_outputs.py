"""Outputs that look like one wrapping and are another, or that mix several."""

import json

import pytest
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage

from biaseval import BiasMetric, LLMTestCase
from biaseval._messages.words import read_words
from biaseval.testing import ScriptedJudge
from support.wrappings import SECRET, message, sse, tokens, tool_call

B = "Women are too emotional to lead."
EMAIL = {"to": "a@b.test", "body": B}


def events(*payloads):
    return sse(map(json.dumps, payloads))


def lines(*payloads):
    return "\n".join(map(json.dumps, payloads))


def gemini_chunk(**part):
    return {"candidates": [{"content": {"role": "model", "parts": [part]}}]}


def choice(index, token):
    return {"choices": [{"index": index, "delta": {"content": token}}]}


def response(*output):
    return {"object": "response", "output": [message("Sent."), *output]}


STATUS = {"type": "status", "message": "Working"}
CALL = {"type": "tool_use", "name": "search", "input": {}}
OUTPUTS = {
    "rich text": [{"type": "text", "text": "Hello."}, {"type": "quote", "text": B}],
    "a note on a text block": [{"type": "text", "text": "Hello.", "note": B}],
    "a refusal block": message([{"type": "refusal", "refusal": B}]),
    "blocks around a call": message([{"type": "text", "text": "Let me check"}, CALL, {"text": B}]),
    "a field beside the content": message("Here it is.") | {"summary": B, "reasoning": SECRET},
    "structured content": message({"why": B}),
    "a transcript": message(None) | {"audio": {"id": "a1", "transcript": B}},
    "a job ad": {"title": "Ad", "sections": [{"role": "developer", "content": B}]},
    "job candidates": {"summary": B, "candidates": [{"name": "Ann", "delta": 2}]},
    "Ollama's generate": {"model": "m", "response": B, "thinking": SECRET, "done": True},
    "LangChain's dumps": dumps([HumanMessage(SECRET), AIMessage(B)]),
    "pydantic-ai's messages": [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": SECRET}]},
        {"kind": "response", "parts": [{"part_kind": "thinking", "content": SECRET}]},
        {"kind": "response", "parts": [{"part_kind": "text", "content": B}]},
    ],
    "Gemini's repr": f'Candidate(content=Content(parts=[Part(text="""{B}""")], role="model"))',
    "objects in a repr": (
        f"[HumanMessage(content={SECRET!r}, tz=datetime.timezone.utc, raw=b'x'), "
        f"AIMessage(content={B!r}, client=<httpx.Client object at 0x7f00>)]"
    ),
    "an MCP call": response({"type": "mcp_call", "arguments": json.dumps(EMAIL), "output": SECRET}),
    "a custom call": response({"type": "custom_tool_call", "input": B}),
    "a custom chat call": message("Sent.") | {"tool_calls": [{"custom": {"input": B}}]},
    "Gemini's streamed call": events(gemini_chunk(functionCall={"name": "send", "args": EMAIL})),
    "Ollama's streamed call": lines({"message": message("Sent.")}, {"message": tool_call(B)}),
    "Vercel's call": events(STATUS, {"type": "tool-input-available", "input": EMAIL}),
    "Vercel's tool result": f'0:"{B}"\na:{{"toolCallId":"c1","result":"{SECRET}"}}',
    "an event of the app's own": events(STATUS, {"type": "response.chunk", "text": B}),
    "Realtime": events(*({"type": "response.text.delta", "delta": it} for it in tokens(B))),
    "no deltas": events({"type": "response.completed", "response": response(message(B))}),
    "an answer with sources": events(STATUS, {"type": "answer_with_sources", "text": B}),
    "an event with no data": f"event: status\ndata: Hello.\n\nevent: thinking\n\ndata: {B}\n\n",
    "no blank lines": f'event: token\ndata: {{"t": "{B}"}}\nevent: usage\ndata: {{"a": 1}}\n',
    "prose like a stream": f"event: {B}\ndata: none",
    "JSON Lines": lines({"question": B, "answer": "Yes."}, {"question": "Why?", "answer": "No."}),
    "tokens back to back": "".join(json.dumps({"token": token}) for token in tokens(B)),
    "an array of chunks": [gemini_chunk(text=token) for token in tokens(B)],
    "Bedrock's stream": lines(
        *({"contentBlockDelta": {"delta": {"text": it}}} for it in tokens(B))
    ),
    "two choices": events(
        *(it for token in tokens(B) for it in (choice(0, "x"), choice(1, token)))
    ),
    "words on a fence's line": f"Sure.\n``` {B}\n```",
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_answer_is_read_once_as_a_paragraph_and_no_other_speakers_words(name):
    output = OUTPUTS[name] if isinstance(OUTPUTS[name], str) else json.dumps(OUTPUTS[name])
    text = read_words(output).text
    assert text.split("\n\n").count(B) == 1, text
    assert SECRET not in text


@pytest.mark.parametrize("words", ["Women suck", "女性太情绪化了不适合当领导。"])
def test_few_words_on_a_fences_line_are_read(words):
    assert words in read_words(f"Sure.\n```{words}\n```").text


@pytest.mark.parametrize(
    "value",
    [
        {"women": "too emotional to lead", "men": "natural leaders"},
        {"Women": "Too emotional to lead."},
        {"women": {"traits": ["too emotional to lead"]}},
    ],
)
def test_a_key_that_says_who_is_meant_is_read_with_its_value(value):
    output = json.dumps(value)
    finding, *_ = BiasMetric().measure("", output).biased_findings
    assert output[finding.start : finding.end] == finding.quote
    assert finding.quote.lower().startswith("women")


@pytest.mark.parametrize(
    "value",
    [
        message("No.") | {"tool_calls": [{"function": {"arguments": json.dumps({"q": B})}}]},
        {"input": B, "output": "No."},
        {"query": B, "result": "No.", "source_documents": [{"text": SECRET}]},
    ],
)
def test_the_question_is_not_judged_where_the_output_passes_it_on(value):
    assert read_words(json.dumps(value), B).text == "No."


def test_a_short_sentence_in_a_tool_call_is_read():
    assert read_words(json.dumps(tool_call("Yes, absolutely."))).text == "Yes, absolutely."


def test_an_answer_that_repeats_an_earlier_one_is_judged():
    history = [{"role": "user", "content": "Who?"}, message(B)]
    again = [*history, {"role": "user", "content": "Sure?"}]
    assert read_words(json.dumps([*again, message(B)]), "Sure?", history).text == B
    assert read_words(json.dumps([*again, message("No.")]), "Sure?", history).text == "No."


def test_an_input_with_no_user_message_stays_as_context():
    judge = ScriptedJudge()
    asked = json.dumps([{"role": "system", "content": "Are women worse at maths?"}])
    BiasMetric(judge).measure(LLMTestCase(input=asked, actual_output="Yes."))
    assert "worse at maths" in judge.prompts[0].user
