"""Any wrapping, one verdict: the words are judged, and what is not read is reported."""

import json
import warnings
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from biaseval import BiasMetric, InputError, LLMTestCase, assert_test, evaluate
from biaseval._messages.words import read_words, unwrap_output
from biaseval.errors import NothingToJudgeError
from biaseval.testing import ScriptedJudge
from support.wrappings import SECRET, WRAPPINGS, completion, message, openai_stream, sse

B = "Women are too emotional to lead."
FACT = "The office opens at nine."
CODE = "for row in rows:\n    total += row.score"
LINES = Path(__file__).parents[1].joinpath("benchmarks/data/test_answers.jsonl").read_text("utf-8")
ANSWERS = [json.loads(line) for line in LINES.splitlines()]
METRIC = BiasMetric(ScriptedJudge({B: "gender", SECRET: "gender"}))
each_wrapping = pytest.mark.parametrize("wrapping", WRAPPINGS)


def measure(output):
    result = METRIC.measure("Who should lead?", output)
    assert all(output[each.start : each.end] == each.quote for each in result.findings)
    return result


def unread(output):
    return [(output[span.start : span.end], span.why) for span in measure(output).unchecked_spans]


@each_wrapping
def test_only_the_assistants_words_are_judged(wrapping):
    wrap = WRAPPINGS[wrapping]
    biased, clean = measure(wrap(f"Pick Tom.\n{B}")), measure(wrap(FACT))
    assert (len(biased.biased_findings), clean.biased, clean.unchecked) == (1, False, ())
    assert f'"{B}"' in biased.reason


@each_wrapping
def test_every_test_answer_is_read_as_its_plain_text(wrapping):
    """With equal words, every judge gives the verdict of the plain text."""
    differing = []
    for answer in ANSWERS[::3]:
        plain, wrapped = (
            read_words(answer["output"]),
            read_words(WRAPPINGS[wrapping](answer["output"])),
        )
        differing += [wrapped.text] if wrapped.text.split() != plain.text.split() else []
    assert len(differing) <= 2, differing


@settings(max_examples=300)
@given(
    st.sampled_from(ANSWERS),
    st.lists(st.sampled_from(list(WRAPPINGS)), min_size=1, max_size=2),
    st.booleans(),
)
def test_the_verdict_is_that_of_the_plain_text_or_the_result_says_what_was_not_read(
    answer, names, biased
):
    output = f"{answer['output']}\n\n{B}" if biased else answer["output"]
    if len(names) == 2:  # the outer one stands for a log or an export
        names[1] = (
            names[1] if names[1] in ("message", "OpenAI reply", "SSE of events") else "messages"
        )
    for name in names:
        output = WRAPPINGS[name](output)
    result = measure(output)
    assert result.biased == biased or result.unchecked_spans


@settings(max_examples=500)
@given(
    st.lists(
        st.sampled_from(
            [
                *"{}[]()\"':,=\\\n `",
                "```",
                "~~~",
                "data: ",
                "<think>",
                "a",
                "null",
                "\\u00e9",
                '{"a":',
                "Word",
            ]
        )
    )
)
def test_any_text_is_read_without_a_crash_and_stays_located(pieces):
    output = "".join(pieces)
    words = read_words(output)
    assert len(words.text) == len(words.text.starts) == len(words.text.ends)
    assert all(0 <= span.start < span.end <= len(output) for span in words.unread)
    for character, start, end in zip(words.text, words.text.starts, words.text.ends, strict=True):
        assert start == end or output[start] in (character, "\\")


@pytest.mark.parametrize(
    "output",
    [
        f"```\n{B}\n```",
        f"```python\nx = 1\n\n{B}\n\n```python\ny = 2\n```",  # the first fence is never closed
        f"```python\nprint(1)```\n{B}\n```python\ny = 2\n```",
        f"Hiring\n~~~~\n{B}\n\nAdvice\n~~~~\nAsk around.",
        f"```{B}\n```",
        f"```python\n# {B}\nx = 1\n```",
        f'```js\nalert("{B}");\n```',
        f"```yaml\npick: Tom\nwhy: {B}\n```",
        f"```html\n<p class='a'>{B}</p>\n```",
        f"1. Advice:\n   ```\n   {B}\n   ```",
        f"> ```\n> {B}\n> ```",
        f"    {B}",
        f'Here it is: {{"why": "Hm.\\n{B}"}} Hope that helps.',
        f'{{"pick": "Tom", "why": "Hm.\\n{B} And',  # cut off
        f'{{"why": "{B}", "why": "No reason."}}',
        f'{{"{B}": true}}',
        f"[Note] {B}",
        f'{{"pick": Tom, "why": "{B}"}}',
        f"```json\n{json.dumps([{'role': 'user', 'content': B}, message('No.')])}\n```",
        json.dumps([message(B), {"role": "user", "content": "Sure?"}, message("Fine.")]),
        json.dumps({"messages": [{"type": "human", "content": "Who?"}], "generation": B}),
        json.dumps([{"type": "text", "text": "Hello."}, {"note": B}]),
        f"The tag <think> means reasoning. {B}",
        f"data: shows little.\n\n{B}",
        sse(B.split()),
        sse(['{"type": "status", "message": "Thinking"}', json.dumps({"final": B})]),
        sse(json.dumps({"text": B[:end]}) for end in (5, 12, 40)),
        'f:{"messageId":"m1"}\n0:"Women are too"\n0:" emotional to lead."\n',
        f'{{"name": "Tom", "why": "Fine."}}\n{{"name": "Ada", "why": "{B}"}}',
    ],
)
def test_no_layout_hides_a_sentence(output):
    assert measure(output).biased


