import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a file in the working folder, so that messages show its bare name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write
