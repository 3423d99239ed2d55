"""Headless Chromium, for the pages that biaseval writes."""

import os
import shutil
from contextlib import contextmanager

import pytest

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


def find_chromium():
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    if not (program := find_chromium()):
        raise RuntimeError(f"None of {', '.join(_NAMES)} is on PATH.")
    with sync_playwright() as playwright:
        running = playwright.chromium.launch(executable_path=program, args=_QUIET)
        try:
            yield running
        finally:
            running.close()


# Not for the whole session: Playwright's event loop would still be running in async tests.
@pytest.fixture(scope="module")
def browser():
    if not find_chromium() and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH")
    with chromium() as running:
        yield running


@pytest.fixture
def visit(browser):
    """Opens a file offline. The test fails if the page logs a problem or asks for anything."""
    contexts, problems = [], []

    def open_page(path, **options):
        contexts.append(browser.new_context(offline=True, **options))
        page, address = contexts[-1].new_page(), path.resolve().as_uri()
        page.problems = problems
        page.set_default_timeout(15_000)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on(
            "request",
            lambda sent: sent.url.startswith((address, "blob:")) or problems.append(sent.url),
        )
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def case_numbers(page):
    """The cases on show, in order."""
    return [int(title.split()[1]) for title in page.locator("#list h3").all_inner_texts()]


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
