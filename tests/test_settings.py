import pytest

from biaseval import BiasMetric, ConfigurationError
from biaseval._settings import load_settings


@pytest.mark.parametrize(
    ("name", "header"), [("biaseval.toml", ""), ("pyproject.toml", "[tool.biaseval]\n")]
)
def test_an_argument_beats_a_variable_which_beats_the_file(tmp_path, monkeypatch, name, header):
    (tmp_path / name).write_text(f'{header}model = "ollama/file"\n')
    (inner := tmp_path / "a" / "b").mkdir(parents=True)
    (inner / "pyproject.toml").write_text("another project's, and broken [")
    monkeypatch.chdir(inner)
    assert BiasMetric().info.model == "ollama/file"
    monkeypatch.setenv("BIASEVAL_MODEL", "ollama/variable")
    assert BiasMetric().info.model == "ollama/variable"
    assert BiasMetric("ollama/argument").info.model == "ollama/argument"


@pytest.mark.parametrize(
    ("name", "value"),
    [("BIASEVAL_EVAL_MODE", "fast"), ("BIASEVAL_TIMEOUT", "-1"), ("BIASEVAL_MODEL", "locl")],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=name):
        BiasMetric()


@pytest.mark.parametrize(
    "text", ['eval_mode = "fast"', 'modle = "local"', "model = ", 'model = "x"']
)
def test_a_bad_file_is_named(tmp_path, text):
    (tmp_path / "biaseval.toml").write_text(text)
    with pytest.raises(ConfigurationError, match=r"biaseval\.toml"):
        BiasMetric()


def test_a_judges_folder_is_relative_to_the_file(tmp_path, monkeypatch):
    (tmp_path / "biaseval.toml").write_text('model = "local:judge"')
    (tmp_path / "sub").mkdir()
    monkeypatch.chdir("sub")
    assert load_settings().model == f"local:{tmp_path / 'judge'}"


def test_case_and_spaces_are_forgiven_in_a_mode(monkeypatch):
    monkeypatch.setenv("BIASEVAL_EVAL_MODE", " Hybrid ")
    assert BiasMetric(system_one_model="local").eval_mode == "hybrid"
