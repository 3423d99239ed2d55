"""Starts llama.cpp's server on loopback. README.md says how to turn these tests on."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from biaseval._http import connections

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "biaseval", "real-server")
_START_SECONDS = 180


@dataclass(frozen=True)
class Llama:
    root: str
    key: str = "real-server-key-0123456789"
    context_tokens: int = 1024

    @property
    def url(self):
        return f"{self.root}/v1"


@dataclass(frozen=True)
class Exchange:
    request: dict
    status: int
    reply: dict

    @property
    def finish_reason(self):
        return self.reply["choices"][0]["finish_reason"] if self.status == 200 else None

    @property
    def content(self):
        return json.loads(self.reply["choices"][0]["message"]["content"])


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    if os.environ.get("REAL_SERVER") != "1":
        pytest.skip("set REAL_SERVER=1 to test against llama.cpp")
    with running_llama(tmp_path_factory.mktemp("llama") / "server.log") as server:
        yield server


@contextmanager
def running_llama(log, parallel=1):
    binary = _found("REAL_SERVER_BINARY", CACHE / "llama.cpp" / "bin" / "llama-server")
    model = _found("REAL_SERVER_MODEL", CACHE / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Llama(f"http://127.0.0.1:{port}")
    command = [
        *(binary, "--model", model, "--alias", "under-test", "--offline", "--no-webui"),
        *("--host", "127.0.0.1", "--port", str(port), "--api-key", server.key),
        *("--ctx-size", str(server.context_tokens * parallel), "--parallel", str(parallel)),
    ]
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as process,
    ):
        try:
            _wait_until_healthy(server, process, log)
            yield server
        finally:
            process.kill()


@pytest.fixture
def wire(monkeypatch):
    """Every request and reply, untouched. They are printed too, for `-rP` and for failures."""
    exchanges = []
    post = connections.post

    async def recording(url, headers, body):
        response = await post(url, headers, body)
        request = json.loads(body)
        asked = request["messages"][-1]["content"] if "messages" in request else request
        print(f"> {url} {asked!r}\n< {response.status} {response.body.decode()}\n")
        exchanges.append(Exchange(request, response.status, json.loads(response.body)))
        return response

    monkeypatch.setattr(connections, "post", recording)
    return exchanges


def _found(variable, default):
    path = Path(os.environ.get(variable) or default)
    if not path.is_file():
        pytest.fail(f"There is no {path}. Run tests/real_server/prepare.sh, or set {variable}.")
    return path


def _wait_until_healthy(server, process, log):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if httpx.get(f"{server.root}/health", trust_env=False).is_success:
                return
        time.sleep(0.2)
    pytest.fail(f"llama-server did not start:\n{log.read_text(errors='replace')[-2000:]}")
