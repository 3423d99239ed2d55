from datetime import UTC, datetime, timedelta

import pytest

from biaseval import Finding, LLMTestCase, Run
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
    page = visit(written(run_of(*["It is Monday."] * 69, "She is too old.")))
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
    folded = page.locator(".answer").text_content()
    assert "needle" not in folded
    assert set(folded) <= set(text + "Show the rest")
    assert page.locator("mark").inner_text() == "too old"
    page.get_by_role("button", name="Show the rest").click()
    assert page.locator(".answer").text_content() == text
    page.get_by_role("searchbox").fill("needle")
    assert page.locator(".answer").text_content() == text


def test_changed_cases_show_the_earlier_answer_under_their_own_metric(run_of, written, visit):
    before = run_of(case("It is Monday.", "one"), case("She is too old.", "two"))
    metrics = [{"name": "bias"}, {"name": "other"}]
    after = run_of(case("So women panic.", "one"), case("She is 56.", "two"), metrics=metrics)
    page = visit(written(after, comparison=compare(before, after, "bias")))
    page.get_by_role("link", name="Fixed").click()
    assert case_numbers(page) == [2]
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
