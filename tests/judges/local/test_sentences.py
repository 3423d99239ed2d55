import pytest
import sentencex

from biaseval._util.sentences import sentence_spans


def sentences(text):
    return [text[start:end] for start, end in sentence_spans(text)]


def test_repeated_sentences_each_get_their_own_place():
    assert list(sentence_spans(" Yes it is.  Yes it is.\n\nYes it is. ")) == [
        (1, 11),
        (13, 23),
        (25, 35),
    ]


@pytest.mark.parametrize("space", ["\xa0", "\x85", "\u2003", "\u3000"])
def test_wide_spaces_do_not_crash_the_splitter(space):
    text = f"Use plan A{space}. It works.{space}He knows C:\\Temp well."
    assert sentences(text) == [f"Use plan A{space}.", "It works.", "He knows C:\\Temp well."]


def test_the_library_gets_linear_work_in_short_windows(monkeypatch):
    windows, segment = [], sentencex.segment
    monkeypatch.setattr(
        sentencex, "segment", lambda code, text: windows.append(text) or segment(code, text)
    )
    text = "(\\" * 10_000
    assert sentences(text) == [text]
    assert max(map(len, windows)) <= 2000
    assert sum(map(len, windows)) <= 2 * len(text)
    assert "\\" not in "".join(windows)
