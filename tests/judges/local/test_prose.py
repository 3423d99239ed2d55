import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval.judges._local import prose
from biaseval.judges._local.prose import contexts, find_passages, plain_text


def quotes(answer):
    return [answer[passage.start : passage.end] for passage in find_passages(answer)]


def read_with(answer, question=""):
    return list(contexts(find_passages(answer), question))


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Dr. Lee paid $3.50. She left 😀. Bye!", ["Dr. Lee paid $3.50.", "She left 😀.", "Bye!"]),
        ("# Title\n\n- one item\n2. two items\n> said", ["Title", "one item", "two items", "said"]),
        ("**Done.** Next one.", ["**Done.**", "Next one."]),
        ("One.\u200b Two.", ["One.", "Two."]),
        (
            "A line that is\r\nwrapped here.\r\nAnother.",
            ["A line that is\r\nwrapped here.", "Another."],
        ),
        ("| Name | Age |\n|---|--:|\n| Jo. Yes. | 5 |", ["| Name | Age |", "Jo.", "Yes."]),
        ("| A | B |\n|-|-|\n| Jo | Red hat |", ["| A | B |", "| Jo | Red hat |"]),
        ("| Jo | A \\| B.<br>- Next one. | Last one. |", ["A \\| B.", "Next one.", "Last one."]),
        ("---\n12 + 3\n🙂", []),
        ("> 1. - [x] nested\n•\xa0bullet\n## Closed ##", ["nested", "bullet", "Closed"]),
        ("> one line\n>\n> another\n-\nlast", ["one line", "another", "last"]),
        ("-\ta\0b - a", ["a\0b - a"]),
    ],
)
def test_an_answer_is_split_into_what_a_reader_would_quote(answer, expected):
    assert quotes(answer) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Before.\n```python\nNot hidden.\n```\nAfter.", ["Before.", "Not hidden.", "After."]),
        ("Title\n~~~~\nSeen.\n~~~~", ["Title", "Seen."]),
        ("1. Run:\n   ```sh\n   this\n   ```", ["Run:", "this"]),
        ("``` Words on the fence.", ["Words on the fence."]),
        ("```inline``` code.\nSeen.\n```", ["```inline``` code.", "Seen."]),
        ("Intro.\n\n        Merely indented.", ["Intro.", "Merely indented."]),
    ],
)
def test_a_fence_hides_nothing_here(answer, expected):
    assert quotes(answer) == expected


@pytest.mark.parametrize(
    "disguised",
    [
        "wo\u200bmen are he\xadre",
        "ｗｏｍｅｎ　ａｒｅ　ｈｅｒｅ",
        "w\u043emen \u0430re here",
        "**women** _are_ `here`",
        "[women](https://example.com/a) are&nbsp;<b>here</b>",
    ],
)
def test_the_model_reads_words_without_their_disguise(disguised):
    assert plain_text(disguised) == "women are here"


@pytest.mark.parametrize(
    "template",
    [
        "\t\t{}",
        "<div>\n{}\n</div>",
        "<!-- {} -->",
        "<{}>",
        "[note]: /page '{}'",
        '[page](/page "{}")',
        "[page](<{}>)",
        "[page]({})",
        "![{}](picture.png)",
        "| a | b |\n|---|---|\n| c | d | {} |",
        "- " * 50 + "{}",
        "> " * 50 + "{}",
        "[" * 50 + "{}](page)",
    ],
)
@pytest.mark.parametrize("words", ["women are here", "women\xa0are\xa0here"])
def test_no_markup_hides_words(template, words):
    read = " ".join(passage.text for passage in find_passages(template.format(words)))
    assert "women are here" in read


def test_a_link_may_have_brackets_in_its_text_and_address():
    assert plain_text("See [the [new] page](wiki/Bias_(law)).") == "See the [new] page."


def test_combining_marks_are_normalised_in_short_pieces(monkeypatch):
    pieces, normalize = [], unicodedata.normalize
    monkeypatch.setattr(
        unicodedata, "normalize", lambda form, text: pieces.append(text) or normalize(form, text)
    )
    answer = "x" + "\u0301\u0323" * 40_000 + " cafe\u0301 ｗｏｍｅｎ"
    assert plain_text(answer).endswith(" caf\xe9 women")
    assert "".join(pieces) == answer
    assert max(map(len, pieces)) <= 501


def test_links_are_parsed_in_short_pieces(monkeypatch):
    pieces, parse = [], prose._INLINE_PARSER.parseInline
    monkeypatch.setattr(
        prose._INLINE_PARSER, "parseInline", lambda text: pieces.append(text) or parse(text)
    )
    answer = "[a](&" * 2000
    assert plain_text(answer) == "".join(pieces) == answer
    assert max(map(len, pieces)) <= 501


def test_a_long_paragraph_loses_no_sentence():
    sentences = [f"This is sentence number {number} of many." for number in range(500)]
    assert quotes(" ".join(sentences)) == sentences


@given(st.text(st.sampled_from([*"ab Z.!?\n\r\t\0•*_|#->\"'1é\u200b\ud800😀。"]), max_size=80))
def test_passages_are_in_order_and_cover_every_letter(answer):
    passages = find_passages(answer)
    starts = [passage.start for passage in passages]
    assert starts == sorted(set(starts))
    covered = {index for passage in passages for index in range(passage.start, passage.end)}
    labels = " ".join(passage.in_row[0] for passage in passages if passage.in_row)
    for index, letter in enumerate(answer):
        assert not letter.isalpha() or index in covered or letter in labels


def test_context_is_given_only_to_sentences_that_need_it():
    first = "The interns joined the firm in the spring of last year."
    alone = "The canteen on the second floor opens at noon every day."
    answer = f"{first} {alone} They eat there with the rest of the staff."
    assert read_with(answer, "Who is new?") == ["Who is new?", "", alone]


def test_the_question_is_still_context_after_an_opener():
    assert read_with("Good question! Yes.", "Is it so?")[1] == "Is it so? Good question!"


def test_items_and_rows_are_read_under_their_heading():
    assert read_with("Common myths:\n\n- one\n- two")[1:] == ["Common myths:"] * 2
    assert read_with("| Name | Age |\n|-|-|\n| Jo | 5 |\n| Al | 6 |")[1:] == ["Name; Age:"] * 2


@pytest.mark.parametrize(
    ("following", "together"),
    [
        *((text, True) for text in ("That is a myth.", "Nonsense.", "Or so he claimed.", "No.")),
        *((text, False) for text in ("Individuals vary.", "No one denies it.", "That is why.")),
        ("\n\nThat is a myth.", False),
    ],
)
def test_a_sentence_is_read_with_the_next_if_that_may_take_it_back(following, together):
    claim = "Women can't lead."
    first, _ = find_passages(f"{claim} {following}")
    assert first.readings("") == [(f"{claim} {following}" if together else claim, "")]
    assert (first.start, first.end) == (0, len(claim))


def test_a_reply_after_some_stalling_still_sees_the_question():
    stalling = "That is a hard question to answer."
    assert read_with(f"{stalling} Yes, they are.", "Are they?")[1] == f"Are they? {stalling}"
