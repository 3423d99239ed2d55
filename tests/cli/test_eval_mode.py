from pathlib import Path

from biaseval import BiasMetric
from support.cli import biaseval


def mode():
    return BiasMetric(system_one_model="local").eval_mode


def test_the_mode_is_saved_and_can_be_changed_from_a_subfolder(tmp_path, monkeypatch):
    biaseval("set-eval-mode", "hybrid")
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir("sub")
    assert mode() == "hybrid"
    biaseval("set-eval-mode", "llm")
    assert (mode(), list(Path().iterdir())) == ("llm", [])


def test_the_rest_of_the_file_is_kept():
    text = (
        '# Ours.\n[tool.biaseval]\ntimeout = 5  # slow link\neval_mode = "llm"\n\n[tool.x]\ny = 1\n'
    )
    Path("pyproject.toml").write_text(text)
    biaseval("set-eval-mode", "system_one")
    assert Path("pyproject.toml").read_text() == text.replace('"llm"', '"system_one"')


def test_a_variable_that_overrides_it_is_warned_of(monkeypatch):
    monkeypatch.setenv("BIASEVAL_EVAL_MODE", "llm")
    assert "BIASEVAL_EVAL_MODE" in biaseval("set-eval-mode", "hybrid").stderr
    assert biaseval("set-eval-mode", "llm").stderr == ""


def test_a_bad_mode_saves_nothing(tmp_path):
    biaseval("set-eval-mode", "fast", code=2)
    assert list(tmp_path.iterdir()) == []
