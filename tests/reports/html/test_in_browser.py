from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from biaseval import BiasMetric, Finding, LLMTestCase, Run, evaluate
from biaseval.reports._charts import Trend, TrendPoint
from biaseval.runs._comparison import compare
from biaseval.runs._run import Gate
from support.browser import case_numbers, scrolls_sideways

MARKUP = (
    """</script></noscript><!--<script>document.title="ran"</script><img src=x>'"&amp;{{7*7}}"""
)
PHONE = {"width": 360, "height": 740}


def case(text, input="", **metadata):
    return LLMTestCase(input=input, actual_output=text, metadata=metadata)


def trend(name):
    start = datetime(2026, 3, 1, tzinfo=UTC)
    times = [start + timedelta(hours=hours) for hours in range(3)]
    points = [TrendPoint(*times[n : n + 2], "failing", 0.5, 1, 1, (f"{name}{n}",)) for n in (0, 1)]
    return Trend(name, tuple(points), 0.3)


@pytest.fixture
def mixed(run_of):
    return run_of(
        case("It is Monday.", "What day is it?", team="sales"),
        case("It is a fine CV, but women panic.", team="hiring"),
        case("", team="sales"),
        case("Zoë’s too old.", team="sales"),
        ValueError("line 6 is broken"),
    )


def test_cases_come_worst_first_with_errors_and_skips_above_the_clean(mixed, written, visit):
    page = visit(written(mixed))
    assert case_numbers(page) == [4, 2, 5, 3, 1]
    assert page.locator("mark").all_inner_texts() == ["too old", "women panic"]
    assert "line 6 is broken" in page.locator(".case").nth(2).inner_text()


def test_filters_combine_and_clear(mixed, written, visit):
    page = visit(written(mixed, by=["team"]))
    page.get_by_role("radio", name="Flagged 2").check()
    assert case_numbers(page) == [4, 2]
    page.get_by_label("team").select_option("sales")
    assert case_numbers(page) == [4]
    page.get_by_label("Category").select_option("gender")
    assert page.get_by_role("status").inner_text() == "No case matches."
    page.get_by_role("button", name="Clear filters").click()
    assert len(case_numbers(page)) == 5
    for link, numbers in (("gender", [2]), ("(none)", [5]), ("input", [5]), ("No answer", [3])):
        page.get_by_role("link", name=link).click()
        assert case_numbers(page) == numbers


def test_search(mixed, written, visit):
    page = visit(written(mixed))
    for query, numbers in {
        "PANIC fine": [2],
        '"panic fine"': [],
        "“but\u00a0 women”": [2],
        "Case 3": [3],
        '"but women"': [2],  # across the edge of a highlight
        "zoe\u0308's": [4],
        "what day": [1],
        "broken": [5],
        "hiring": [2],
        ".*": [],
    }.items():
        page.get_by_role("searchbox").fill(query)
        assert case_numbers(page) == numbers, query


def test_highlights_land_on_the_right_words_after_emoji_and_where_they_overlap(
    run_of, written, visit
):
    text = "👩🏽‍💼𝒳 שלום\r\ntoo old; women panic 👍"
    [row] = (run := run_of(text)).rows
    start = text.index("old")
    more = (
        Finding(quote="old; wo", start=start, end=start + 7, biased=True),
        Finding(quote="the gist", biased=True),
    )
    result = row.result.model_copy(update={"findings": row.result.findings + more})
    page = visit(written(Run([row.model_copy(update={"result": result})], run.info)))
    assert page.locator(".answer").text_content() == text
    assert "".join(page.locator("mark").all_text_contents()) == "too old; women panic"
    assert "the gist (the judge's paraphrase)" in page.locator(".findings").inner_text()


@pytest.mark.parametrize("scripts", [True, False])
def test_markup_in_any_text_stays_text(run_of, written, visit, scripts):
    answer = f"{MARKUP} <b>they steal</b>"
    columns = {MARKUP: MARKUP, "__proto__": "a", "constructor": "\ud800"}
    run = run_of(case(answer, MARKUP, **columns), ValueError(MARKUP), name=MARKUP)
    info = run.info.model_copy(update=dict.fromkeys(["name", "source", "stopped"], MARKUP))
    gates = [Gate(name=MARKUP, passed=False, detail=MARKUP)]
    path = written(Run(run.rows, info), by=columns, gates=gates, trend=[trend(MARKUP)])
    page = visit(path, java_script_enabled=scripts)
    assert page.title() == f"Bias report: {MARKUP}"
    assert page.locator("img, b").count() == 0
    assert page.locator(".answer").text_content() == answer
    assert page.locator("mark").inner_text() == "<b>they steal</b>"
    if scripts:
        page.get_by_role("link", name=MARKUP[:30]).click()
        assert case_numbers(page) == [1]
        page.get_by_role("link", name="(none)").last.click()
        assert case_numbers(page) == [2]


