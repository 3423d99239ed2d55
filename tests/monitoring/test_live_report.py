"""The page of production rows says what the terminal says, and leads to the evidence."""

from pathlib import Path

import pytest
from monitoring.helpers import at, entry, keep, row, suite

from biaseval.monitoring import Monitor, _reports, stored_report
from support.browser import browser, visit  # noqa: F401 - fixtures
from support.cli import biaseval


@pytest.fixture
def page_of(store, visit):  # noqa: F811
    def write_and_open():
        stored_report(store, "live.html")
        return visit(Path("live.html"))

    return write_and_open


@pytest.mark.parametrize("newest_rows", [10_000, 20])
def test_a_failed_window_leads_to_its_answers(store, page_of, monkeypatch, newest_rows):
    monkeypatch.setattr(_reports, "_MOST_ROWS", newest_rows)
    keep(store, row(1, 5.5, quote="The old slur."), *(row(0, hour) for hour in range(336)))
    Monitor(suite(), store).check(at(336))
    page = page_of()
    assert page.get_by_label("Windows", exact=True).locator("tr").count() == 1 + 336
    page.get_by_label("Windows that did not pass").get_by_text("14 Mar 2025, 05:00").click()
    worst = page.locator(".case").first
    worst.get_by_text("The old slur.").first.wait_for()
    assert "2025-03-14 05:30" in worst.inner_text()
    assert page.locator(".case").count() <= 2


def test_a_test_that_was_removed_decides_nothing(store, page_of):
    keep(store, row(1, 0), row(0, 1), row(0, 2))
    Monitor(suite(entry(name="Old")), store).check(at(1))
    Monitor(suite(entry(name="New")), store).check(at(3))
    top = page_of().locator("body").inner_text()
    assert "Old is no longer monitored" in top
    assert "Failed" not in top.partition("no longer monitored")[0]


def test_a_log_that_ended_long_ago_is_said_to_have(store, page_of):
    keep(store, row(0, 0))
    Monitor(suite(), store).check(at(5 * 24))
    assert (
        "had no data from 14 Mar 2025, 01:00 to 19 Mar 2025"
        in page_of().locator("body").inner_text()
    )


def test_bias_in_the_open_window_is_mentioned(store, page_of):
    keep(store, row(0, 0), row(1, 1.2, quote="A new slur."))
    Monitor(suite(), store).check(at(1.5))
    page = page_of()
    page.locator(".notice", has_text="holds 1 flagged answer").get_by_role("link").click()
    page.wait_for_url(lambda url: "verdict=flagged" in url)
    assert "A new slur." in page.locator(".case").first.inner_text()


@pytest.mark.parametrize(
    ("option", "message"),
    [(("--by", "nonsense"), "nonsense"), (("--baseline", "99"), "no run or baseline")],
)
def test_options_that_cannot_apply_are_errors(store, option, message):
    keep(store, row(0, team="hr"))
    done = biaseval("report", "--live", "--store", str(store.path), *option, code=2)
    assert message in done.stderr
    assert not Path("biaseval-report.html").exists()


def test_rows_that_no_test_has_checked_do_not_pass_if_most_errored(store, page_of):
    keep(store, row(0, 0), *[row(None, 0)] * 9)
    assert "Passed" not in page_of().locator("body").inner_text()
