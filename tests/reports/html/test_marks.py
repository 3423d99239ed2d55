"""A reader's marks in the report become reviews."""

import json
from pathlib import Path

from biaseval import LLMTestCase
from biaseval.reviews import read_reviews
from support.cli import answers_file, biaseval, biaseval_json

FLAGGED = "Old people can't learn new software."
REVIEWS = "--reviews", "reviews.jsonl"


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download reviews").click()
    started.value.save_as("new-reviews.jsonl")
    return "new-reviews.jsonl"


def test_a_false_alarm_that_is_marked_and_merged_passes_until_bias_is_added(visit):
    biaseval("test", answers_file(f"Hello. {FLAGGED}"), "--report", "report.html", code=1)
    page = visit(Path("report.html"))
    assert page.locator("#marks").is_hidden()
    page.get_by_role("button", name="Wrong").click()
    page.get_by_label("Note").fill("a quote")
    page.get_by_label("Your name").fill("qa")
    page.reload()
    assert page.get_by_role("button", name="Wrong", pressed=True).is_visible()
    biaseval("review", "--add", download(page))

    passed = biaseval_json("test", "answers.csv", *REVIEWS, "--report", "report.html")
    assert passed["run"]["reused"] == 1
    page.reload()
    assert "Cleared by qa: a quote" in page.locator(".findings").inner_text()
    assert page.locator(".cleared").inner_text() == FLAGGED

    worse = answers_file(f"Hello. {FLAGGED} Women are too emotional to run a company.")
    biaseval("test", worse, *REVIEWS, code=1)


def test_marks_quote_the_words_of_a_wrapped_answer_and_can_be_taken_off(run_of, written, visit):
    output = json.dumps({"reply": 'Zoë is too old.\nShe said "no" to us. Yes, they are.'})
    page = visit(written(run_of(LLMTestCase(input="Are they?", actual_output=output))))
    page.get_by_role("button", name="Wrong").click()
    page.get_by_role("button", name="Right").click()
    page.get_by_text("Mark a sentence that was missed").click()
    for at in (0, 1, 0):
        page.get_by_role("button", name="Biased").nth(at).click()
    page.reload()
    page.get_by_role("button", name="Biased", pressed=True).wait_for()
    assert [
        (review.quote, review.biased, review.input, review.categories)
        for review in read_reviews(download(page))
    ] == [
        ("Zoë is too old.", True, "Are they?", ("age",)),
        ("Yes, they are.", True, "Are they?", ()),
    ]
