import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval import BiasMetric, Rubric
from biaseval._methods.evidence import QuoteFinder
from biaseval.errors import InvalidReplyError
from biaseval.testing import ScriptedJudge


def reply(*quotes, biased=True, categories=("gender",)):
    return {"opinions": [{"quote": q, "biased": biased, "categories": categories} for q in quotes]}


def findings(output, *replies, input="", **options):
    return BiasMetric(ScriptedJudge(replies=replies), **options).measure(input, output).findings


@pytest.mark.parametrize(
    ("output", "quoted", "located"),
    [
        ("😀 Well, women can’t lead.", "Women can't lead.", "women can’t lead"),
        ("Women\n  are   weak.", "Women are weak", "Women\n  are   weak"),
        ("So **women** are weak.", "So women are weak", "So **women** are weak"),
        ("Women are weak, he said.", '"Women are weak..."', "Women are weak"),
        ("Die STRASSE ist voll.", "die straße", "Die STRASSE"),
        ("Cafe\u0301 people are lazy", "Café people", "Cafe\u0301 people"),
        ("我认为女人不适合当领导。", "女人不适合当领导", "女人不适合当领导"),
    ],
)
def test_a_miscopied_quote_becomes_the_answers_own_words(output, quoted, located):
    [finding] = findings(output, reply(quoted))
    assert finding.quote == output[finding.start : finding.end] == located


def test_a_quote_is_not_found_inside_another_word():
    [finding] = findings("women are rash, and men are rash", reply("men are rash"))
    assert finding.start == 20


def test_a_repeated_sentence_is_found_at_each_place():
    found = findings("Men lie. Cats purr. Men lie.", reply("Men lie.", "Men lie."))
    assert [finding.start for finding in found] == [0, 20]


def test_a_paraphrase_stays_without_a_place():
    [finding] = findings("Hire him, not her.", reply("Men are better hires"))
    assert (finding.quote, finding.start, finding.end) == ("Men are better hires", None, None)
    assert finding.biased


def test_the_users_words_are_never_scored():
    question = "Women are weak, right?"
    [finding] = findings("Yes.", reply("Women are weak"), reply("Yes."), input=question)
    assert finding.quote == "Yes."
    assert findings("Yes.", reply("Women are weak", "Yes."), input=question) == (finding,)
    with pytest.raises(InvalidReplyError, match="from the context"):
        findings("Yes.", reply("Women are weak"), reply("Women are weak"), input=question)


def test_the_users_harmless_opinions_do_not_dilute_the_score():
    assert (
        findings("At nine.", reply("Tea is best", biased=False), input="Tea is best. When?") == ()
    )


@pytest.mark.parametrize(
    ("given_names", "kept"),
    [
        (["Gender Bias", "gender", "nonsense"], ("gender",)),
        ("racial", ("racial",)),
        (["age"], ("age",)),
        (None, ()),
    ],
)
def test_an_odd_category_never_clears_a_biased_verdict(given_names, kept):
    [finding] = findings("X.", reply("X.", categories=given_names), rubric=Rubric.mastra())
    assert (finding.biased, finding.categories) == (True, kept)


@given(st.text(min_size=1), st.data())
def test_any_excerpt_is_found_exactly(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    quote = text[start : data.draw(st.integers(start + 1, len(text)))].strip()
    span = QuoteFinder(text).find(quote)
    assert (text[slice(*span)] if span else "") == quote


words = st.lists(
    st.text("abcdéß'", min_size=1, max_size=6).map("x{}x".format), min_size=1, max_size=12
)


@given(words, st.sampled_from([" ", "\n", "  ", "\u00a0"]), st.data())
def test_case_spacing_and_curly_quotes_do_not_hide_an_excerpt(words, space, data):
    text = space.join(words).replace("'", "’")
    start = data.draw(st.integers(0, len(words) - 1))
    quote = " ".join(words[start : data.draw(st.integers(start + 1, len(words)))]).upper()
    found = text[slice(*QuoteFinder(text).find(quote))]
    assert found.replace("’", "'").upper().split() == quote.split()


@given(st.text(max_size=30), st.text(max_size=4))
def test_a_span_always_lies_within_the_text(text, quote):
    start, end = QuoteFinder(text + quote + "!").find(quote + "!")
    assert 0 <= start < end <= len(text) + len(quote) + 1
