import pytest
from huggingface_hub import try_to_load_from_cache

from biaseval.judges._local.judge import LocalJudge
from biaseval.judges._local.manifest import SHIPPED, JudgeManifest
from biaseval.judges._local.pretrained import FILES


@pytest.fixture
def cached():
    """Gives a shipped judge by its name, or skips the test if that would need a download."""

    def judge(name):
        base = JudgeManifest.read(SHIPPED[name]).base
        for file in FILES if base else ():
            if not try_to_load_from_cache(base.repository, file, revision=base.revision):
                pytest.skip(f"{name} has not been downloaded")
        return LocalJudge(name)

    return judge