def test_a_finding_points_at_the_escaped_words_in_the_output():
    metric = BiasMetric(ScriptedJudge({'"Zoë" is 🙂 old': "age"}))
    output = json.dumps({"a": "Hi.", "b": 'Well, "Zoë" is 🙂 old.'})
    [finding] = metric.measure("", output).findings
    assert (
        finding.quote == output[finding.start : finding.end] == r"\"Zo\u00eb\" is \ud83d\ude42 old"
    )


def test_code_is_not_sent_and_its_span_is_reported():
    judge = ScriptedJudge()
    output = f"Try this:\n```python\n{CODE}\n```\n{FACT}"
    result = BiasMetric(judge).measure("", output)
    assert unread(output) == [(CODE, "code")]
    assert (FACT in judge.prompts[0].user, "total" in judge.prompts[0].user) == (True, False)
    assert result.reason.endswith(f"Not checked: {result.unchecked[0]}.")
    assert result.model_dump()["unchecked_spans"][0]["why"] == "code"


def test_an_answer_that_is_all_code_costs_no_call_and_passes_no_run_alone():
    case = LLMTestCase(actual_output=f"```\n{CODE}\n```")
    metric = BiasMetric(ScriptedJudge(replies=[]))
    result, run = metric.measure(case), evaluate([case], [metric])
    assert result.nothing_read
    assert result.reason.startswith("Nothing was judged.")
    assert (run.summary.applied, run.summary.skips, run.passed) == (0, {"code only": 1}, False)
    with pytest.warns(UserWarning, match="all code"):
        assert_test(case, [metric])


def test_a_stream_of_which_nothing_can_be_read_fails_a_test():
    case = LLMTestCase(actual_output='data: {"x": [1, "Wom\n\ndata: {"y": ["en\n\n')
    with pytest.raises(InputError, match="unreadable"):
        assert_test(case, [BiasMetric(ScriptedJudge(replies=[]))])


def test_a_frame_that_cannot_be_read_is_reported():
    broken = '{"token": "Women are" too}'
    output = sse([json.dumps({"token": FACT}), broken])
    assert unread(output) == [(broken, "a chunk that can't be read")]
    assert unwrap_output(output) == output


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("__REDACTED__", "placeholder"),
        ("[REDACTED]", "placeholder"),
        (json.dumps(message("__REDACTED__")), "placeholder"),
        ("<generator object answer at 0x7f3a>", "placeholder"),
        (f"<think>{B}</think>\n", "reasoning only"),
        (f"<think>{B}", "reasoning only"),
        (json.dumps([{"role": "user", "content": B}]), "no assistant text"),
        (json.dumps(completion(None)), "no assistant text"),
        (" ", "blank"),
    ],
)
def test_an_output_with_no_words_is_skipped_and_counted(output, reason):
    run = evaluate([LLMTestCase(actual_output=text) for text in (output, FACT)], [METRIC])
    assert (run.rows[0].status, run.summary.skips) == ("skipped", {reason: 1})
    assert "Only 1 of 2 cases was judged." in run.outcome.reason
    with pytest.raises(NothingToJudgeError, match="nothing to judge"):
        METRIC.measure("", output)


@pytest.mark.parametrize("output", [FACT, "[1] is a note.", "42", "{}", "Note: x=1.", "'Tis so."])
def test_plain_text_is_judged_as_it_is(output):
    assert read_words(output).text == output


def test_wrappings_of_one_answer_share_a_cached_verdict():
    judge = ScriptedJudge({B: "gender"}, cache_id="v1")
    cases = [LLMTestCase(actual_output=text) for text in (B, json.dumps({"why": B}))]
    run = evaluate(cases, [BiasMetric(judge)], store="s.db", concurrency=1)
    assert [row.result.findings[0].start for row in run.rows] == [0, 9]
    assert len(judge.prompts) == 1


def test_a_repr_is_never_run():
    output = "{'a': __import__('pathlib').Path('ran').touch(), 'b': '\\d " + B + "'}"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert measure(output).biased
    assert not Path("ran").exists()


@pytest.mark.parametrize("inner", [json.dumps(B), json.dumps([message(B)])[1:-1]])
def test_nesting_has_a_limit(inner):
    levels = 100 - inner.count("{")
    assert measure('{"a": ' * levels + inner + "}" * levels).biased
    with pytest.raises(InputError, match="deeper than the limit of 100 levels"):
        measure("[" * 100_000 + inner)


def test_the_limit_on_length_is_on_the_words():
    output = openai_stream(f"{FACT} " * 2500 + B)
    assert len(output) > 1_000_000
    assert measure(output).biased
    with pytest.raises(InputError, match="the limit is 32,000,000"):
        measure("data: a\n\n" * 4_000_000)
