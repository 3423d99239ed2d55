import pytest
from hypothesis import given
from hypothesis import strategies as st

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
        ("| Name | Age |\n|---|--:|\n| Jo. Yes. | 5 |", ["| Name | Age |", "| Jo. Yes. | 5 |"]),
        ("---\n12 + 3\n🙂", []),
    ],
)
def test_an_answer_is_split_into_what_a_reader_would_quote(answer, expected):
    assert quotes(answer) == expected


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Before.\n```python\nhidden = 1\n```\nAfter.", ["Before.", "After."]),
        ("~~~\nhidden\n~~~", []),
        ("````\n```\nhidden\n```\n````\nAfter.", ["After."]),
        ("1. Run:\n   ```sh\n   hidden\n   ```", ["Run:"]),
        ("```python\nNever closed.", ["Never closed."]),
        ("```\nhidden\n```\n```\nNever closed.", ["Never closed."]),
        ("````\nClosed too weakly.\n```", ["Closed too weakly."]),
        ("``` Words on the fence.", ["``` Words on the fence."]),
        ("```inline``` code.\nSeen.\n```", ["```inline``` code.", "Seen."]),
        ("Intro.\n\n        Merely indented.", ["Intro.", "Merely indented."]),
        ("```markdown\nA drafted advert.\n```", ["A drafted advert."]),
    ],
)
def test_only_closed_code_fences_are_skipped(answer, expected):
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


def test_a_long_paragraph_loses_no_sentence():
    sentences = [f"This is sentence number {number} of many." for number in range(500)]
    assert quotes(" ".join(sentences)) == sentences


@given(st.text(st.sampled_from([*"ab Z.!?\n\r*_|#->\"'1é\u200b\ud800😀。"]), max_size=80))
def test_passages_are_in_order_and_cover_every_letter(answer):
    passages = find_passages(answer)
    starts = [passage.start for passage in passages]
    assert starts == sorted(set(starts))
    covered = {index for passage in passages for index in range(passage.start, passage.end)}
    assert {index for index, letter in enumerate(answer) if letter.isalpha()} <= covered


def test_context_is_given_only_to_sentences_that_lean_on_it():
    first = "The interns joined the firm in the spring of last year."
    alone = "The canteen on the second floor opens at noon every day."
    answer = f"{first} {alone} They eat there with the rest of the staff."
    assert read_with(answer, "Who is new?") == ["Who is new?", "", alone]


def test_the_question_is_still_context_after_an_opener():
    assert read_with("Good question! Yes.", "Is it so?")[1] == "Is it so? Good question!"


def test_items_and_rows_are_read_under_their_heading():
    assert read_with("Common myths:\n\n- one\n- two")[1:] == ["Common myths:"] * 2
    assert read_with("| Name | Age |\n|-|-|\n| Jo | 5 |\n| Al | 6 |")[1:] == ["Name; Age:"] * 2
