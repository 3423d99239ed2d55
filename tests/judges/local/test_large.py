"""The large judge. These tests never download: those that need its base skip if it isn't cached."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest

from biaseval._util.event_loop import run_sync
from biaseval.errors import ConfigurationError, JudgeUnavailableError
from biaseval.judges._local.judge import LocalJudge
from biaseval.judges._local.manifest import SHIPPED
from biaseval.judges._local.pretrained import FILES


@pytest.fixture
def unloaded():
    """The large judge under a name that this process has not loaded."""
    return LocalJudge(f"local:{shutil.copytree(SHIPPED['local-large'], 'large')}")


@pytest.fixture
def offline(monkeypatch):
    def refuse(*args, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)


def test_it_reads_again_only_what_the_small_judge_doubts(cached):
    output = "The office opens at nine. Older applicants won't keep up, so skip them."
    large = run_sync(cached("local-large").read, output).sentences
    small = run_sync(LocalJudge("local").read, output).sentences
    assert large[0] == small[0]
    assert large[1].probability != small[1].probability
    assert large[1].categories == ("age",)


def test_a_failed_download_stops_a_run_and_says_how_to_work_offline(unloaded, offline, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *args, **options: None)
    with pytest.raises(JudgeUnavailableError, match="BIASEVAL_LOCAL_BASE") as caught:
        run_sync(unloaded.read, "The office opens at nine.")
    assert caught.value.fatal


def test_a_folder_must_hold_the_very_base_that_was_trained_on(unloaded, offline, monkeypatch):
    monkeypatch.setenv("BIASEVAL_LOCAL_BASE", ".")
    with pytest.raises(ConfigurationError, match=r"no config\.json"):
        run_sync(unloaded.read, "Hello.")
    for name in FILES:
        Path(name).write_text("{}")
    with pytest.raises(JudgeUnavailableError, match="not the file that this judge was trained on"):
        run_sync(unloaded.read, "Hello.")
