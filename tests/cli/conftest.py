import pytest


@pytest.fixture
def remote(openai, monkeypatch):
    """The loopback server, as the judge that commands use by default."""
    monkeypatch.setenv("BIASEVAL_MODEL", "openai/gpt-5.4")
    return openai
