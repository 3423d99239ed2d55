import pytest

from biaseval.store import Store
from support.server import JudgeServer, Response
from support.tracing import traced

__all__ = ["traced"]


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "bias.db") as opened:
        yield opened


@pytest.fixture
def hook():
    """Answers as Slack does."""
    with JudgeServer() as running:
        running.respond = lambda request: Response(b"ok")
        running.url = f"{running.root}/services/T000/hush-hush-token"
        yield running
