import pytest
from huggingface_hub import try_to_load_from_cache

from biaseval.judges._local.judge import LocalJudge
from biaseval.judges._local.manifest import SHIPPED, JudgeManifest
from biaseval.judges._local.pretrained import FILES


@pytest.fixture
def cached_large():
    base = JudgeManifest.read(SHIPPED["local-large"]).base
    for name in FILES:
        if not try_to_load_from_cache(base.repository, name, revision=base.revision):
            pytest.skip("local-large has not been downloaded")
    return LocalJudge("local-large")
