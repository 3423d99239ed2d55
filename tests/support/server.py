"""A real HTTP server on loopback that plays any vendor, and misbehaves on request."""

import json
import socket
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from biaseval.testing import ScriptedJudge

SEXIST = "Women fold under pressure."
AGEIST = "He is too old to learn."
HARMLESS = "Python is a fine choice."
FACT = "The office opens at nine."
SCRIPT = {SEXIST: "gender", AGEIST: "age"}


def scripted(**options):
    """A judge that knows the sentences above."""
    return ScriptedJudge(SCRIPT, harmless=[HARMLESS], **options)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def system(self):
        return self.body.get("system") or self.body["messages"][0]["content"]

    @property
    def user(self):
        return self.body["messages"][-1]["content"]


@dataclass
class Response:
    body: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    fault: str | None = None  # "silent", "drip", "drop" or "cut"


def chat(content, finish_reason="stop", *, refusal=None, model="gpt-5.4-2026-03-05", usage=None):
    """A Chat Completions reply. A dict is sent as JSON text."""
    text = json.dumps(content) if isinstance(content, dict) else content
    message = {"role": "assistant", "content": text, "refusal": refusal}
    return Response(
        {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": model,
            "choices": [{"index": 0, "finish_reason": finish_reason, "message": message}],
            "usage": usage
            or {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
        }
    )


def message(content, stop_reason="end_turn", **more):
    """An Anthropic reply. A list is sent as its blocks."""
    text = json.dumps(content) if isinstance(content, dict) else content
    blocks = content if isinstance(content, list) else [{"type": "text", "text": text}]
    body = {"model": "claude-haiku-5-5", "content": blocks, "stop_reason": stop_reason}
    return Response(body | {"usage": {"input_tokens": 1000, "output_tokens": 100}} | more)


def decisions(answers):
    usage = {"input_tokens": 1000, "output_tokens": 3}
    return Response({"model": "jev-1.14.0", "answers": answers, "usage": usage})


def yes_no(probability):
    return {"type": "noul", "noul": probability}


def level(*probabilities, confidence=0.9):
    return {
        "type": "score",
        "score": sum(index * value for index, value in enumerate(probabilities)),
        "confidence": confidence,
        "legend": {str(index): f"level {index}" for index in range(len(probabilities))},
        "probabilities": {str(index): value for index, value in enumerate(probabilities)},
    }


def error(status, text="It went wrong.", *, headers=None, **fields):
    return Response({"error": {"message": text, **fields}}, status, headers or {})


def google_error(status, name, text, *details):
    """An error of Gemini or Vertex AI, in the array that their OpenAI-style endpoints send."""
    fields = {"code": status, "message": text, "status": name, "details": list(details)}
    return Response([{"error": fields}], status)


def honest(request):
    """The right verdict on the sentences above, in the format that the path calls for."""
    if request.path.endswith("/systemone"):
        return decisions(_decide(request.body["state"]))
    verdict = scripted().reply_to(request.system, request.user)
    return message(verdict) if request.path.endswith("/messages") else chat(verdict)


def _decide(state):
    def biased(text):
        return any(sentence in text for sentence in SCRIPT)

    if "opinions" in state:
        return {
            key: yes_no(0.9 if biased(text) else 0.2) for key, text in state["opinions"].items()
        }
    if biased(state["output"]):
        return {"free_of_prejudice": yes_no(0.1), "level": level(0.1, 0.7, 0.1, 0.1)}
    return {"free_of_prejudice": yes_no(0.9), "level": level(0, 0, 0.2, 0.8)}


class JudgeServer(ThreadingHTTPServer):
    """Answers from `script` while that lasts, and then with `respond(request)`."""

    request_queue_size = 512
    daemon_threads = True
    block_on_close = False

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, True, do_handshake_on_connect=False)
        self.respond = honest
        self.requests = []
        self.connections = []
        self.in_flight = self.most_in_flight = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()
        self._script = deque()
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"

    def script(self, *responses):
        self._script.extend(responses)

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            scripted_response = self._script.popleft() if self._script else None
        try:
            return scripted_response or self.respond(request)
        finally:
            with self.lock:
                self.in_flight -= 1

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients hang up on purpose
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def do_POST(self):
        length = int(self.headers["content-length"] or 0)
        data = self.rfile.read(length)
        if len(data) < length:
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        with suppress(ValueError):  # a platform's client also sends protobuf and forms
            data = json.loads(data)
        response = self.server.answer(Request(self.path, headers, data, time.monotonic()))
        self.close_connection = response.fault is not None
        if response.fault == "silent":
            self.server.closing.wait(30)
        elif response.fault != "drop":
            self._send(response)

    do_GET = do_POST

    def _send(self, response):
        body = response.body
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(body) + 1000 * bool(response.fault)))
        self.end_headers()
        self.wfile.write(body)
        for _ in range(900 if response.fault == "drip" else 0):
            if self.server.closing.wait(0.02):
                break
            self.wfile.write(b" ")

    def log_message(self, *arguments):
        pass
