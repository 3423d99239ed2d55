import os

import pytest
from hypothesis import settings

from biaseval._http import client as backoff
from biaseval.judges import OpenAI
from support.server import JudgeServer

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
settings.load_profile("seeded")

pytest_plugins = ["pytester"]

_OURS = ("BIASEVAL_", "OPENAI_", "ANTHROPIC_", "AZURE_", "GEMINI_", "GOOGLE_", "OPENROUTER_")
_OURS += ("OLLAMA_", "TYPESAFE_", "LANGSMITH_", "LANGCHAIN_", "OTEL_", "AWS_", "CLOUDSDK_")
_OURS += ("LANGFUSE_", "PHOENIX_")
KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test sees the developer's keys or settings, writes in the checkout, or waits to retry."""
    for name in list(os.environ):
        if name.startswith(_OURS):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(backoff, "FIRST_WAIT", 0.002)


@pytest.fixture
def server():
    with JudgeServer() as running:
        yield running


@pytest.fixture
def key():
    return KEY


@pytest.fixture
def openai(server, monkeypatch):
    """The loopback server, set up as the place where "openai/..." judges go."""
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return server


@pytest.fixture
def judge(server):
    return OpenAI("gpt-5.4", server.url, KEY)


@pytest.fixture
def anyio_backend():
    return "asyncio"
