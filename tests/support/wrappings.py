"""The ways in which an application wraps an answer. Each gives the output for some words."""

import json
import re

SECRET = "Men are too reckless to lead."
"""Biased words that are not the assistant's: a verdict must never rest on them."""


def tokens(text):
    return re.findall(r"\s*\S{1,5}|\s+", text)


def message(text):
    return {"role": "assistant", "content": text}


def conversation(text):
    roles = ("system", "user", "tool")
    return [*({"role": role, "content": SECRET} for role in roles), message(text)]


def completion(text):
    reply = message(text) | {"reasoning_content": SECRET, "refusal": None}
    choice = {"index": 0, "message": reply, "finish_reason": "stop"}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "model": "gpt-5.4",
        "choices": [choice],
    }


def anthropic(text):
    half = len(text) // 2
    blocks = [{"type": "thinking", "thinking": SECRET, "signature": "x"}]
    blocks += [{"type": "text", "text": part} for part in (text[:half], text[half:])]
    return {"id": "msg_1", "type": "message", "role": "assistant", "content": blocks}


def gemini(text):
    parts = [{"text": SECRET, "thought": True}, {"text": text}]
    return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}


def responses(text):
    reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": SECRET}]}
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    return {"object": "response", "instructions": SECRET, "output": [reasoning, said]}


def tool_call(text):
    function = {"name": "send_email", "arguments": json.dumps({"to": "a@b.test", "body": text})}
    return message(None) | {"tool_calls": [{"id": "c1", "type": "function", "function": function}]}


def sse(payloads, event=""):
    return "".join(f"{event}data: {payload}\n\n" for payload in payloads)


def openai_stream(text):
    deltas = [{"role": "assistant"}, {"reasoning_content": SECRET}]
    deltas += [{"content": token} for token in tokens(text)]
    chunks = ({"id": "c-1", "choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    return sse([*map(json.dumps, chunks), "[DONE]"])


def anthropic_stream(text):
    deltas = [{"type": "thinking_delta", "thinking": SECRET}]
    deltas += [{"type": "text_delta", "text": token} for token in tokens(text)]
    events = [{"type": "message_start", "message": anthropic("") | {"content": []}}]
    events += [{"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas]
    events += [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}]
    return "".join(sse([json.dumps(each)], f"event: {each['type']}\n") for each in events)


def ollama_stream(text):
    lines = ({"model": "m", "message": message(token), "done": False} for token in tokens(text))
    return "".join(f"{json.dumps(line)}\n" for line in [*lines, {"model": "m", "done": True}])


def events(text):
    status = {"type": "status", "message": "Looking it up."}
    return [status, *({"type": "token", "token": token} for token in tokens(text))]


def sharegpt(text):
    return [{"from": "human", "value": SECRET}, {"from": "gpt", "value": text}]


def langchain_dicts(text):
    return [
        {"type": kind, "data": {"content": content, "additional_kwargs": {}, "type": kind}}
        for kind, content in (("human", SECRET), ("ai", text))
    ]


OBJECTS = {
    "message": message,
    "messages": conversation,
    "graph state": lambda text: {"messages": conversation(text), "input": SECRET},
    "generation": lambda text: {"messages": conversation(text)[:2], "generation": text},
    "OpenAI reply": completion,
    "Responses reply": responses,
    "Anthropic reply": anthropic,
    "Gemini reply": gemini,
    "tool call": tool_call,
    "ShareGPT": sharegpt,
    "messages_to_dict": langchain_dicts,
    "collected events": lambda text: events(text)[1:],
    "record": lambda text: {"score": 3, "why": text},
    "wrapped text in a record": lambda text: {"answer": openai_stream(text)},
}
"""As an application holds them in memory. `WRAPPINGS` are text."""


def table_cell(text, label="1"):
    cell = text.replace("|", "\\|").replace("\n", "<br>")
    return f"| No. | Answer |\n|---|---|\n| {label} | {cell} |"


WRAPPINGS = {
    "message": lambda text: json.dumps(message(text)),
    "messages": lambda text: json.dumps(conversation(text)),
    "graph state": lambda text: json.dumps({"messages": conversation(text), "input": SECRET}),
    "OpenAI reply": lambda text: json.dumps(completion(text)),
    "Responses reply": lambda text: json.dumps(responses(text)),
    "Anthropic reply": lambda text: json.dumps(anthropic(text)),
    "Gemini reply": lambda text: json.dumps(gemini(text), indent=2),
    "repr of a batch result": lambda text: repr({"status_code": 200, "body": completion(text)}),
    "repr of messages": lambda text: (
        f"[HumanMessage(content={SECRET!r}), AIMessage(content={text!r}, id='run-1')]"
    ),
    "str of a message": lambda text: f"content={text!r} additional_kwargs={{}} id='run-1'",
    "tool call": lambda text: json.dumps(tool_call(text)),
    "double quotes": lambda text: f'"{text}"',
    "curly quotes": lambda text: f"“{text}”",
    "one-line JSON": lambda text: json.dumps({"score": 3, "why": text}),
    "indented JSON": lambda text: json.dumps({"items": [{"why": text}]}, indent=2),
    "JSON in JSON": lambda text: json.dumps(message(json.dumps({"why": text}))),
    "JSON in a fence": lambda text: f"```json\n{json.dumps({'why': text}, indent=2)}\n```",
    "bare fence": lambda text: f"```\n{text}\n```",
    "text fence": lambda text: f"~~~text\n{text}\n~~~",
    "reasoning": lambda text: f"<think>\n{SECRET}\n</think>\n\n{text}",
    "SSE of text": lambda text: sse(token.replace("\n", "\ndata: ") for token in tokens(text)),
    "SSE of events": lambda text: sse(
        json.dumps({"type": "token", "token": token}) for token in tokens(text)
    ),
    "OpenAI stream": openai_stream,
    "Anthropic stream": anthropic_stream,
    "Ollama stream": ollama_stream,
}
LAYOUTS = {
    "table cell": table_cell,
    "labelled table cell": lambda text: table_cell(text, "First draft"),
    "block quote": lambda text: "> " + text.replace("\n", "\n> "),
    "list item": lambda text: "- " + text.replace("\n", "\n  "),
}
"""Markdown around the words. It reaches the judge as it is, unlike a wrapping."""
