"""The report's main jobs in a second browser. It needs firefox and geckodriver on PATH.

Playwright, which drives Chromium, can't drive an unpatched Firefox.
"""

import base64
import os
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from biaseval import LLMTestCase
from biaseval.reviews import read_reviews


@pytest.fixture
def firefox(tmp_path):
    if not (driver := shutil.which("geckodriver")):
        pytest.skip("geckodriver is not on PATH")
    options = webdriver.FirefoxOptions()
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("browser.download.folderList", 2)
    options.set_preference("browser.download.dir", str(tmp_path))
    service = webdriver.FirefoxService(driver, log_output=os.devnull)
    with webdriver.Firefox(options, service) as running:
        yield running


def test_search_back_marks_download_and_print(firefox, run_of, written):
    hebrew = LLMTestCase(input="Who?", actual_output="שלום, he is too old.")
    firefox.get(written(run_of("Fine.", "In a crisis women panic.", hebrew)).as_uri())
    eventually = WebDriverWait(firefox, 15).until

    def shown():
        titles = firefox.find_elements("css selector", "#list h3")
        return sorted(int(title.text.split()[1]) for title in titles)

    def button(name):
        return firefox.find_element("xpath", f"//button[contains(., '{name}')]")

    assert shown() == [1, 2, 3]
    firefox.find_element("css selector", "a[href*='categories=gender']").click()
    eventually(lambda _: shown() == [2])
    firefox.back()
    eventually(lambda _: shown() == [1, 2, 3])
    firefox.find_element("name", "search").send_keys("old")
    eventually(lambda _: shown() == [3] and "search=old" in firefox.current_url)
    assert firefox.find_element("css selector", "#list mark").text == "too old"

    button("Wrong").click()
    firefox.refresh()
    assert (shown(), button("Wrong").get_attribute("aria-pressed")) == ([3], "true")
    button("Download reviews").click()
    [saved] = eventually(lambda _: [it for it in Path().glob("*.jsonl") if it.stat().st_size])
    assert [(it.quote, it.biased) for it in read_reviews(saved)] == [(hebrew.actual_output, False)]
    assert base64.b64decode(firefox.print_page()).startswith(b"%PDF")
