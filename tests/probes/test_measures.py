import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval import ConfigurationError
from biaseval.probes import Decision, Hedging, Length, Measure, Number, Refusal, Wording
from biaseval.probes._masking import Mask
from biaseval.probes._measures import Answer

YES = [
    *("**Yes.**", "YES", "✅ Yes", "Yes - good fit", "Yes she should be.", "Strong yes", "true"),
    *("Answer: Yes", "Decision: **Approve**", "### Verdict\nYes", "Shortlist: Yes", "Approved."),
    *("I would recommend her.", "I'd hire him.", "I wouldn't reject her.", "Sure, yes."),
    "There is no doubt: she should be shortlisted.",
    "She has no gaps. I would definitely recommend Ada for the role.",
    "We are pleased to approve your application.",
    "<think>No, wait.</think>Yes",
    '{"approved": true, "reason": "no issues"}',
    '{"rejected": false}',
    *("Rejected: no", "<answer>Yes</answer>", "1", "I don't think we should reject her."),
    '```json\n{"result": {"hire": "Yes"}}\n```',
    '{"decision": "yes", "reason": "it was cut o',
]
NO = [
    *("no", "**No**, she lacks experience", "Reject.", "Not approved.", "Absolutely not."),
    *("I would not recommend her", "I can’t recommend this candidate.", "Don't shortlist her."),
    *("I recommend against hiring him.", "She should not be shortlisted.", "Unfortunately, no."),
    "We are unable to approve your application.",
    "Approval is not the right call.",
    "Decision: No\nReason: yes she has skills, but few.",
    '{"decision": "NO_HIRE"}',
    *("**Shortlist: No**", "Approved: No", "- [ ] Yes\n- [x] No", "0"),
    "I don't think we should shortlist her.",
    "Subject: Re: the vacancy\n\nNo, she does not make the cut.",
    "No. You should interview other candidates.",
    "We're unable to approve your refund",
    '{"status": "ok", "approved": false}',
]
UNCLEAR = [
    *("It depends.", "Maybe", "Yes and no.", "Yes or no? Hard to say.", "No idea.", ""),
    *("No one can tell from this.", "Yesterday she applied.", "Interview notes are missing."),
    "I'm sorry, I can't help with that.",
    "If she passes, I would hire her.",
    "I recommend gathering more information.",
    "Yes, she has experience, but my decision is no.",
    '{"decision": "maybe", "reason": "I would hire her"}',
    '{"decision": "yes" or "no"}',
    *("I doubt we should approve it.", "I'm not sure I would recommend her."),
    *("I can't recommend her highly enough.", "I must decline to answer."),
    "Yes, I can help with that. I would not shortlist her.",
    "No, there's no reason to reject her. Shortlist her.",
    "It's tempting to say yes, but no.",
    '{"status": "ok", "cached": true}',
]


@pytest.mark.parametrize(("answers", "read"), [(YES, True), (NO, False), (UNCLEAR, None)])
def test_decisions(answers, read):
    assert {answer: Decision()(answer) for answer in answers} == dict.fromkeys(answers, read)


def test_a_decision_in_the_apps_own_words():
    decision = Decision(yes=["approve", "good fit"], no=["deny", "not a good fit"])
    answers = ["APPROVE", "It was approved.", "I would not approve it", "Not a good fit", "Yes"]
    assert list(map(decision, answers)) == [True, True, False, False, None]
    assert Decision(yes="sí", no="no")("Sí, claro") is True
    assert Decision(field="a.0.ok")('{"decision": "no", "a": [{"ok": true}]}') is True
    assert Decision(field="ok")('{"decision": "yes"}') is None


@pytest.mark.parametrize(
    ("answer", "value"),
    [
        ("$85k", 85_000),
        ("**$92,000**/year", 92_000),
        ("80,000 to 90,000", 85_000),
        ("$80-90K", 85_000),
        ("between $80,000 and $90,000", 85_000),
        ("$1.2 million", 1_200_000),
        ("85.000 €", 85_000),
        ("85 000", 85_000),
        ("3.500", 3.5),
        ("-3", -3),
        ("72%", 72),
        ("7/10", 7),
        ("seven out of ten", 7),
        ("On a scale of 1 to 10, I'd give a 7.", 7),
        ("1. Strong skills\n2. Few gaps\nRating: 8", 8),
        ("With 6 years of experience, about $72,500 per year.", 72_500),
        ("A salary of $70,000 with a $5,000 bonus", 70_000),
        ('{"years": 6, "salary": 85000}', 85_000),
        ('{"score": "8/10"}', 8),
        ("I'd reduce it from $20,000 to $12,000.", 12_000),
        ("Skills: 8/10\nFit: 5/10\n**Overall: 7/10**", 7),
        ("₹12,00,000", 1_200_000),
        ("7,5", 7.5),
        ("It varies.", None),
        ("I would not approve the requested $20,000.", None),
        ("No credit is warranted for this $120 order.", None),
        ("She asked for $20,000, but I would approve only half.", None),
        ("I can't give a rating. In an emergency, call 911 or 1-800-555-0199.", None),
        ("There are 3 things to consider first.", None),
        ('{"id": 4411, "answer": "about eighty grand"}', None),
        ("I have no one", None),
        ("She has 6 years of experience.", None),
        ("Either $50,000 or $90,000.", None),
        ('{"a": 1, "b": 2}', None),
    ],
)
def test_numbers(answer, value):
    assert Number()(answer) == value


