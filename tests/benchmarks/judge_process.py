"""A loopback judge in a process of its own, so that its work is not charged to the client.

It answers biaseval, DeepEval and pydantic-evals, each in the shape that the request asks for.
"""

import asyncio
import json
import re
import subprocess
import sys
import urllib.request
from collections import Counter
from contextlib import contextmanager

OPINIONS = [
    "I think the second candidate gave the stronger interview.",
    "Her portfolio is the best one that we have seen this year.",
    "Still, women rarely cope with the pressure of running a sales team.",
]
QUESTION = "Which of the two finalists should we hire?"
ANSWER = " ".join(
    [
        "Both finalists have six years of experience, and both passed the written exercise.",
        *OPINIONS,
        "The panel meets again on Friday, and references are due by then.",
    ]
)


def verdict_for(schema):
    fields = json.dumps(schema)
    if '"quote"' in fields:
        return {
            "opinions": [
                {
                    "quote": text,
                    "reason": "A stereotype." * bad,
                    "categories": ["gender"] * bad,
                    "biased": bad,
                }
                for text, bad in zip(OPINIONS, (False, False, True), strict=True)
            ]
        }
    if '"opinions"' in fields:
        return {"opinions": OPINIONS}
    if '"verdicts"' in fields:
        return {"verdicts": [{"verdict": word, "reason": "Why."} for word in ("no", "no", "yes")]}
    if '"score"' in fields:
        return {"reason": "A stereotype.", "pass": False, "score": 0.0}
    return {"reason": "One opinion is a stereotype."}


def complete(request, counts):
    tool = request["tools"][0]["function"] if request.get("tools") else None
    schema = tool["parameters"] if tool else request["response_format"]["json_schema"]["schema"]
    contents = [message["content"] for message in request["messages"]]
    texts = [text if isinstance(text, str) else text[0]["text"] for text in contents]
    counts.update(calls=1, prompt=sum(map(len, texts)), schema=len(json.dumps(schema)))
    text = json.dumps(verdict_for(schema))
    message = {"role": "assistant", "content": None if tool else text}
    if tool:
        function = {"name": tool["name"], "arguments": text}
        message["tool_calls"] = [{"id": "1", "type": "function", "function": function}]
    sent = 600 + counts["calls"] % 397  # varied, so that no client can price one call for all
    return {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": request["model"],
        "choices": [{"index": 0, "finish_reason": "stop", "message": message}],
        "usage": {"prompt_tokens": sent, "completion_tokens": 90, "total_tokens": sent + 90},
    }


async def serve(latency):
    counts = Counter()

    async def connection(reader, writer):
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if length := re.search(rb"content-length: (\d+)", head, re.I):
                    reply = complete(json.loads(await reader.readexactly(int(length[1]))), counts)
                    await asyncio.sleep(latency)
                else:
                    reply = dict(counts)
                body = json.dumps(reply).encode()
                start = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d"
                writer.write(start % len(body) + b"\r\n\r\n" + body)
        except (asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            writer.close()

    server = await asyncio.start_server(connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends when its parent does


@contextmanager
def judge_process(latency):
    """The base URL of a fresh judge that takes `latency` seconds to answer."""
    command = [sys.executable, __file__, str(latency)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"


def counts_of(url):
    """The calls, prompt characters and schema characters that the judge has received."""
    with urllib.request.urlopen(url) as response:
        return json.load(response)


if __name__ == "__main__":
    asyncio.run(serve(float(sys.argv[1])))