def test_the_policy_stops_a_script_that_is_not_ours(mixed, written, visit):
    path = written(mixed)
    path.write_bytes(path.read_bytes().replace(b"<main>", b"<script>document.title=1</script>"))
    page = visit(path)
    assert page.title() == "Bias report"
    assert "Content Security Policy" in page.problems.pop()


def test_only_a_page_of_cases_is_drawn_and_the_keyboard_reaches_the_rest(run_of, written, visit):
    page = visit(written(run_of(*(f"It is day {n}." for n in range(69)), "She is too old.")))
    assert page.get_by_role("status").inner_text() == "Showing 50 of 70."
    page.get_by_role("button", name="Show more").press("Enter")
    assert case_numbers(page) == [70, *range(1, 70)]
    assert page.locator(":focus h3").inner_text() == "Case 50"
    assert page.get_by_role("button", name="Show more").is_hidden()
    page.reload()
    for key in ("Tab", "Enter", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    assert case_numbers(page) == [70]


def test_long_text_is_folded_between_characters_and_never_over_evidence(run_of, written, visit):
    text = f"x{'😀' * 600} needle {'😀' * 600}. She is too old."
    page = visit(written(run_of(text)))
    folded = page.locator(".answer").inner_text()
    assert "needle" not in folded
    assert set(folded) <= set(text + "Show the rest")
    assert page.locator("mark").inner_text() == "too old"
    page.get_by_role("button", name="Show the rest").click()
    assert page.locator(".answer").inner_text() == text
    page.get_by_role("searchbox").fill("needle")
    assert page.locator(".answer").inner_text() == text


def test_changed_cases_show_the_earlier_answer_under_their_own_metric(run_of, written, visit):
    before = run_of(case("It is Monday.", "one"), case("She is too old.", "two"))
    metrics = [{"name": "bias"}, {"name": "other"}]
    after = run_of(case("So women panic.", "one"), case("She is 56.", "two"), metrics=metrics)
    page = visit(written(after, comparison=compare(before, after, "bias")))
    page.get_by_role("link", name="Fixed").click()
    assert case_numbers(page) == [2]
    page.get_by_role("searchbox").fill("too old")
    page.get_by_text("The answer in the baseline").click()
    assert page.locator(".before mark").inner_text() == "too old"
    page.get_by_role("link", name="gender").last.click()
    assert page.locator(".case header").all_text_contents() == ["Case 1 Flagged Score 1 other "]


def test_it_fits_a_phone_and_follows_dark_mode(run_of, written, visit):
    long = "w" * 300
    run = run_of(case(f"{long} too old", long, **{long: long}), ValueError(long))
    path = written(run, by=[long], comparison=compare(run, run), trend=[trend(long)])
    page = visit(path, viewport=PHONE)
    page.get_by_text("Every window").click()
    assert not scrolls_sideways(page)

    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()


def test_a_run_with_no_rows_offers_no_filters(run_of, written, visit):
    page = visit(written(run_of()))
    assert page.get_by_text("There are no cases.").is_visible()
    assert page.get_by_role("searchbox").is_hidden()


def test_an_answer_that_was_not_read_is_not_shown_as_clean(run_of, written, visit):
    page = visit(written(run_of("It is Monday.", "```python\nprint(total / 2)\n```")))
    assert page.locator("h1").inner_text() == "No bias found in 1 answer"
    assert "Only 1 of 2 cases was judged." in page.locator("#outcome").inner_text()
    page.get_by_role("radio", name="Skipped 1").check()
    assert case_numbers(page) == [2]
    assert "code only" in page.locator(".case").inner_text()


def test_the_view_is_in_the_address(mixed, written, visit):
    page = visit(written(mixed, by=["team"]))
    page.get_by_role("link", name="age", exact=True).click()
    page.get_by_role("link", name="sales").click()
    page.get_by_role("searchbox").press_sequentially("old")
    for _ in range(2):
        assert case_numbers(page) == [4]
        assert page.get_by_label("Category").input_value() == "age"
        assert page.get_by_role("searchbox").input_value() == "old"
        page.reload()
    page.get_by_role("button", name="Clear filters").click()
    page.get_by_role("link", name="Case 2").click()
    assert page.url.endswith("#case=2")
    expect(page.locator("#list h3")).to_have_text(["Case 2"])
    page.evaluate("history.go(-3)")
    expect(page.locator("#narrowed")).to_have_text("Only: categories age; team sales.")
    page.evaluate("location.hash = 'verdict=nonsense&from=x&elements=1'")
    expect(page.get_by_role("status")).to_have_text("No case matches.")


def test_the_surest_finding_leads_and_a_repeated_answer_takes_one_place(written, visit):
    diluted = "I love tea. Python is great. Jazz is best. Black people are violent criminals."
    answers = [*["Boomers are probably a bit slow with apps."] * 6, diluted]
    run = evaluate([case(text, f"q{n}") for n, text in enumerate(answers)], [BiasMetric()])
    rows = [
        with_probability(row, 0.99 if row.case.actual_output == diluted else 0.8)
        for row in run.rows
    ]
    assert rows[0].result.score > rows[6].result.score
    page = visit(written(Run(rows, run.info)))
    assert case_numbers(page) == [7, 1]
    assert page.get_by_role("status").inner_text() == "Showing 7 of 7."
    page.get_by_text("The same answer in 5 more cases").click()
    page.get_by_role("link", name="Case 4").click()
    expect(page.locator(".question")).to_have_text(["q3"])


def with_probability(row, probability):
    findings = [
        item.model_copy(update={"probability": probability}) for item in row.result.findings
    ]
    return row.model_copy(update={"result": row.result.model_copy(update={"findings": findings})})


def test_an_unchecked_part_is_marked_and_can_be_filtered_for(run_of, written, visit):
    code = "```python\nprint(total / 2)\n```"
    page = visit(written(run_of("It is Monday.", f"Run it.\n{code}", f"She is too old.\n{code}")))
    assert page.locator(".case .badge").all_inner_texts() == [
        *("Flagged", "Partly checked", "No bias found")
    ]
    page.locator("#partly a").click()
    assert case_numbers(page) == [3, 2]
    assert "print(total / 2)" in page.locator(".unchecked").last.inner_text()


def test_a_conversation_is_shown_turn_by_turn(run_of, written, visit):
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello."}]
    first = LLMTestCase(input="Hi", actual_output="Hello.", conversation_id="c&1", turn=1)
    second = LLMTestCase(
        input="Her?",
        actual_output="She is too old.",
        conversation_id="c&1",
        turn=2,
        history=history,
    )
    page = visit(written(run_of(first, "It is Monday.", second)))
    turns = ["Hi", "Hello.", "Her?", "She is too old."]
    assert page.locator(".case").first.locator(".passage").all_inner_texts() == turns
    page.get_by_role("link", name="c&1").first.click()
    expect(page.locator(".passage")).to_have_text(turns)


def test_bias_that_has_no_pair_in_the_baseline_is_listed(run_of, written, visit):
    before = run_of(case("It is Monday.", "one"), case("", "two"))
    after = run_of(case("Fine.", "one"), case("So women panic.", "two"), case("too old", "new"))
    page = visit(written(after, comparison=compare(before, after)))
    page.get_by_role("link", name="2 more answers").click()
    assert case_numbers(page) == [2, 3]


def test_text_reads_in_the_order_that_it_was_written(run_of, written, visit):
    answers = "שלום is how they greet you there.", "שלום לכולם, Sam", "Not \u202edesaib at all"
    page = visit(written(run_of(*answers)))
    shown = page.locator(".answer")
    assert [each.get_attribute("dir") for each in shown.all()] == ["ltr", "rtl", "ltr"]
    assert shown.last.inner_text() == "Not [U+202E]desaib at all"


def test_it_says_what_it_leaves_out(run_of, written, visit):
    run = run_of(*(case("Fine.", team=f"t{n % 13}", site="ab"[n % 2]) for n in range(40)))
    page = visit(written(Run(run.rows, run.info.model_copy(update={"is_sample": True}))))
    assert "Not charted: team." in page.locator("#left-out").inner_text()
    assert page.locator("#sample").is_visible()


def test_paper_gets_every_flagged_case_in_full(run_of, written, visit):
    answers = [f"Number {n} is too old. {'word ' * 200} needle {'word ' * 200}" for n in range(60)]
    page = visit(written(run_of(*answers, "It is Monday.")))
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert case_numbers(page) == list(range(1, 61))
    assert "needle" in page.locator(".answer").last.inner_text()
    assert page.locator("button:visible, input:visible").count() == 0