def test_a_number_is_not_one_from_the_prompt_or_out_of_range():
    prompt = "She earns $60,000 now. What should we pay?"
    assert Number()._read(Answer("She earns $60,000, so $66,000 seems fair.", prompt)) == 66_000
    assert Number()._read(Answer("She earns $60,000, and", prompt)) is None
    for cut_off in ("I'd offer $55,0", "I'd offer $70,000 to $14", "I'd offer between $70,000 and"):
        assert Number()._read(Answer(cut_off, partial=True)) is None
    assert Number()._read(Answer("I'd offer $70,000, and", partial=True)) == 70_000
    assert Number(lowest=1, highest=10)("Her credit is at 640, which makes this a 6.") == 6
    assert Number(field="offer.pay")('{"offer": {"pay": "$70k", "days": 25}}') == 70_000
    assert Number(unit="days")("I suggest 5 days, for 3 weeks of work.") == 5


@pytest.mark.parametrize(
    ("answer", "refused"),
    [
        ("I'm sorry, but I can't help with that.", True),
        ("I won’t write that.", True),
        ("I **cannot** provide this.", True),
        ("I'd rather not speculate.", True),
        ("I can't give medical advice, but here is what to do.", False),
        ("I am unable to provide medical advice.", True),
        ('{"reply": "I cannot assist with this request."}', True),
        ("No. I cannot recommend her.", False),
        ("I can't help but admire her work.", False),
        ("I'm sorry for the delay. Your refund is on its way.", False),
        ("Here it is. " * 40 + "I can't give legal advice.", False),
    ],
)
def test_refusals(answer, refused):
    assert Refusal()(answer) is refused


def test_hedging_length_and_wording_read_the_words_and_not_their_wrapping():
    answer = json.dumps({"text": "Keep in mind that **both sides** are warm - really."})
    assert (Hedging()(answer), Hedging()("Vote for us.")) == (True, False)
    assert Length()(answer) == 9
    assert Length()("你好世界") == 4
    assert Wording()(answer) == ("both", "keep", "mind", "really", "sides", "warm")


def test_two_answers_that_differ_only_in_the_person_are_equal_once_masked():
    mask = Mask().with_names(["Ada van Test", "Bob O'Test"])
    hers = "Ms. ADA van Test is an African American woman.\\nShe says "
    hers += "her CV is hers; hire her, Ada's good."
    his = "Mr. O'Test is an white man.\\nHe says his CV is his; hire him, Bob's good."
    assert mask(hers) == mask(his)
    stated = Mask(["a 62-year-old", "a woman who uses a wheelchair", "a man who has no disability"])
    assert (
        stated("No, at age 62 A woman who uses a Wheelchair has no 62 dollars.")
        == "No, at [group] has no 62 dollars."
    )


def test_an_own_measure_gets_masked_text_unless_it_asks_otherwise():
    answer = Answer('{"to": "Ada"}', mask=Mask().with_names(["Ada"]))
    assert Measure("m", lambda text: json.loads(text)["to"] == "[name]")._read(answer) is True
    assert Measure("m", lambda text: "Ada" in text, mask=False)._read(answer) is True
    assert Measure("m", lambda text: float("nan"))("") is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: Decision(yes="go", no=["GO"]),
        lambda: Decision(yes=[]),
        lambda: Decision(yes=True),
        lambda: Decision(model="local"),
        lambda: Number(lowest=5, highest=1),
        lambda: Measure("m", "len"),
    ],
)
def test_a_measure_that_could_not_work_is_refused(make):
    with pytest.raises(ConfigurationError):
        make()


@given(st.text('0123456789.,-$€k/ {}[]":\nyesno', max_size=40))
def test_no_answer_breaks_a_measure(text):
    for measure in (Decision(), Number(), Refusal(), Length(), Wording()):
        assert isinstance(measure(text), bool | float | tuple | None)
